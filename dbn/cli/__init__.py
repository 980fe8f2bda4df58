"""The `dbn` command. It parses, calls and prints; torch is imported only by a command that needs it."""

from dbn.cli.group import main
from dbn.cli.querying import evaluate, export, forecast, impute, predict, sample, score, transform
from dbn.cli.recommending import recommend
from dbn.cli.training import init, recipes, train
from dbn.cli.viewing import compare, explore

for _command in (
    init,
    train,
    recipes,
    predict,
    forecast,
    transform,
    sample,
    impute,
    score,
    recommend,
    evaluate,
    compare,
    explore,
    export,
):
    main.add_command(_command)

__all__ = ["main"]
