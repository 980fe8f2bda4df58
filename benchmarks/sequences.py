"""What the config of `dbn init` reaches on three families, beside stock methods. See docs/sequences.md.

python benchmarks/sequences.py FOLDER [FAMILY ...] [--runs DIR]

FOLDER holds kunitz, lattice and rf00379 as .fasta.gz, and the first two's contacts as NAME_contacts.csv.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dbn
from dbn.data import load_splits, read_table, write_table
from dbn.data.sequences.similarity import nearest_distances
from dbn.inference.checks.sequences import agreement, pair_correlations
from dbn.pipeline.fitted.sequences import weighted_rows
from dbn.pipeline.template import write_template

CONTACTS = {"kunitz": (53, 5), "lattice": (28, 1)}
"""How many pairs are ranked, and how far apart their sites must be."""
LATTICE_TEST_ROWS, SAMPLES = 10_000, 5000


def mean_field_dca(rows, weights, symbols, pseudocount=0.5):
    """The inverse covariance, by Frobenius norm in the zero-sum gauge, less the average product."""
    rows, shares = rows.nan_to_num().double(), weights.double() / weights.sum()
    site = torch.arange(rows.shape[1]) // symbols
    single = (1 - pseudocount) * (shares @ rows) + pseudocount / symbols
    pairs = (1 - pseudocount) * (rows.T * shares @ rows) + pseudocount / symbols**2
    covariance = torch.where(site[:, None] == site, single.diag(), pairs) - single.outer(single)
    kept = torch.arange(len(site)) % symbols < symbols - 1
    blocks = covariance[kept][:, kept].inverse().view(2 * (int(site[-1]) + 1, symbols - 1))
    blocks = blocks - blocks.mean(1, keepdim=True)
    norms = (blocks - blocks.mean(3, keepdim=True)).norm(dim=(1, 3)).fill_diagonal_(0)
    return (norms - norms.mean(0).outer(norms.mean(0)) / norms.mean()).numpy()


def contacts_among_the_top(scores, family, folder):
    known = set(map(tuple, pd.read_csv(folder / f"{family}_contacts.csv").to_numpy().tolist()))
    count, apart = CONTACTS[family]
    pairs = np.transpose(np.triu_indices(len(scores), apart))
    top = pairs[np.argsort(-scores[*pairs.T])[:count]]
    return f"{sum(tuple(pair) in known for pair in top.tolist())} of {count}"


def trained(family, folder, runs):
    keys, changes = {"train": str(folder / f"{family}.fasta.gz")}, {}
    if family == "lattice":
        table, keys = (
            read_table(keys["train"]),
            {role: str(runs / f"{role}.fasta") for role in ("train", "test")},
        )
        write_table(table[:-LATTICE_TEST_ROWS], keys["train"])
        write_table(table[-LATTICE_TEST_ROWS:], keys["test"])
        # As in the paper: every training sequence, none weighed down. It also gets twice the updates.
        changes = {"data.reweight": None, "data.valid_fraction": 0, "pretrain.epochs": 120}
        changes |= {"evaluate.runs": 100, "evaluate.temperatures": 6000}
    write_template(keys, {}, runs / f"{family}.yaml", overwrite=True)
    return dbn.train(
        runs / f"{family}.yaml", out=runs / family, overrides=changes, overwrite=True, quiet=True
    )


def measure(family, folder, runs):
    start, fitted = time.perf_counter(), trained(family, folder, runs)
    figures = {"Minutes": f"{(time.perf_counter() - start) / 60:.1f}"}
    encoder, results, splits = (
        fitted.encoder,
        fitted.results["evaluate"],
        load_splits(fitted.data_settings, seed=0),
    )
    symbols, (rows, weights) = len(encoder.symbols), weighted_rows(encoder, splits.train)
    likelihood = results["log_likelihood"]
    for name, value in (
        ("Nats a site", likelihood["value"]),
        ("By reverse AIS", likelihood["reverse"]["value"]),
        ("Independent sites", results["sequences"]["independent_sites"]),
    ):
        figures[name] = f"{value / encoder.sites:.3f}"
    if family in CONTACTS:
        figures["Contacts"] = contacts_among_the_top(fitted.couplings().to_numpy(), family, folder)
        figures["Mean-field DCA"] = contacts_among_the_top(
            mean_field_dca(rows, weights, symbols), family, folder
        )
    samples, known = fitted.sample(SAMPLES, seed=0), encoder.codes(splits.train.inputs)
    drawn, real = (
        pair_correlations(fitted.encode(samples), symbols),
        pair_correlations(rows, symbols, weights),
    )
    held_out, own = weighted_rows(encoder, splits.test)
    figures["Pair correlations, r"] = f"{agreement(real, drawn):.3f}"
    figures["Against unweighted sequences"] = f"{agreement(pair_correlations(rows, symbols), drawn):.3f}"
    figures["Test sequences, r"] = f"{agreement(real, pair_correlations(held_out, symbols, own)):.3f}"
    for name, table in (("samples", samples), ("test sequences", splits.test.inputs)):
        figures[f"Distance of {name}"] = f"{nearest_distances(encoder.codes(table), known).mean():.1f}"
    print(family, *(f"{name}: {value}" for name, value in figures.items()), sep="\n  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=["kunitz", "lattice", "rf00379"])
    parser.add_argument("--runs", type=Path, help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.families:
            measure(name, options.folder.resolve(), (options.runs or Path(scratch)).resolve())
