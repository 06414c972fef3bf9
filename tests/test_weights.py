"""Junk, contrast, defocus and beam tilt: each is put in on purpose, and has to be found again."""

import numpy as np
import pytest
import starfile
from helpers import BOX, PIXEL, rewrite, rows_of, specimen

import frazil
from frazil.bayes.contrast import ContrastPrior
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.formats.particles import with_corrected_optics
from frazil.maps.fourier import low_pass


def test_the_prior_of_contrast_is_learned_and_each_image_is_judged(rng):
    count, power = 4000, np.tile(np.append(0, np.full(20, 10.0)), (4000, 1))
    contrast, junk = rng.normal(1.1, 0.2, count), rng.random(count) < 0.25
    shown = contrast[:, None] * np.where(junk[:, None], np.arange(21) <= 6, 1)
    cross, prior = shown * power + np.sqrt(power) * rng.standard_normal(power.shape), ContrastPrior()
    for _ in range(4):
        found, belonging, sums = prior.judge(cross, power, 6)
        prior = prior.learned(sums, count)
    assert (prior.mean, prior.variance**0.5, prior.outlier_share) == pytest.approx((1.1, 0.2, 0.25), abs=0.02)
    assert np.mean((belonging < 0.5) == junk) > 0.99
    assert np.std(1.1 * found[~junk] - contrast[~junk]) == pytest.approx((200 + 25) ** -0.5, rel=0.1)


def test_junk_weighs_itself_down_and_particles_do_not(truth, refined, tmp_path):
    write_map(junk := tmp_path / "junk.mrc", Map(1.5 * low_pass(specimen(seed=3), 6), PIXEL))
    images = frazil.simulate(truth, junk, shares=[0.75, 0.25], n=700, snr=0.2, out=tmp_path / "images")
    job = frazil.refine(images / "particles.star", ref=truth, out=tmp_path / "job")
    left_out = rows_of(job / "particles.star")["frazilOutlierProbability"] > 0.5
    is_junk = rows_of(images / "particles.star")["rlnClassNumber"] == 2
    assert left_out[is_junk].mean() > 0.85
    assert left_out[~is_junk].mean() < 0.02
    assert job.summary["outlier_share"] == pytest.approx(is_junk.mean(), abs=0.04)
    assert refined.summary["outlier_share"] < 0.01


@pytest.fixture(scope="module")
def sharp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharp")
    write_map(folder / "truth.mrc", Map(specimen(), 1.5))
    return frazil.simulate(folder / "truth.mrc", n=500, snr=0.5, defocus=(2000, 4000), shift=1, out=folder / "images")


def refine_near(star, folder):
    return frazil.refine(star, local=True, initial_resolution=1.5 * BOX / 8, out=folder / "job")


def test_wrong_defocus_and_beam_tilt_are_put_right(sharp, tmp_path, rng):
    def spoil(rows, optics):
        rows[["rlnDefocusU", "rlnDefocusV"]] += rng.normal(0, 150, (len(rows), 1))
        optics[["rlnBeamTiltX", "rlnBeamTiltY"]] = 0.6, -0.4

    job = refine_near(rewrite(sharp / "particles.star", tmp_path / "wrong.star", spoil), tmp_path)
    found, true = starfile.read(job / "particles.star"), rows_of(sharp / "particles.star")
    for label in ("rlnDefocusU", "rlnDefocusV"):
        assert np.std(found["particles"][label] - true[label]) < 60
    assert np.abs(found["optics"][["rlnBeamTiltX", "rlnBeamTiltY"]].to_numpy()).max() < 0.15


def test_optics_that_are_right_are_left_as_they_are(sharp, tmp_path):
    job = refine_near(sharp / "particles.star", tmp_path)
    found, true = starfile.read(job / "particles.star"), starfile.read(sharp / "particles.star")
    assert found["optics"].equals(true["optics"])
    assert np.abs(found["particles"]["rlnDefocusU"] - true["particles"]["rlnDefocusU"]).max() < 30


@pytest.mark.parametrize("ctf", ["phase-flipped", "premultiplied", "none"])
def test_a_defocus_that_is_built_into_the_images_is_kept(sharp, tmp_path, ctf):
    job = frazil.refine(sharp / "particles.star", local=True, initial_resolution=7.5, ctf=ctf, out=tmp_path)
    assert job.summary["defocus_change_angstroms"] == 0
    assert rows_of(job / "particles.star")["rlnDefocusU"].equals(rows_of(sharp / "particles.star")["rlnDefocusU"])


def test_a_tilt_in_the_rows_is_corrected_in_the_optics_too(sharp, tmp_path):
    def tilt(rows, optics):
        rows["rlnBeamTiltX"] = optics["rlnBeamTiltX"] = 0.5

    given = frazil.read_particles(rewrite(sharp / "particles.star", tmp_path / "tilted.star", tilt))
    changed = with_corrected_optics(given, np.zeros(len(given)), np.tile([0.3, 0.1], (len(given), 1)))
    assert (changed.table["rlnBeamTiltX"][0], *changed.optics_table["rlnBeamTiltX"]) == pytest.approx((0.8, 0.8))
    assert changed.optics_table["rlnBeamTiltY"] == pytest.approx(0.1)
