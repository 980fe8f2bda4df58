"""The commands that lead to a run."""

import shlex
from pathlib import Path

import click

import dbn
from dbn.errors import DBNError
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
        dbn.train(config, out=out, overrides=changes, resume=resume, overwrite=overwrite, quiet=quiet)
    except KeyboardInterrupt:
        again = shlex.join(["dbn", "train", config, *overrides, "--out", str(out), "--resume"])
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
@click.option(
    "--target", multiple=True, metavar="COLUMN", help="The column to predict. Repeat it for several."
)
@click.option("--user", metavar="COLUMN", help="For a recommender: the column of user ids.")
@click.option("--item", metavar="COLUMN", help="For a recommender: the column of item ids.")
@click.option("--rating", metavar="COLUMN", help="For a recommender: the column of ratings, if there is one.")
@click.option("--encoding", help="The text encoding of a CSV file, such as cp1252, if it is not UTF-8.")
@click.option("--out", required=True, type=Path, metavar="CONFIG", help="The YAML file to write.")
@click.option("--overwrite", is_flag=True, help="Replace CONFIG if it exists.")
def init(
    data: str, target: tuple[str, ...], encoding: str | None, out: Path, overwrite: bool, **roles: str | None
) -> None:
    """Write a commented config for your own data."""
    if out.exists() and not overwrite:
        raise DBNError(f"{out} exists. Choose another name, or add --overwrite.")
    columns = {role: name for role in ("user", "item", "rating") if (name := roles[role]) is not None}
    if columns and (target or not {"user", "item"} <= set(columns)):
        raise DBNError("A recommender takes --user and --item, perhaps --rating, and no --target.")
    from dbn.pipeline.template import starter_config
    from dbn.ratings.starter import starter_ratings_config

    if columns:
        text, summary = starter_ratings_config(data, columns, encoding, out.parent)
    else:
        text, summary = starter_config(data, list(target), encoding, out.parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    click.echo(summary)
    click.echo(f"Wrote {out}. Next: {shlex.join(['dbn', 'train', str(out), '--out', f'runs/{out.stem}'])}")
