"""The README's picture: the top of the demo's report.

uv run frazil demo -o demo && uv run python benchmarks/readme_picture.py demo docs/demo.png
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1000, "height": 1000})
    page.goto(Path(sys.argv[1], "report.html").resolve().as_uri())
    viewer = page.locator("figure.surfaces").bounding_box()
    page.screenshot(
        path=sys.argv[2], clip={"x": 0, "y": 0, "width": 1000, "height": viewer["y"] + viewer["height"] + 8}
    )
