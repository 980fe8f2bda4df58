import re

import pytest

from dbn import DBNError
from dbn.pipeline.config.overrides import parse_overrides
from dbn.pipeline.config.schema import build_config, load_config

CLEAN = "data:\n  train: digits\nstages:\n  - pretrain: {learning_rate: 0.001, epochs: 10}\n  - evaluate\n"


@pytest.fixture
def config_from(tmp_path):
    def load(text, *overrides):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, parse_overrides(list(overrides)))

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "1.0E-3").replace("10}", "1e1}"),
        CLEAN.replace("10}", "010}"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN.replace("- evaluate", "- evaluate:   # no settings") + "model:\n\n",
    ],
)
def test_yaml_as_people_type_it(text, config_from):
    assert config_from(text) == config_from(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("epochs", "epocs"), "stages.0.pretrain.epocs: unknown key. Did you mean epochs?"),
        (CLEAN.replace("learning_rate", "lr"), "Did you mean learning_rate?"),
        (CLEAN.replace("train:", "Train:", 1), "data.Train: unknown key. Did you mean train?"),
        (CLEAN.replace("pretrain", "pretrian"), "stages.0.pretrian: unknown key. Did you mean pretrain?"),
        (CLEAN.replace("evaluate", "evalute"), "stages.1.evalute: unknown key. Did you mean evaluate?"),
        (CLEAN + "hidden: [3]", "hidden: unknown key here. Did you mean model.hidden?"),
        (
            CLEAN + "model: {hidden: [{size: 3, unit: relu}]}",
            "model.hidden.0.unit: unknown key. Did you mean units",
        ),
        (
            CLEAN + "model: {hidden: [{units: relu}]}",
            "model.hidden.0: should be a valid integer, or should have a `size`",
        ),
        (CLEAN + "model: {hidden: [0]}", "model.hidden.0: should be greater than or equal to 1"),
        (CLEAN + "model: {visible: gausian}", "Did you mean gaussian?"),
        (CLEAN.replace("10}", "-1}"), "stages.0.pretrain.epochs: should be greater than or equal to 1"),
        (CLEAN.replace("10}", "true}"), "not true or false"),
        (CLEAN.replace("0.001", ".nan"), "stages.0.pretrain.learning_rate"),
        (CLEAN.replace("10}", "[5, 10]}"), "`layers`"),
        (CLEAN + "data: {}", "line 6: the key 'data' is repeated"),
        (CLEAN.replace("10}", "10, epochs: 2}"), "'epochs' is repeated"),
        (CLEAN.replace("  - evaluate", "    evaluate:"), "stages.0: should name one stage"),
        (CLEAN.replace("  train", "\ttrain"), "spaces, not tabs"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []", "line 6"),
        ("", "A config is a mapping"),
        ("seed: " + "[" * 5000, "nests deeper than 20"),
        ("seed: &a [*a]", "more than 100,000 values"),
        ("#" * 2**21, "larger than 1 MB"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_config_is_refused_with_its_place(text, message, config_from):
    with pytest.raises(DBNError, match=re.escape(message)):
        config_from(text)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("updown pretrain", "stages.0: updown needs a trained generative model"),
        ("sample", "needs a trained generative model"),
        ("finetune sample", "stages.1: sample needs"),
        ("evaluate pretrain", "nothing to measure"),
        ("pretrain pretrain", "only once"),
        ("dbm pretrain", "must come before"),
        ("pretrain updown dbm", "contradicts the dbm stage"),
        ("pretrain dbm autoencoder", "contradicts the dbm stage"),
        ("pretrain finetune updown", "before finetune"),
    ],
)
def test_an_impossible_order_is_refused(stages, message):
    with pytest.raises(DBNError, match=message):
        build_config({"stages": stages.split()})


@pytest.mark.parametrize("key", ["pretrain", "stages.pretrain", "stages.0", "stages.0.pretrain"])
def test_a_stage_is_overridden_by_name_or_position(key, config_from):
    settings = config_from(CLEAN, f"{key}.epochs=7").stages[0]
    assert (settings.epochs, settings.learning_rate) == (7, 0.001)


def test_overrides_are_yaml_and_reach_stages_without_settings(config_from):
    config = config_from(CLEAN, "model.hidden=[5, {size: 2, units: gaussian}]", "evaluate.runs=9", "seed=3")
    assert (config.model.hidden[1].units, config.stages[1].runs, config.seed) == ("gaussian", 9, 3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epochs", "KEY=VALUE"),
        ("epochs=3", "Did you mean stages.pretrain.epochs"),
        ("updown.epochs=3", "no stage updown"),
        ("pretrian.epochs=3", "Did you mean pretrain"),
        ("pretrain.epoch=3", "Did you mean epochs"),
    ],
)
def test_a_bad_override_is_refused(override, message, config_from):
    with pytest.raises(DBNError, match=message):
        config_from(CLEAN, override)


def test_paths_start_at_the_config_but_overrides_at_the_shell(config_from, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    data = config_from("data: {train: a.csv}", "data.test=b.csv").data
    assert (data.train, data.test) == (str(tmp_path / "a.csv"), str(tmp_path / "elsewhere" / "b.csv"))


def test_the_resolved_config_reads_back_with_per_layer_settings():
    config = build_config({"stages": [{"pretrain": {"epochs": 4, "layers": [{}, {"method": "cd"}]}}]})
    again = build_config(config.to_dict()).stages[0]
    assert [(again.for_layer(k).epochs, again.for_layer(k).method) for k in range(3)] == [
        (4, "auto"),
        (4, "cd"),
        (4, "auto"),
    ]


def test_the_default_stages_follow_the_target():
    assert build_config({}).stage_names == ["pretrain", "evaluate", "sample"]
    assert "finetune" in build_config({}, {"finetune.epochs": 2, "data.target": "y"}).stage_names
