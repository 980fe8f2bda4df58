"""Opens files, and turns each failure into one message."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dbn.errors import DBNError

_MAX_BYTES = 8 * 2**30


def format_of(path: Path) -> str:
    """The suffix that names the file's format, which may lie under a `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def require_extra(extra: str, package: str, module: str | None = None) -> None:
    if find_spec(module or package) is None:
        raise DBNError(f"Such files need the `{extra}` extra of this package: pip install {package}")


@contextmanager
def opened(path: Path, what: str, encoding: str | None = None) -> Iterator[Any]:
    """The file's bytes, unzipped, or its text if there is an `encoding`. `what` says what it should be."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # UTF-16 without its mark decodes as UTF-8, with a NUL beside each letter.
            if encoding and re.search("\0.?\0.?\0", file.peek(8)[:8].decode(encoding, "replace")):
                raise UnicodeError
            yield io.TextIOWrapper(file, encoding, newline="") if encoding else file
    except DBNError:
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise DBNError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise DBNError(f"{path} does not fit in memory. A .npy file is read a batch at a time.") from None
    except Exception as error:  # Each format's library has its own family of errors for a damaged file.
        if encoding and isinstance(error, UnicodeError):
            raise DBNError(
                f"{path} is not {encoding.removesuffix('-sig')} text, nor of another known format. Save it "
                "as UTF-8, or set data.encoding (Excel on Windows writes cp1252, or utf-16 as Unicode text)."
            ) from None
        raise DBNError(
            f"{path} is truncated, damaged or not {what} ({error!s:.200}). Save it again."
        ) from None


def starts_with(path: Path, signature: bytes, encoding: str) -> bool:
    with opened(path, "a data file") as file:
        head = file.read(4096).decode(encoding, "ignore").removeprefix("\ufeff")
    return re.match(signature, head.encode()) is not None


def check_size(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise DBNError(
            f"{path} would take {size / 2**30:,.0f} GB of memory; the limit is {_MAX_BYTES // 2**30} GB. "
            "Save the data as a .npy file, which is read a batch at a time."
        )
