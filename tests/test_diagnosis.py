"""The problems that a report opens with."""

import shutil

import numpy as np
import pytest
from helpers import PIXEL, specimen
from scipy import ndimage

import frazil
from frazil.bayes import refinement
from frazil.jobs import refine
from frazil.maps.directional import directional_fsc


def told(job, words):
    """Whether the page says so before its first figure."""
    return words in job.report.read_text("utf-8").partition("<figure")[0]


def test_the_directional_fsc_finds_where_the_signal_ends_in_each_direction(rng):
    z, y, x = np.meshgrid(*[np.fft.fftfreq(64, 1 / 64)] * 3, indexing="ij")
    inside = (x / 26) ** 2 + (y / 18) ** 2 + (z / 10) ** 2 < 1
    signal = np.fft.ifftn(np.fft.fftn(rng.standard_normal(x.shape)) * inside).real
    radii = directional_fsc(*(signal + rng.standard_normal((2, *x.shape))).astype("f4")).radii
    along_x, along_y, along_z = radii[7:9, 7:9].mean(), radii[7:9, [0, -1]].mean(), radii[[0, -1]].mean()
    assert (along_x, along_y, along_z) == pytest.approx((25, 18, 11), abs=2)


@pytest.mark.parametrize("top_views", [0, 0.97])
def test_preferred_views_are_reported_and_even_ones_are_not(tmp_path, top_views):
    images = frazil.simulate(frazil.Map(specimen(), PIXEL), n=500, snr=0.05, top_views=top_views, out=tmp_path / "in")
    job = frazil.reconstruct(images / "particles.star", out=tmp_path / "job")
    final = frazil.postprocess(*job.halves, out=tmp_path / "final")
    assert told(job, "preferred views") == told(final, "preferred views") == bool(top_views)


def test_a_tight_mask_is_reported_and_the_automatic_one_is_not(rng, tmp_path):
    values = ndimage.gaussian_filter(specimen(box=64, pixel=2.5), 1.5)
    halves = [frazil.Map(values + 0.5 * values.std() * rng.standard_normal(values.shape), 2.5) for _ in range(2)]
    tight = frazil.Map((values > 0.4 * values.max()).astype("f4"), 2.5)
    assert told(frazil.postprocess(*halves, mask=tight, out=tmp_path / "tight"), "mask is too tight")
    automatic = frazil.postprocess(*halves, out=tmp_path / "automatic")
    assert not told(automatic, "too tight") and not told(automatic, "Nyquist")


def test_nyquist_and_no_convergence_are_reported(truth, tmp_path, monkeypatch):
    monkeypatch.setattr(refinement, "MAX_ROUNDS", 1)
    images = frazil.simulate(truth, n=200, snr=5, out=tmp_path / "images")
    job = frazil.refine(images / "particles.star", local=True, initial_resolution=12, out=tmp_path / "job")
    assert told(job, "(Nyquist)") and told(job, "did not converge")


def test_postprocess_claims_no_more_than_a_refinement_that_doubts_its_fsc(truth, simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(refine, "VAGUE_WEIGHT", 2)
    job = frazil.refine(simulated.particles.take(np.arange(150)), ref=truth, local=True, out=tmp_path / "job")
    blind = frazil.postprocess(*(shutil.copy(half, tmp_path) for half in job.halves), out=tmp_path / "blind")
    assert blind.resolution_angstroms < 0.95 * job.resolution_angstroms
    flipped = frazil.flip(job, out=tmp_path / "flipped")
    for source in (job, flipped):
        final = frazil.postprocess(source / "half1.mrc", source / "half2.mrc", out=source / "final")
        assert final.resolution_angstroms == pytest.approx(job.resolution_angstroms)
        assert final.local_resolution.values.min() > 0.999 * job.resolution_angstroms
        assert told(final, "too hopeful")
