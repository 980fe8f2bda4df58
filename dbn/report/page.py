"""Puts the sections together as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dbn.files import write_bytes
from dbn.report.blocks import Block, Card, Picture
from dbn.report.charts import DOTS_PER_INCH

HEADLINE = "Headline"
"""The section whose cards stand at the top of the page."""
# Any other section comes before these.
_ORDER = (
    "Evaluations",
    "Codes",
    "Samples",
    "Predictions",
    "Learning",
    "Features",
    "Explanations",
    "Diagnostics",
    "Data",
)
_CSS_DOTS_PER_INCH = 96


def _source(picture: Picture) -> str:
    return f"data:image/{Path(picture.file).suffix[1:]};base64,{b64encode(picture.content).decode()}"


def _width(picture: Picture) -> int:
    """Charts are drawn finer than they are shown; sheets of images are shown dot for dot."""
    image = Image.open(BytesIO(picture.content))
    return round(image.width * _CSS_DOTS_PER_INCH / DOTS_PER_INCH) if "dpi" in image.info else image.width


@dataclass
class Page:
    model: str
    layers: list[str]
    notices: list[str]
    warnings: list[str] = field(default_factory=list)
    sections: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, blocks: Iterable[tuple[str, Block | Card]]) -> None:
        for title, block in blocks:
            self.sections.setdefault(title, []).append(block)

    def write(self, path: Path, plots: Path, **texts: str) -> None:
        """Write the page to `path`, and each of its pictures into the folder `plots` as well."""
        titles = sorted(self.sections, key=lambda title: _ORDER.index(title) if title in _ORDER else -1)
        sections = {title: self.sections[title] for title in titles if title != HEADLINE}
        for block in (block for blocks in sections.values() for block in blocks if block.kind == "picture"):
            write_bytes(block.content, plots / block.file)
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("dbn", "report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"source": _source, "shown_width": _width}
        page = environment.get_template("page.html.jinja").render(
            page=self,
            name=path.resolve().parent.name,
            cards=self.sections.get(HEADLINE, []),
            sections=sections,
            **texts,
        )
        write_bytes(page.encode(errors="replace"), path)
