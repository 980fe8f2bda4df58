"""The command that only a ratings run answers."""

from pathlib import Path
from typing import Any

import click

from dbn.cli.group import output_path
from dbn.cli.querying import device_option, open_run
from dbn.errors import DBNError


def _rated_items(entries: tuple[str, ...], has_ratings: bool) -> Any:
    if not has_ratings:
        return list(entries)
    ratings = {}
    for entry in entries:
        item, _, rating = entry.rpartition("=")
        if not item.strip() or not rating.strip():
            raise DBNError(f"--rated {entry} should be ITEM=RATING, such as --rated 318=4.5.")
        ratings[item] = rating
    return ratings


@click.command()
@click.argument("run")
@click.option("--user", metavar="ID", help="A user of the training data.")
@click.option("--ratings", metavar="FILE", help="A new user's ratings: a table of items and ratings.")
@click.option(
    "--rated",
    multiple=True,
    metavar="ITEM=RATING",
    help="One rating of a new user, or just ITEM if the run has no ratings. Repeat it for several.",
)
@click.option("-n", type=click.IntRange(1), default=10, show_default=True, help="The number of items.")
@click.option(
    "--out", type=output_path, metavar="FILE", help="Write the items with their scores to this table."
)
@device_option
def recommend(
    run: str,
    user: str | None,
    ratings: str | None,
    rated: tuple[str, ...],
    n: int,
    out: Path | None,
    device: str,
) -> None:
    """List the best unseen items for a user, best first."""
    if (user is not None) + (ratings is not None) + bool(rated) != 1:
        raise DBNError("Give one of --user ID, --ratings FILE and --rated ITEM=RATING.")
    from dbn.data import write_table
    from dbn.pipeline.fitted.recommender import Recommender

    fitted = open_run(run, device, out, ratings, takes_ratings=True)
    if not isinstance(fitted, Recommender):
        raise DBNError(
            f"{run} is not a ratings run. Start one with: dbn init DATA --user COLUMN --item COLUMN "
            "--rating COLUMN --out config.yaml"
        )
    given = _rated_items(rated, fitted.system.rbm is not None) if rated else ratings
    best = fitted.recommend(user, n, ratings=given)
    if out:
        write_table(best, out)
    else:
        click.echo("".join(f"{item}\n" for item in best["item"]), nl=False)
