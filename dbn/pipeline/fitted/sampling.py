"""New rows from a fitted model: from its table model if it has one, and else from chains in its stack."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from dbn.errors import DBNError, caught_warnings
from dbn.inference.conditional import complete
from dbn.modes import plain_modes
from dbn.pipeline.fitted.given import Given, read_given
from dbn.pipeline.fitted.parts import Parts
from dbn.settings import Auto, Count, Settings
from dbn.training.settings import SamplerName
from dbn.validation import validated


class SampleSettings(Settings):
    n: Count = 100
    """The number of samples. A model with label units shares them out among its labels."""
    steps: Count = 1000
    """Gibbs sweeps of each sample's own chain. A [table model](tables.md) needs no chains."""
    temperatures: Count = 1
    """More than 1 samples by parallel tempering, for models in which plain Gibbs sticks."""
    method: SamplerName | Auto = "auto"
    """The sampler of the stack. `auto` is the table model if there is one, else Gibbs sampling after
    annealing, or tempering with several temperatures."""


def sample_settings(fitted: Parts, n: int, chain: dict[str, Any]) -> SampleSettings:
    fitted.require_generative("sample")
    return validated(SampleSettings, fitted.stage_settings("sample", **chain, n=n))


def held_in_stack(fitted: Parts, given: Any, label: Any) -> Given:
    return read_given(given, label, fitted.encoder, fitted.target if fitted.model.classes else None)


@plain_modes()
def from_stack(fitted: Parts, held: Given, settings: SampleSettings, means: bool | None, seed: Any) -> Any:
    model, generator = fitted.model, fitted.generator(seed, "sample")
    if not held.inputs:
        means, label = model.bottom.saw_grey() if means is None else means, held.target.get(0)
        options: Any = settings.model_dump() | {"label": label, "means": means}
        return fitted.encoder.decode(model.sample(**options, generator=generator), drawn=not means)
    if held.target or means:
        raise DBNError("The stack cannot hold columns together with a label or `means`. Leave one out.")
    row = replace(fitted.encoder, allow_gaps=True).encode(held.row).tensor().to(model.reference)
    encoded = complete(model, row, draws=settings.n, steps=settings.steps, generator=generator)
    return fitted.encoder.decode(encoded[:, 0], drawn=True)


@plain_modes()
def sample(
    fitted: Parts, n: int, label: Any, given: Any, means: bool | None, seed: int | None, **chain: Any
) -> Any:
    settings, table = sample_settings(fitted, n, chain), fitted.table_queries
    if table is None or means or settings.method != "auto":
        held = held_in_stack(fitted, given, label)
        return held.written_into(from_stack(fitted, held, settings, means, seed))
    fitted.model.check_sample_size(settings.n, 1)
    held = read_given(given, label, fitted.encoder, table.target)
    return held.written_into(table.sample(settings.n, held, fitted.generator(seed, "sample", on_cpu=True)))


def encoded_samples(fitted: Parts, n: int, seed: int | None) -> Tensor:
    """What `sample` gives by default, encoded again, for measuring and showing."""
    with caught_warnings(silent=True):
        return fitted.rows_of(sample(fitted, n, None, None, None, seed)).tensor()
