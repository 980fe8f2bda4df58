"""The shipped recipes."""

from difflib import get_close_matches
from pathlib import Path

from dbn.errors import DBNError

_PACKAGE = Path(__file__).parents[2]
# A wheel carries them inside the package; a checkout keeps them beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def recipe_paths() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in _FOLDER.glob("*.yaml")))


def recipe_summary(path: Path) -> str:
    """The comment on its first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def find_recipe(name: str) -> Path:
    recipes = recipe_paths()
    if name not in recipes:
        close = get_close_matches(name.lower(), recipes, 1)
        hint = f"Did you mean {close[0]}?" if close else "`dbn recipes` lists the recipes."
        raise DBNError(f"{name} is neither a file nor a shipped recipe. {hint}")
    return recipes[name]
