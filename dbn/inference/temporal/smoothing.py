"""Gaps in a series, filled from the steps on both sides of them."""

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.inference.inputs import chunks
from dbn.inference.temporal.likelihood import completed
from dbn.models.temporal import Temporal, Timeline

_CHAINS, _SWEEPS = 20, 20


def _real_gaps(model: Temporal, timeline: Timeline, filled: Tensor, generator: Generator | None) -> Tensor:
    """What to add to the missing real values so that the linear part's errors, at and after them, are least.

    With noise added to those errors, the result is a draw from the posterior.
    """
    from scipy.sparse import coo_array, eye_array
    from scipy.sparse.linalg import spsolve

    real, past, size, age = model.real, model.past, filled.shape[1], timeline.age.cpu()
    steps, columns = timeline.values[:, :real].isnan().nonzero().cpu().T
    places, is_inside = (part.cpu() for part in timeline.ahead(steps.to(filled.device), past + 1))
    touched, local = places.unique(return_inverse=True)
    whole = Timeline(filled, timeline.age, timeline.calendar, real)
    whole.memory, errors = timeline.memory, []
    for part in chunks(touched.to(filled.device), past * size):
        step = model.given(whole.context(part, past))
        errors.append((filled[part, :real] - step.centre(filled[part])).cpu().double())
    typical, stride, mixing, direct, regression = (
        own.cpu().double()
        for own in (
            model.volatility.typical,
            model.volatility.stride,
            model.inverse_root,
            model.direct,
            model.regression,
        )
    )
    slopes = (regression[: past * size, :real] - regression[: past * size, real:] @ direct).view(
        past, size, real
    )
    usual = torch.cat([torch.eye(real)[None], -slopes.flip(0)[:, :real]])
    early = torch.cat([torch.eye(real)[None], -torch.eye(real)[None], torch.zeros(past - 1, real, real)])
    scales = torch.where(
        age[touched, None] >= past, typical, torch.where(age[touched, None] > 0, 2 * stride, 1)
    )
    usual, early = (one[:, columns].transpose(0, 1) for one in (usual, early))
    effects = torch.where((age[places] >= past)[..., None], usual, early)
    effects = (effects * is_inside[..., None] / scales[local]) @ mixing
    equations = (local[..., None] * real + torch.arange(real)).flatten()
    unknowns = torch.arange(len(steps)).repeat_interleave((past + 1) * real)
    system = coo_array(
        (effects.flatten().numpy(), (equations, unknowns)), (len(touched) * real, len(steps))
    ).tocsc()
    misses = (torch.cat(errors) / scales) @ mixing
    if generator is not None:
        misses += torch.randn(misses.shape, generator=generator, device=generator.device).cpu()
    normal = (system.T @ system + 1e-9 * eye_array(len(steps))).tocsc()
    return torch.from_numpy(np.atleast_1d(spsolve(normal, -system.T @ misses.flatten().numpy()))).to(filled)


@torch.no_grad()
def smoothed(model: Temporal, timeline: Timeline, generator: Generator, *, draws: bool) -> Tensor:
    """Expected values, or one draw. A column that is not real-valued follows its past and its own step."""
    real, gaps, filled = model.real, timeline.values.isnan(), timeline.filled.clone()
    chains = 1 if draws else _CHAINS
    for part in chunks(gaps[:, real:].any(1).nonzero()[:, 0], 64 * chains * filled.shape[1]):
        if len(part):
            step = model.given(timeline.context(part, model.past).repeated(chains))
            drawn = completed(step, timeline.values[part].repeat_interleave(chains, 0), _SWEEPS, generator)
            filled[part, real:] = drawn.view(len(part), chains, -1).mean(1)[:, real:]
    if gaps[:, :real].any():
        filled[:, :real][gaps[:, :real]] += _real_gaps(model, timeline, filled, generator if draws else None)
    return filled
