import mrcfile
import numpy as np
import pytest
from helpers import (
    ANGLES,
    BOX,
    ORIGINS,
    PIXEL,
    correlation,
    gaussians,
    pose_errors_degrees,
    rewrite,
    rotations_of,
    rows_of,
    specimen,
)
from scipy import ndimage
from scipy.spatial.transform import Rotation

import frazil
from frazil.compute import threads
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.maps.fsc import crossing, fsc
from frazil.maps.masks import sphere_mask


def test_poses_and_map_are_recovered(truth, simulated, refined, tmp_path):
    errors = pose_errors_degrees(refined / "particles.star", simulated / "particles.star")
    assert np.median(errors) < 3
    assert (errors > 15).mean() < 0.01
    assert 0.6 < np.median(errors) / refined.summary["angle_accuracy_degrees"] < 1.6
    found, true = (rows_of(job / "particles.star")[ORIGINS].to_numpy() for job in (refined, simulated))
    assert np.median(np.abs(found - true)) < 0.6
    from_true_poses = frazil.reconstruct(simulated / "particles.star", out=tmp_path)
    assert correlation(refined / "map.mrc", truth) > correlation(from_true_poses / "map.mrc", truth) - 0.04
    assert refined.summary["converged"]
    assert 110 < refined.summary["diameter_angstroms"] < 160


def test_the_claimed_resolution_is_there(tmp_path):
    truth = tmp_path / "blurred.mrc"
    write_map(truth, Map(ndimage.gaussian_filter(specimen(), 1.0), PIXEL))
    faint = frazil.simulate(truth, n=800, snr=0.15, out=tmp_path / "faint")
    job = frazil.refine(faint / "particles.star", ref=truth, out=tmp_path / "refined")
    both, sphere = mrcfile.read(job / "half1.mrc") + mrcfile.read(job / "half2.mrc"), sphere_mask((BOX,) * 3, 0.8)
    true_angstroms = BOX * PIXEL / crossing(fsc(both * sphere, mrcfile.read(truth)), 0.5)
    assert job.resolution_angstroms > 2.1 * PIXEL
    assert true_angstroms / job.resolution_angstroms < 1.12


def test_the_result_depends_on_the_seed_and_not_on_the_threads(truth, simulated, refined, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "free_cores", lambda: 1)
    again = frazil.refine(simulated / "particles.star", ref=truth, out=tmp_path)
    for name in ("map.mrc", "half1.mrc", "half2.mrc"):
        assert (again / name).read_bytes() == (refined / name).read_bytes()
    assert rows_of(again / "particles.star")[ANGLES].equals(rows_of(refined / "particles.star")[ANGLES])


def test_any_grid_and_grey_scale_of_reference_will_do_and_given_halves_are_kept(simulated, tmp_path):
    write_map(tmp_path / "other.mrc", Map(5e4 - 1e3 * specimen(box=54, pixel=2.7), 2.7))
    halves = 1 + (np.arange(600) % 3 == 0)
    star = rewrite(
        simulated / "particles.star",
        tmp_path / "in.star",
        lambda rows, _: rows.assign(rlnRandomSubset=halves, myNote="a b"),
    )
    job = frazil.refine(star, ref=tmp_path / "other.mrc", out=tmp_path / "job")
    assert np.median(pose_errors_degrees(job / "particles.star", star)) < 3
    rows = rows_of(job / "particles.star")
    assert (rows["rlnRandomSubset"] == halves).all()
    assert rows[["myNote", "rlnImageName", "rlnDefocusU"]].equals(
        rows_of(star)[["myNote", "rlnImageName", "rlnDefocusU"]]
    )


def test_local_search_mends_rough_poses_inside_a_mask(truth, simulated, tmp_path, rng):
    def roughen(rows, _):
        rows[ANGLES] = (rotations_of(rows) * Rotation.from_rotvec(rng.normal(0, 0.08, (600, 3)))).as_euler("ZYZ", True)

    star = rewrite(simulated / "particles.star", tmp_path / "rough.star", roughen)
    write_map(tmp_path / "mask.mrc", Map(sphere_mask((20,) * 3, 0.7), 2 * PIXEL))
    job = frazil.refine(star, ref=truth, local=True, mask=tmp_path / "mask.mrc", out=tmp_path / "job")
    assert np.median(pose_errors_degrees(job / "particles.star", simulated / "particles.star")) < 3
    assert not any(entry["searched"] for entry in job.summary["rounds"])


