"""What a contrastive update owes to the unit families: their own parameters, and their gauge."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dbn import kernels
from dbn.couplings import Dense
from dbn.models import Bipartite
from dbn.samplers import State
from dbn.training.optimizer import L1Decay, Optimizer
from dbn.units import Units
from dbn.units.drelu import Drelu
from dbn.units.potts import Potts

Side = tuple[State, Tensor | None]
"""The data or the chains, with a weight for each row or one for all."""


class FamilyUpdate:
    """A hidden family with `adapt` updates itself. The parameters of any other follow autograd."""

    def __init__(self, model: nn.Module, machine: Bipartite) -> None:
        hidden: Any = machine.hidden
        self.adaptive: Any = hidden if hasattr(hidden, "adapt") else None
        families = [part for part in model.modules() if isinstance(part, Units) and part is not self.adaptive]
        self.owned = [own for family in families for own in family.parameters() if own.requires_grad]
        self.has_parameters = bool(self.owned) or self.adaptive is not None
        self.gauged: Any = [pair for pair in machine.visible.blocks if hasattr(pair[1], "to_zero_sum")]
        parts = type(machine.visible), type(machine.coupling), type(machine.hidden)
        self.are_motifs = parts == (Potts, Dense, Drelu) and all(own.requires_grad for own in hidden.law[2:])
        """Whether the fused kernel for sequences knows exactly these parts."""

    def motifs(self, optimizer: Optimizer, l1: L1Decay) -> kernels.Motifs:
        law = self.adaptive.law
        return kernels.Motifs(self.gauged[0][1].symbols, law, [*map(optimizer.moments_of, law[2:])], l1)

    def ascend(self, machine: Bipartite, data: Side, chains: Side, optimizer: Optimizer) -> None:
        if self.owned:
            with torch.enable_grad():
                ours, theirs = (
                    (machine.free_energy(state["visible"]) * (1 if weight is None else weight)).mean()
                    for state, weight in (data, chains)
                )
                optimizer.ascend_graph(theirs - ours, self.owned)
        if self.adaptive is not None:
            fields = data[0]["hidden_field"], machine.hidden_field(chains[0]["visible"])
            sides = map(
                optimizer.ranks.average, map(self.adaptive.expectations, fields, (data[1], chains[1]))
            )
            self.adaptive.adapt(
                *sides, partial(optimizer.ascend, is_averaged=True), optimizer.weight_rule.rate
            )

    def fix_gauge(self, weight: Tensor, hidden_bias: Tensor) -> None:
        for span, block in self.gauged:
            hidden_bias.add_(block.to_zero_sum(weight[span]))
