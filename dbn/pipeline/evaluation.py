"""How good a fitted model is on given rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Generator, Tensor

from dbn.data import Dataset, Rows, Splits, TargetEncoder
from dbn.errors import DBNError
from dbn.inference import LikelihoodSettings, estimate_likelihood
from dbn.models import DBN
from dbn.ranks import ALONE, Ranks
from dbn.settings import Count

if TYPE_CHECKING:
    from dbn.pipeline.fitted import Fitted

_MOST_LIKELIHOOD_VALUES = 2**25
NO_FIRST_RBM = "evaluate.first_rbm needs a stack of two or more RBMs, before any updown or dbm stage."


class EvaluateSettings(LikelihoodSettings):
    split: Literal["auto", "test", "valid", "train"] = "auto"
    """The rows to measure on. `auto` is the first of test, valid and train that the run has."""
    likelihood: bool = True
    """Whether to work out the log-likelihood, which is the slow part."""
    likelihood_rows: Count = 10_000
    """The most rows that the log-likelihood is averaged over."""
    first_rbm: bool = False
    """Also give the likelihood of a deep belief network's first RBM alone, before any up-down."""


def chosen_split(splits: Splits, split: str) -> tuple[str, Dataset]:
    for name in ("test", "valid", "train") if split == "auto" else (split,):
        if (dataset := getattr(splits, name)) is not None:
            return name, dataset
    raise DBNError(
        f"evaluate.split is {split}, but there are no such rows. Set data.{split} or data.{split}_fraction."
    )


def prediction_scores(outputs: Tensor, truth: Tensor, target: TargetEncoder) -> dict[str, Any]:
    """`truth` is encoded, and has no gaps."""
    if target.classes is None:
        real, errors = target.decode(truth), target.decode(outputs) - target.decode(truth)
        squares, spread = (errors**2).mean(0), real.var(0)
        scores: dict[str, Any] = {"rmse": float(squares.mean() ** 0.5)}
        if (spread > 0).all():
            scores["r2"] = float((1 - squares / spread).mean())
        if target.size > 1:
            scores["rmse_by_target"] = dict(zip(target.names, (squares**0.5).tolist(), strict=True))
        return scores
    predicted, actual = outputs.argmax(1), truth.argmax(1)
    groups = (actual, predicted, actual[predicted == actual])
    counts = zip(
        target.classes.tolist(), *(g.bincount(minlength=target.size).tolist() for g in groups), strict=True
    )
    by_class = [
        {
            "label": label,
            "rows": rows,
            "recall": hits / rows if rows else None,
            "precision": hits / said if said else None,
        }
        for label, rows, said, hits in counts
    ]
    return {"error": (predicted != actual).double().mean().item(), "by_class": by_class}


def _predictions(fitted: "Fitted", rows: Rows, dataset: Dataset) -> dict[str, Any]:
    target = fitted.target
    if target is None or dataset.targets is None or not fitted.can_predict:
        return {}
    target = target.with_unseen(dataset.targets)
    truth = target.encode(dataset.targets)
    known = (~truth.isnan().any(1)).nonzero()[:, 0]
    if not len(known):
        return {}
    rows, truth = rows.select(known), truth[known]
    scores = prediction_scores(fitted.outputs(rows), truth, target)
    main = "rmse" if target.classes is None else "error"
    scores["predicted_by"] = "label units" if fitted.network is None else "fine-tuned network"
    if fitted.network is not None and fitted.model.classes:
        scores["error_of_label_units"] = prediction_scores(fitted.outputs(rows, None), truth, target)[main]
    if fitted.scratch_network is not None:
        outputs = fitted.outputs(rows, "scratch_network")
        scores[f"{main}_without_pretraining"] = prediction_scores(outputs, truth, target)[main]
    return scores


