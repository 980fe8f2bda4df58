"""Gathers for the report what a model generates, and what its hidden units answer to."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.dataset import default_names
from dbn.inference import active_units, unit_preferences
from dbn.inference.inputs import at_most
from dbn.inference.moments import affordable_samples, correlations, liveliest, unit_columns
from dbn.models import DBM, DBN
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.sampling import chain_frames
from dbn.pipeline.stages import Pipeline
from dbn.report.findings import Associations, Chain, Decoded, Explanations, Findings, Samples, Unit

_MOST_ROWS, _MOST_VALUES = 1000, 2**22
_FEWEST_SAMPLES = 100
_ACROSS = 12
_FILTERS = 60
_EXPLAINED_ROWS = 6
_ASSOCIATED = 24
_FRAMES, _CHAIN_SWEEPS = 40, 400
_ANIMATED_VALUES = 2**16
# Multiplications for the samples behind histograms and associations: enough for 1,000 short chains.
_PRODUCTS_A_WEIGHT, _LEAST_PRODUCTS, _MOST_PRODUCTS = 1e5, 5e9, 1e11


def as_table(rows: Any) -> pd.DataFrame:
    return (
        rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=default_names(rows.shape[1]))
    )


def _decoded(fitted: Fitted, encoded: Tensor) -> Decoded:
    rows = fitted.encoder.decode(encoded)
    return rows if fitted.encoder.image_shape else as_table(rows)


def _examples(pipeline: Pipeline, total: int, count: int) -> list[int]:
    """Picked at random, because evenly spaced rows of data that cycles through its labels are all alike."""
    order = torch.randperm(total, generator=pipeline.session.shared_generator("report", "examples"))
    return sorted(order[:count].tolist())


def add_to(findings: Findings, pipeline: Pipeline) -> None:
    fitted, train = pipeline.fitted, pipeline.splits.train
    if findings.images:
        weights = _first_weights(fitted)
        findings.filters = weights[weights.norm(dim=1).argsort(descending=True)[:_FILTERS]].cpu().numpy()
    if not fitted.is_generative:
        return
    budget = min(_MOST_ROWS, max(50, _MOST_VALUES // fitted.encoder.size))
    places = at_most(torch.arange(len(train)), budget).numpy()
    chosen = train.subset(places)
    rows = fitted.rows_of(chosen).tensor()
    # A table's index still holds the place that each row had before the split.
    labels = chosen.inputs.index.tolist() if isinstance(chosen.inputs, pd.DataFrame) else places.tolist()
    names = [str(label + 1 if isinstance(label, int) else label) for label in labels]
    draws = _free_samples(pipeline, budget)
    findings.samples = _samples(pipeline, draws, budget)
    findings.explanations = _explanations(
        fitted, rows, names, _examples(pipeline, len(rows), _EXPLAINED_ROWS)
    )
    findings.associations = _associations(fitted, draws)
    if findings.images:
        findings.chain = _chain(pipeline)
        findings.reconstructions = _reconstructions(pipeline)
    else:
        findings.data_and_draws = _decoded(fitted, rows), _decoded(fitted, draws)


def _first_weights(fitted: Fitted) -> Tensor:
    """(units, inputs)."""
    model = fitted.model
    if not fitted.is_generative and fitted.network is not None:
        return fitted.network.linears[0].weight.detach()
    if isinstance(model, DBM):
        return model.weights[0].detach().T
    assert isinstance(model, DBN)
    return model.levels()[0].up_weight.detach().T


def _free_samples(pipeline: Pipeline, most: int) -> Tensor:
    """States drawn with no label held, so that labels come in the model's own proportions."""
    fitted = pipeline.fitted
    is_tempered = fitted.stage_settings("sample").get("temperatures", 1) > 1
    are_free_states = not (fitted.model.classes or fitted.encoder.image_shape)
    if pipeline.samples and is_tempered and are_free_states and len(pipeline.samples[0]) >= _FEWEST_SAMPLES:
        return at_most(pipeline.samples[0], most)
    weights = fitted.model.undirected().weight.numel()
    products = min(max(_PRODUCTS_A_WEIGHT * weights, _LEAST_PRODUCTS), _MOST_PRODUCTS)
    return affordable_samples(
        fitted.model, products, most, pipeline.session.own_generator("report", "samples")
    )


