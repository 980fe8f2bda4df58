"""Which variables are linked directly, so that the link stays when all the others are held fixed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dbn.models import Bipartite
from dbn.units.base import RAREST

_NUDGE = 1e-3
_LEAST_SPREAD = 0.02
_RIDGE = 1e-3
_BLOCK_VALUES = 2**24


def hidden_covariance(model: Bipartite, visible: Tensor) -> Tensor:
    """Cov(h | v), averaged over the rows. It is the derivative of the hidden means in their field."""
    field, sizes = model.hidden_field(visible).double(), torch.tensor(model.hidden.variables)
    variable = torch.arange(len(sizes)).repeat_interleave(sizes).to(field.device)
    rank = torch.arange(len(variable)).to(variable) - (sizes.cumsum(0) - sizes).to(variable)[variable]
    slopes = []
    # Variables are independent given the field, so one unit of each can be nudged at once.
    for place in range(int(sizes.max())):
        above, below = (model.hidden.mean(field + nudge * (rank == place)) for nudge in (_NUDGE, -_NUDGE))
        slopes.append((above - below).mean(0) / (2 * _NUDGE))
    return (torch.stack(slopes)[rank] * (variable[:, None] == variable)).to(visible)


def _block_norms(left: Tensor, right: Tensor, spans: Sequence[slice]) -> Tensor:
    """The Frobenius norm of each block of left @ right.T, without the diagonal."""
    members = left.new_zeros(len(spans), len(left))
    for own, span in zip(members, spans, strict=True):
        own[span] = 1
    parts = left.split(max(1, _BLOCK_VALUES // len(right)))
    squares = members @ torch.cat([(part @ right.T).square_() @ members.T for part in parts])
    return ((squares + squares.T) / 2).sqrt().fill_diagonal_(0)


def from_weights(model: Bipartite, samples: Tensor, spans: Sequence[slice], means: Tensor) -> Tensor:
    """The size of the pairwise terms of an RBM's free energy, W Cov(h | v) Wᵀ.

    A category counts by the root of its share in `means`, since the weights of rare ones are mostly noise.
    """
    weight = model.weight[: samples.shape[1]].clone()
    for group in (span for span in spans if span.stop - span.start > 1):
        shares = (means[group] / means[group].sum().clamp(min=RAREST) + RAREST).sqrt()
        shares = shares / shares.sum()
        weight[group] = (weight[group] - shares @ weight[group]) * shares.sqrt()[:, None]
    return _block_norms(weight @ hidden_covariance(model, samples), weight, spans)


def from_samples(samples: Tensor, spans: Sequence[slice]) -> Tensor:
    """The size of each pair's partial correlation. Several units a variable add up as canonical ones."""
    covariance = samples.double().T.cov().view(samples.shape[1], -1)
    # Each variable is whitened, which drops the unit of a one-hot group that its others imply.
    bases = []
    for span in spans:
        variances, directions = torch.linalg.eigh(covariance[span, span])
        varies = variances > 1e-6 * variances.max().clamp(min=1e-12)
        basis = covariance.new_zeros(len(covariance), int(varies.sum()))
        basis[span] = directions[:, varies] * variances[varies].rsqrt()
        bases.append(basis)
    whitening, ends = torch.cat(bases, 1), torch.tensor([0, *(basis.shape[1] for basis in bases)]).cumsum(0)
    own = [*map(slice, ends[:-1].tolist(), ends[1:].tolist())]
    correlation = whitening.T @ covariance @ whitening
    root = torch.linalg.inv(
        torch.linalg.cholesky(correlation + _RIDGE * torch.eye(len(correlation)).to(ends.device))
    ).T
    for span in own:
        root[span] = torch.linalg.qr(root[span].T).Q.T
    return _block_norms(root, root, own) if len(root) else covariance.new_zeros(len(spans), len(spans))


def contact_scores(strengths: Tensor) -> Tensor:
    """By how many deviations a pair stands out from the other pairs of its two sites (Little and Chen 2009).

    First the average product goes, which is what variety and descent give to any pair (Dunn et al. 2008).
    """
    means = strengths.sum(1) / max(1, len(strengths) - 1)
    rest = (strengths - means.outer(means) / means.mean().clamp(min=1e-30)).fill_diagonal_(0)
    # Without a floor, the noise at a site with no partner would stand out too.
    spreads = rest.std(0, correction=0)
    scores = (rest - rest.mean(0)) / spreads.hypot(_LEAST_SPREAD * spreads.mean()).clamp(min=1e-30)
    return ((scores + scores.T) / 2).fill_diagonal_(0)
