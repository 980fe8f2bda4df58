"""The page that runs a trained model in a browser."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any

from dbn.report.page import template


def explorer_page(name: str, model: dict[str, Any]) -> bytes:
    """One file, whose security policy lets it run its own script and ask for nothing."""
    scripts = ("model.js", "images.js" if "picture" in model else "table.js")
    script = "".join(files(__name__).joinpath(one).read_text(encoding="utf-8") for one in scripts)
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = template("explorer/page.html.jinja").render(name=name, model=model, script=script, digest=digest)
    return page.encode(errors="replace")
