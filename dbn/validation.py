"""Turns pydantic's errors into messages with the key's path and the key that was probably meant."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dbn.errors import DBNError

Model = TypeVar("Model", bound=BaseModel)
_MOST_ERRORS = 5
# What other libraries call our settings.
_SYNONYMS = {
    "lr": "learning_rate",
    "k": "gibbs_steps",
    "n_epochs": "epochs",
    "n_iter": "epochs",
    "hidden_layer_sizes": "hidden",
    "layers": "hidden",
    "random_state": "seed",
    "dataset": "train",
    "l2": "weight_decay",
}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _all_keys(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every key below `model`, with its path."""
    for name, field in model.model_fields.items():
        yield name, prefix + name
        for inner in _models_in(field.annotation):
            yield from _all_keys(inner, f"{prefix}{name}.")


def _unknown_key(root: type[BaseModel], path: Sequence[Any]) -> str:
    model, key = root, str(path[-1])
    for step in path[:-1]:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[step].annotation), model)
    known, plain = list(model.model_fields), key.lower().replace("-", "_")
    close = [_SYNONYMS[plain]] if _SYNONYMS.get(plain) in known else get_close_matches(plain, known, 1, 0.7)
    homes = [place for name, place in _all_keys(root) if name == plain]
    if close and (close[0] == plain or not homes):
        return f"unknown key. Did you mean {close[0]}?"
    if homes:
        return f"unknown key here. Did you mean {homes[0]}?"
    return f"unknown key. The keys here are {', '.join(known)}."


def _path_in(data: Any, error: Any) -> tuple[Any, ...]:
    """The error's location, without the names that pydantic gives to the branches of a union."""
    path = []
    for step in error["loc"]:
        in_list = isinstance(data, list | tuple) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _expectation(errors: list[Any]) -> str:
    wishes = [error["msg"].removeprefix("Value error, ").removeprefix("Input ") for error in errors]
    wishes = ["should be a mapping of keys to values" if "instance of" in wish else wish for wish in wishes]
    wishes = ["should have at least one entry" if "at least 1 item" in wish else wish for wish in wishes]
    first, *others = dict.fromkeys(wish.partition(", unable")[0].partition(", got")[0] for wish in wishes)
    text = ", or ".join([first, *(wish.removeprefix("should be ") for wish in others)])
    given = errors[0]["input"]
    if errors[0]["type"] == "value_error" and isinstance(given, dict):
        return f"{text}."
    choices = [word for wish in wishes for word in wish.split("'")[1::2]]
    close = get_close_matches(given.lower(), choices, 1) if isinstance(given, str) else []
    return f"{text}, but is {given!r:.60}." + (f" Did you mean {close[0]}?" if close else "")


def as_yaml_gives(value: Any) -> Any:
    """Arguments as plain data. Parameter grids are often made of NumPy values."""
    if isinstance(value, Mapping):
        return {as_yaml_gives(key): as_yaml_gives(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_yaml_gives(entry) for entry in value]
    return value.tolist() if type(value).__module__ == "numpy" else value


def validated(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        by_path: dict[tuple[Any, ...], list[Any]] = {}
        for error in failure.errors():
            by_path.setdefault(_path_in(data, error), []).append(error)
        lines = []
        for path, errors in by_path.items():
            # The branch of a union that got furthest is the one that the user meant.
            if any(other != path and other[: len(path)] == path for other in by_path):
                continue
            kinds = {error["type"] for error in errors}
            if "extra_forbidden" in kinds:
                text = _unknown_key(model, path)
            else:
                text = "is required." if "missing" in kinds else _expectation(errors)
                if "pretrain" in path and isinstance(errors[0]["input"], list) and "layers" not in path:
                    text += " For single layers, use `layers`, such as [{epochs: 5}, {epochs: 9}]."
            lines.append(f"{'.'.join(map(str, path))}: {text}" if path else text)
        raise DBNError("\n".join(lines[:_MOST_ERRORS])) from None
