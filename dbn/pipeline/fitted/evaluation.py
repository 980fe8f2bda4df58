"""How good a fitted model is on given rows."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.data import Dataset, Rows, Splits, TargetEncoder
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.encoders.table import TableEncoder
from dbn.errors import DBNError, caught_warnings, warn
from dbn.inference.checks.fidelity import FEWEST_ROWS, sample_scores, unlikeness
from dbn.inference.density.likelihood import estimate_likelihood
from dbn.inference.density.settings import LikelihoodSettings
from dbn.inference.inputs import at_most
from dbn.models import DBN
from dbn.pipeline.fitted.parts import Parts
from dbn.pipeline.fitted.sampling import encoded_samples
from dbn.pipeline.fitted.sequences import sequence_scores
from dbn.randomness import subsample
from dbn.ranks import ALONE, Ranks
from dbn.settings import Auto, Count
from dbn.training.session import Record

_MOST_LIKELIHOOD_VALUES = 2**25
_SCORED_SAMPLES, _SCORED_SEQUENCES, _MOST_SCORED_UNITS = 1000, 2000, 250
NO_FIRST_RBM = "evaluate.first_rbm needs a stack of two or more RBMs, before any updown or dbm stage."


class EvaluateSettings(LikelihoodSettings):
    split: Literal["auto", "test", "valid", "train"] = "auto"
    """The rows to measure on. `auto` is the first of test, valid and train that the run has."""
    likelihood: bool = True
    """Whether to work out the log-likelihood, which is the slow part."""
    likelihood_rows: Count = 10_000
    """The most rows that the log-likelihood is averaged over."""
    samples: bool | Auto = "auto"
    """Whether to [score samples](tables.md#how-good-the-samples-are) against these rows. `auto` does so for
    tables and sequences, unless `likelihood` is false."""
    first_rbm: bool = False
    """Also give the likelihood of a deep belief network's first RBM alone, before any up-down."""


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def prediction_scores(outputs: Tensor, truth: Tensor, target: TargetEncoder, weights: Any = None) -> Record:
    """`truth` is encoded, and has no gaps. Every figure but a count of rows heeds the rows' `weights`."""
    average = partial(np.average, axis=0, weights=weights)
    if target.classes is None:
        real, errors = target.decode(truth), target.decode(outputs) - target.decode(truth)
        squares, spread = average(errors**2), average((real - average(real)) ** 2)
        scores: dict[str, Any] = {"rmse": float(squares.mean() ** 0.5)}
        if (spread > 0).all():
            scores["r2"] = float((1 - squares / spread).mean())
        if target.size > 1:
            scores["rmse_by_target"] = dict(zip(target.names, (squares**0.5).tolist(), strict=True))
        return scores
    predicted, actual = outputs.argmax(1).numpy(), truth.argmax(1).numpy()
    mass = np.ones(len(actual)) if weights is None else weights
    sums = ((actual, None), (actual, mass), (predicted, mass), (actual, mass * (predicted == actual)))
    counts = (np.bincount(labels, each, target.size).tolist() for labels, each in sums)
    by_class = [
        {"label": label, "rows": rows, "recall": _share(hits, own), "precision": _share(hits, said)}
        for label, rows, own, said, hits in zip(target.classes.tolist(), *counts, strict=True)
    ]
    return {"error": float(average(predicted != actual)), "by_class": by_class}


def _predictions(fitted: Parts, rows: Rows, dataset: Dataset) -> dict[str, Any]:
    target = fitted.target
    if target is None or dataset.targets is None or not fitted.can_predict:
        return {}
    target = target.with_unseen(dataset.targets)
    truth = target.encode(dataset.targets)
    known = (~truth.isnan().any(1)).nonzero()[:, 0]
    if not len(known):
        return {}
    rows, weights = rows.select(known), None if dataset.weights is None else dataset.weights[known.numpy()]
    scored = partial(prediction_scores, truth=truth[known], target=target, weights=weights)
    scores = scored(fitted.outputs(rows))
    main = "rmse" if target.classes is None else "error"
    scores["predicted_by"] = "label units" if fitted.network is None else "fine-tuned network"
    if fitted.network is not None and fitted.has_trained_labels:
        scores["error_of_label_units"] = scored(fitted.outputs(rows, None))[main]
    if fitted.scratch_network is not None:
        scores[f"{main}_without_pretraining"] = scored(fitted.outputs(rows, "scratch_network"))[main]
    return scores


def _likelihoods(
    fitted: Parts, rows: Rows, dataset: Dataset, settings: EvaluateSettings, stream: Generator, ranks: Ranks
) -> Record:
    count = min(len(rows), settings.likelihood_rows, max(100, _MOST_LIKELIHOOD_VALUES // rows.width))
    chosen = subsample(len(rows), count)
    values, dataset = rows.take(chosen), dataset.subset(chosen.numpy())
    weights = None if dataset.weights is None else torch.tensor(dataset.weights)
    # The density is stated in the original units, so that it can be compared with any other model's.
    shift = float(np.average(fitted.encoder.log_jacobian(dataset.inputs), weights=dataset.weights))
    model = fitted.model
    models: dict[str, Any] = {"log_likelihood": model}
    if settings.first_rbm:
        if not (isinstance(model, DBN) and model.directed and model.directed[0].is_tied):
            raise DBNError(NO_FIRST_RBM)
        models["first_rbm_log_likelihood"] = model.directed[0].to_rbm()
    results: dict[str, Any] = {}
    incomplete = int(values.isnan().any(1).sum())
    counts = {"rows": count} | ({"incomplete_rows": incomplete} if incomplete else {})
    for key, subject in models.items():
        own = settings if subject is model else settings.model_copy(update={"method": "auto"})
        table = fitted.table_queries if subject is model and settings.method == "auto" else None
        if table:
            results[key] = table.likelihood(values, weights).to_dict() | counts
            continue
        try:
            estimate = estimate_likelihood(subject, values, own, stream, ranks, weights)
        except DBNError as error:
            if settings.method != "auto":
                raise
            return results | {"no_likelihood": str(error) if subject is model else f"First RBM: {error}"}
        reverse = estimate.reverse and replace(estimate.reverse, value=estimate.reverse.value + shift)
        estimate = replace(estimate, value=estimate.value + shift, reverse=reverse)
        if fitted.data_settings.binarize == "threshold":
            estimate = replace(estimate, binarization="thresholded at 0.5")
        results[key] = estimate.to_dict() | counts
        for doubt in estimate.doubts:
            warn(doubt)
    return results


def _some_rows(fitted: Parts, dataset: Dataset) -> Tensor:
    """Thinned by their weights, if they have any, since repeated rows would tip off the judge."""
    chosen = np.arange(len(dataset))
    if (weights := dataset.weights) is not None:
        chosen = chosen[np.random.default_rng(0).random(len(weights)) * weights.max() < weights]
    chosen = chosen[subsample(len(chosen), _SCORED_SAMPLES).numpy()]
    with caught_warnings(silent=True):
        return fitted.rows_of(dataset.subset(chosen)).tensor().cpu()


def learned_rows(fitted: Parts, splits: Splits) -> Tensor:
    """Training rows and unlabelled ones, in the proportion in which the model met them."""
    datasets = [dataset for dataset in (splits.train, splits.unlabeled) if dataset]
    parts = [
        (_some_rows(fitted, one), len(one) if one.weights is None else one.weights.sum()) for one in datasets
    ]
    share = min(len(rows) / mass for rows, mass in parts)
    return torch.cat([at_most(rows, round(share * mass)) for rows, mass in parts])


def check_samples(fitted: Parts, learned: Tensor, drawn: Tensor | None = None) -> None:
    drawn = encoded_samples(fitted, _SCORED_SAMPLES, fitted.config["seed"]) if drawn is None else drawn
    if warning := unlikeness(learned, drawn.cpu(), fitted.encoder.names):
        warn(warning)


def _sample_scores(fitted: Parts, dataset: Dataset, splits: Splits | None) -> Record:
    if isinstance(fitted.encoder, SequenceEncoder):
        if len(splits.train if splits else dataset) < FEWEST_ROWS:
            return {}
        drawn = encoded_samples(fitted, _SCORED_SEQUENCES, fitted.config["seed"]).cpu()
        return {"sequences": sequence_scores(fitted.encoder, dataset, drawn, splits)}
    if len(real := _some_rows(fitted, dataset)) < FEWEST_ROWS:
        return {}
    drawn = encoded_samples(fitted, _SCORED_SAMPLES, fitted.config["seed"]).cpu()
    # A table model was checked when it was fitted.
    if splits and not fitted.table:
        check_samples(fitted, learned_rows(fitted, splits), drawn)
    seen = _some_rows(fitted, splits.train) if splits and splits.train is not dataset else None
    return {"samples": sample_scores(real, drawn, seen) | {"rows": len(real)}}


@torch.no_grad()
def evaluate(
    fitted: Parts,
    dataset: Dataset,
    settings: EvaluateSettings,
    generator: Generator,
    ranks: Ranks = ALONE,
    splits: Splits | None = None,
) -> dict[str, Any]:
    rows = fitted.rows_of(dataset)
    results: dict[str, Any] = {"rows": len(rows)} | _predictions(fitted, rows, dataset)
    if (coder := fitted.autoencoder) is not None:
        errors = fitted.over(rows, lambda x: (coder.reconstruct(fitted.model, x) - x).square().nansum(1))
        results["squared_error"] = float(np.average(errors.double().numpy(), weights=dataset.weights))
    if settings.likelihood and fitted.is_generative:
        results |= _likelihoods(fitted, rows, dataset, settings, generator, ranks)

    is_table = isinstance(fitted.encoder, TableEncoder) and fitted.encoder.size <= _MOST_SCORED_UNITS
    is_usual = is_table or isinstance(fitted.encoder, SequenceEncoder)
    is_wanted = settings.likelihood and is_usual if settings.samples == "auto" else settings.samples
    if is_wanted and fitted.is_generative:
        results |= ranks.from_first(lambda: _sample_scores(fitted, dataset, splits))
    return results


def _likelihood_line(name: str, estimate: dict[str, Any], rows: int) -> str:
    error = f" ± {estimate['stderr']:.2f}" if estimate["stderr"] else ""
    notes = [estimate["kind"], estimate["method"], estimate.get("binarization")]
    if estimate["rows"] < rows:
        notes.append(f"over a random {estimate['rows']:,} of the {rows:,} rows")
    if incomplete := estimate.get("incomplete_rows"):
        notes.append(f"gaps and unseen categories in {incomplete:,} rows are summed out, which raises it")
    if reverse := estimate.get("reverse"):
        notes.append(f"reverse AIS gives {reverse['value']:.2f}")
    details = "; ".join(dict.fromkeys(filter(None, notes)))
    return f"{name}: {estimate['value']:.2f}{error} nats a row ({details})"


def _backtest_line(scores: dict[str, Any]) -> str:
    rivals = (
        f"{key[:-5].replace('_', ' ')} {own:.4g}" for key, own in scores.items() if key.endswith("_rmse")
    )
    return (
        f"{scores['steps_ahead']} ahead: RMSE {scores['rmse']:.4g} deviations ({', '.join(rivals)}), CRPS "
        f"{scores['crps']:.4g}; the {scores['aim']:.0%} bands hold {scores['coverage']:.1%}"
    )


def summary_lines(results: dict[str, Any]) -> list[str]:
    """The results as a person would like to read them."""
    lines = []
    for key, value in results.items():
        name = key.replace("_", " ").replace("log likelihood", "log-likelihood")
        if key.endswith("log_likelihood"):
            lines.append(_likelihood_line(name, value, results["rows"]))
        elif key == "samples":
            figures = [
                f"{own.replace('_', ' ')} {figure:.3f}" for own, figure in value.items() if own != "rows"
            ]
            lines.append(f"samples: {', '.join(figures)} (no guarantee of privacy)".replace("auc", "AUC"))
        elif key == "backtest":
            lines += map(_backtest_line, value)
        elif key == "sequences":
            lines += [f"{own.replace('_', ' ')}: {figure:.3f}" for own, figure in value.items()]
        elif key.startswith("error"):
            lines.append(f"{name}: {value:.2%}")
        elif isinstance(value, float):
            lines.append(f"{name}: {value:.5g}")
        elif isinstance(value, str | int):
            lines.append(f"{name}: {value}")
    return lines
