"""Fine-tuning's whole update as one kernel, for the networks that it knows exactly."""

from typing import Any

from torch import nn

from dbn import kernels
from dbn.training.networks.centred_network import CentredNetwork
from dbn.training.optimizer import Optimizer
from dbn.units import Bernoulli


def fused_step(
    model: Any, matrices: dict[nn.Linear, Any], optimizer: Optimizer
) -> kernels.NetworkStep | None:
    """For dense sigmoid layers with no noise, feedback or frozen part. Some `matrices` are prepared."""
    if type(model) is not CentredNetwork or any(model.noise):
        return None
    if any(model.network.feedback) or model.network.geometries:
        return None
    is_free = all(parameter.requires_grad for parameter in model.parameters())
    is_sigmoid = all(type(units) is Bernoulli for units in model.hidden_units)
    if not (is_free and is_sigmoid) or optimizer.ranks.size > 1:
        return None
    layers = [
        kernels.NetworkLayer(
            matrices.get(layer) or kernels.WeightMatrix(layer.weight),
            layer.bias,
            centre,
            (optimizer.moments_of(layer.weight), optimizer.moments_of(layer.bias)),
        )
        for layer, centre in zip(model.network.linears, model.centres, strict=True)
    ]
    return kernels.NetworkStep(layers, model.gain)
