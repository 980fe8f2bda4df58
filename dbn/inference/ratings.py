"""RMSE, recall@k and nDCG@k on held-out ratings, beside a bias and a popularity baseline."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dbn.couplings.sparse import Matrix
from dbn.models.ratings.ranking import Ranker
from dbn.models.ratings.system import Coded, System
from dbn.randomness import subsample
from dbn.settings import Count, Settings

_CHUNK_VALUES = 2**21


class RatingsEvaluate(Settings):
    split: Literal["auto", "test", "valid"] = "auto"
    """The ratings to measure on; `auto` is test if the run has it, and else valid."""
    k: Annotated[Count, Field(le=10_000)] = 10
    """The length of the lists that recall and nDCG judge."""
    max_users: Count = 10_000
    """The most users that recall and nDCG are averaged over."""


def rmse(system: System, held_out: Coded, *, biases_only: bool = False) -> float:
    return float(
        np.sqrt(np.mean((system.predict(held_out, biases_only=biases_only) - held_out.ratings) ** 2))
    )


def wanted_items(system: System, held_out: Coded, max_users: int) -> tuple[Tensor, Matrix]:
    """Known users who like some held-out item, picked at random, and a row of those items for each."""
    is_liked = torch.tensor(held_out.ratings >= system.scale.mean, device=system.device)
    liked = held_out.where(is_liked & (held_out.users >= 0))
    users, places = liked.users.unique(return_inverse=True)
    picked = subsample(len(users), max_users).to(system.device)
    return users[picked], Matrix.of(places, liked.items, torch.zeros_like(places), len(users)).take(picked)


def chunks(system: System, users: Tensor, wanted: Matrix) -> Iterator[tuple[Tensor, Matrix, Matrix]]:
    """As many users at a time as can score every item, with their training ratings and wanted items."""
    size = max(1, _CHUNK_VALUES // system.item_count)
    for chunk in torch.arange(len(users), device=system.device).split(size):
        yield users[chunk], system.history.take(users[chunk]), wanted.take(chunk)


def list_figures(scores: Tensor, taken: Matrix, wanted: Matrix, k: int) -> Tensor:
    """Recall@k and nDCG@k, as (2, users). It strikes the `taken` items off `scores`, in place."""
    discounts = 1 / torch.arange(2, k + 2, dtype=torch.float32, device=scores.device).log2()
    scores[taken.rows, taken.columns] = -torch.inf
    # A wanted item that the model has never met cannot be hit, but still counts as wanted.
    reachable = wanted.where(wanted.columns >= 0)
    relevant = torch.zeros_like(scores, dtype=torch.bool)
    relevant[reachable.rows, reachable.columns] = True
    hits = relevant.gather(1, scores.topk(min(k, scores.shape[1])).indices).float()
    ideal = discounts.cumsum(0)[wanted.sizes.clamp(max=k) - 1]
    return torch.stack([hits.sum(1) / wanted.sizes, hits @ discounts[: hits.shape[1]] / ideal])


@torch.no_grad()
def ranking_scores(
    system: System, score: Callable[[Tensor], Tensor], users: Tensor, wanted: Matrix, k: int
) -> tuple[float, float]:
    """Mean recall@k and nDCG@k."""
    parts = [
        list_figures(score(chunk), taken, targets, k)
        for chunk, taken, targets in chunks(system, users, wanted)
    ]
    recall, ndcg = (sum(part[row].sum().item() for part in parts) / len(users) for row in (0, 1))
    return recall, ndcg


def evaluate_ratings(system: System, held_out: Coded, settings: RatingsEvaluate) -> dict[str, Any]:
    results: dict[str, Any] = {"rows": len(held_out), "unknown_rows": int((~held_out.is_known).sum())}
    if system.rbm is not None:
        results |= {"rmse": rmse(system, held_out), "bias_rmse": rmse(system, held_out, biases_only=True)}
    users, wanted = wanted_items(system, held_out, settings.max_users)
    results["ranked_users"] = len(users)
    rankers: dict[str, Callable[[Tensor], Tensor]] = {
        "": Ranker(system).known,
        "popularity_": lambda chunk: system.popularity.repeat(len(chunk), 1),
    }
    for prefix, score in rankers.items() if len(users) else ():
        recall, ndcg = ranking_scores(system, score, users, wanted, settings.k)
        results |= {f"{prefix}recall@{settings.k}": recall, f"{prefix}ndcg@{settings.k}": ndcg}
    return results
