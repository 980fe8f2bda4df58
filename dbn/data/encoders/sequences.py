"""The encoder of aligned sequences: each site is a softmax over the alphabet."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.cells import listed
from dbn.data.dataset import as_inputs
from dbn.data.encoders.base import Encoder, description
from dbn.data.encoders.columns import Column
from dbn.data.rows import Rows, take_rows
from dbn.data.sequences.alignment import ALPHABETS, MISSING, SEQUENCE, Alignment, as_texts, column_of
from dbn.errors import DBNError, warn


def fit_sequences(table: pd.DataFrame) -> "SequenceEncoder":
    alignment = Alignment.of(table)
    codes = alignment.codes(alphabet := alignment.alphabet())
    if (codes == codes[0]).all():
        raise DBNError(
            "A family of one sequence has nothing to learn from. Give an alignment of many relatives, such "
            "as a search with HMMER or HHblits finds."
        )
    return SequenceEncoder(alphabet, codes.shape[1])


@dataclass(eq=False)
class SequenceEncoder(Encoder):
    """It takes an alignment's table, or a list of sequences. Sites are numbered from 1."""

    stored_as = "sequences"
    alphabet: str
    sites: int

    @property
    def symbols(self) -> str:
        return ALPHABETS[self.alphabet].symbols

    @property
    def units(self) -> list[dict[str, Any]]:
        return [{"units": "potts", "size": self.sites * len(self.symbols), "symbols": len(self.symbols)}]

    @property
    def width(self) -> int:
        return 1

    @property
    def names(self) -> list[str]:
        return [f"{symbol}{site}" for site in self.spans for symbol in self.symbols]

    @property
    def spans(self) -> dict[str, slice]:
        count = len(self.symbols)
        return {str(site + 1): slice(site * count, (site + 1) * count) for site in range(self.sites)}

    @property
    def columns(self) -> list[Column]:
        """The sites, as a table of them would be described."""
        return [Column(site, "categorical", levels=[*self.symbols], by_level=True) for site in self.spans]

    def _table(self, inputs: Any) -> pd.DataFrame:
        table = pd.DataFrame(as_inputs(inputs))
        if column_of(table, SEQUENCE) is not None:
            return table
        if [*map(str, table.columns)] == [*self.spans]:
            table = table.astype(object).fillna("X").astype(str).agg("".join, axis=1).to_frame()
        if table.shape[1] > 1:
            raise DBNError(
                f"This model takes aligned sequences: a FASTA file, a list, or a table with the column "
                f"{SEQUENCE!r}. The data has the columns {listed(table.columns)}."
            )
        return table.set_axis([SEQUENCE], axis=1)

    def alignment(self, inputs: Any) -> Alignment:
        alignment = Alignment.of(self._table(inputs), "the data", self.sites)
        if self.alphabet == "protein" and alignment.letters.size >= 50 and alignment.alphabet() != "protein":
            warn("These sequences look like RNA or DNA, but the model was trained on proteins.")
        return alignment

    def codes(self, inputs: Any) -> np.ndarray:
        """Each letter's place in `symbols`, or MISSING, as (rows, sites)."""
        return self.alignment(inputs).codes(self.alphabet)

    def rows(self, codes: np.ndarray) -> Rows:
        places, one_hot = (
            torch.from_numpy(codes),
            torch.eye(MISSING + 1, len(self.symbols), dtype=torch.float32),
        )
        one_hot[MISSING] = torch.nan

        def take(indices: Tensor) -> Tensor:
            return one_hot.index_select(0, take_rows(places, indices).flatten().int()).view(
                len(indices), self.size
            )

        return Rows(len(codes), self.size, take, bool((codes == MISSING).any()))

    def encode(self, inputs: Any) -> Rows:
        alignment = self.alignment(inputs)
        codes, usual = alignment.codes(self.alphabet), ALPHABETS[self.alphabet].ambiguous[0]
        letters = [chr(letter) for letter in np.unique(alignment.letters[codes == MISSING])]
        if letters and not self.allow_gaps:
            raise DBNError(f"The letters {listed(letters)} mark missing values, and data.missing is refuse.")
        if others := [letter for letter in letters if letter not in (usual, "X")]:
            warn(f"The letters {listed(others)} are not among {self.symbols}, so they count as missing.")
        return self.rows(codes).cached()

    def codes_of(self, encoded: Tensor) -> np.ndarray:
        """The likeliest symbol of each site."""
        table = torch.as_tensor(encoded).detach().cpu().unflatten(1, (self.sites, -1))
        return table.argmax(2).masked_fill(table[..., 0].isnan(), MISSING).to(torch.uint8).numpy()

    def _letters(self, codes: np.ndarray) -> np.ndarray:
        letters = self.symbols.ljust(MISSING + 1, ALPHABETS[self.alphabet].ambiguous[0])
        return np.frombuffer(letters.encode(), np.uint8)[codes]

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> pd.DataFrame:
        return pd.DataFrame({SEQUENCE: as_texts(self._letters(self.codes_of(encoded)))})

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> pd.DataFrame:
        table, codes = self._table(inputs).copy(), self.codes(inputs)
        letters = self._letters(np.where(codes == MISSING, self.codes_of(encoded), codes))
        table[column_of(table, SEQUENCE)] = as_texts(letters)
        return table

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        return np.zeros(len(inputs))

    def describe(self) -> pd.DataFrame:
        return description([(SEQUENCE, self.alphabet, "potts", f"{self.sites:,} sites over {self.symbols}")])
