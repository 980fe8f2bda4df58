"""An alignment is a table with the column `sequence`, and perhaps `name`. This turns it into codes."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dbn.errors import DBNError

NAME, SEQUENCE, GAP = "name", "sequence", "-"
FASTA = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa")
MISSING = 255
"""The code of a letter that stands for several, such as X or N."""
MOST_SITES = 5000
INSERTION = re.compile(r"[a-z.]")
_UNKNOWN = 254
_LETTERS = re.compile(r"\s*'?[A-Za-z.~-]{2,}\*?\s*")
_TOO_LONG_FOR_A_WORD = 20
_TO_PLAIN = str.maketrans(".~", GAP * 2, " \t\r\n\0'")
"""A spreadsheet's apostrophe guards a sequence that starts with a gap."""


@dataclass(frozen=True)
class Alphabet:
    symbols: str
    ambiguous: str
    """Letters that count as missing, the usual one first."""
    aliases: tuple[tuple[str, str], ...] = ()

    @property
    def codes(self) -> np.ndarray:
        """For each byte."""
        codes = np.full(256, _UNKNOWN, np.uint8)
        codes[[*self.symbols.encode()]] = range(len(self.symbols))
        codes[[*self.ambiguous.encode()]] = MISSING
        for alias, letter in self.aliases:
            codes[ord(alias)] = codes[ord(letter)]
        return codes


ALPHABETS = {
    "protein": Alphabet("ACDEFGHIKLMNPQRSTVWY-", "XBZJUO"),
    "RNA": Alphabet("ACGU-", "NXRYSWKMBDHV", (("T", "U"),)),
    "DNA": Alphabet("ACGT-", "NXRYSWKMBDHV", (("U", "T"),)),
}


def column_of(table: pd.DataFrame, name: str) -> Any:
    """The label of the column with this name in any letter case, or None."""
    return next((label for label in table.columns if str(label).strip().lower() == name), None)


def is_alignment(inputs: Any) -> bool:
    """Whether a table holds nothing but sequences and their names. A column of short words does not."""
    if not isinstance(inputs, pd.DataFrame) or (label := column_of(inputs, SEQUENCE)) is None:
        return False
    if inputs.shape[1] != 1 + (column_of(inputs, NAME) is not None):
        return False
    lengths = [
        len(cell) for cell in inputs[label][:1000] if isinstance(cell, str) and _LETTERS.fullmatch(cell)
    ]
    if 2 * len(lengths) <= min(len(inputs), 1000):
        return False
    return len(set(lengths)) == 1 or max(lengths) >= _TOO_LONG_FOR_A_WORD


def columns_like_sequences(table: pd.DataFrame) -> list[Any]:
    def is_like(cells: list[Any]) -> bool:
        are_long = all(
            isinstance(c, str) and len(c) >= _TOO_LONG_FOR_A_WORD and _LETTERS.fullmatch(c) for c in cells
        )
        return are_long and len(set(map(len, cells))) == 1

    return [
        name
        for name, cells in table.iloc[:50].select_dtypes(exclude="number").items()
        if is_like(cells.tolist())
    ]


def _fitting(text: str, typed: Any, sites: int) -> str:
    """A row that was copied from an A2M or A3M file fits once its insertions are left out."""
    is_marked = len(text) > sites and len(matched := INSERTION.sub("", typed).translate(_TO_PLAIN)) == sites
    return matched if is_marked else text


@dataclass(frozen=True)
class Alignment:
    letters: np.ndarray
    """(records, sites), as upper-case bytes."""
    names: list[str]

    @classmethod
    def of(cls, table: pd.DataFrame, source: Any = "the alignment", sites: int = 0) -> "Alignment":
        """`sites` is the length that a model expects."""
        label = column_of(table, NAME)
        names = [] if label is None else table[label].astype(str).tolist()
        cells = table[column_of(table, SEQUENCE)].tolist()
        texts = [c.translate(_TO_PLAIN).rstrip("*") if isinstance(c, str) else "" for c in cells]
        if sites:
            texts = [_fitting(text, cell, sites) for text, cell in zip(texts, cells, strict=True)]
        lengths, blank = np.array([*map(len, texts)]), cls(np.empty(0), names)
        for row in np.flatnonzero(lengths == 0)[:1]:
            raise DBNError(f"In {source}, {blank.record(row)} is empty. Remove it, or give it its sequence.")
        usual = sites or int(pd.Series(lengths).value_counts(sort=False).idxmax())
        for row in np.flatnonzero(lengths != usual)[:1]:
            others = "the model has" if sites else f"{blank.record(int(np.argmax(lengths == usual)))} has"
            advice = "Align it to the family" if sites else "The sequences need aligning"
            raise DBNError(
                f"In {source}, {blank.record(row)} has {lengths[row]:,} sites, but {others} {usual:,}. "
                f"{advice} first, with a tool such as MAFFT or HMMER."
            )
        if usual > MOST_SITES:
            raise DBNError(
                f"There are {usual:,} sites in {source}; the limit is {MOST_SITES:,}. Cut out a domain."
            )
        letters = "".join(texts).encode("ascii", "replace").upper()
        return cls(np.frombuffer(letters, np.uint8).reshape(len(texts), usual), names)

    def record(self, row: int) -> str:
        return f"record {row + 1:,}" + (f" ({self.names[row][:40]!r})" if self.names else "")

    def check_letters(self, source: Any) -> None:
        for row, site in np.argwhere(ALPHABETS["protein"].codes[self.letters] == _UNKNOWN)[:1]:
            raise DBNError(
                f"In {source}, site {site + 1} of {self.record(row)} is {chr(self.letters[row, site])!r}, an "
                "unknown letter. Write - for a gap, and X for a letter that is missing."
            )

    def alphabet(self) -> str:
        counts = np.array(
            sum(np.bincount(part.ravel(), minlength=256) for part in np.array_split(self.letters, 64))
        )
        counts[[*b"-X"]] = 0
        if counts[[*b"ACGTUN"]].sum() < 0.9 * counts.sum():
            return "protein"
        return "DNA" if counts[ord("T")] > counts[ord("U")] else "RNA"

    def codes(self, alphabet: str | None = None) -> np.ndarray:
        """Each letter's place in the alphabet, or MISSING."""
        own = ALPHABETS[alphabet := alphabet or self.alphabet()]
        codes = own.codes[self.letters]
        for row, site in np.argwhere(codes == _UNKNOWN)[:1]:
            raise DBNError(
                f"Site {site + 1} of {self.record(row)} is {chr(self.letters[row, site])!r}, which is an "
                f"unknown letter in {alphabet} sequences. They use {own.symbols}, and {own.ambiguous[0]} for "
                "a missing one."
            )
        return codes


def as_texts(letters: np.ndarray) -> list[str]:
    return [row.tobytes().decode() for row in letters]
