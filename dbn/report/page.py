"""Puts the sections together as one self-contained HTML page."""

from base64 import b64encode
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dbn.files import write_bytes
from dbn.report.blocks import Picture
from dbn.report.charts import DOTS_PER_INCH

HEADLINE = "Headline"
"""The section whose cards stand at the top of the page."""
# Any other section comes before these.
_ORDER = "Evaluations Codes Samples Predictions Learning Features Explanations Diagnostics Data"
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
    blocks: list[tuple[str, Any]] = field(default_factory=list)
    """Each block or card, after the title of its section."""
    warnings: list[str] = field(default_factory=list)

    def write(self, path: Path, plots: Path, **texts: str) -> None:
        """Write the page to `path`, and each of its pictures into the folder `plots` as well."""
        sections: dict[str, list[Any]] = {}
        places = {title: place for place, title in enumerate(_ORDER.split())}
        for title, block in sorted(self.blocks, key=lambda pair: places.get(pair[0], -1)):
            sections.setdefault(title, []).append(block)
            if title != HEADLINE and block.kind == "picture":
                write_bytes(block.content, plots / block.file)
        style: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
        loader = jinja2.PackageLoader("dbn", "report")
        environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **style)
        environment.filters |= {"source": _source, "shown_width": _width}
        name, cards = path.resolve().parent.name, sections.pop(HEADLINE, [])
        template = environment.get_template("page.html.jinja")
        page = template.render(page=self, name=name, cards=cards, sections=sections, **texts)
        write_bytes(page.encode(errors="replace"), path)
