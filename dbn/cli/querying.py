"""The commands that put a trained run to work."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import dbn
from dbn.cli.group import output_path
from dbn.errors import DBNError

_TABLES = ".csv, .tsv, .xlsx or .parquet"
device_option = click.option(
    "--device", default="auto", show_default=True, help="cpu, cuda, cuda:1 and so on."
)
_keep_option = click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="Copy this column of DATA, as typed. Repeat it for several.",
)


def _on_data(formats: str) -> Callable[[Any], click.Command]:
    """A command of the form RUN DATA --out FILE."""

    def decorate(function: Any) -> click.Command:
        out = click.option("--out", required=True, type=output_path, metavar="FILE", help=f"{formats}.")
        return click.command()(click.argument("run")(click.argument("data")(out(device_option(function)))))

    return decorate


def open_run(
    run: str,
    device: str,
    out: Path | None,
    data: str | None,
    *,
    takes_ratings: bool = False,
    takes_series: bool = False,
    gives_rows: bool = False,
    suffix: str = "",
) -> Any:
    """The fitted model, once it is sure that `out` replaces neither its files nor any data."""
    from dbn.pipeline.exports import check_destination, protect_inputs
    from dbn.pipeline.fitted.forecaster import NOT_FOR_SERIES, Forecaster
    from dbn.pipeline.fitted.recommender import NOT_FOR_RATINGS, Recommender

    fitted = dbn.load(run, device=device)
    if isinstance(fitted, Recommender) and not takes_ratings:
        raise DBNError(NOT_FOR_RATINGS)
    if isinstance(fitted, Forecaster) and not takes_series:
        raise DBNError(NOT_FOR_SERIES)
    if out:
        path = Path(run).expanduser()
        own = [path / "model.safetensors", path / "config.yaml"] if path.is_dir() else [path]
        protect_inputs(out, [data, *own, *fitted.data_settings.locations])
        is_aligned = (
            gives_rows and not isinstance(fitted, Recommender) and fitted.encoder.stored_as == "sequences"
        )
        check_destination(out, pictures=data is None, sequences=is_aligned, only=suffix)
    return fitted


@_on_data(f"A {_TABLES} table, or .npy")
@click.option(
    "--interval",
    type=float,
    metavar="COVERAGE",
    help="Add bounds that hold this share of targets, as in 0.9.",
)
@_keep_option
def predict(
    run: str, data: str, out: Path, device: str, keep: tuple[str, ...], interval: float | None
) -> None:
    """Predict the target of each row, with class probabilities, or the rating of each pair."""
    from dbn.pipeline.exports import export_intervals, export_predictions

    fitted = open_run(run, device, out, data, takes_ratings=True)
    if interval is None:
        export_predictions(fitted, data, keep, out)
    else:
        export_intervals(fitted, data, interval, keep, out)


@_on_data(f"An .npy array, or a {_TABLES} table")
@click.option("--layer", type=int, help="The hidden layer, from 1. By default the top one, or the codes.")
@_keep_option
def transform(run: str, data: str, out: Path, device: str, keep: tuple[str, ...], layer: int | None) -> None:
    """Write the learned features of each row."""
    from dbn.pipeline.exports import export_features

    export_features(open_run(run, device, out, data), data, layer, keep, out)


@_on_data(f"A {_TABLES} table, or .npy")
@click.option(
    "--explain",
    type=click.IntRange(0),
    default=0,
    metavar="K",
    help="Name the K oddest columns of each row, and the values expected there.",
)
@click.option("--mutations", is_flag=True, help="Score every single mutation of each aligned sequence.")
@_keep_option
def score(
    run: str, data: str, out: Path, device: str, keep: tuple[str, ...], explain: int, mutations: bool
) -> None:
    """Score each row; low scores mark outliers.

    The score is the row's log-probability, or a bound on it, up to one constant.
    """
    from dbn.pipeline.exports import export_scores, write_values

    if mutations and (keep or explain):
        raise DBNError(
            "--mutations writes a row for each mutation, so it cannot go with --keep or --explain."
        )
    fitted = open_run(run, device, out, data, takes_series=not mutations)
    if mutations:
        write_values(fitted.score_mutations(data), out)
    else:
        export_scores(fitted, data, explain, keep, out)


@_on_data(f"A {_TABLES} table, .npy or .fasta")
@click.option(
    "--draws", type=click.IntRange(1), help="Write this many sampled fillings, not the expected one."
)
@click.option("--seed", type=int, default=0, help="The seed of the draws.")
def impute(run: str, data: str, out: Path, device: str, draws: int | None, seed: int) -> None:
    """Fill the missing cells, and leave the others as they are."""
    from dbn.pipeline.exports import export_imputed

    export_imputed(
        open_run(run, device, out, data, gives_rows=True, takes_series=True), data, draws, seed, out
    )


@_on_data(f"A {_TABLES} table")
@click.option("--horizon", required=True, type=int, help="The number of steps to forecast.")
@click.option(
    "--coverage",
    type=float,
    default=0.9,
    show_default=True,
    help="The share of true values for the bands to hold.",
)
@click.option("--given", metavar="FILE", help="A table of future values that are known, such as a plan.")
@click.option("--paths", type=int, help="Write this many sampled futures, not their means and bands.")
@click.option("--seed", type=int, default=0, help="The seed of the paths.")
def forecast(run: str, data: str, out: Path, device: str, **options: Any) -> None:
    """Continue each series in DATA, with bands."""
    from dbn.pipeline.exports import protect_inputs, write_values

    fitted = open_run(run, device, out, data, takes_series=True)
    protect_inputs(out, [options["given"]])
    write_values(fitted.forecast(data, **options), out)


@click.command()
@click.argument("run")
@click.option("-n", type=click.IntRange(1), default=100, show_default=True, help="The number of samples.")
@click.option("--label", help="Draw rows of this class.")
@click.option(
    "--given", multiple=True, metavar="COLUMN=VALUE", help="Hold a column fixed. Repeat it for more."
)
@click.option(
    "--steps", type=click.IntRange(1), help="Gibbs sweeps for each sample. By default as in the run."
)
@click.option("--temperatures", type=click.IntRange(1), help="Sample by parallel tempering with this many.")
@click.option("--temperature", type=float, help="Below 1, lean towards the likeliest sequences or bits.")
@click.option("--method", help="The sampler, such as pcd or tempering.")
@click.option("--seed", type=int, help="Makes the samples repeatable.")
@click.option(
    "--out", required=True, type=output_path, metavar="FILE", help=f".png, .gif, .npy, .fasta, {_TABLES}."
)
@device_option
def sample(
    run: str,
    n: int,
    label: str | None,
    given: tuple[str, ...],
    seed: int | None,
    out: Path,
    device: str,
    **chain: Any,
) -> None:
    """Draw new rows from the model.

    Pictures show means, and a .gif shows the chains as they move. The other formats hold sampled
    values, or means if the training data was grey.
    """
    from dbn.pipeline.exports import export_samples

    held = {name.strip(): value for name, _, value in (entry.partition("=") for entry in given)}
    if len(held) < len(given) or not all(held.values()):
        raise DBNError(
            "Each --given should be COLUMN=VALUE for another column, such as --given island=Dream, or "
            "--given 12=C for a site of a sequence."
        )
    export_samples(
        open_run(run, device, out, None, gives_rows=True, takes_series=True), n, label, held, seed, chain, out
    )


@click.command()
@click.argument("run")
@click.argument("data", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as one JSON object.")
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="A setting of the evaluate stage.")
@device_option
def evaluate(run: str, data: str | None, device: str, as_json: bool, changes: tuple[str, ...]) -> None:
    """Measure errors and likelihood, on DATA or on the run's held-out rows."""
    from dbn.pipeline.config.overrides import parse_overrides
    from dbn.pipeline.fitted.evaluation import summary_lines

    settings = {key.removeprefix("evaluate."): value for key, value in parse_overrides(list(changes)).items()}
    results = dbn.load(run, device=device).evaluate(data, **settings)
    click.echo(json.dumps(results) if as_json else "\n".join(summary_lines(results)))


@click.command()
@click.argument("run")
@click.option("--out", required=True, type=output_path, metavar="FILE", help="An .onnx file.")
def export(run: str, out: Path) -> None:
    """Write the encoding, the gap filling and the network as one ONNX file."""
    import logging
    import warnings

    from dbn.pipeline.onnx.writing import export_onnx

    # Torch's exporter remarks on its own internals, which no user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    export_onnx(open_run(run, "cpu", out, None, takes_ratings=True, suffix=".onnx"), out)
