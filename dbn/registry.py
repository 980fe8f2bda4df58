"""Open lists of names. A class joins one by `@register`, in this package or in a user's code."""

import pkgutil
from difflib import get_close_matches
from importlib import import_module
from typing import Any, ClassVar, TypeVar

from pydantic import AfterValidator

from dbn.errors import DBNError

T = TypeVar("T", bound=type)


class Registry:
    """The classes of one seam by name. Every file in `packages` is searched, so none lists the others."""

    def __init__(self, noun: str, *packages: str) -> None:
        self.noun, self._unsearched = noun, packages
        self.registered: dict[str, Any] = {}

    @property
    def classes(self) -> dict[str, Any]:
        for package in self._unsearched:
            for module in pkgutil.iter_modules(import_module(package).__path__):
                import_module(f"{package}.{module.name}")
        self._unsearched = ()
        return self.registered

    def find(self, name: Any) -> Any:
        if isinstance(name, str) and name in self.classes:
            return self.classes[name]
        close = get_close_matches(str(name).lower(), self.classes, 1)
        raise DBNError(
            f"There is no {self.noun} {name!r}. {f'Did you mean {close[0]}? ' if close else ''}Choose from "
            f"{', '.join(sorted(self.classes))}, or first run the code that defines it under @dbn.register."
        )

    def names_or(self, *words: str) -> AfterValidator:
        """Lets a setting be a name in this registry, or one of `words`."""
        return AfterValidator(lambda name: name if name in words else self.find(name).name)


class Named:
    """The base of a seam sets `registry`, and each class that joins it sets `name`."""

    registry: ClassVar[Registry]
    name: ClassVar[str]


FAMILIES = Registry("unit family", "dbn.units")
METHODS = Registry("method", "dbn.samplers", "dbn.training.learners")


def register(cls: T) -> T:
    """Class decorator: the `name` of this `Units`, `Sampler` or `Learner` then works wherever ours do."""
    if not (isinstance(cls, type) and issubclass(cls, Named)):
        raise DBNError(f"Only a subclass of dbn.Units, dbn.Sampler or dbn.Learner can be registered: {cls}.")
    registry, name = cls.registry, vars(cls).get("name")
    if not isinstance(name, str) or name in ("", "auto"):
        raise DBNError(f'{cls.__name__} needs a name of its own, such as name = "{cls.__name__.lower()}".')
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise DBNError(f"{cls.__name__} must define {' and '.join(missing)}.")
    # The package's own classes register while it is searched, and a user's must not take their names.
    if name in (registry.registered if cls.__module__.startswith("dbn.") else registry.classes):
        raise DBNError(f"The {registry.noun} {name!r} is registered already. Choose another name.")
    registry.registered[name] = cls
    return cls
