"""The `evaluate` stage."""

from collections.abc import Iterator
from functools import partial

from dbn.errors import DBNError
from dbn.inference.density.likelihood import check_summable
from dbn.inference.inputs import as_deep
from dbn.pipeline.config.schema import Config
from dbn.pipeline.config.stage import Section
from dbn.pipeline.fitted.base import chosen_split
from dbn.pipeline.fitted.evaluation import NO_FIRST_RBM, EvaluateSettings, evaluate
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report.headline import cards, evaluations
from dbn.report.page import HEADLINE
from dbn.training.session import Session


@register
class Evaluate(EvaluateSettings, RowsStage):
    """Measure the model as it stands on held-out rows."""

    name, trains, repeats = "evaluate", False, True

    def order_problem(self, before: list[str], config: Config) -> str | None:
        has_model = before or config.model.start_from
        return None if has_model else "has nothing to measure yet: put a stage that trains before it"

    def check(self, task: RowsTask, before: list[str]) -> None:
        rows = min(len(chosen_split(task.splits, self.split)[1]), self.likelihood_rows)
        if self.first_rbm and (len(task.stack) < 2 or "dbm" in task.config.stage_names or "updown" in before):
            raise DBNError(NO_FIRST_RBM)
        if self.likelihood and self.method == "exact":
            check_summable(as_deep(task.fitted.model), rows)

    def run(self, task: RowsTask, session: Session) -> None:
        (split, dataset), ranks = chosen_split(task.splits, self.split), session.ranks
        # The stream of `Fitted.evaluate`, so that it repeats these figures.
        stream = task.fitted.generator(session.seed, f"evaluate {ranks.rank}" if ranks.rank else "evaluate")
        measure = partial(evaluate, task.fitted, dataset, self, stream, ranks, task.splits)
        task.record_evaluation(session, split, measure)

    def report(self, task: RowsTask) -> Iterator[Section]:
        results = task.fitted.results
        yield from ((HEADLINE, card) for card in cards(list(results.values())[-1]))
        if len(results) > 1:
            yield "Evaluations", evaluations(results, task.session.history)