def _samples(pipeline: Pipeline, draws: Tensor, most: int) -> Samples | None:
    fitted = pipeline.fitted
    if pipeline.samples is None:
        # Binary states make poor pictures, and the chain's animation shows their means.
        return None if fitted.encoder.image_shape else Samples(_decoded(fitted, draws[:_ACROSS]), None)
    encoded, indices = pipeline.samples
    rows = _decoded(fitted, at_most(encoded, most))
    if indices is None or fitted.classes is None:
        return Samples(rows, None)
    return Samples(rows, fitted.classes[at_most(indices, most).cpu().numpy()])


def _chain(pipeline: Pipeline) -> Chain:
    fitted, generator = pipeline.fitted, pipeline.session.own_generator("report", "chain")
    count = min(2 * _ACROSS, max(1, _ANIMATED_VALUES // fitted.encoder.size))
    frames = chain_frames(fitted.model, count, _CHAIN_SWEEPS, None, generator, _FRAMES)
    return Chain([fitted.encoder.decode(frame) for frame in frames], _CHAIN_SWEEPS // _FRAMES)


def _reconstructions(pipeline: Pipeline) -> dict[str, np.ndarray]:
    fitted, model, valid = pipeline.fitted, pipeline.fitted.model, pipeline.splits.valid
    dataset = valid or pipeline.splits.train
    rows = fitted.rows_of(dataset.subset(_examples(pipeline, len(dataset), _ACROSS))).tensor()
    shown = {"validation" if valid else "training": rows}
    for layer in range(1, len(model.layer_units)):
        shown[f"layer {layer}"] = model.inverse_transform(model.transform(rows, layer=layer), layer=layer)
    if (coder := fitted.autoencoder) is not None:
        shown["autoencoder"] = coder.decode(coder.encode(model, rows))
    return {name: fitted.encoder.decode(values) for name, values in shown.items()}


def _explanations(fitted: Fitted, rows: Tensor, row_names: list[str], examples: list[int]) -> Explanations:
    model, names, is_image = fitted.model, fitted.encoder.names, bool(fitted.encoder.image_shape)
    active = active_units(model, rows[examples], layer=1, top=6 if is_image else 3)
    liked, weights = unit_preferences(model, rows, layer=1, top=11 if is_image else 4), _first_weights(fitted)
    units = {}
    for number in active.units.unique().tolist():
        inputs = zip(liked.inputs[number].tolist(), liked.correlations[number].tolist(), strict=True)
        units[number] = Unit(
            weights=weights[number].cpu().numpy(),
            inputs=[(names[column], correlation) for column, correlation in inputs],
            row_names=[row_names[row] for row in liked.rows[number].tolist()],
            images=fitted.encoder.decode(rows[liked.rows[number]]) if is_image else None,
        )
    return Explanations(
        row_names=[row_names[row] for row in examples],
        rows=_decoded(fitted, rows[examples]),
        active=active.units.cpu().numpy(),
        activities=active.activities.cpu().numpy(),
        units=units,
        searched=len(rows),
    )


def _associations(fitted: Fitted, draws: Tensor) -> Associations:
    if fitted.encoder.image_shape:
        chosen, pixels = at_most(liveliest(draws, max(1, draws.shape[1] // 2)), _ACROSS), unit_columns(draws)
        # A pixel's correlation with itself would drown the others.
        found = (pixels[:, chosen].T @ pixels).scatter(1, chosen[:, None], torch.nan)
    else:
        chosen = liveliest(draws, _ASSOCIATED)
        found = correlations(draws[:, chosen])
    names = fitted.encoder.names
    return Associations(
        [names[column] for column in chosen.tolist()], found.cpu().numpy(), len(draws), len(names)
    )
