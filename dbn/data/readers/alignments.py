"""Alignments in FASTA, A2M, A3M and Stockholm, as a table of names and sequences."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from dbn.data.readers.parsing.files import format_of, opened, require_extra
from dbn.data.sequences.alignment import FASTA, INSERTION, NAME, SEQUENCE, Alignment, as_texts
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn

SUFFIXES = (*FASTA, ".a2m", ".a3m", ".sto", ".stk", ".stockholm")
SIGNATURE = rb"\s*(# STOCKHOLM|>[^\r\n]*[\r\n]+[A-Za-z.-]{10})"
_ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf")
"""Records in which HH-suite keeps secondary structure."""


def _records(text: str) -> list[tuple[str, str]]:
    from Bio import AlignIO
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    if not text.startswith("# STOCKHOLM"):
        pairs = ((title.lstrip("> "), own) for title, own in SimpleFastaParser(io.StringIO(text)))
        return [(name, own.strip("\0")) for name, own in pairs if not name.startswith(_ANNOTATIONS)]
    alignment, *others = AlignIO.parse(io.StringIO(text), "stockholm")
    if others:
        raise DBNError(
            f"This Stockholm file holds {len(others) + 1} alignments. Give each a file of its own."
        )
    texts = [str(record.seq) for record in alignment]
    if reference := alignment.column_annotations.get("reference_annotation"):
        kept = [site for site, mark in enumerate(reference) if mark not in ".-~"]
        texts = ["".join(text[site] for site in kept).upper() for text in texts]
    return [(record.id, text) for record, text in zip(alignment, texts, strict=True)]


def _without_insertions(texts: list[str], has_dots: bool) -> list[str]:
    """Lower case marks insertions, unless it is merely the way that some records were typed.

    `has_dots` says that the format pads insertions with dots, which elsewhere are plain gaps.
    """
    matched = [INSERTION.sub("", text) for text in texts]
    if all(text.isupper() or text.islower() or not text.strip(".-") for text in texts):
        return (
            matched
            if has_dots and len(set(map(len, matched))) == 1 and all(map(str.isupper, texts))
            else texts
        )
    if len(set(map(len, texts))) > 1 or len(set(map(len, matched))) == 1:
        return matched
    # Stockholm's reader has turned the dots into dashes, so the columns must tell.
    letters = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8).reshape(len(texts), -1)
    lower, upper = (((letters >= ord(a)) & (letters <= ord(z))).any(0) for a, z in ("az", "AZ"))
    return texts if (lower & upper).any() else as_texts(letters[:, ~lower])


def read(path: Path, settings: DataSettings) -> pd.DataFrame:
    require_extra("sequences", "biopython", "Bio")
    with opened(path, "an alignment", settings.encoding) as file:
        records = _records("\n".join(filter(None, map(str.strip, file))) + "\n")
    if not records:
        raise DBNError(f"{path} holds no sequence. Each record should start with a line such as >name.")
    names, typed = map(list, zip(*records, strict=True))
    texts = _without_insertions(typed, format_of(path) == ".a2m")
    alignment = Alignment.of(pd.DataFrame({NAME: names, SEQUENCE: texts}), path)
    alignment.check_letters(path)
    if texts != typed and format_of(path) in FASTA:
        warn(
            f"The lower-case letters in {path} were left out as insertions. If they are not, use upper case."
        )
    return pd.DataFrame({NAME: names, SEQUENCE: as_texts(alignment.letters)})
