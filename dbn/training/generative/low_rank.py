"""Rows in far-apart groups: how to tell them, and a start that has the groups already.

From small random weights, all hidden units grow along the first principal direction together and end as
copies of each other, and the chains stick in one group. A few units, fitted by the exact gradient, take up
the groups instead, and leave the rest to the others (after Béreux et al. 2025).
"""

from dataclasses import replace

import torch
from torch import Tensor

from dbn.data.batches import Examples
from dbn.data.rows import Rows
from dbn.models import RBM
from dbn.samplers.population import MOST_LISTED_UNITS
from dbn.training.generative.groups import Groups, find_groups
from dbn.training.learners.base import LayerRole
from dbn.training.learners.exact import ExactLikelihood
from dbn.training.loop import train
from dbn.training.plan import START_ROWS, Plan
from dbn.training.session import Session

_UPDATES, _BATCH, _RATE = 300, 500, 0.05
_MOST_BATCH_VALUES, _LEAST_BATCH = 1_000_000, 20
_LOG_ODDS_OF_A_GROUP = 5.0
_ROWS_TO_TELL = 1000


def _groups_in(rbm: RBM, rows: Tensor) -> Groups:
    """Gaps take the mean of their column."""
    rows = torch.where(rows.isnan(), rbm.visible.standard_mean, rows)
    return find_groups(rbm.visible.units, rows, min(rbm.hidden_units.size, MOST_LISTED_UNITS))


def has_far_groups(rbm: RBM, examples: Examples) -> bool:
    """`rbm` has seen its data."""
    if rbm.bipartite().kernel_groups is None:
        return False
    groups = _groups_in(rbm, examples.sample(_ROWS_TO_TELL).visible)
    # With more groups than the first rung can hold, the ladder loses the rare ones, and PCD does better.
    return len(groups.counts) < MOST_LISTED_UNITS and groups.are_far_apart


def _as_rbm(groups: Groups, like: RBM) -> RBM:
    """One hidden unit for each group. It is that mixture, as long as no two units are on together."""
    means, units = groups.means, groups.units
    fields, between = torch.stack([groups.field_of(mean) for mean in means]), groups.field_of(means.mean(0))
    rbm = RBM(units.size, len(means), visible=units).to(like.weight)
    rbm.visible_bias.copy_(between)
    rbm.weight.copy_((fields - between).T)
    volumes = (units.log_normalizer(fields) - units.log_normalizer(between[None])).sum(1)
    rbm.hidden_bias.copy_((groups.counts / groups.counts.sum()).log() - volumes + _LOG_ODDS_OF_A_GROUP)
    return rbm


@torch.no_grad()
def start_low_rank(rbm: RBM, examples: Examples, decay: float, session: Session) -> None:
    """`rbm` is new, and has seen its data. The small model becomes its trajectory's first rung."""
    batch = examples.sample(START_ROWS)
    if (
        rbm.bipartite().kernel_groups is None
        or (count := len((groups := _groups_in(rbm, batch.visible)).counts)) < 2
    ):
        return
    small, rows = _as_rbm(groups, rbm), Examples(Rows.of(groups.rows), None, batch.weight)
    size = min(len(rows), _BATCH, max(_MOST_BATCH_VALUES // small.visible.units.size, _LEAST_BATCH))
    plan = Plan(-(-_UPDATES * size // len(rows)), size, _RATE, decay)
    # It is quick and depends on the seed alone, so it needs no checkpoint and no place in the history.
    quiet = replace(session, callbacks=(), history=[], curve_points=0)
    train("low rank", ExactLikelihood(small, None, LayerRole()), rows, plan, quiet)
    first = rbm.bipartite().with_flat(torch.zeros_like(rbm.bipartite().flat()))
    for model in first, rbm:
        model.weight[:, :count], model.hidden_bias[:count] = small.weight, small.hidden_bias
        model.visible_bias.copy_(small.visible_bias - model.weight[:, count:].sum(1) / 2)
    rbm.trajectory = first.flat()[None]
