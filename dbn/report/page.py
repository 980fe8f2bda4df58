"""Puts the sections together as one self-contained HTML page."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path

import jinja2
import yaml
from PIL import Image

from dbn.report import checkup, generation, prediction
from dbn.report.blocks import Block, Card, Picture
from dbn.report.charts import DOTS_PER_INCH
from dbn.report.findings import Findings
from dbn.report.headline import SPLITS, evaluations, headline
from dbn.report.pictures import write_bytes

_SECTIONS = {
    "Evaluations": evaluations,
    "Codes": prediction.codes,
    "Samples": generation.samples,
    "Predictions": prediction.predictions,
    "Learning": checkup.learning,
    "Features": generation.features,
    "Explanations": generation.explanations,
    "Diagnostics": checkup.diagnostics,
    "Data": checkup.data,
}
_CSS_DOTS_PER_INCH = 96


def _source(picture: Picture) -> str:
    return f"data:image/{Path(picture.file).suffix[1:]};base64,{b64encode(picture.content).decode()}"


def _width(picture: Picture) -> int:
    """Charts are drawn finer than they are shown; sheets of images are shown dot for dot."""
    image = Image.open(BytesIO(picture.content))
    return round(image.width * _CSS_DOTS_PER_INCH / DOTS_PER_INCH) if "dpi" in image.info else image.width


def write_report(findings: Findings, path: Path, plots: Path) -> None:
    """Write the page to `path`, and each of its pictures into the folder `plots` as well."""
    sections = {title: blocks for title, section in _SECTIONS.items() if (blocks := list(section(findings)))}
    write_page(findings, headline(findings), sections, path, plots)


def write_page(
    findings: Findings, cards: list[Card], sections: dict[str, list[Block]], path: Path, plots: Path
) -> None:
    for blocks in sections.values():
        for block in blocks:
            if isinstance(block, Picture):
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
        findings=findings,
        rows=", ".join(f"{count:,} {SPLITS[split]}" for split, count in findings.row_counts.items()),
        cards=cards,
        sections=sections,
        settings=yaml.safe_dump(findings.settings, sort_keys=False, allow_unicode=True),
    )
    write_bytes(page.encode(errors="replace"), path)
