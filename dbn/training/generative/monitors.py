"""The figures on the learning curves of generative training.

Each is measured on the same rows with the same noise every time, so a curve moves only with the model.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch, Examples, TrainingData
from dbn.inference.density.estimate import Estimate
from dbn.inference.density.likelihood import estimate_likelihood
from dbn.inference.density.settings import LikelihoodSettings
from dbn.models import DBN, RBM, Bipartite, Generative, Model
from dbn.samplers.population import Population, rungs_of
from dbn.training.callbacks import Monitor
from dbn.training.learners.base import Learner
from dbn.training.session import Session

_CURVE_ROWS, _LEAST_CURVE_ROWS, _CURVE_HIDDEN_STATES = 300, 8, 1_500_000
_VALIDATION_ROWS = 2000
_HIDDEN_SHARE = 0.05
_BURN_IN, _DRAWS = 2, 6
_SPARE_CHAINS, _SPARE_SWEEPS, _SPARE_STRIDE = 400, 3, 0.1
_QUICK_LIKELIHOOD = LikelihoodSettings(runs=50, temperatures=2000, reverse_rows=0)


def pseudo_likelihood(
    rbm: RBM, rows: Tensor, generator: Generator, doubled: Bipartite | None = None
) -> Tensor:
    """A proxy for the likelihood: log p(a random 5% of a row's variables | the rest), in nats a variable.

    Word counts have no such conditional, so they get log p(half of the words | the other half) a word.
    """
    layer, model = rbm.visible, doubled or rbm.bipartite()
    if layer.units.has_lengths:
        seen = torch.binomial(rows.nan_to_num().round(), torch.full_like(rows, 0.5), generator=generator)
        unseen = rows.nan_to_num().round() - seen
        field = model.visible_field(model.hidden_mean(layer.standardize(2 * seen)))
        return layer.units.like(unseen).log_probability(unseen, field) / unseen.sum(1).mean()
    variables = len(layer.units.variables)
    variable = torch.arange(variables).repeat_interleave(torch.tensor(layer.units.variables)).to(rows.device)
    count = math.ceil(_HIDDEN_SHARE * variables)
    order = torch.rand(len(rows), variables, generator=generator, device=rows.device)
    hidden_cells = (order <= order.kthvalue(count, 1, keepdim=True).values)[:, variable]
    standard = layer.standardize(rows)
    clamp, truth = standard.masked_fill(hidden_cells, math.nan), standard.masked_fill(~hidden_cells, math.nan)
    start = torch.where(clamp.isnan(), layer.standard_mean, clamp)
    hidden, scores = model.hidden.sample(model.hidden_field(start), generator), []
    for sweep in range(_BURN_IN + _DRAWS):
        _, hidden, _ = model.gibbs_from_hidden(hidden, 1, generator, clamp)
        if sweep >= _BURN_IN:
            scores.append(layer.units.log_probability(truth, model.visible_field(hidden)))
    score = torch.stack(scores).logsumexp(0) - math.log(_DRAWS) + layer.log_jacobian(truth)
    return score / count


def _labelled(classes: int, data: TrainingData) -> Examples | None:
    """The validation rows that label units can be tested on. Without any, the result is false."""
    return data.valid.labelled() if classes and data.valid else None


def _label_error(model: Generative, labelled: Examples | None) -> dict[str, float]:
    if not labelled:
        return {}
    batch = labelled.sample(_VALIDATION_ROWS)
    wrong = model.predict_proba(batch.values).argmax(1) != batch.visible[:, -model.classes :].argmax(1)
    return {"valid_error": batch.mean(wrong.to(batch.values)).item()}


def followed_partition(rbm: RBM, state: dict[str, Tensor], generator: Generator) -> Estimate:
    """Trajectory AIS: spare chains, kept in `state`, are carried from the last measured model to this one.

    Its errors add up over training, so it has no standard error, but the change between epochs is precise.
    """
    model = rbm.undirected()
    if "spare" in state:
        spare = Population(model.with_flat(state["spare_model"]), state["spare"], state["log_partition"])
    else:
        spare = Population.exact(model.with_flat(rungs_of(model)[0]), _SPARE_CHAINS, generator)
    spare = spare.carried_to(model.flat(), _SPARE_SWEEPS, generator, _SPARE_STRIDE)
    state.update(spare=spare.visible, spare_model=model.flat(), log_partition=spare.log_partition)
    return Estimate(float(spare.log_partition), math.nan, "estimate", "trajectory AIS")


def _likelihood(
    model: Model, data: TrainingData, classes: int, session: Session, anneal: Any = None
) -> dict[str, float]:
    *_, (split, examples) = data.splits.items()
    batch, generator = examples.for_labels(classes).sample(_VALIDATION_ROWS), session.own_generator("curve")
    estimate = estimate_likelihood(
        model, batch.visible, _QUICK_LIKELIHOOD, generator, weights=batch.weight, anneal=anneal
    )
    return {f"{split}_likelihood": estimate.value}


def rbm_monitor(learner: Learner, data: TrainingData, session: Session) -> Monitor:
    rbm, settings, classes = learner.model, learner.settings, learner.role.classes
    # One RBM of a DBM is no density, but it can still guess at its inputs.
    doubled = getattr(learner, "machine", None) if learner.role.for_dbm else None
    labelled = None if doubled else _labelled(classes, data)
    # A run of format 1 goes on with the figure that chose its best epoch so far.
    follows = rbm.bipartite().kernel_groups is not None and session.format_version > 1

    def proxy(split: str, examples: Examples) -> float:
        # One photograph has as many hidden units as hundreds of ordinary rows.
        few = min(max(_CURVE_HIDDEN_STATES // rbm.hidden_units.size, _LEAST_CURVE_ROWS), _CURVE_ROWS)
        batch = examples.sample(_VALIDATION_ROWS if settings.patience and split == "valid" else few)
        rows, generator = batch.visible, session.own_generator("curve", split)
        if learner.role.is_grey and session.format_version > 1:
            # A sharper model guesses grey values worse, even as it guesses their states better.
            rows = rbm.visible.units.to_states(rows, generator)
        return batch.mean(pseudo_likelihood(rbm, rows, generator, doubled)).item()

    def measure() -> dict[str, float]:
        if settings.track == "likelihood" and not doubled:
            generator = session.own_generator("spare chains", learner.progress)
            anneal = partial(followed_partition, rbm, learner.state, generator) if follows else None
            figures = _likelihood(rbm, data, classes, session, anneal)
        else:
            figures = {f"{split}_pseudo_likelihood": proxy(split, own) for split, own in data.splits.items()}
        return figures | _label_error(DBN([], rbm, classes), labelled)

    if learner.needs_labels and labelled:
        return Monitor(measure, "valid_error", higher_is_better=False)
    return Monitor(measure, f"valid_{settings.track}" if data.valid else None)


def _squared_errors(model: Generative, data: TrainingData) -> dict[str, float]:
    def measure(batch: Batch) -> float:
        back = model.inverse_transform(model.transform(batch.values))
        return batch.mean((back - batch.values).square().nansum(1)).item()

    return {f"{split}_squared_error": measure(own.sample(_CURVE_ROWS)) for split, own in data.splits.items()}


def deep_monitor(model: Generative, data: TrainingData, track: str, session: Session) -> Monitor:
    """The label error if there is one, or else the squared error; with `track: likelihood`, the bound too."""
    labelled = _labelled(model.classes, data)
    error = partial(_label_error, model, labelled) if labelled else partial(_squared_errors, model, data)
    if track != "likelihood":
        return Monitor(error, "valid_error" if labelled else None, higher_is_better=False)
    watch = "valid_likelihood" if data.valid else None
    return Monitor(lambda: error() | _likelihood(model, data, 0, session), watch)
