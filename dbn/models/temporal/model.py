"""The conditional RBM (Taylor et al. 2007) and the RNN-RBM (Boulanger-Lewandowski et al. 2012) in one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.models.bipartite import Bipartite
from dbn.models.checks import check_weight_count
from dbn.models.layer_pair import linear
from dbn.models.rbm import RBM
from dbn.models.stored import Stored
from dbn.models.temporal.step import Step
from dbn.models.temporal.timeline import Context, Timeline
from dbn.randomness import uniform_like
from dbn.registry import register
from dbn.units import Bernoulli, Units, build_units

LEVELS, SPANS = 200, 7
"""The quantiles of errors that are stored, for the horizons 1, 2, up to 4, up to 8 and so on."""
CALIBRATED_STEPS = 2 ** (SPANS - 1)
_MOST_CORRECTIONS, _FADING = 2**20, 0.95
_FAR = 5.0
_CHUNK_STEPS = 4096


class Volatility(nn.Module):
    """The scale of each column's errors follows its latest changes, its level and the calendar."""

    typical: Tensor
    stride: Tensor
    limits: Tensor

    def __init__(self, real: int, calendar: int) -> None:
        super().__init__()
        self.register_buffer("typical", torch.ones(real))
        self.register_buffer("stride", torch.ones(real))
        self.register_buffer("limits", torch.tensor([[-_FAR], [_FAR]]).repeat(1, real))
        self.shared, self.own = nn.Parameter(torch.zeros(1, 8)), nn.Parameter(torch.zeros(real, 8))
        self.seasonal = nn.Parameter(torch.zeros(calendar, real))
        self.bias, self.heaviness = nn.Parameter(torch.zeros(real)), nn.Parameter(torch.full((real,), -1.5))

    @property
    def tails(self) -> Tensor:
        return 1.5 * self.heaviness.sigmoid() + 0.01

    def forward(self, context: Context) -> Tensor:
        levels = context.lags[..., : len(self.bias)]
        padded = torch.cat([levels[:, :1].expand(-1, max(0, 3 - levels.shape[1]), -1), levels], 1)
        changes = padded.diff(dim=1) / self.stride
        sizes, bends = changes.abs(), changes.diff(dim=1).abs()
        means = sizes[:, -1], sizes[:, -4:].mean(1), sizes.mean(1), bends[:, -3:].mean(1), bends.mean(1)
        clues = [(mean + 0.05).log() for mean in means]
        level = levels[:, -3:].mean(1).clamp(*self.limits)
        clues += [
            clues[3].mean(1, keepdim=True).expand_as(level),
            (level - self.limits[0] + 0.2).log(),
            level,
        ]
        change = (torch.stack(clues, 2) * (self.shared + self.own)).sum(2) + context.calendar @ self.seasonal
        # The limits keep a path from freezing or blowing up by its own volatility.
        scale = self.typical * (change + self.bias).clamp(-4.5, 1.5).exp()
        return scale.hypot((self.typical * context.unseen.sqrt()).clamp(max=1) + 1e-12)


