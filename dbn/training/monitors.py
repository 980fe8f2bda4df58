"""The figures on the learning curves of generative training.

Each is measured on the same rows with the same noise every time, so a curve moves only with the model.
"""

import math

import torch
from torch import Generator, Tensor

from dbn.inference import LikelihoodSettings, estimate_likelihood
from dbn.models import DBN, RBM, Generative
from dbn.training.examples import Examples, Study
from dbn.training.learning import LayerSettings
from dbn.training.loop import Monitor
from dbn.training.session import Session
from dbn.units import Categorical, Units

_CURVE_ROWS = 300
_VALIDATION_ROWS = 2000
_HIDDEN_SHARE = 0.05
_BURN_IN, _DRAWS = 2, 6
_QUICK_LIKELIHOOD = LikelihoodSettings(runs=50, temperatures=2000, reverse_rows=0)


def _variable_of_each_unit(units: Units) -> Tensor:
    sizes = [
        size
        for _, block in units.blocks
        for size in (block.categories if isinstance(block, Categorical) else [1] * block.size)
    ]
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def pseudo_likelihood(rbm: RBM, rows: Tensor, generator: Generator) -> float:
    """A proxy for the likelihood: log p(a random 5% of a row's variables | the rest), in nats a variable.

    Word counts have no such conditional, so they get log p(half of the words | the other half) a word.
    """
    layer, maths = rbm.visible, rbm.bipartite(with_base=False)
    if layer.units.like(rows) is not layer.units:
        seen = torch.binomial(rows.nan_to_num().round(), torch.full_like(rows, 0.5), generator=generator)
        unseen = rows.nan_to_num().round() - seen
        field = maths.visible_field(maths.hidden.mean(maths.hidden_field(layer.standardize(2 * seen))))
        return (layer.units.like(unseen).log_probability(unseen, field).sum() / unseen.sum()).item()
    variable = _variable_of_each_unit(layer.units).to(rows.device)
    variables = int(variable[-1]) + 1
    count = math.ceil(_HIDDEN_SHARE * variables)
    order = torch.rand(len(rows), variables, generator=generator, device=rows.device)
    hidden_cells = (order <= order.kthvalue(count, 1, keepdim=True).values)[:, variable]
    standard = layer.standardize(rows)
    clamp, truth = standard.masked_fill(hidden_cells, math.nan), standard.masked_fill(~hidden_cells, math.nan)
    start = torch.where(clamp.isnan(), layer.standardize(layer.mean).nan_to_num(), clamp)
    hidden, scores = maths.hidden.sample(maths.hidden_field(start), generator), []
    for sweep in range(_BURN_IN + _DRAWS):
        _, hidden, _ = maths.gibbs_from_hidden(hidden, 1, generator, clamp)
        if sweep >= _BURN_IN:
            scores.append(layer.units.log_probability(truth, maths.visible_field(hidden)))
    score = torch.stack(scores).logsumexp(0) - math.log(_DRAWS) + layer.log_jacobian(truth)
    return score.mean().item() / count


def label_error(model: Generative, examples: Examples) -> dict[str, float]:
    """The share of labelled validation rows that the model's label units get wrong."""
    labelled = examples.labelled()
    if not len(labelled):
        return {}
    rows = labelled.with_targets().spread(_VALIDATION_ROWS)
    predicted = model.predict_proba(rows[:, : -model.classes]).argmax(1)
    return {"valid_error": (predicted != rows[:, -model.classes :].argmax(1)).float().mean().item()}


def rbm_monitor(rbm: RBM, study: Study, classes: int, settings: LayerSettings, session: Session) -> Monitor:
    track = settings.track

    def sample_of(examples: Examples, count: int) -> Tensor:
        return (examples.with_targets() if classes else examples.inputs).spread(count)

    def measure() -> dict[str, float]:
        samples = {"train": sample_of(study.train, _CURVE_ROWS)} if track == "pseudo_likelihood" else {}
        if study.valid or not samples:
            count = _VALIDATION_ROWS if settings.patience or track == "likelihood" else _CURVE_ROWS
            samples["valid" if study.valid else "train"] = sample_of(study.valid or study.train, count)
        figures = {}
        for split, rows in samples.items():
            generator = session.own_generator("curve", split)
            if track == "likelihood":
                figures[f"{split}_{track}"] = estimate_likelihood(
                    rbm, rows, _QUICK_LIKELIHOOD, generator
                ).value
            else:
                figures[f"{split}_{track}"] = pseudo_likelihood(rbm, rows, generator)
        if classes and study.valid:
            figures |= label_error(DBN([], rbm, classes), study.valid)
        return figures

    if settings.method in ("discriminative", "hybrid") and study.valid and len(study.valid.labelled()):
        # These learners give up likelihood for the sake of the labels.
        return Monitor(measure, "valid_error", higher_is_better=False)
    return Monitor(measure, f"valid_{track}" if study.valid else None)


def deep_monitor(model: Generative, study: Study, track: str, session: Session) -> Monitor:
    """The label error, if there are label units, and with `track: likelihood` the likelihood bound."""
    valid = study.valid
    has_error = bool(model.classes and valid and len(valid.labelled()))
    split = "valid" if valid else "train"

    def measure() -> dict[str, float]:
        figures = label_error(model, valid) if valid and has_error else {}
        if track == "likelihood":
            rows = (valid or study.train).inputs.spread(_VALIDATION_ROWS)
            estimate = estimate_likelihood(model, rows, _QUICK_LIKELIHOOD, session.own_generator("curve"))
            figures[f"{split}_likelihood"] = estimate.value
        return figures

    if valid and track == "likelihood":
        return Monitor(measure, "valid_likelihood")
    return Monitor(measure, "valid_error" if has_error else None, higher_is_better=False)
