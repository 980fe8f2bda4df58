"""The pages that only the site has: one for each example, and one of the docstrings."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import dbn

EXAMPLES = Path(__file__).parents[1] / "examples"
FITTED = ["dbn.pipeline.fitted.rows.Fitted", "dbn.pipeline.fitted.forecaster.Forecaster"]


def api_page():
    homes = {name: getattr(dbn, name).__module__ for name in dbn.__all__}
    lines = [
        "# Docstrings",
        "These are the public names. [Python API](python.md) says which of their methods stay as they are.",
        *(
            f"## dbn.{name}\n\n::: {home}.{name}\n    options: {{show_root_heading: false, heading_level: 3}}"
            for name, home in homes.items()
        ),
        "## What `dbn.train` returns",
        *(f"::: {path}\n    options: {{show_root_full_path: false, heading_level: 3}}" for path in FITTED),
    ]
    return "\n\n".join(lines)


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
