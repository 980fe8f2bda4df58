"""YAML as plain data: no tags, no repeated keys, and a bounded size."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from dbn.errors import DBNError

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 100_000
_NAMING_KEYS = {"target", "user", "item", "rating", "time", "series", "weight", "sheet", "gaps"}
"""Under `data`, these hold names or cells, so that only a whole number or null is not text."""
_TAG = "tag:yaml.org,2002:"


def _refuse(problem: str, place: Any = None) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place)


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, key: str) -> None:
        super().__init__(text)
        self._path = key.split(".") if key else []

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._path.append(index.value if isinstance(index, yaml.ScalarNode) else "")
        if len(self._path) > MAX_DEPTH:
            _refuse(f"it nests deeper than {MAX_DEPTH}", self.get_mark())
        self._is_key = isinstance(parent, yaml.MappingNode) and index is None
        node = super().compose_node(parent, index)
        self._path.pop()
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Keys are text, and so are `no`, `on`, `0x1F`, `1:30` and dates, in which YAML 1.1 sees more.

        A setting that wants a boolean still takes `yes`, `no`, `on` and `off`.
        """
        name = super().resolve(kind, value, implicit).removeprefix(_TAG)
        if kind is not yaml.ScalarNode or name == "merge":
            return _TAG + name
        is_name = "data" in self._path and not _NAMING_KEYS.isdisjoint(self._path)
        is_meant = (
            name == "null"
            or (name == "int" and re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", value))
            or (name == "float" and not is_name and ":" not in value)
            or (name == "bool" and not is_name and value.lower() in ("true", "false"))
        )
        return _TAG + (name if is_meant and not self._is_key else "str")

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                _refuse(f"the key {key.value!r} is repeated", key.start_mark)
            seen.add(key.value)
        return node

    def construct_document(self, node: Any) -> Any:
        # Aliases can make a short text stand for a huge or endless one.
        waiting, count = [node], 0
        while waiting:
            if (count := count + 1) + len(waiting) > MAX_VALUES:
                _refuse(f"it holds more than {MAX_VALUES:,} values")
            current = waiting.pop()
            if isinstance(current, yaml.MappingNode):
                waiting += [part for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                waiting += current.value
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """It quotes all text that YAML 1.1 or `_Loader` would take for something else."""


# YAML 1.1 reads 1e-3 as text, and 010 as 8; a config means neither.
_EXPONENT = re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$")
yaml.add_implicit_resolver(_TAG + "float", _EXPONENT, list("-+0123456789"), _Loader, _Dumper)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


def dump_yaml(plain: Any) -> str:
    """Text from which `parse_yaml` gives a config's plain data back."""
    # PyYAML loses the line break U+0085 unless it is escaped.
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode="\\x85" not in repr(plain))


def parse_yaml(text: str, origin: str, key: str = "") -> Any:
    """The text is a whole config, or the value of a `key` such as `data.target`."""
    try:
        return _Loader(text, key).get_single_data()
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(part for part in (error.context, error.problem) if part)
        advice = " Indent with spaces, not tabs." if "\\t" in problem else ""
        raise DBNError(f"{origin}{place}: {problem}.{advice}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise DBNError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise DBNError(f"{path} is larger than 1 MB, the limit for a config. Is it data? See `dbn init`.")
    try:
        return parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise DBNError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
