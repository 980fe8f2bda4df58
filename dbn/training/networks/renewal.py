"""Gives hidden units that learned nothing of their own a fresh start, before fine-tuning."""

import torch
from torch import Generator, Tensor, nn

from dbn.models.network import Network

MANY_INPUTS = 64
"""From here on, as in images, inputs are seldom independent, and a few good features go a long way."""
_LEAST_FIELD, _LEAST_FEATURE, _MOST_CORRELATION = 0.5, 0.01, 0.98
_CHUNK = 1024


def idle_units(fields: Tensor, features: Tensor) -> Tensor:
    """Which units barely respond to these rows, are saturated, or repeat an earlier unit."""
    is_flat = fields.std(0, correction=0) < _LEAST_FIELD
    is_flat |= features.std(0, correction=0) < _LEAST_FEATURE
    shapes = nn.functional.normalize(features - features.mean(0), dim=0) * ~is_flat
    parts = enumerate(shapes.split(_CHUNK, 1))
    likeness = torch.cat([(part.T @ shapes).tril(k * _CHUNK - 1).abs().amax(1) for k, part in parts])
    return is_flat | (likeness > _MOST_CORRELATION)


def _hand_over(above: nn.Linear, features: Tensor, idle: Tensor) -> None:
    """Let the other units tell the layer above what the idle ones told it, by least squares."""
    weight, means = above.weight[:, : len(idle)], features.mean(0)
    centred, before = (features - means).cpu().double(), weight @ means
    kept, lost = centred[:, ~idle.cpu()], centred[:, idle.cpu()]
    ridge = 1e-4 * len(kept) * torch.eye(kept.shape[1], dtype=kept.dtype)
    stand_ins = torch.linalg.solve(kept.T @ kept + ridge, kept.T @ lost).to(weight)
    weight[:, ~idle] += weight[:, idle] @ stand_ins.T
    weight[:, idle] = 0
    above.bias.add_(before - weight @ means)


def _redraw(layer: nn.Linear, inputs: Tensor, idle: Tensor, spread: float, generator: Generator) -> None:
    """Each unit bends at a random row. Sigmoids that all bend at the mean sum to odd functions, never XOR."""
    weight = torch.randn(layer.weight.shape, generator=generator, dtype=torch.float32).to(inputs)
    weight *= spread / (inputs @ weight.T).std(0, correction=0).clamp(min=_LEAST_FEATURE)[:, None]
    rows = inputs[torch.randint(len(inputs), (len(weight),), generator=generator)]
    layer.weight[idle], layer.bias[idle] = weight[idle], -(weight * rows).sum(1)[idle]


@torch.no_grad()
def renew(network: Network, sample: Tensor, frozen_layers: int, generator: Generator) -> list[float]:
    """The share of each hidden layer that got new weights. Filters stay, as do layers with enough at work."""
    tolerated = 0.25 if network.n_inputs < MANY_INPUTS else 0.75
    shares = [0.0] * len(network.hidden_units)
    for index in range(max(frozen_layers, len(network.geometries)), len(shares)):
        units, inputs = network.hidden_units[index], network.layer_inputs(sample)[index]
        layer, above = network.linears[index : index + 2]
        features = units.feature(fields := layer(inputs))
        idle = idle_units(fields, features)
        if (share := idle.float().mean().item()) > tolerated:
            shares[index] = share
            # Few inputs can be tiled with sharp steps. Among many, a sharp random step is only noise.
            spread = 1 if units.is_real else min(max(32 / inputs.shape[1], 2), 8)
            _hand_over(above, features, idle)
            _redraw(layer, inputs, idle, spread, generator)
    return shares
