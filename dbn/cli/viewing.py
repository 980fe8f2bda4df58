"""The commands that show runs to a person."""

from pathlib import Path

import click

from dbn.cli.group import output_path
from dbn.cli.querying import open_run
from dbn.errors import warn


@click.command()
@click.argument("run")
@click.option("--out", required=True, type=output_path, metavar="FILE", help="An .html file.")
@click.option(
    "--rows", type=click.IntRange(0, 100), default=0, help="Put this many training images in the page."
)
def explore(run: str, out: Path, rows: int) -> None:
    """Write one page that runs the model in a browser, with no server."""
    from dbn.pipeline.exploring import write_explorer

    write_explorer(open_run(run, "cpu", out, None, suffix=".html"), Path(run).resolve().name, rows, out)
    click.echo(f"Wrote {out}. Open it in a browser.")


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--out", type=output_path, metavar="FILE", help="Also write an .html page, with the curves overlaid."
)
def compare(runs: tuple[str, ...], out: Path | None) -> None:
    """Show the settings in which runs differ, and their results."""
    from dbn.files import write_bytes
    from dbn.pipeline.comparing import comparison
    from dbn.pipeline.exports import check_destination, protect_inputs

    if out:
        check_destination(out, pictures=False, only=".html")
        protect_inputs(out, [Path(run, "report.html") for run in runs])
    page = comparison(runs, with_curves=bool(out))
    for table in (block for _, block in page.blocks if block.kind == "table"):
        rows = [table.header, *table.rows] if table.rows else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        click.echo("\n".join(filter(None, [f"{table.title}. {table.caption}".strip(), *lines])) + "\n")
    for warning in page.warnings:
        warn(warning)
    if out:
        write_bytes(page.html("Comparison"), out)
