"""The README's commands and the docs' code run, their YAML is valid, and their links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch
import yaml
from runs import birds, succeeds

from dbn.pipeline.config.schema import build_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_runs(page, tmp_path, monkeypatch, own_names):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        birds().to_csv("birds.csv", index=False)
        birds(9, seed=1).drop(columns="species").to_csv("new_birds.csv", index=False)
        for line in re.findall(r"^dbn (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
            shorter = ["pretrain.epochs=20"] if line.startswith("train") else []
            succeeds(*shlex.split(line, comments=True), *shorter)
        assert len(Path("predictions.csv").read_text().splitlines()) == 10
    names = {"__name__": "page"}
    with torch.random.fork_rng([]):
        for code in blocks(page, "python"):
            exec(compile(code, page.name, "exec"), names)


@each_page
def test_the_yaml_is_valid(page):
    for raw in map(yaml.safe_load, blocks(page, "yaml")):
        assert build_config(raw).stages


@each_page
def test_the_links_lead_somewhere(page):
    links = r'(?:\]\(|<img src=")(?!https:)([^)#"]*)#?([^)"]*)[)"]'
    for target, anchor in re.findall(links, page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_gallery_has_every_example():
    shown = re.findall(r"\(\.\./examples/(\w+\.py)\)", (ROOT / "docs" / "gallery.md").read_text("utf-8"))
    assert sorted(shown) == sorted(path.name for path in (ROOT / "examples").glob("*.py"))


def test_the_yaml_reference_is_up_to_date():
    writer = runpy.run_path(str(ROOT / "docs" / "write_yaml_reference.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"](), "run docs/write_yaml_reference.py"


def test_a_stage_with_only_loop_settings_points_to_them():
    section = (ROOT / "docs" / "yaml.md").read_text(encoding="utf-8").split("## `autoencoder`")[1]
    assert "(#every-stage-that-trains)" in (own := section.split("\n## ")[0]) and "|" not in own
