import pytest

from dbn import DBNError
from dbn.pipeline.config.overrides import parse_overrides
from dbn.pipeline.config.schema import build_config
from dbn.pipeline.config.yaml_text import dump_yaml, parse_yaml

NAMES = ["no", "On", "YES", "off", "true", "12E4", "1e3", "1e-3", "1.50", "1:30", "1:30.5", "2024-01-31", "="]


def config_from(text, *overrides):
    return build_config(parse_yaml(text, "config"), parse_overrides(list(overrides)))


@pytest.mark.parametrize("name", [*NAMES, "010", "089", "0x1F", "null", "~", "<<", "", " a", "é", "a\x85b"])
def test_what_is_dumped_is_read_back(name):
    plain = {"data": {"target": name, "columns": {name: "real"}}, "more": [name, 1e-5, 1e22, 10, True, None]}
    assert repr(parse_yaml(dump_yaml(plain), "config")) == repr(plain)


@pytest.mark.parametrize("name", NAMES)
def test_a_column_needs_no_quotes(name):
    data = config_from(f"data:\n  target: {name}\n  columns:\n    {name}: ignore\n    010: real").data
    assert (data.target, data.columns) == (name, {name: "ignore", "010": "real"})
    assert parse_yaml(f"[{name}, 3]", "an override", "data.target") == [name, 3]


def test_other_settings_keep_their_booleans_and_numbers():
    text = (
        "data: {header: no, max_rows: 1e3}\nmodel: {labels: yes}\nstages: [pretrain: {learning_rate: 1e-3}]"
    )
    config = config_from(text)
    assert (config.data.header, config.data.max_rows, config.model.labels) == (False, 1000, True)
    assert config.stages[0].learning_rate == 0.001
    data = config_from(text, "data.header=On", "data.target=no").data
    assert (data.header, data.target) == (True, "no")
    with pytest.raises(DBNError, match="epochs"):
        config_from(text, "pretrain.epochs=yes")
