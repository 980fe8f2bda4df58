"""KEY=VALUE changes to a config, before it is validated."""

from difflib import get_close_matches
from typing import Any

from dbn.errors import DBNError
from dbn.pipeline.config.yaml_text import MAX_DEPTH, parse_yaml


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, sign, value = assignment.partition("=")
        if not sign or not key.strip():
            raise DBNError(f"{assignment!r} is not an override. Write KEY=VALUE, such as pretrain.epochs=5.")
        overrides[key.strip()] = parse_yaml(value, f"The value of {key}", key.strip())
    return overrides


def with_stage_mappings(stages: Any) -> Any:
    """`- evaluate` and `- evaluate:` both become `- evaluate: {}`."""

    def expanded(stage: Any) -> Any:
        if isinstance(stage, dict):
            return {name: {} if settings is None else settings for name, settings in stage.items()}
        return {stage: {}} if isinstance(stage, str) else stage

    return [expanded(stage) for stage in stages] if isinstance(stages, list) else stages


def _replaced(node: Any, path: list[str], value: Any, key: str) -> Any:
    """A changed copy, because YAML aliases may share the original."""
    if not path:
        return value
    step, *rest = path
    if isinstance(node, list):
        if not step.isdecimal() or int(step) >= len(node):
            raise DBNError(f"{key}: {step!r} is not a position in a list of {len(node)}, counted from 0.")
        return [_replaced(item, rest, value, key) if k == int(step) else item for k, item in enumerate(node)]
    mapping = node if isinstance(node, dict) else {}
    return mapping | {step: _replaced(mapping.get(step), rest, value, key)}


def apply_override(config: dict[str, Any], key: str, value: Any, stage_names: list[str]) -> dict[str, Any]:
    """A stage is addressed as `pretrain.epochs`, `stages.pretrain.epochs` or `stages.0.epochs`."""
    path = key.split(".", MAX_DEPTH)
    if path[:2] == ["data", "columns"]:
        path = key.split(".", 2)
    path = path if path[0] not in stage_names else ["stages", *path]
    stages = with_stage_mappings(config.get("stages"))
    if path[0] != "stages" or len(path) == 1 or not isinstance(stages, list):
        if len(path) > 1 and path[0] not in ("data", "model", "stages"):
            close = get_close_matches(path[0], ["data", "model", *stage_names], 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise DBNError(f"{key}: unknown key {path[0]!r}.{hint}")
        return _replaced(config, path, value, key)
    names = [next(iter(stage), None) if isinstance(stage, dict) else None for stage in stages]
    _, which, *rest = path
    chosen = [index for index, name in enumerate(names) if which in (name, str(index))]
    if not chosen:
        raise DBNError(f"{key}: this config has no stage {which}, only {', '.join(map(str, names))}.")
    for index in chosen:
        inner = rest[1:] if rest[:1] == [names[index]] else rest
        stages = _replaced(stages, [str(index), str(names[index]), *inner], value, key)
    return config | {"stages": stages}