def _likelihoods(
    fitted: "Fitted",
    rows: Rows,
    dataset: Dataset,
    settings: EvaluateSettings,
    generator: Generator,
    ranks: Ranks,
) -> dict[str, Any]:
    count = min(len(rows), settings.likelihood_rows, max(100, _MOST_LIKELIHOOD_VALUES // rows.width))
    chosen = torch.arange(count) * len(rows) // count
    values = rows.take(chosen)
    # The density is stated in the original units, so that it can be compared with any other model's.
    shift = float(fitted.encoder.log_jacobian(dataset.subset(chosen.numpy()).inputs).mean())
    model = fitted.model
    models: dict[str, Any] = {"log_likelihood": model}
    if settings.first_rbm:
        if not (isinstance(model, DBN) and model.directed and model.directed[0].is_tied):
            raise DBNError(NO_FIRST_RBM)
        models["first_rbm_log_likelihood"] = model.directed[0].to_rbm()
    results: dict[str, Any] = {}
    for key, subject in models.items():
        own = settings if subject is model else settings.model_copy(update={"method": "auto"})
        try:
            estimate = estimate_likelihood(subject, values, own, generator, ranks)
        except DBNError as error:
            if settings.method != "auto":
                raise
            return results | {"no_likelihood": str(error) if subject is model else f"First RBM: {error}"}
        reverse = estimate.reverse and replace(estimate.reverse, value=estimate.reverse.value + shift)
        estimate = replace(estimate, value=estimate.value + shift, reverse=reverse)
        if fitted.data_settings.binarize == "threshold":
            estimate = replace(estimate, binarization="thresholded at 0.5")
        results[key] = estimate.to_dict() | {"rows": count}
        if incomplete := int(values.isnan().any(1).sum()):
            results[key]["incomplete_rows"] = incomplete
    return results


def squared_error(rows: Rows, reconstruct: Any) -> float:
    """Summed over the observed values of a row, and averaged over the rows."""
    return sum((reconstruct(chunk) - chunk).square().nansum().item() for chunk in rows.chunks()) / len(rows)


@torch.no_grad()
def evaluate(
    fitted: "Fitted", dataset: Dataset, settings: EvaluateSettings, generator: Generator, ranks: Ranks = ALONE
) -> dict[str, Any]:
    rows = fitted.rows_of(dataset)
    results: dict[str, Any] = {"rows": len(rows)} | _predictions(fitted, rows, dataset)
    if (coder := fitted.autoencoder) is not None:
        results["squared_error"] = squared_error(
            rows, lambda chunk: coder.decode(coder.encode(fitted.model, chunk))
        )
    if settings.likelihood and fitted.is_generative:
        results |= _likelihoods(fitted, rows, dataset, settings, generator, ranks)
    return results


def _likelihood_line(name: str, estimate: dict[str, Any]) -> str:
    error = f" ± {estimate['stderr']:.2f}" if estimate["stderr"] else ""
    notes = [estimate["kind"], estimate["method"], estimate.get("binarization")]
    if incomplete := estimate.get("incomplete_rows"):
        notes.append(f"gaps and unseen categories in {incomplete:,} rows are summed out, which raises it")
    if reverse := estimate.get("reverse"):
        notes.append(f"reverse AIS gives {reverse['value']:.2f}")
    return (
        f"{name}: {estimate['value']:.2f}{error} nats a row ({'; '.join(dict.fromkeys(filter(None, notes)))})"
    )


def summary_lines(results: dict[str, Any]) -> list[str]:
    """The results as a person would like to read them."""
    lines = []
    for key, value in results.items():
        name = key.replace("_", " ").replace("log likelihood", "log-likelihood")
        if key.endswith("log_likelihood"):
            lines.append(_likelihood_line(name, value))
        elif key.startswith("error"):
            lines.append(f"{name}: {value:.2%}")
        elif isinstance(value, float):
            lines.append(f"{name}: {value:.5g}")
        elif isinstance(value, str | int):
            lines.append(f"{name}: {value}")
    return lines
