"""The sections of a report that describe the fitted model as a whole, whichever stages made it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Generator, Tensor

from dbn.couplings import Coupling, Dense
from dbn.data import Dataset, Splits
from dbn.data.batches import TrainingData
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.inference.checks.diagnostics import diagnose
from dbn.inference.checks.moments import affordable_samples
from dbn.inference.inputs import at_most
from dbn.models.filters import Filters
from dbn.pipeline.config.stage import Section
from dbn.pipeline.fitted.couplings import is_single_rbm
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.fitted.sampling import encoded_samples
from dbn.pipeline.fitted.sequences import weighted_rows
from dbn.randomness import subsample
from dbn.report import sequences
from dbn.report.blocks import Block, Table
from dbn.report.display import Display
from dbn.report.features import (
    associated_inputs,
    explained_images,
    explained_rows,
    filters,
    reconstructions,
    weight_map,
)
from dbn.report.filters import filter_pictures
from dbn.report.learning import diagnostics
from dbn.report.page import Page
from dbn.report.predictions import Predictions, predictions
from dbn.report.samples import ACROSS, drawn, histograms, moving_chains
from dbn.training.session import Session

_MOST_ROWS, _MOST_VALUES = 1000, 2**22
_FEWEST_SAMPLES = 100
_DIAGNOSED_ROWS, _PREDICTED_ROWS = 2000, 10_000
# Multiplications for the samples behind histograms and associations: enough for 1,000 short chains.
_PRODUCTS_A_WEIGHT, _LEAST_PRODUCTS, _MOST_PRODUCTS = 1e5, 5e9, 1e11
Samples = tuple[Tensor, np.ndarray | None]
"""The encoded rows of a `sample` stage, and the label that each was drawn with."""


def shown_rows(fitted: Fitted, splits: Splits, *, labelled: bool = False) -> tuple[str, Dataset]:
    """Some rows of the last `evaluate` stage. Without one, the test rows stay unseen."""
    results = list(fitted.results.values())
    split = results[-1]["split"] if results else "valid" if splits.valid else "train"
    dataset = getattr(splits, split)
    if labelled:
        dataset = dataset.subset([] if dataset.targets is None else dataset.targets.notna().all(axis=1))
    return split, dataset.subset(subsample(len(dataset), _PREDICTED_ROWS))


@dataclass
class Overview:
    fitted: Fitted
    splits: Splits
    data: TrainingData
    session: Session
    display: Display
    samples: Samples | None

    def page(self) -> Page:
        fitted, blocks = self.fitted, [("Predictions", block) for block in self._predictions()]
        page = Page(self._kind(), fitted.model.layer_names, fitted.encoder.notices, blocks)
        if fitted.model.geometries[0]:
            blocks += [("Features", one) for one in filter_pictures(self._couplings(), self.display.signs)]
        elif self.display.is_image:
            blocks.append(("Features", filters(self.display, self._first_weights())))
        else:
            blocks += [("Features", one) for one in weight_map(self._first_weights(), fitted.encoder.names)]
        if fitted.is_generative:
            is_aligned = isinstance(fitted.encoder, SequenceEncoder)
            blocks += self._family(fitted.encoder) if is_aligned else self._generative()
        # Diagnostics judge the stack as a density, which it need not be beside a table model.
        if fitted.is_generative and not fitted.table:
            train = self.data.train.inputs.sample(_DIAGNOSED_ROWS)
            valid = self.data.valid.inputs.sample(_DIAGNOSED_ROWS) if self.data.valid else None
            found = diagnose(fitted.model, train, valid, self._stream("diagnostics"))
            blocks += [("Diagnostics", one) for one in diagnostics(found.to_dict(), self.display.is_image)]
            page.warnings += found.warnings
        table = fitted.encoder.describe().rename(columns=str.capitalize)
        caption = "The units and the scaling that the inputs were given, fitted on the training rows alone."
        blocks.append(("Data", Table("Encodings", caption, list(table), table.to_numpy().tolist())))
        return page

    def _stream(self, purpose: str) -> Generator:
        return self.session.own_generator("report", purpose)

    def _kind(self) -> str:
        fitted, model = self.fitted, self.fitted.model
        if not fitted.is_generative:
            return "A feed-forward network, trained from random weights"
        kind = "A deep belief network" if len(model.layer_units) > 2 else "A restricted Boltzmann machine"
        kind = "A deep Boltzmann machine" if model.name == "dbm" else kind
        labels = f" with {model.classes} label units" if model.classes else ""
        uses = (("a fine-tuned network", fitted.network), ("an autoencoder", fitted.autoencoder))
        unrolled = " and ".join(name for name, part in uses if part is not None)
        table = ", beside a table model that draws, fills and scores rows" if fitted.table else ""
        return kind + labels + (f", unrolled into {unrolled}" if unrolled else "") + table

    def _predictions(self) -> Iterator[Block]:
        fitted, (split, dataset) = self.fitted, shown_rows(self.fitted, self.splits, labelled=True)
        if not (fitted.can_predict and fitted.target and len(dataset)):
            return
        target, rows = fitted.target.with_unseen(dataset.targets), fitted.rows_of(dataset)
        outputs = [target.encode(dataset.targets), fitted.outputs(rows)]
        outputs += [fitted.outputs(rows, "scratch_network")] if fitted.scratch_network else []
        names = target.names if target.classes is None else [str(label) for label in target.classes]
        plain = [target.decode(one) if target.classes is None else one.argmax(1).numpy() for one in outputs]
        yield from predictions(Predictions(split, names, *plain))

    def _layers(self) -> list[Any]:
        fitted, network = self.fitted, self.fitted.network
        return network.linears[:-1] if network and not fitted.is_generative else fitted.model.unrolled()

    def _first_weights(self) -> Tensor:
        return self._layers()[0].weight[:, : self.fitted.encoder.size]

    def _couplings(self) -> list[Coupling]:
        return [one.coupling() if isinstance(one, Filters) else Dense(one.weight.T) for one in self._layers()]

    def _family(self, encoder: Any) -> Iterator[Section]:
        fitted, samples = self.fitted, self.samples
        is_fair = samples and not fitted.model.classes and fitted.stage_settings("sample")["temperature"] == 1
        draws = (
            samples[0]
            if samples and is_fair and len(samples[0]) >= _MOST_ROWS
            else self._free_samples(_MOST_ROWS)
        )
        if samples is None:
            yield "Samples", drawn(self.display, draws, None)
        real = weighted_rows(encoder, self.splits.train)
        yield "Samples", sequences.drawn_against_real(*real, draws.cpu(), len(encoder.symbols))
        yield "Features", sequences.logos(self._first_weights(), encoder.symbols)
        if is_single_rbm(fitted):
            yield "Explanations", sequences.contact_map(fitted.couplings())

    def _generative(self) -> Iterator[Section]:
        fitted, model, display = self.fitted, self.fitted.model, self.display
        most = min(_MOST_ROWS, max(50, _MOST_VALUES // fitted.encoder.size))
        places = subsample(len(self.splits.train), most)
        chosen, draws = self.splits.train.subset(places), self._free_samples(most)
        rows = fitted.rows_of(chosen).tensor()
        explained: Iterable[Block]
        if display.is_image:
            yield "Samples", moving_chains(display, model, self._stream("chain"))
            name = "validation" if self.splits.valid else "training"
            dataset = self.splits.valid or self.splits.train
            few = fitted.rows_of(dataset.subset(subsample(len(dataset), ACROSS))).tensor()
            yield "Features", reconstructions(display, model, fitted.autoencoder, few, name)
            # A unit of a feature map is its filter at one place, which tells nothing new.
            explained = (
                () if model.geometries[0] else explained_images(display, model, self._first_weights(), rows)
            )
        else:
            if self.samples is None:
                yield "Samples", drawn(display, draws, None)
            yield "Samples", histograms(display.table(rows), display.table(draws))
            # A table's index still holds the place that each row had before the split.
            labels = (chosen.inputs.index if isinstance(chosen.inputs, pd.DataFrame) else places).tolist()
            names = np.array([str(label + 1 if isinstance(label, int) else label) for label in labels])
            explained = explained_rows(display, model, rows, names)
        for block in (*explained, associated_inputs(display, draws)):
            yield "Explanations", block

    def _free_samples(self, most: int) -> Tensor:
        """States drawn with no label held, so that labels come in the model's own proportions."""
        fitted, samples = self.fitted, self.samples
        if fitted.table:
            return encoded_samples(fitted, most, self.session.seed)
        is_tempered = fitted.stage_settings("sample").get("temperatures", 1) > 1
        are_free_states = not (fitted.model.classes or self.display.is_image)
        if samples and is_tempered and are_free_states and len(samples[0]) >= _FEWEST_SAMPLES:
            return at_most(samples[0], most)
        weights = fitted.model.undirected().coupling.products
        products = min(max(_PRODUCTS_A_WEIGHT * weights, _LEAST_PRODUCTS), _MOST_PRODUCTS)
        return affordable_samples(fitted.model, products, most, self._stream("samples"))
