"""The commands that lead to a run."""

import re
from pathlib import Path
from typing import Any

import click

import dbn
from dbn.cli.group import command_line, output_path
from dbn.errors import DBNError, warn
from dbn.pipeline.config.recipes import find_recipe, recipe_paths, recipe_summary

_INTERRUPTED = 130


@click.command()
@click.argument("config")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", required=True, type=Path, metavar="RUN", help="The folder to write the run to.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoints in RUN.")
@click.option("--overwrite", is_flag=True, help="Replace the run in RUN.")
@click.option("--quiet", is_flag=True, help="Print warnings and errors only.")
def train(
    config: str, overrides: tuple[str, ...], out: Path, resume: bool, overwrite: bool, quiet: bool
) -> None:
    """Train from a YAML file or a shipped recipe.

    KEY=VALUE changes one setting, such as pretrain.epochs=5 or model.hidden=[64,64].
    """
    try:
        from dbn.pipeline.config.overrides import parse_overrides

        changes = parse_overrides(list(overrides))
        run = dbn.train(config, out=out, overrides=changes, resume=resume, overwrite=overwrite, quiet=quiet)
        for notice in run.encoder.notices if quiet and hasattr(run, "encoder") else ():
            warn(notice)
    except KeyboardInterrupt:
        again = command_line("train", config, *overrides, "--out", out, "--resume")
        click.echo(f"\nInterrupted. To go on from the last checkpoint:\n  {again}", err=True)
        raise SystemExit(_INTERRUPTED) from None


@click.command()
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the shipped recipes, or print one."""
    if name:
        click.echo(find_recipe(name).read_text(encoding="utf-8"), nl=False)
        return
    paths = recipe_paths()
    for recipe, path in paths.items():
        click.echo(f"{recipe:<{max(map(len, paths))}}  {recipe_summary(path)}")


@click.command()
@click.argument("data")
@click.argument("overrides", nargs=-1, metavar="[data.KEY=VALUE]...")
@click.option("--target", multiple=True, metavar="COLUMN", help="The column to predict; repeat it for more.")
@click.option("--task", help="classification or regression, in place of the automatic choice.")
@click.option("--weight", metavar="COLUMN", help="The column of row weights.")
@click.option("--user", metavar="COLUMN", help="For a recommender: the column of user ids.")
@click.option("--item", metavar="COLUMN", help="For a recommender: the column of item ids.")
@click.option("--rating", metavar="COLUMN", help="For a recommender: the column of ratings, if there is one.")
@click.option(
    "--time", multiple=True, metavar="COLUMN", help="For a series: the column of times; repeat it for more."
)
@click.option(
    "--series", metavar="COLUMN", help="For several series in one table: the column of their names."
)
@click.option("--window", "size", type=int, help="For a time series: the steps in a window.")
@click.option("--horizon", type=int, help="The steps from a window's last row to its target.")
@click.option("--stride", type=int, help="The steps from one window to the next.")
@click.option("--header/--no-header", default=None, help="Whether the first row names the columns.")
@click.option("--encoding", help="The encoding of a text file, such as cp1252, if it is not UTF-8.")
@click.option("--separator", help="What stands between the cells.")
@click.option("--decimal", help="The decimal mark.")
@click.option(
    "--gaps", multiple=True, metavar="CELL", help="A cell that counts as missing; repeat it for more."
)
@click.option("--missing", help="allow or refuse gaps.")
@click.option("--sheet", help="The sheet of a workbook.")
@click.option("--transpose", is_flag=True, default=None, help="Each line is a feature, not an example.")
@click.option("--out", required=True, type=output_path, metavar="CONFIG", help="The YAML file to write.")
@click.option("--overwrite", is_flag=True, help="Replace CONFIG if it exists.")
def init(data: str, overrides: tuple[str, ...], out: Path, overwrite: bool, **options: Any) -> None:
    """Write a commented config for your own data.

    data.KEY=VALUE gives any other key of the data block, such as data.columns.year=categorical.
    """
    from dbn.pipeline.config.overrides import parse_overrides
    from dbn.pipeline.template import write_template

    keys = {key: value for key, value in options.items() if value not in (None, ())}
    for group, names in (("ratings", ("user", "item", "rating")), ("window", ("size", "horizon", "stride"))):
        if given := {name: keys.pop(name) for name in names if name in keys}:
            keys[group] = given
    if "ratings" in keys and ("target" in keys or not {"user", "item"} <= set(keys["ratings"])):
        raise DBNError("A recommender takes --user and --item, perhaps --rating, and no --target.")
    if "target" in keys:
        targets = [_name_or_position(name) for name in keys["target"]]
        keys["target"] = targets if len(targets) > 1 else targets[0]
    if "time" in keys:
        keys["time"] = list(keys["time"]) if len(keys["time"]) > 1 else keys["time"][0]
    if "weight" in keys:
        keys["weight"] = _name_or_position(keys["weight"])
    click.echo(write_template({"train": data} | keys, parse_overrides(list(overrides)), out, overwrite))
    click.echo(f"Wrote {out}. Next: {command_line('train', out, '--out', f'runs/{out.stem}')}")


def _name_or_position(text: str) -> str | int:
    """A number is first tried as a column's name, and then as its position."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,8}", text) else text
