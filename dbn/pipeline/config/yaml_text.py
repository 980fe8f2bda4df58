"""YAML as plain data: no tags, no repeated keys, and a bounded size."""

import re
from pathlib import Path
from typing import Any

import yaml

from dbn.errors import DBNError

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(
                problem=f"it nests deeper than {MAX_DEPTH}", problem_mark=self.get_mark()
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is repeated"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def construct_document(self, node: Any) -> Any:
        # Aliases can make a short text stand for a huge or endless one.
        waiting, count = [node], 0
        while waiting:
            if (count := count + 1) + len(waiting) > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"it holds more than {MAX_VALUES:,} values")
            current = waiting.pop()
            if isinstance(current, yaml.MappingNode):
                waiting += [part for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                waiting += current.value
        return super().construct_document(node)


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)
# It also reads 010 as 8, 1:30 as 90 and 2024-01-31 as a date; a config means none of those.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value) if re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", node.value) else node.value,
)


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(part for part in (error.context, error.problem) if part)
        advice = " Indent with spaces, not tabs." if "\\t" in problem else ""
        raise DBNError(f"{origin}{place}: {problem}.{advice}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise DBNError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise DBNError(
            f"{path} is larger than 1 MB, the limit for a config. Is it a data file? See `dbn init`."
        )
    try:
        return parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise DBNError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