@register
class Temporal(Stored):
    """A stack of RBMs for one step. Their biases are linear in the last `past` steps, in the calendar, and in
    the state of a recurrent network."""

    name = "temporal"
    regression: Tensor
    corrections: Tensor
    ridge: Tensor
    direct: Tensor
    root: Tensor
    inverse_root: Tensor
    trust: Tensor
    usual_miss: Tensor
    errors: Tensor

    def __init__(
        self,
        visible: Units,
        hidden: Sequence[int],
        past: int,
        recurrent: int,
        calendar: int,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        first, size = visible.blocks[0][1], visible.size
        self.real = real = first.size if first.name == "gaussian" else 0
        self.past, self.recurrent, self.calendar = past, recurrent, calendar
        inputs, pairs = (
            past * size + real + calendar + 1 + recurrent,
            [*pairwise([visible, *map(Bernoulli, hidden)])],
        )
        check_weight_count(
            3 * recurrent * (recurrent + size)
            + sum((inputs + low.size) * (low.size + high.size) for low, high in pairs)
        )
        self.rbms: Any = nn.ModuleList(RBM.between(low, high, None, generator) for low, high in pairs)
        self.rbms[0].visible.requires_grad_(False)
        shapes = [low.size + high.size for low, high in pairs]
        self.shifts: Any = nn.ModuleList(
            linear(torch.zeros(inputs, count), torch.zeros(count)) for count in shapes
        )
        self.volatility = Volatility(real, calendar)
        self.network: Any = None
        if recurrent:
            self.network = nn.GRU(size + calendar, recurrent, batch_first=True, device="meta").to_empty(
                device="cpu"
            )
            for own in self.network.parameters():
                own.detach().uniform_(-(recurrent**-0.5), recurrent**-0.5, generator=generator or Generator())
        regressors = past * size + calendar + 1 if real else 0
        buffers = {
            "regression": torch.zeros(regressors, size),
            "corrections": torch.zeros(
                min(CALIBRATED_STEPS, _MOST_CORRECTIONS // max(1, regressors * real)), regressors, real
            ),
            "ridge": torch.zeros(regressors, size),
            "direct": torch.zeros(size - real, real),
            "root": torch.eye(real),
            "inverse_root": torch.eye(real),
            "trust": torch.ones(()),
            "usual_miss": torch.ones(real),
            "errors": torch.zeros(SPANS, LEVELS, real),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)

    @property
    def layer_units(self) -> list[Units]:
        return [self.rbms[0].visible.units, *(rbm.hidden_units for rbm in self.rbms)]

    def spec(self) -> dict[str, Any]:
        visible, *hidden = self.layer_units
        sizes = {"past": self.past, "recurrent": self.recurrent, "calendar": self.calendar}
        return {"spec": {"visible": visible.spec(), "hidden": [units.size for units in hidden], **sizes}}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Temporal":
        return cls(**spec["spec"] | {"visible": build_units(spec["spec"]["visible"])})

    @staticmethod
    def regressors(lags: Tensor, calendar: Tensor) -> Tensor:
        return torch.cat([lags.flatten(1), calendar, lags.new_ones(len(lags), 1)], 1)

    def expected(self, context: Context) -> Tensor:
        """By the linear part alone. Until a series has `past` steps, it is expected to stay as it is."""
        if not self.real:
            return context.lags[:, -1]
        values = self.regressors(context.lags, context.calendar) @ self.regression
        return torch.where((context.age < self.past)[:, None], context.lags[:, -1], values)

    def correction(self, origins: Context, horizon: int) -> Tensor:
        """What a regression for each horizon adds to forecasts, as (origins, horizon, real columns).

        A model of one step that is fed its own output piles up its errors. Past the last regression, this
        fades.
        """
        if not self.corrections.numel():
            return origins.lags.new_zeros(len(origins.age), horizon, self.real)
        ahead, last = torch.arange(horizon, device=self.root.device), len(self.corrections) - 1
        shifts = torch.einsum(
            "ok,hkr->ohr", self.regressors(origins.lags, origins.calendar), self.corrections
        )
        return shifts[:, ahead.clamp(max=last)] * _FADING ** (ahead - last).clamp(min=0)[:, None]

    def remembered(self, last: Tensor, calendar: Tensor, memory: Tensor | None = None) -> Tensor:
        """The network's states, (rows, steps, size), as it reads the step before each and the calendar."""
        if not self.recurrent:
            return last[..., :0]
        start = None if memory is None else memory[None].contiguous()
        return self.network(torch.cat([last.clamp(-_FAR, _FAR), calendar], 2), start)[0]

    @torch.no_grad()
    def read(self, timeline: Timeline) -> Timeline:
        """Fill its gaps, each from the steps before it, and let the network read it."""
        if self.real and timeline.has_gaps:
            gaps = timeline.values.isnan()
            for step in gaps.any(1).nonzero():
                guess = self.expected(timeline.context(step, self.past))
                guess[:, self.real :].clamp_(*self.layer_units[0].blocks[-1][1].limits)
                timeline.filled[step] = torch.where(gaps[step], guess, timeline.values[step])
        if self.recurrent:
            timeline.memory = timeline.values.new_zeros(len(timeline), self.recurrent)
            starts = (timeline.age % _CHUNK_STEPS == 0).nonzero()[:, 0].tolist()
            for start, end in pairwise([*starts, len(timeline)]):
                context = timeline.context(torch.arange(start, end, device=self.root.device), 1)
                before = timeline.memory[None, start - 1] * (timeline.age[start] > 0)
                timeline.memory[start:end] = self.remembered(
                    context.lags.transpose(0, 1), context.calendar[None], before
                )[0]
        return timeline

    def after(self, timeline: Timeline, last: int, calendar: Tensor) -> Context:
        """The context of the step that would follow this one, and has this (1, terms) calendar."""
        place = torch.tensor([last], device=calendar.device)
        lags = timeline.lags(place, age := timeline.age[place] + 1, self.past)
        memory = self.remembered(lags[:, -1:], calendar[:, None], timeline.memory[place])[:, 0]
        return Context(lags, calendar, timeline.unseen[place], age, memory)

    def given(
        self, context: Context, depth: int | None = None, dropout: tuple[float, Generator] | None = None
    ) -> Step:
        """The law of a step in each context, under the lowest `depth` RBMs."""
        real, lags, expected = self.real, context.lags, self.expected(context)
        moves = ((lags[:, -1] - lags[:, -min(2, self.past)])[:, :real] / self.volatility.stride).asinh()
        is_first = (context.age == 0).to(lags)[:, None]
        # A wide past would otherwise move the biases many times faster than a narrow one.
        recent = lags.flatten(1).clamp(-_FAR, _FAR) / (self.past if real else 1)
        features = torch.cat([recent, moves, context.calendar, is_first, context.memory], 1)
        if dropout and dropout[0]:
            features = features * (uniform_like(features, dropout[1]) >= dropout[0]) / (1 - dropout[0])
        layers: list[Bipartite] = []
        for rbm, shift in zip(self.rbms[:depth], self.shifts, strict=False):
            lower, upper = shift(features).split(rbm.sizes, 1)
            if real and not layers:
                # The lags move these means through `regression` alone, which is known to be stable.
                recalled = context.memory @ shift.weight[:real, features.shape[1] - self.recurrent :].T
                lower = torch.cat([recalled, lower[:, real:]], 1)
            biases = {"visible_bias": rbm.visible_bias + lower, "hidden_bias": rbm.hidden_bias + upper}
            layers.append(replace(rbm.bipartite(), **biases))
        scale = self.volatility(context) if real else lags[:, 0, :0]
        early = torch.where(is_first > 0, 1, 2 * self.volatility.stride)
        scale = torch.where((context.age < self.past)[:, None], early, scale)
        shape = self.volatility.tails, self.root, self.inverse_root, self.direct
        return Step(layers, expected[:, :real], scale, *shape, expected[:, real:])
