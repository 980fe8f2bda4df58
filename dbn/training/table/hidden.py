"""Trains the table model's hidden units against the mixture below them, with no Markov chain."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dbn.data.batches import Batch, Examples
from dbn.data.rows import Rows
from dbn.models.table import TableModel
from dbn.models.table.mixture import Mixture, Noise
from dbn.models.table.model import HiddenUnits
from dbn.training.callbacks import Monitor
from dbn.training.loop import train
from dbn.training.objective import Objective
from dbn.training.plan import LoopSettings
from dbn.training.session import Session
from dbn.training.table.groups import Cells

_HIDDEN = 64
_NOISE_ROWS, _COMPLETIONS = 4, 4
_POOL_ROWS, _POOL_VALUES = 50_000, 2**24
_MOST_LEVELS, _MOST_FLIPS = 12, 100


class Flips:
    """The units of the columns with few categories: a row could have any of them in place of its own."""

    def __init__(self, mixture: Mixture) -> None:
        sizes = torch.tensor(mixture.categories, dtype=torch.int64)
        columns = torch.arange(len(sizes)).repeat_interleave(sizes)
        # A target comes last, and matters most.
        is_small = sizes <= _MOST_LEVELS
        kept = is_small & ((sizes * is_small).flip(0).cumsum(0).flip(0) <= _MOST_FLIPS)
        self.units = kept[columns].nonzero()[:, 0] + mixture.reals
        self.columns = columns[kept[columns]].unique(return_inverse=True)[1]
        self.members = (self.columns[:, None] == self.columns.unique()).float()
        """(units, columns)."""

    def log_chances(self, mixture: Mixture, rows: Tensor) -> Tensor:
        """Of each unit under the mixture, given the rest of its complete row."""
        log_joint, result = mixture.log_joint(rows), rows.new_empty(len(rows), len(self.units))
        for own in self.members.T.bool():
            log_chance = mixture.log_chance[:, self.units[own] - mixture.reals]
            groups = (log_joint - rows[:, self.units[own]] @ log_chance.T).softmax(1)
            result[:, own] = (groups @ log_chance.exp()).log()
        return result

    def surprise(self, hidden: HiddenUnits, rows: Tensor, log_chances: Tensor) -> Tensor:
        """−Σ log p(category | the rest of the row), over the columns in which `log_chances` is not NaN."""
        weight, is_on = hidden.weight[self.units], rows[:, self.units]
        field = (rows - hidden.centre) @ hidden.weight + hidden.hidden_bias
        without = field[:, None] - (is_on[:, None] * self.members.T) @ weight
        bends = functional.softplus(without[:, self.columns] + weight).sum(2)
        logits = bends + hidden.slope[self.units] + log_chances.nan_to_num()
        lead = logits - (logits * is_on) @ self.members @ self.members.T
        totals = lead.clamp(max=30).exp() @ self.members
        return (totals.log() * ((log_chances.isnan().float() @ self.members) == 0)).sum(1)


class _Contrast(Objective):
    """Noise-contrastive estimation against the mixture's draws, plus the categories' pseudo-likelihood.

    Both are least at the true density. The second sees how a category depends on its row from far fewer
    rows. A batch holds a few completions of each row side by side, and as its target the
    `Flips.log_chances` of each.
    """

    def __init__(self, hidden: HiddenUnits, pool: Tensor, flips: Flips) -> None:
        super().__init__(hidden)
        self.pool, self.flips = pool, flips

    def _odds(self, rows: Tensor) -> Tensor:
        return self.model(rows.unflatten(1, (-1, self.pool.shape[1]))) - math.log(_NOISE_ROWS)

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        assert batch.target is not None
        picks = torch.randint(len(self.pool), (len(batch.values), _NOISE_ROWS), generator=generator)
        ours, theirs = self._odds(batch.values), self._odds(self.pool[picks].flatten(1))
        shares = ours.detach().softmax(1)
        contrast = (shares * functional.softplus(-ours)).sum(1) + functional.softplus(theirs).sum(1)
        # A completion taken as the mixture drew it would teach the hidden units the mixture's own errors.
        chosen = torch.multinomial(shares, 1, generator=generator)[:, 0] if shares.shape[1] > 1 else 0
        rows, log_chances = (
            part.unflatten(1, (shares.shape[1], -1))[torch.arange(len(shares)), chosen]
            for part in (batch.values, batch.target)
        )
        return contrast + self.flips.surprise(self.model, rows, log_chances)


def _examples(mixture: Mixture, cells: Cells, flips: Flips, generator: Generator) -> Examples:
    count = _COMPLETIONS if cells.rows.isnan().any() else 1
    full = torch.empty(len(cells.rows), count, cells.rows.shape[1], dtype=torch.float32)
    for part in mixture.posteriors(cells.rows, count):
        noise = Noise.fresh(mixture, (len(part.rows), count), generator)
        full[part.rows] = mixture.completed(cells.rows, part, noise).float()
    gaps = cells.rows[:, flips.units].isnan()
    targets = [flips.log_chances(mixture, one.double()).masked_fill(gaps, math.nan) for one in full.unbind(1)]
    return Examples(Rows.of(full.flatten(1)), torch.cat(targets, 1).float(), cells.weights.float())


def train_hidden(model: TableModel, cells: Cells, settings: LoopSettings, session: Session) -> None:
    """The hidden units stay only if they do better than none on rows that they did not learn from."""
    mixture, generator = model.mixture, session.shared_generator("table", "hidden")
    count, width = cells.rows.shape
    hidden, size, flips = HiddenUnits(width, _HIDDEN), min(_POOL_ROWS, _POOL_VALUES // width), Flips(mixture)
    objective = _Contrast(hidden, mixture.sample(size, generator).float(), flips)
    parts = torch.randperm(count, generator=generator).tensor_split([min(count // 8, 2000)])
    held_out, learned = (_examples(mixture, cells.take(part), flips, generator) for part in parts)
    batch = held_out.take(torch.arange(4 * len(held_out)) % len(held_out))

    def loss() -> float:
        return float(batch.mean(objective.losses(batch, session.shared_generator("table", "noise"))))

    alone = loss()
    hidden.centre.copy_(objective.pool.mean(0))
    hidden.weight.normal_(std=0.3 / math.sqrt(len(model.columns.levels)), generator=generator)
    plan = settings.plan(learned, updates=1500, adam_rate=0.01, momentum_rate=0.01, prior=4)
    train("table", objective, learned, plan, session, Monitor(lambda: {"valid_gain": alone - loss()}))
    if loss() < alone - 0.005:
        # Fresh draws, since training has fitted its own a little.
        model.hidden, log_weights = hidden, hidden(mixture.sample(size, generator))
        error = log_weights.softmax(0).std() * math.sqrt(size)
        model.log_partition.copy_(torch.stack([log_weights.logsumexp(0) - math.log(size), error]))
        model.unevenness.fill_(size * log_weights.softmax(0).square().sum())