@pytest.mark.parametrize("symmetry", ["D2", "T"])
def test_symmetric_particles_refine(symmetry, tmp_path):
    write_map(tmp_path / "truth.mrc", Map(specimen(symmetry, pixel=4.5), 4.5))
    images = frazil.simulate(tmp_path / "truth.mrc", n=200, snr=0.2, out=tmp_path / "images")
    job = frazil.refine(images / "particles.star", ref=tmp_path / "truth.mrc", sym=symmetry, out=tmp_path / "job")
    assert np.median(pose_errors_degrees(job / "particles.star", images / "particles.star", symmetry)) < 3


def test_pure_noise_claims_nothing(truth, tmp_path):
    noise = frazil.simulate(truth, n=300, snr=1e-9, out=tmp_path / "noise")
    job = frazil.refine(noise / "particles.star", ref=truth, out=tmp_path / "job")
    final = frazil.postprocess(job / "half1.mrc", job / "half2.mrc", out=tmp_path / "post")
    assert min(job.resolution_angstroms, final.resolution_angstroms) >= 40
    assert abs(correlation(job / "half1.mrc", job / "half2.mrc")) < 0.05
    assert "no better than noise" in job.summary["warnings"][0]


def test_reconstruction_has_the_maps_own_grey_scale(truth, tmp_path):
    clean = frazil.simulate(truth, n=500, snr=np.inf, out=tmp_path / "clean")
    job = frazil.reconstruct(clean / "particles.star", out=tmp_path / "job")
    true = mrcfile.read(truth)
    for name in ("map.mrc", "half1.mrc"):
        assert np.linalg.norm(mrcfile.read(job / name) - true) < 0.08 * np.linalg.norm(true)


def test_dark_particles_give_the_same_map(simulated, tmp_path):
    mrcfile.write(tmp_path / "particles.mrcs", -mrcfile.read(simulated / "particles.mrcs"))
    (tmp_path / "particles.star").write_bytes((simulated / "particles.star").read_bytes())
    dark = frazil.reconstruct(tmp_path / "particles.star", out=tmp_path / "dark")
    white = frazil.reconstruct(simulated / "particles.star", out=tmp_path / "white")
    assert np.array_equal(mrcfile.read(dark / "map.mrc"), mrcfile.read(white / "map.mrc"))
    assert any("inverted" in warning for warning in dark.summary["warnings"])


@pytest.mark.parametrize("symmetry", ["C1", "T"])
def test_flipped_poses_reconstruct_the_flipped_map(symmetry, tmp_path):
    write_map(tmp_path / "truth.mrc", Map(specimen(symmetry, pixel=4.5), 4.5))
    images = frazil.simulate(tmp_path / "truth.mrc", n=300, snr=0.5, out=tmp_path / "images")
    job = frazil.refine(
        images / "particles.star", ref=tmp_path / "truth.mrc", sym=symmetry, local=True, out=tmp_path / "job"
    )
    flipped = frazil.flip(job, out=tmp_path / "flipped")
    rebuilt = frazil.reconstruct(flipped / "particles.star", sym=symmetry, out=tmp_path / "rebuilt")
    assert correlation(rebuilt / "map.mrc", flipped / "map.mrc") > 0.98
    assert correlation(job / "map.mrc", flipped / "map.mrc") < 0.8
    assert np.array_equal(
        mrcfile.read(frazil.flip(flipped, out=tmp_path / "back") / "half1.mrc"), mrcfile.read(job / "half1.mrc")
    )


def test_real_unsorted_particles_refine_to_their_atomic_model(shared, tmp_path):
    model = shared / "specimens/beta-galactosidase.cif.gz"
    reference = frazil.simulate(model, n=1, box=64, pixel_size=3.54, out=tmp_path / "model") / "state001.mrc"
    job = frazil.refine(shared / "beta-galactosidase/particles.star", ref=reference, sym="D2", out=tmp_path / "job")
    final = frazil.postprocess(job / "half1.mrc", job / "half2.mrc", against=model, out=tmp_path / "post")
    assert job.resolution_angstroms < 7.5
    assert final.summary["against_resolution_angstroms"] < 7.5


def test_ambiguous_poses_lower_the_claim(tmp_path):
    """Every turn of a rod about its axis fits equally well."""
    write_map(tmp_path / "truth.mrc", Map(gaussians(np.outer([-8, -3, 0, 2, 7], [0, 0, 1]), 1.8, BOX), PIXEL))
    images = frazil.simulate(tmp_path / "truth.mrc", n=600, snr=0.02, out=tmp_path / "images")
    job = frazil.refine(images / "particles.star", ref=tmp_path / "truth.mrc", out=tmp_path / "job")
    assert "FSC 0.5" in job.summary["verdict"]
    assert job.resolution_angstroms > BOX * PIXEL / crossing(np.array(job.summary["fsc"]["halves"]))
