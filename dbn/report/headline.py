"""The figures at the top of the page, each with what it is."""

from collections.abc import Iterator
from typing import Any

from dbn.report.blocks import Card, Table, counted, number

_KINDS = {"bound": "Lower bound", "estimate": "Estimate", "exact": "Exact"}
_LIKELIHOODS = {"log_likelihood": "", "first_rbm_log_likelihood": ", first RBM alone"}
SPLITS = {"train": "training", "valid": "validation", "test": "test", "unlabeled": "unlabelled"}


def with_error(estimate: dict[str, Any]) -> str:
    value, error = estimate["value"], estimate["stderr"]
    places = 3 if 0 < error < 0.01 else 2
    shown = f"{value:.{places}f}".replace("-", "−")
    return f"{shown} ± {max(error, 0.001):.{places}f}" if error else shown


def _likelihood_notes(estimate: dict[str, Any]) -> Iterator[str]:
    yield f"Nats a row, over {counted(estimate['rows'], 'row')}; higher is better."
    yield f"{_KINDS[estimate['kind']]}. Method: {estimate['method']}."
    error = "The ± is one Monte Carlo standard error." if estimate["stderr"] else "No Monte Carlo error."
    spread = estimate.get("row_stderr")
    yield error + (f" The choice of rows adds ± {spread:.2g}." if spread else "")
    if reverse := estimate.get("reverse"):
        yield f"Reverse AIS, which tends to err the other way, gives {with_error(reverse)}."
    yield f"Binarisation: {estimate.get('binarization', 'none, the data is real-valued')}."


def _sample_notes(scores: dict[str, Any]) -> Iterator[str]:
    yield f"How well boosted trees tell samples from {counted(scores['rows'], 'real row')}; 0.5 is best."
    yield (
        f"On average, marginals differ by {scores['marginal_distance']:.3f} and correlations by "
        f"{scores['correlation_error']:.3f}. Neighbour accuracy is {scores['neighbour_accuracy']:.2f}."
    )
    if "leakage" in scores:
        yield (
            f"Leakage is {scores['leakage']:.2f}, give or take {0.5 / scores['rows'] ** 0.5:.2f}; "
            "far above 0, samples cling to the training rows."
        )
    yield "None of this is a guarantee of privacy."


def _sequence_notes(scores: dict[str, Any], split: str) -> Iterator[str]:
    yield "How well the samples' correlations between sites agree with the training sequences'; 1 is best."
    if "sample_distance" in scores:
        yield (
            "On average a sample differs from the nearest training sequence at "
            f"{scores['sample_distance']:.1f} sites, and a {split.lower()} sequence at "
            f"{scores['held_out_distance']:.1f}."
        )
        yield f"Independent sites score {scores['independent_sites']:.2f} nats a row.".replace("-", "−")


def cards(results: dict[str, Any]) -> Iterator[Card]:
    split = SPLITS[results["split"]].capitalize()
    seen = ["The model was trained on these rows, so this flatters it."] * (results["split"] == "train")
    source = f"Predicted by the {results.get('predicted_by')}."
    if "error" in results:
        labelled = sum(one["rows"] for one in results["by_class"])
        notes = [f"The share of {counted(labelled, 'row')} given a wrong label.", source]
        if "error_of_label_units" in results:
            notes.append(f"The label units alone: {results['error_of_label_units']:.2%}.")
        if "error_without_pretraining" in results:
            notes.append(f"Without pretraining: {results['error_without_pretraining']:.2%}.")
        yield Card(f"{split} error", f"{results['error']:.2%}", notes + seen)
    if "rmse" in results:
        units = "pooled over the targets" if "rmse_by_target" in results else "in the target's units"
        notes = [f"Root mean squared error, {units}.", source]
        if "r2" in results:
            notes.append(f"R² is {results['r2']:.3f}: 1 is perfect, and 0 is as good as the mean.")
        if "rmse_without_pretraining" in results:
            notes.append(f"Without pretraining: {number(results['rmse_without_pretraining'])}.")
        yield Card(f"{split} RMSE", number(results["rmse"]), notes + seen)
    for key, whose in _LIKELIHOODS.items():
        if estimate := results.get(key):
            figure = "≥ " * (estimate["kind"] == "bound") + with_error(estimate)
            yield Card(f"{split} log-likelihood{whose}", figure, [*_likelihood_notes(estimate), *seen])
    if samples := results.get("samples"):
        yield Card(f"{split} judge's AUC", f"{samples['judge_auc']:.2f}", [*_sample_notes(samples), *seen])
    if family := results.get("sequences"):
        yield Card(
            "Pair correlations", f"r = {family['pair_correlation_r']:.2f}", [*_sequence_notes(family, split)]
        )
    if "no_likelihood" in results:
        yield Card(f"{split} log-likelihood", "not known", [results["no_likelihood"]])


def evaluations(by_stage: dict[str, dict[str, Any]], history: list[dict[str, Any]]) -> Table:
    # A stage's title says nothing of when it ran, so name the training that came before it.
    before, trained = {}, "nothing"
    for record in history:
        trained = record["stage"] if "epoch" in record else trained
        before[record["stage"]] = trained
    rows = [
        [before.get(stage, stage), card.title, card.figure, " ".join(card.notes)]
        for stage, results in by_stage.items()
        for card in cards(results)
    ]
    caption = "What each evaluate stage found, in order. The figures at the top are those of the last one."
    return Table("Stage by stage", caption, ["After", "Figure", "Value", "What it is"], rows)


def rating_cards(results: dict[str, Any], k: int) -> Iterator[Card]:
    split = SPLITS[results["split"]].capitalize()
    if "rmse" in results:
        meaning = f"Root mean squared error over {counted(results['rows'], 'rating')}; lower is better."
        baseline = f"User and item biases alone: {number(results['bias_rmse'])}."
        yield Card(f"{split} RMSE", number(results["rmse"]), [meaning, baseline])
    meanings = {
        f"nDCG@{k}": "How high a user's liked held-out items stand in the list; 1 is perfect.",
        f"recall@{k}": "The share of a user's liked held-out items that are in the list.",
    }
    for name, meaning in meanings.items() if results["ranked_users"] else ():
        users = f"The mean of {counted(results['ranked_users'], 'user')}."
        baseline = f"The most popular items alone: {results[f'popularity_{name.lower()}']:.3f}."
        yield Card(f"{split} {name}", f"{results[name.lower()]:.3f}", [f"{meaning} {users}", baseline])
