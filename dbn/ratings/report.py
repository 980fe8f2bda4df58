"""The report of a ratings run, on the page that every run uses."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from dbn.pipeline.folder import RunFolder
from dbn.ratings.recommender import Recommender
from dbn.report import charts
from dbn.report.blocks import Block, Card, Picture, Table, counted, number
from dbn.report.findings import Findings
from dbn.report.headline import SPLITS
from dbn.report.page import write_page
from dbn.training.session import Record

_CURVES = {"valid_rmse": ("Ratings RBM", "RMSE"), "valid_ndcg@10": ("Choice model", "nDCG@10")}
_EXAMPLES = 5


def _cards(results: dict[str, Any], k: int) -> Iterator[Card]:
    split = SPLITS[results["split"]].capitalize()
    if "rmse" in results:
        notes = [
            f"Root mean squared error over {counted(results['rows'], 'rating')}; lower is better.",
            f"User and item biases alone: {number(results['bias_rmse'])}.",
        ]
        yield Card(f"{split} RMSE", number(results["rmse"]), notes)
    meanings = {
        f"nDCG@{k}": "How high a user's liked held-out items stand in the list; 1 is perfect.",
        f"recall@{k}": "The share of a user's liked held-out items that are in the list.",
    }
    for name, meaning in meanings.items() if results["ranked_users"] else ():
        notes = [
            f"{meaning} The mean of {counted(results['ranked_users'], 'user')}.",
            f"The most popular items alone: {results[f'popularity_{name.lower()}']:.3f}.",
        ]
        yield Card(f"{split} {name}", f"{results[name.lower()]:.3f}", notes)


def _learning(history: list[Record]) -> Iterator[Block]:
    panels: list[tuple[str, str, dict[str, Any]]] = []
    for key, (title, figure) in _CURVES.items():
        if points := [(record["epoch"], record[key]) for record in history if key in record]:
            panels.append((title, figure, {"validation": tuple(zip(*points, strict=True))}))
    if panels:
        caption = "If a figure worsens towards the end, raise pretrain.shrinkage or set pretrain.patience."
        yield Picture("curves-pretrain.png", "Stage: pretrain", caption, charts.curves(panels))


def _examples(fitted: Recommender) -> Iterator[Block]:
    users = fitted.users[(fitted.seen.sizes < len(fitted.items)).cpu().numpy()][:_EXAMPLES]
    if rows := [[user, ", ".join(fitted.recommend(user, _EXAMPLES)["item"])] for user in users]:
        yield Table("The first users", "Their best unseen items, best first.", ["User", "Items"], rows)


def write_ratings_report(
    fitted: Recommender, counts: dict[str, int], history: list[Record], folder: RunFolder
) -> None:
    model, stage, results = fitted.settings.model, fitted.settings.evaluate, fitted.results
    findings = Findings(
        name=folder.path.resolve().name,
        model=f"A ratings RBM by {model.by}, and a choice model" if fitted.system.rbm else "A choice model",
        layers=[counted(model.hidden, "hidden unit")],
        row_counts=counts,
        settings=fitted.config,
        encodings=pd.DataFrame(),
        notices=[fitted.description],
        results=results,
        history=history,
    )
    sections = {"Recommendations": list(_examples(fitted)), "Learning": list(_learning(history))}
    cards = list(_cards(results["evaluate"], stage.k)) if stage and results else []
    write_page(
        findings,
        cards,
        {title: part for title, part in sections.items() if part},
        folder.report,
        folder.plots,
    )
