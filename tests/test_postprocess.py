import mrcfile
import numpy as np
import pytest
import starfile
from helpers import correlation, gaussians

import frazil
from frazil.data import Atoms, Map
from frazil.formats.mrc import write_map
from frazil.maps.atoms import density_of
from frazil.maps.fourier import low_pass
from frazil.maps.fsc import crossing, fsc, masked_fsc
from frazil.maps.masks import distances
from frazil.maps.resample import regrid, resize

BOX, PIXEL = 64, 1.5


def ball_of_atoms(rng, count=4000, radius=26):
    points = rng.uniform(-radius, radius, (count, 3))
    points = points[np.linalg.norm(points, axis=1) < radius]
    return Atoms(points, np.full(len(points), 6.0))


def noisy_halves(folder, rng, values, noise):
    paths = [folder / "half1.mrc", folder / "half2.mrc"]
    for path in paths:
        write_map(path, Map(values + noise * rng.standard_normal(values.shape, np.float32), PIXEL))
    return paths


def test_fsc_is_the_signals_share_of_the_power(rng):
    signal, first, second = rng.standard_normal((3, 65, 65, 65), np.float32)
    assert fsc(signal + 2 * first, signal + 2 * second)[12:] == pytest.approx(0.2, abs=0.08)
    assert crossing(np.array([1, 0.9, 0.1, 0.743, 0.043, 0.3, 0.4])) == pytest.approx(3 + 6 / 7)


def test_phase_randomisation_takes_away_what_a_sharp_mask_adds(rng):
    blob = 30 * low_pass(gaussians(np.zeros((1, 3)), 6, BOX) * 3000, 6)
    first, second = blob + rng.standard_normal((2, BOX, BOX, BOX), np.float32)
    curves = masked_fsc(first, second, (distances(blob.shape) < 10).astype("f4"), rng)
    assert crossing(curves.masked) > 25
    assert crossing(curves.corrected) < 12


def test_bfactor_mask_and_model_agreement(rng, tmp_path):
    atoms = ball_of_atoms(rng)
    values = density_of(atoms, np.zeros(3), BOX, PIXEL, 200)
    lines = [
        f"ATOM  {n:5d}  CA  ALA A{n:4d}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           C"
        for n, (x, y, z) in enumerate(atoms.positions_angstroms + BOX // 2 * PIXEL)
    ]
    (tmp_path / "model.pdb").write_text("\n".join(lines))
    halves = noisy_halves(tmp_path, rng, values, 0.1)
    job = frazil.postprocess(*halves, against=tmp_path / "model.pdb", out=tmp_path / "job")
    # The solvent term takes contrast from the coarse end of the fit, which flattens it a little.
    assert -215 < job.summary["bfactor_angstroms2"] < -150
    assert 3.2 < job.resolution_angstroms < 4.5
    assert job.summary["against_resolution_angstroms"] == pytest.approx(job.resolution_angstroms, rel=0.06)
    mask, radius = mrcfile.read(job / "mask.mrc"), distances(values.shape) * PIXEL
    assert mask[radius < 24].min() > 0.99
    assert mask[radius > 52].max() == 0
    sharp = low_pass(density_of(atoms, np.zeros(3), BOX, PIXEL, 0), BOX * PIXEL / job.resolution_angstroms, 0.05)
    assert correlation(job / "map_masked.mrc", sharp) > correlation(values, sharp) + 0.05

    star = starfile.read(job / "postprocess.star")
    assert star["general"]["rlnFinalResolution"] == pytest.approx(job.resolution_angstroms)
    assert star["general"]["rlnUnfilteredMapHalf2"] == str(halves[1])
    assert star["general"]["rlnMaskName"] == str(job / "mask.mrc")
    assert len(star["fsc"]["rlnFourierShellCorrelationCorrected"]) == BOX // 2 + 1

    given = frazil.postprocess(*halves, mask=job / "mask.mrc", bfactor=0, out=tmp_path / "given")
    assert correlation(given / "map.mrc", values) > correlation(halves[0], values) + 0.1


def test_local_resolution_tells_a_blurred_side_from_a_sharp_one(rng, tmp_path):
    sharp, blurred = (
        density_of(ball_of_atoms(rng, 1500, 18), np.array([x, 0, 0]), BOX, PIXEL, b) for x, b in ((24, 150), (-24, 700))
    )
    job = frazil.postprocess(*noisy_halves(tmp_path, rng, sharp + blurred, 0.15), out=tmp_path / "job")
    local = mrcfile.read(job / "local_resolution.mrc")
    assert local[32, 32, 16] < 4
    assert local[32, 32, 48] > 1.5 * local[32, 32, 16]


def test_atoms_have_their_exact_transform(rng):
    atoms = ball_of_atoms(rng, 200, 15)
    k = np.array([[5, -3, 2], [0, 9, 4], [1, 1, 0]])
    s2 = (k**2).sum(axis=1) / (32 * PIXEL) ** 2
    exact = np.exp(-2j * np.pi * k @ atoms.positions_angstroms.T / (32 * PIXEL)) @ atoms.weights
    exact *= np.exp(-50 * s2 / 4) * (1 - 0.7 * np.exp(-250 * s2 / 4))
    spectrum = np.fft.fftn(np.fft.ifftshift(density_of(atoms, np.zeros(3), 32, PIXEL, 50)))
    assert spectrum[tuple(k.T[::-1])] == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize(("box", "pixel"), [(24, 1.7), (45, 0.8), (32, 1.0)])
def test_resampling_keeps_the_density_in_place(rng, box, pixel):
    centres = rng.uniform(-5, 5, (4, 3))
    source, expected = gaussians(centres, 2.5, 33), gaussians(centres / pixel, 2.5 / pixel, box)
    assert np.abs(regrid(Map(source, 1.0), box, pixel) * pixel**3 - expected).max() < 0.01 * expected.max()
    same_box = gaussians(centres * box / 33, 2.5 * box / 33, box)
    assert np.abs(resize(source, box) - same_box).max() < 0.01 * same_box.max()
