"""`report.html`."""

from importlib.resources import files
from pathlib import Path

import jinja2


def write_page(path: Path, **content: object) -> None:
    """`content` is the template's: title, verdict, warnings, pictures, classes and facts."""
    source = files("frazil.report").joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(content)
    path.write_text(page, "utf-8", "replace")
