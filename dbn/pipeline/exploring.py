"""A fitted model as the plain data that the explorer's script runs."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dbn.data import load_splits
from dbn.data.encoders.array import ArrayEncoder
from dbn.data.encoders.table import TableEncoder
from dbn.errors import DBNError
from dbn.files import write_bytes
from dbn.models import DBN
from dbn.models.filters import Filters
from dbn.models.layer_pair import LayerPair
from dbn.models.table import TableModel
from dbn.modes import plain_modes
from dbn.pipeline.fitted.rows import Fitted
from dbn.randomness import subsample
from dbn.report import pictures
from dbn.report.explorer import explorer_page
from dbn.units import softmax_groups

MOST_WEIGHTS, MOST_PRODUCTS, MOST_COLUMNS = 8_000_000, 20_000_000, 60
_EXAMPLES, _ANNEALING_SWEEPS = 12, 100


def _floats(values: Any) -> dict[str, str]:
    return {
        "f32": b64encode(np.ascontiguousarray(torch.as_tensor(values).detach(), "<f4").tobytes()).decode()
    }


def _places(layer: Filters) -> dict[str, Any]:
    """Where each weight lies from a filter's corner, where the corners are, and each unit's block."""
    inputs, blocks = layer.geometry["inputs"], layer.coupling().blocks  # type: ignore[attr-defined]
    pixels: Any = np.arange(np.prod(inputs)).reshape(inputs)
    taps, corners = pixels[:, *map(slice, layer.geometry["kernel"])], pixels[0, *map(slice, layer.sides)]
    shares = blocks.shared_out(torch.ones(1, blocks.count))
    lists = {"taps": taps, "corners": corners, "blocks": blocks.places % blocks.count, "shares": shares}
    return {key: _floats(own) for key, own in lists.items()} | {"count": blocks.count}


def _layer(layer: Any) -> dict[str, Any]:
    filters = {"filters": _places(layer)} if isinstance(layer, Filters) else {}
    return {"weight": _floats(layer.weight), "bias": _floats(layer.bias), **filters}


def _downward(pair: LayerPair) -> dict[str, Any]:
    if not (coupling := pair.standard.coupling).channels:
        return _layer(pair.down_linear())
    weight = coupling.generation.weight.mT  # type: ignore[attr-defined]
    own = {
        "weight": weight,
        "scale": pair.scale,
        "bias": pair.standard.visible_bias * pair.scale + pair.location,
    }
    return {key: _floats(values) for key, values in own.items()} | {"filters": _places(pair.up_layer())}


def _stack(net: DBN) -> dict[str, Any]:
    pairs, top, shapes = net.layer_pairs(), net.top, []
    first, split = pairs[0], len(pairs[-1].location)
    for layer in (layers := net.unrolled()):
        blocks = layer.coupling().blocks if isinstance(layer, Filters) else None  # type: ignore[attr-defined]
        shapes.append(
            [blocks.maps, *(1, *blocks.pooled_sides)[-2:]] if blocks else [layer.out_features, 1, 1]
        )
    # The top pair has the labels at their prior, so each label shifts its field from there.
    resting = pairs[-1].standard.hidden_bias - top.hidden_bias
    labels = [
        {"bias": float(bias), "shift": _floats(weights - resting), "weights": _floats(weights)}
        for bias, weights in zip(top.visible_bias[split:], top.weight[split:], strict=True)
    ]
    base = (top.visible.base() or (top.visible_bias,))[0][:split] * pairs[-1].scale + pairs[-1].location
    groups = [
        (span.start + start, size)
        for span, block in first.lower.blocks
        for start, size in softmax_groups(block) or ()
    ]
    arrays = {
        "base": base,
        "means": first.lower_mean.nan_to_num(),
        "noise": first.scale * net.bottom.real_mask[: len(first.scale)],
    }
    plain = {
        "up": [*map(_layer, layers)],
        "down": [*map(_downward, pairs)],
        "labels": labels,
        "groups": groups,
    }
    return (
        plain
        | {key: _floats(own) for key, own in arrays.items()}
        | {"shapes": shapes, "annealing": _ANNEALING_SWEEPS}
    )


def _predictor(fitted: Fitted) -> dict[str, Any]:
    if not (fitted.can_predict and (target := fitted.target)):
        return {"targets": None}
    facts = {
        "targets": target.names,
        "classes": None if target.classes is None else [*map(str, target.classes)],
    }
    if fitted.network is None:
        return facts
    *hidden, head = fitted.network.linears
    return facts | {
        "network": [
            *map(
                _layer,
                [*hidden, head if target.classes is not None else fitted.to_sequential(finetuned=True)[-1]],
            )
        ]
    }


def _images(fitted: Fitted, rows: int) -> dict[str, Any]:
    encoder, net = fitted.encoder, fitted.model
    shape: Any = getattr(encoder, "planes", encoder.image_shape)
    places = pictures.as_pixels(np.arange(encoder.size), shape)[0]
    if rows:
        train = load_splits(fitted.data_settings, seed=fitted.config["seed"]).train
        examples = fitted.encode(train.subset(subsample(len(train), rows)))
    else:
        labels: Any = range(min(net.classes, 2 * _EXAMPLES)) or [None]
        count, generator = max(1, _EXAMPLES // len(labels)), fitted.generator(0, "explore")
        examples = torch.cat(
            [net.sample(count, label=own, means=True, generator=generator) for own in labels]
        )
    black, white = pictures.limits_of(examples.numpy()) if net.bottom.is_real else (0, 1)
    picture = {
        "height": len(places),
        "width": places.shape[1],
        "places": _floats(places),
        "black": black,
        "white": white,
    }
    return {"picture": picture, "examples": [*map(_floats, examples)]}


def _table_model(table: TableModel) -> dict[str, Any]:
    maps, hidden, columns, ends = table.columns, table.hidden, [], [0, len(table.columns.real)]
    scalings = torch.stack([maps.centre, maps.width, maps.mean, maps.deviation], 1).tolist()
    for size in maps.levels:
        columns.append(
            {"place": ends[bool(size)], "size": size, "scaling": None if size else scalings[ends[0]]}
        )
        ends[bool(size)] += size or 1
    mixture = table.mixture
    groups = [
        {
            "score": float(share),
            "mean": centre.tolist(),
            "covariance": covariance.flatten().tolist(),
            "chances": _floats(chances.exp()),
        }
        for share, centre, covariance, chances in zip(
            mixture.log_share, mixture.centre, mixture.covariance, mixture.log_chance, strict=True
        )
    ]
    layer = {
        "weight": _floats(hidden.weight.T),
        "bias": _floats(hidden.hidden_bias - hidden.centre @ hidden.weight),
    }
    return {"columns": columns, "groups": groups, "hidden": layer, "slope": _floats(hidden.slope)}


def _table(fitted: Fitted, encoder: TableEncoder) -> dict[str, Any]:
    ends: Any = encoder.cells(torch.tensor([[-3.0], [3.0]]).expand(-1, encoder.size))
    if fitted.table:
        real = [column for column in fitted.table.columns.real if column < len(encoder.used)]
        ends[:, real] = fitted.table.marginals.limits[: len(real)].T
    in_file, columns = [column.name for column in encoder.columns if column.family], []
    for column, (low, high) in zip(encoder.used, ends.T.tolist(), strict=True):
        is_bit = column.family == "bernoulli"
        levels = (column.levels or [0, column.scale]) if is_bit else column.levels
        levels = [*levels[:-1], "(other)"] if column.pooled else levels
        scaling = [0, 0, 0, 1] if is_bit else [*(column.bend or (0, 0)), column.offset, column.scale]
        place = {
            "start": encoder.spans[str(column.name)].start,
            "size": column.size,
            "order": in_file.index(column.name),
        }
        limits = {"low": max(low, 0) if column.nonnegative else low, "high": high}
        columns.append(
            {"name": str(column.name), "levels": [*map(str, levels)] or None, "scaling": scaling}
            | place
            | limits
        )
    return {"columns": columns, "table": fitted.table and _table_model(fitted.table)}


def _obstacle(fitted: Fitted) -> str | None:
    net, encoder = fitted.model, fitted.encoder
    is_image = isinstance(encoder, ArrayEncoder) and encoder.image_shape
    if not isinstance(net, DBN) or not fitted.is_generative:
        return "it runs only RBMs and DBNs that have been pretrained"
    if not (is_image or isinstance(encoder, TableEncoder)):
        return "it shows only tables and images. If the columns are pixels, train with data.image_shape"
    visible, *hidden = net.layer_units
    others = {block.name for _, block in visible.blocks} - {"bernoulli", "gaussian", "categorical"}
    if others := others | {units.name for units in hidden} - {"bernoulli"}:
        return f"it has no {min(others)} units"
    if net.top.geometry or getattr(encoder, "gains", None):
        return (
            "under filters it needs a dense layer on top, and images without whitening (data.whiten: false)"
        )
    if isinstance(encoder, TableEncoder) and len(encoder.used) > MOST_COLUMNS:
        return f"it shows at most {MOST_COLUMNS} columns, and this model has {len(encoder.used):,}"
    weights = sum(one.weight.numel() for one in net.couplings()) * (2 + bool(fitted.network))
    if weights > MOST_WEIGHTS or net.weight_count > MOST_PRODUCTS:
        return (
            f"the page would hold {weights:,} weights and multiply {net.weight_count:,} times a pass, and "
            f"the limits are {MOST_WEIGHTS:,} and {MOST_PRODUCTS:,}"
        )
    return None


@plain_modes()
@torch.no_grad()
def write_explorer(fitted: Fitted, name: str, rows: int, path: Path) -> None:
    """`rows` is the number of training images to put in the page."""
    if obstacle := _obstacle(fitted):
        raise DBNError(f"The explorer cannot run this model: {obstacle}.")
    net, encoder = fitted.model, fitted.encoder
    assert isinstance(net, DBN)
    if rows and isinstance(encoder, TableEncoder):
        raise DBNError("--rows is for images. The page of a table holds no rows.")
    view = _table(fitted, encoder) if isinstance(encoder, TableEncoder) else _images(fitted, rows)
    title = (
        f"A model of {' → '.join(net.layer_names)} units"
        if "picture" in view
        else f"A model of {len(view['columns'])} columns"
    )
    write_bytes(explorer_page(name, _stack(net) | _predictor(fitted) | view | {"title": title}), path)
