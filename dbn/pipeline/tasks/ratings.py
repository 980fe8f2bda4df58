"""A run on a long table of ratings, and its two stages."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dbn.data import Splits
from dbn.errors import DBNError, warn
from dbn.inference.ratings import RatingsEvaluate, evaluate_ratings
from dbn.pipeline.config.schema import Config
from dbn.pipeline.config.stage import Section, Stage
from dbn.pipeline.fitted.base import chosen_split
from dbn.pipeline.fitted.recommender import Recommender, rating_splits
from dbn.pipeline.tasks.base import Task
from dbn.registry import Registry, register
from dbn.report.blocks import Table, counted
from dbn.report.headline import rating_cards
from dbn.report.page import HEADLINE, Page
from dbn.settings import Count, Settings
from dbn.storage.migrations import fingerprint_of_ratings
from dbn.training.ratings.pretraining import RatingsPretrain, pretrain_ratings
from dbn.training.session import Session

MAX_HIDDEN = 4096
_EXAMPLES, _TASTES, _KNOWN_ITEMS = 5, 8, 300


def _only_layer(hidden: Any) -> Any:
    if isinstance(hidden, list | tuple) and len(hidden) != 1:
        raise ValueError("should be one size, since a recommender has one hidden layer")
    return hidden[0] if isinstance(hidden, list | tuple) else hidden


class RatingsModel(Settings):
    hidden: Annotated[Count, Field(le=MAX_HIDDEN), BeforeValidator(_only_layer)] = 64
    """The number of hidden units, in the ratings RBM and in the choice model."""
    by: Literal["item", "user"] = "item"
    """Whether one case of the ratings RBM is an item's ratings or a user's."""


@register
class RatingsTask(Task):
    name, model_settings, stages = "ratings", RatingsModel, Registry("stage")
    fitted: Recommender

    def load_splits(self) -> Splits:
        if self.session.ranks.size > 1:
            raise DBNError("A ratings run uses one process. Start it without torchrun.")
        splits, self.whole = rating_splits(self.config.data, self.config.seed)
        return splits

    def build(self) -> None:
        untrained = Recommender.untrained(self.splits.train.inputs, self.whole, self.config.to_dict())
        self.fitted = untrained.to(self.session.device)

    def fingerprint(self) -> str:
        return fingerprint_of_ratings(self.splits.train.inputs, self.fitted.users, self.fitted.items)

    def introduction(self) -> str:
        return self.fitted.description

    def page(self) -> Page:
        fitted, model = self.fitted, self.config.model
        kind = f"A ratings RBM by {model.by}, and a choice model" if fitted.system.rbm else "A choice model"
        return Page(kind, [counted(model.hidden, "hidden unit")], [fitted.description])


def _tastes(fitted: Recommender) -> Table:
    """Among the best-known items, since a reader can make nothing of obscure ones."""
    known = fitted.system.popularity.topk(min(_KNOWN_ITEMS, len(fitted.items))).indices
    weights, names = fitted.system.choices.weight[known].detach().cpu(), fitted.items[known.cpu().numpy()]
    count, rows = min(_EXAMPLES, max(1, len(names) // 2)), []
    for unit in weights.std(0, correction=0).argsort(descending=True)[:_TASTES].tolist():
        ranked = names[weights[:, unit].argsort(descending=True).numpy()]
        rows.append([str(unit), ", ".join(ranked[:count]), ", ".join(ranked[::-1][:count])])
    caption = (
        "Each hidden unit of the choice model sets one taste against another. These are the strongest "
        f"units, with the items at both ends among the {len(names):,} most liked."
    )
    return Table("What the units stand for", caption, ["Unit", "When it is on", "When it is off"], rows)


@register
class PretrainRatings(RatingsPretrain, Stage):
    """Train the ratings RBM and the choice model, and link the items."""

    name, registry = "pretrain", RatingsTask.stages

    def check(self, task: RatingsTask, before: list[str]) -> None:
        if self.patience and task.splits.valid is None:
            raise DBNError("`patience` needs validation ratings. Set data.valid or data.valid_fraction.")

    def run(self, task: RatingsTask, session: Session) -> None:
        fitted, valid = task.fitted, task.splits.valid
        known = fitted.coded(task.splits.train.inputs)
        pretrain_ratings(fitted.system, known, fitted.coded(valid.inputs) if valid else None, self, session)

    def report(self, task: RatingsTask) -> Iterator[Section]:
        fitted, caption = task.fitted, "Their best unseen items, best first."
        users = fitted.users[(fitted.seen.sizes < len(fitted.items)).cpu().numpy()][:_EXAMPLES]
        if rows := [[user, ", ".join(fitted.recommend(user, _EXAMPLES)["item"])] for user in users]:
            yield "Recommendations", Table("The first users", caption, ["User", "Items"], rows)
        yield "Features", _tastes(fitted)


@register
class EvaluateRatings(RatingsEvaluate, Stage):
    """Measure the models, and two baselines, on held-out ratings."""

    name, registry, trains = "evaluate", RatingsTask.stages, False

    def order_problem(self, before: list[str], config: Config) -> str | None:
        return None if before else "has nothing to measure yet: put pretrain before it"

    def check(self, task: RatingsTask, before: list[str]) -> None:
        chosen_split(task.splits, self.split)

    def run(self, task: RatingsTask, session: Session) -> None:
        split, dataset = chosen_split(task.splits, self.split)
        if split == "train":
            warn("No ratings are held out, so the evaluate stage is skipped.")
            return
        held_out = task.fitted.coded(dataset.inputs)
        task.record_evaluation(session, split, lambda: evaluate_ratings(task.fitted.system, held_out, self))

    def report(self, task: RatingsTask) -> Iterator[Section]:
        for results in task.fitted.results.values():
            yield from ((HEADLINE, card) for card in rating_cards(results, self.k))
