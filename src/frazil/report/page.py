"""`report.html`."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from frazil.report.figures import Picture


def write_page(
    path: Path,
    title: str,
    verdict: str,
    warnings: Sequence[str],
    facts: Mapping[str, object],
    pictures: Sequence[Picture],
) -> None:
    source = files("frazil.report").joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(title=title, verdict=verdict, warnings=warnings, facts=facts, pictures=pictures)
    path.write_text(page, "utf-8", "replace")
