"""Puts the sections together as one self-contained HTML page."""

import json
from base64 import b64encode
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dbn.files import write_bytes
from dbn.report.blocks import Picture
from dbn.report.charts import DOTS_PER_INCH, STAND_INS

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


def _stand_ins(picture: Picture) -> list[str]:
    return json.loads(Image.open(BytesIO(picture.content)).info.get(STAND_INS, "[]"))


def template(name: str) -> jinja2.Template:
    style: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    loader = jinja2.PackageLoader("dbn", "report")
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **style)
    environment.filters |= {"source": _source, "shown_width": _width, "stand_ins": _stand_ins}
    return environment.get_template(name)


@dataclass
class Page:
    model: str
    layers: list[str]
    notices: list[str]
    blocks: list[tuple[str, Any]] = field(default_factory=list)
    """Each block or card, after the title of its section."""
    warnings: list[str] = field(default_factory=list)

    def html(self, name: str, rows: str = "", settings: str = "") -> bytes:
        """`rows` and `settings` are those of a run, if the page is of one."""
        sections: dict[str, list[Any]] = {}
        places = {title: place for place, title in enumerate(_ORDER.split())}
        for title, block in sorted(self.blocks, key=lambda pair: places.get(pair[0], -1)):
            sections.setdefault(title, []).append(block)
        parts = {
            "cards": sections.pop(HEADLINE, []),
            "sections": sections,
            "rows": rows,
            "settings": settings,
        }
        return template("page.html.jinja").render(page=self, name=name, **parts).encode(errors="replace")

    def write(self, path: Path, plots: Path, **texts: str) -> None:
        """Write the page to `path`, and each of its pictures into the folder `plots` as well."""
        for picture in (block for _, block in self.blocks if isinstance(block, Picture)):
            write_bytes(picture.content, plots / picture.file)
        write_bytes(self.html(path.resolve().parent.name, **texts), path)
