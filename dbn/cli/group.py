"""The command group, which turns errors and warnings into single messages."""

import atexit
import gc
import io
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from dbn.errors import DBNError, DBNWarning
from dbn.version import __version__


def output_path(text: str | Path) -> Path:
    return Path(text).expanduser()


def command_line(*words: str | Path) -> str:
    """A dbn command, quoted for this system's shell."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(["dbn", *map(str, words)])


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Only the `dbn` process starts here."""
        # Imports and the rows of a file make many lasting objects, which the collector would walk again and
        # again, and once more on the way out.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # OpenMP's idle threads spin for long by default, which slows training tenfold on shared cores.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        # Arrow's own allocator, which pandas loads, reserves a gigabyte that counts against memory limits.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        # Redirected output on Windows is cp1252, which lacks signs such as → and many users' letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        said: set[str] = set()

        def say_once(message: Any, *_: Any, **__: Any) -> None:
            if str(message) not in said:
                said.add(str(message))
                click.echo(f"Warning: {message}", err=True)

        with warnings.catch_warnings():
            warnings.simplefilter("always", DBNWarning)
            warnings.showwarning = say_once
            try:
                return super().invoke(ctx)
            except DBNError as error:
                raise click.ClickException(str(error)) from error
            except BrokenPipeError:
                raise
            except OSError as error:
                place = f"{error.filename}: " if error.filename else ""
                raise click.ClickException(f"{place}{error.strerror or error}.") from error
            except (MemoryError, RuntimeError) as error:
                # torch reports a failed allocation as a plain RuntimeError.
                if isinstance(error, RuntimeError) and not re.search(
                    "allocate memory|out of memory", str(error)
                ):
                    raise
                raise click.ClickException("Out of memory. Use fewer rows or a smaller model.") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dbn")
def main() -> None:
    """Train deep belief networks and Boltzmann machines, and put them to work.

    \b
    Try it:        dbn train digits --out runs/digits
    Your own data: dbn init data.csv --target COLUMN --out config.yaml
    """
