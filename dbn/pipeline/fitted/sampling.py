"""New rows from a fitted model: from its table model if it has one, and else from chains in its stack."""

from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Generator, Tensor

from dbn.errors import DBNError, caught_warnings
from dbn.inference.conditional import complete
from dbn.inference.cooling import check_cooling, cooled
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
    temperature: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    """Below 1, an RBM over sequences or bits [leans towards](sequences.md#new-sequences) likelier rows."""
    method: SamplerName | Auto = "auto"
    """The sampler of the stack. `auto` is the table model if there is one, else Gibbs sampling after
    annealing, or tempering with several temperatures."""

    @property
    def chain(self) -> dict[str, Any]:
        """For a model's own `sample`."""
        return {"steps": self.steps, "temperatures": self.temperatures, "method": self.method}

    def cooled(self, fitted: Parts, states: Tensor, generator: Generator, is_held: Any = False) -> Tensor:
        if self.temperature == 1:
            return states
        is_held = torch.as_tensor(is_held, device=states.device)
        return cooled(fitted.model, states, is_held, self.temperature, self.steps, generator)

    def check_temperature(self, fitted: Parts) -> None:
        if self.temperature < 1:
            check_cooling(fitted.model)


def sample_settings(fitted: Parts, n: int, chain: dict[str, Any]) -> SampleSettings:
    fitted.require_generative("sample")
    return validated(SampleSettings, fitted.stage_settings("sample", **chain, n=n))


def held_in_stack(fitted: Parts, given: Any, label: Any) -> Given:
    return read_given(given, label, fitted.encoder, fitted.target if fitted.model.classes else None)


@plain_modes()
def from_stack(fitted: Parts, held: Given, settings: SampleSettings, means: bool | None, seed: Any) -> Any:
    model, generator = fitted.model, fitted.generator(seed, "sample")
    settings.check_temperature(fitted)
    means = means if settings.temperature == 1 else False
    if not held.inputs:
        means = model.bottom.saw_grey() if means is None else means
        encoded = model.sample(
            settings.n, **settings.chain, label=held.target.get(0), means=means, generator=generator
        )
        return fitted.encoder.decode(settings.cooled(fitted, encoded, generator), drawn=not means)
    if held.target or means:
        raise DBNError("The stack cannot hold columns together with a label or `means`. Leave one out.")
    row = replace(fitted.encoder, allow_gaps=True).encode(held.row).tensor().to(model.reference)
    encoded = complete(model, row, draws=settings.n, steps=settings.steps, generator=generator)
    return fitted.encoder.decode(settings.cooled(fitted, encoded[:, 0], generator, ~row.isnan()), drawn=True)


@plain_modes()
def sample(
    fitted: Parts, n: int, label: Any, given: Any, means: bool | None, seed: int | None, **chain: Any
) -> Any:
    settings, table = sample_settings(fitted, n, chain), fitted.table_queries
    if table is None or means or settings.method != "auto" or settings.temperature < 1:
        held = held_in_stack(fitted, given, label)
        return held.written_into(from_stack(fitted, held, settings, means, seed))
    fitted.model.check_sample_size(settings.n, 1)
    held = read_given(given, label, fitted.encoder, table.target)
    return held.written_into(table.sample(settings.n, held, fitted.generator(seed, "sample", on_cpu=True)))


def encoded_samples(fitted: Parts, n: int, seed: int | None) -> Tensor:
    """What `sample` gives by default, encoded again, for measuring and showing."""
    with caught_warnings(silent=True):
        return fitted.rows_of(sample(fitted, n, None, None, None, seed, temperature=1)).tensor()
