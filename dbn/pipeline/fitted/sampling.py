"""New rows from a fitted model: from its table model if it has one, and else from chains in its stack."""

from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor

from dbn.errors import DBNError, caught_warnings
from dbn.inference.conditional import complete
from dbn.modes import plain_modes
from dbn.pipeline.fitted.given import read_given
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


def label_index(fitted: Parts, label: Any) -> int | None:
    if label is None:
        return None
    if not (fitted.model.classes and fitted.target):
        raise DBNError("To draw a chosen label, train with `labels: true` under `model`.")
    return fitted.target.index(label)


@plain_modes()
def sample_encoded(fitted: Parts, n: int, label: Any, means: bool, seed: int | None, **chain: Any) -> Tensor:
    """From the stack."""
    fitted.require_generative("sample")
    settings = validated(SampleSettings, fitted.stage_settings("sample", **chain, n=n))
    label, generator = label_index(fitted, label), fitted.generator(seed, "sample")
    return fitted.model.sample(**settings.model_dump(), label=label, means=means, generator=generator)


@plain_modes()
def sample(
    fitted: Parts, n: int, label: Any, given: Any, means: bool | None, seed: int | None, **chain: Any
) -> Any:
    fitted.require_generative("sample")
    settings = validated(SampleSettings, fitted.stage_settings("sample", **chain, n=n))
    table = None if means or settings.method != "auto" else fitted.table_queries
    target = table.target if table else fitted.target if fitted.model.classes else None
    encoder = replace(fitted.encoder, allow_gaps=True)
    held = read_given({} if given is None else given, encoder, target)
    if label is not None and held.target:
        raise DBNError("The target is given twice. Leave out `label`.")
    if table:
        fitted.model.check_sample_size(n, 1)
        if label is not None and target is None:
            raise DBNError("To draw a chosen label, train with a target.")
        cells = {0: target.index(label)} if target and label is not None else held.target
        generator = fitted.generator(seed, "sample", on_cpu=True)
        rows = replace(table, encoder=encoder).sample(n, held.row, cells, generator)  # type: ignore[arg-type]
    else:
        means = fitted.model.bottom.saw_grey() if means is None else means
        label = held.values[target.names[0]] if target and held.target else label
        if held.row is None:
            encoded = sample_encoded(fitted, n, label, means, seed, **chain)
        elif label is not None:
            raise DBNError("Without a table model, the label and other columns cannot be given together.")
        else:
            row, means = encoder.encode(held.row).tensor().to(fitted.model.reference), False
            generator = fitted.generator(seed, "sample")
            encoded = complete(fitted.model, row, draws=n, steps=settings.steps, generator=generator)[:, 0]
        rows = encoder.decode(encoded, drawn=not means)
    if isinstance(rows, pd.DataFrame):
        for name, value in held.values.items():
            rows[name] = value
    return rows


def encoded_samples(fitted: Parts, n: int, seed: int | None) -> Tensor:
    """What `sample` gives by default, encoded again, for measuring and showing."""
    with caught_warnings(silent=True):
        return fitted.rows_of(sample(fitted, n, None, None, None, seed)).tensor()
