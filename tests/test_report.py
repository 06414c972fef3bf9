"""The pages, in a real browser."""

import json
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, gaussians, rows_of
from playwright.sync_api import expect, sync_playwright

import frazil
from frazil.jobs import live
from frazil.report.page import write_page
from frazil.report.surfaces import surfaces

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """No page may have an error in its script, or ask for anything but itself."""
    page, faults = browser.new_page(offline=True, viewport={"width": 900, "height": 900}), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    own = ("data:", "blob:")
    page.on("request", lambda it: it.is_navigation_request() or it.url.startswith(own) or faults.append(it.url))
    yield page
    page.close()
    assert faults == []


def saved(page, figure, button):
    with page.expect_download() as download:
        figure.get_by_role("button", name=button).click()
    return download.value.path().read_bytes()


def meshes_in(drawing):
    """As JSON, which is ten times as fast as Playwright's own way with long arrays."""
    return json.loads(drawing.evaluate("drawing => JSON.stringify(drawing.data, [...'xyzijk'])"))


def slide_to(page, position):
    """The level that the page then shows."""
    shown = page.locator("output").inner_text()
    page.get_by_role("slider").fill(position)
    expect(page.locator("output")).not_to_have_text(shown)
    return float(page.locator("output").inner_text())


def test_the_runs_page_shows_the_states_and_subunits_and_gives_commands(page, demo, tmp_path):
    page.goto(shutil.copyfile(demo.report, tmp_path / "sent by mail.html").as_uri())
    assert page.locator("p").first.inner_text() == demo.verdict
    for step, shown in zip(demo.summary["steps"], page.locator(".step").all_inner_texts(), strict=True):
        assert step["reason"] in shown and step["command"] in shown

    viewer = page.locator(".surfaces")
    drawing = viewer.locator(".drawing")
    assert len(set(drawing.evaluate("drawing => drawing.data.map(trace => trace.color)"))) == 6
    widths = []
    for state in ("State 1", "State 2"):
        viewer.get_by_role("button", name=state, exact=True).click()
        (surface,) = meshes_in(drawing)
        widths.append(np.hypot(surface["x"], surface["y"]).mean())
    assert widths[1] > widths[0] + 1  # The arms of the rarer state are open.

    for plot in page.locator(".plot").all():
        assert plot.locator(".xtitle").text_content().endswith(("(Å)", "(degrees)"))
    assert b"Resolution (" in saved(page, page.locator(".plot").first, "Save SVG")
    classes = page.locator(".gallery")
    assert saved(page, classes, "Save PNG").startswith(b"\x89PNG")

    for place in (2, 4, 0, 4):
        classes.locator(".tile").nth(place).click()
    program, *arguments = shlex.split(classes.locator("code").inner_text())
    subprocess.run([COMMAND.with_name(program), *arguments], cwd=tmp_path, check=True, capture_output=True)
    numbers = rows_of(demo.steps["classify2d"] / "particles.star")["rlnClassNumber"]
    assert list(rows_of(tmp_path / "select_001/particles.star")["rlnClassNumber"]) == list(
        numbers[numbers.isin((1, 3))]
    )


def test_the_surface_lies_at_the_sliders_level_and_can_be_turned_and_saved(page, tmp_path):
    centre, deviation, pixel = np.array([6.0, -3, 1]), 4.0, 2.0
    ball = gaussians(centre[None], deviation, 48)
    pictures = [surfaces({"Ball": frazil.Map(ball / ball.max(), pixel)})]
    write_page(tmp_path / "ball.html", title="", verdict="", pictures=pictures)
    page.goto((tmp_path / "ball.html").as_uri())
    drawing, levels = page.locator(".drawing"), []
    for position in ("90", "200"):
        levels.append(slide_to(page, position))
        (surface,) = meshes_in(drawing)
        points = np.transpose([surface[axis] for axis in "xyz"]) - centre * pixel
        radius = pixel * deviation * np.sqrt(-2 * np.log(levels[-1]))
        assert np.linalg.norm(points, axis=1) == pytest.approx(radius, abs=0.15)
        # The faces close up, and all look outwards.
        volume = np.linalg.det(points[np.transpose([surface[corner] for corner in "ijk"])]).sum() / 6
        assert volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.03)
    assert levels[1] > 2 * levels[0]

    viewpoint = "drawing => [drawing.layout.scene.camera.eye.x, drawing.layout.scene.aspectratio.x]"
    before = drawing.evaluate(viewpoint)
    drawing.hover()
    page.mouse.down()
    for x in (500, 550, 600):
        page.mouse.move(x, 350)
        page.evaluate("new Promise(requestAnimationFrame)")
    page.mouse.up()
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"({viewpoint})(document.querySelector('.drawing'))[1] > {before[1]}")
    turned = drawing.evaluate(viewpoint)
    assert abs(turned[0] - before[0]) > 0.1
    assert slide_to(page, "90") == levels[0]
    assert drawing.evaluate(viewpoint) == pytest.approx(turned)
    assert saved(page, page.locator("figure"), "Save PNG").startswith(b"\x89PNG")


@pytest.mark.parametrize("step", ["postprocess", "variability"])
def test_every_plot_of_a_step_is_drawn_with_labelled_axes(page, demo, step):
    page.goto(demo.steps[step].report.as_uri())
    assert page.locator(".plot").count() >= 5
    for plot in page.locator(".plot").all():
        assert plot.locator(".xtitle").text_content() and plot.locator(".ytitle").text_content()
        assert plot.locator(".trace, .hm").count()


def test_a_files_name_stays_text_in_the_page_and_in_its_command(page, simulated, tmp_path):
    name = '<img src=x onerror=alert(1)>$(touch made) "it\'s" {{1}} <!--<script>'
    job = frazil.classify2d(simulated.particles.take(np.arange(60)), k=2, out=tmp_path / name)
    page.goto(job.report.as_uri())
    assert page.locator("img").count() == 0
    page.locator(".tile").first.click()
    path = {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}
    command = page.locator(".gallery code").inner_text()
    subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | path, check=True, capture_output=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "select_001"]


def test_an_open_page_follows_the_job_to_its_end(page, truth, simulated, tmp_path, monkeypatch):
    few, report = simulated.particles.take(np.arange(150)), tmp_path / "report.html"
    page.clock.install()

    def look(progress):
        if progress.label == "Starting":
            page.goto(report.as_uri())
            expect(page.locator(".state")).to_have_text("running")
        elif progress.label == "Round 2":
            page.clock.fast_forward(5000)
            expect(page.locator(".verdict")).to_contain_text("Round 1: 150 particles")
            expect(page.locator(".surfaces canvas").first).to_be_visible()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(live, "SECONDS_BETWEEN_PAGES", 0)
        patch.setattr(live, "_TIME_SHARE", np.inf)
        frazil.refine(few, ref=truth, out=tmp_path, progress=look)
    assert "The same command resumes it" in report.read_text("utf-8")
    job = frazil.refine(few, ref=truth, out=tmp_path)
    page.clock.fast_forward(5000)
    expect(page.locator(".verdict")).to_have_text(job.verdict)


def test_a_result_shows_its_report_in_a_notebook(page, demo):
    chosen = demo.steps["select"]
    page.set_content(chosen._repr_html_())
    expect(page.frame_locator("iframe").locator(".verdict")).to_have_text(chosen.verdict)
    expect(page.frame_locator("iframe").locator("canvas").first).to_be_visible()
