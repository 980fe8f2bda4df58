"""The pages that only the site has: one for each example, and one of the docstrings."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import dbn

DOCS = Path(__file__).parent
EXAMPLES = DOCS.parent / "examples"
REFERENCE = ["python.md", "estimators.md", "extending.md", "questions.md", "recommender.md"]
FITTED = {
    "A fitted model": "dbn.pipeline.fitted.rows.Fitted",
    "A fitted series model": "dbn.pipeline.fitted.forecaster.Forecaster",
    "A fitted ratings model": "dbn.pipeline.fitted.recommender.Recommender",
}


def api_page():
    """A method is public if the reference names it."""
    text = "".join((DOCS / page).read_text("utf-8") for page in REFERENCE)
    named = "|".join(sorted(set(re.findall(r"`(?:\w+\.)?([a-z]\w+)[(`]", text))))
    options = f"    options: {{heading_level: 2, inherited_members: true, filters: ['^({named})$']}}"
    paths = {f"dbn.{name}": f"{getattr(dbn, name).__module__}.{name}" for name in dbn.__all__} | FITTED
    sections = (f"## {title}\n\n::: {path}\n{options}" for title, path in paths.items())
    return "\n\n".join(
        ["# Docstrings", "[Python API](python.md) gives an overview of these names.", *sections]
    )


def on_files(files, config):
    pages = {
        f"examples/{path.stem}.md": f"# {path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
        for path in EXAMPLES.glob("*.py")
    }
    for name, content in (pages | {"api.md": api_page()}).items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
