"""The direct couplings between the columns or sites of a fitted model."""

import pandas as pd

from dbn.data.encoders.sequences import SequenceEncoder
from dbn.errors import DBNError
from dbn.inference.checks.moments import affordable_samples
from dbn.inference.direct_couplings import contact_scores, from_samples, from_weights
from dbn.models import DBN
from dbn.pipeline.fitted.parts import Parts
from dbn.pipeline.fitted.sampling import encoded_samples

MOST_COUPLED = 5000
_FEW_UNITS, _MOST_SAMPLED_UNITS = 200, 2000
_SAMPLES, _SWEEPS = 20_000, 200


def is_single_rbm(fitted: Parts) -> bool:
    model = fitted.model
    return isinstance(model, DBN) and not (model.layers or model.classes or fitted.table)


def couplings(fitted: Parts, seed: int | None) -> pd.DataFrame:
    model, encoder = fitted.model, fitted.encoder
    names, spans = list(encoder.spans), list(encoder.spans.values())
    is_rbm = is_single_rbm(fitted)
    if len(names) > MOST_COUPLED or not (is_rbm or encoder.size <= _MOST_SAMPLED_UNITS):
        raise DBNError(
            f"Couplings need a single RBM over at most {MOST_COUPLED:,} columns, or any other model with at "
            f"most {_MOST_SAMPLED_UNITS:,} visible units."
        )
    is_aligned = isinstance(encoder, SequenceEncoder)
    if is_aligned:
        # Gaps come in stretches, which would couple all neighbouring sites. The gap is the last symbol.
        spans = [slice(span.start, span.stop - 1) for span in spans]
    generator = fitted.generator(seed, "couplings")
    # The weights give couplings only to second order, which is rough for a few columns with strong links.
    if is_rbm and (is_aligned or encoder.size > _FEW_UNITS):
        samples = model.bottom.standardize(affordable_samples(model, 2e10, 1000, generator))
        strengths = from_weights(model.undirected(), samples, spans, model.bottom.mean)
    elif fitted.table:
        strengths = from_samples(encoded_samples(fitted, _SAMPLES, seed).cpu(), spans)
    else:
        strengths = from_samples(model.sample(_SAMPLES, steps=_SWEEPS, generator=generator).cpu(), spans)
    strengths = contact_scores(strengths) if is_aligned else strengths
    labels = pd.Index([*map(int, names)] if is_aligned else names)
    return pd.DataFrame(strengths.double().cpu().numpy(), index=labels, columns=labels)
