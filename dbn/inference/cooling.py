"""Samples of an RBM at a lower temperature, which lean towards its likeliest rows."""

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.models import DBN, Model
from dbn.randomness import uniform_like
from dbn.units import Units


def check_cooling(model: Model) -> None:
    blocks = [block for _, block in model.layer_units[0].blocks]
    is_plain = all(block.values and type(block).energy is Units.energy for block in blocks)
    if not (is_plain and isinstance(model, DBN) and not model.layers and not model.classes):
        raise DBNError(
            "A temperature below 1 needs a single RBM without label units, over sequences, categories or "
            "bits."
        )


@torch.no_grad()
def cooled(
    model: Model, states: Tensor, is_held: Tensor, temperature: float, steps: int, generator: Generator
) -> Tensor:
    """Move chains towards p(v) ** (1 / temperature), in the units that are not held.

    A whole power is the RBM with so many copies of its hidden layer. Its sweeps are reversible, so Metropolis
    steps can make up any fraction that is left.
    """
    rbm, copies = model.undirected(), round(1 / temperature)
    surplus, field = 1 / temperature - copies, rbm.hidden_field(states)
    energy = rbm.free_energy(states, field)
    for _ in range(steps):
        hidden = rbm.hidden.sample(field.expand(copies, -1, -1), generator).sum(0)
        offer = rbm.visible.sample(rbm.coupling.down(hidden, copies * rbm.visible_bias), generator)
        offer = torch.where(is_held, states, offer) if is_held.any() else offer
        offer_field = rbm.hidden_field(offer)
        if abs(surplus) < 1e-9:
            states, field = offer, offer_field
            continue
        offer_energy = rbm.free_energy(offer, offer_field)
        is_taken = uniform_like(energy, generator).log() < surplus * (energy - offer_energy)
        for kept, offered in ((states, offer), (field, offer_field), (energy, offer_energy)):
            kept[is_taken] = offered[is_taken]
    return states
