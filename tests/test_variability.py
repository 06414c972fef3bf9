"""`frazil variability` on simulated particles whose states are known."""

from dataclasses import replace

import mrcfile
import numpy as np
import pytest
import starfile
from scipy.spatial.transform import Rotation

import frazil
from frazil.cli import main
from frazil.compute import threads
from frazil.covariance.components import refine
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.imaging.symmetry import point_group
from frazil.maps.resample import resize

BOX, PIXEL = 32, 6.0
ANGLES = ["rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi"]
POINTS = np.moveaxis(np.mgrid[:BOX, :BOX, :BOX][::-1], 0, -1) - BOX // 2
BODY = np.random.default_rng(1).uniform(-6, 6, (30, 3))
SITES = np.array([[9.0, 0, 2], [-3, -8, -4]])


def blobs(centres, width=1.3):
    return sum(np.exp(-np.square(POINTS - centre).sum(axis=-1) / (2 * width**2)) for centre in centres)


STATES = [blobs(BODY), blobs(BODY) + blobs(SITES[:1], 2), blobs(BODY) + blobs(SITES[1:], 2)]


def simulated(folder, maps, n=2000, snr=1.5, **options):
    paths = [folder / f"map{number}.mrc" for number in range(len(maps))]
    for path, values in zip(paths, maps, strict=True):
        write_map(path, Map(values, PIXEL))
    return frazil.simulate(*paths, n=n, snr=snr, out=folder / "simulated", **options) / "particles.star"


def rows_of(path):
    return starfile.read(path)["particles"]


def edited(star, rows):
    starfile.write(starfile.read(star) | {"particles": rows}, path := star.with_name("edited.star"))
    return path


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.fixture(scope="module")
def star(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("states"), STATES, shares=[0.55, 0.3, 0.15])


@pytest.fixture(scope="module")
def result(star):
    return frazil.variability(star, out=star.parent / "found")


def test_three_states_give_rank_two_with_their_classes_and_shares(star, result):
    truth, found = rows_of(star)["rlnClassNumber"], rows_of(result / "particles.star")["rlnClassNumber"]
    assert (result.summary["rank"], result.summary["outcome"]) == (2, "states")
    assert np.mean(truth == found) > 0.97
    np.testing.assert_allclose(result.summary["class_shares"], np.bincount(truth)[1:] / len(truth), atol=0.02)
    assert all(f'"State {number}: ' in result.report.read_text() for number in (1, 2, 3))


def test_state_maps_and_variance_show_the_true_changes(result):
    first, *others = (mrcfile.read(result / f"class00{number}.mrc") for number in (1, 2, 3))
    scale = np.vdot(first, STATES[0]) / np.vdot(STATES[0], STATES[0])
    for found, truth in zip(others, STATES[1:], strict=True):
        change = scale * (truth - STATES[0])
        assert np.linalg.norm(found - first - change) < 0.3 * np.linalg.norm(change)
    variance = scale**2 * np.average(np.square(STATES - np.average(STATES, 0, [55, 30, 15])), 0, [55, 30, 15])
    assert correlation(mrcfile.read(result / "variance.mrc"), variance) > 0.95
    assert sum(result.summary["eigenvalues"]) == pytest.approx(variance.sum(), rel=0.25)


def test_least_squares_eigenvalues_stand_clear_of_the_bulk(result):
    clear = np.array(result.summary["low_resolution_snr"]) > 1.3 * result.summary["low_resolution_noise_edge_snr"]
    assert clear.sum() == 2


def test_uncertainties_match_the_actual_errors(star, result):
    truth = np.array(result.summary["class_coordinates"])[rows_of(star)["rlnClassNumber"] - 1]
    errors = (np.load(result / "coordinates.npy") - truth) / np.load(result / "uncertainties.npy")
    np.testing.assert_allclose(errors.std(axis=0), 1, atol=0.2)


def test_select_takes_a_state_or_a_range_of_a_coordinate(result, tmp_path):
    by_state = frazil.select(result.folder, classes=[3], out=tmp_path / "state")
    assert by_state.summary["particles"] == result.summary["class_counts"][2]
    by_range = frazil.select(result.folder, component=2, between=(0, 9), out=tmp_path / "range")
    assert by_range.summary["particles"] == np.sum(np.load(result / "coordinates.npy")[:, 1] >= 0)


def test_contrast_and_pose_errors_are_measured_and_are_not_components(tmp_path):
    star, rng = simulated(tmp_path, STATES[:1]), np.random.default_rng(2)
    with mrcfile.open(star.with_suffix(".mrcs"), "r+") as stack:
        (tmp_path / "clean").mkdir()
        clean = mrcfile.read(simulated(tmp_path / "clean", STATES[:1], snr=np.inf).with_suffix(".mrcs"))
        stack.data[:] += clean * np.sqrt(1.5 / clean.var()) * rng.normal(0, 0.2, (len(clean), 1, 1))
    rows = rows_of(star)
    errors = Rotation.from_rotvec(rng.normal(0, 5 / np.sqrt(3), (len(rows), 3)), degrees=True)
    rows[ANGLES] = (Rotation.from_euler("ZYZ", rows[ANGLES].to_numpy(copy=True), True) * errors).as_euler("ZYZ", True)
    rows[["rlnOriginXAngst", "rlnOriginYAngst"]] += rng.normal(0, 2 / np.sqrt(2), (len(rows), 2))
    result = frazil.variability(edited(star, rows), out=tmp_path / "found")
    assert result.summary["rank"] == 0
    assert "one state" in result.summary["verdict"]
    measured = [result.summary[name] for name in ("contrast_deviation", "angle_error_degrees", "shift_error_angstroms")]
    np.testing.assert_allclose(measured, [0.2, 5, 2], rtol=0.25)
    assert set(rows_of(result / "particles.star")["rlnClassNumber"]) == {1}
    assert not mrcfile.read(result / "variance.mrc").any()


def test_clean_images_of_one_state_have_rank_zero(tmp_path):
    assert (
        frazil.variability(simulated(tmp_path, STATES[:1], n=1000, snr=20), out=tmp_path / "found").summary["rank"] == 0
    )


def test_strong_variation_is_not_counted_as_noise_and_hides_no_weak_variation(tmp_path):
    strong, weak = 3 * blobs(SITES[:1], 2), 0.45 * blobs(SITES[1:], 2)
    maps = [blobs(BODY) + first * strong + second * weak for first in (0, 1) for second in (0, 1)]
    summary = frazil.variability(simulated(tmp_path, maps, n=4000), out=tmp_path / "found").summary
    assert summary["rank"] == 2
    assert abs(np.median(summary["candidate_snr"][2:])) < 0.15


def test_a_motion_gives_a_movie_even_with_uneven_views(tmp_path):
    arms = [np.array([[8, 0, 0], [10, 0, 3]]) + np.array([0, step, 0]) for step in np.linspace(-1.5, 1.5, 15)]
    maps = [blobs(BODY) + 2 * blobs(arm, 1.6) for arm in arms]
    rows = rows_of(star := simulated(tmp_path, maps, n=6000))
    rows = rows[(rows["rlnAngleTilt"] < 50) | (rows.index % 6 == 0)]
    result = frazil.variability(edited(star, rows), out=tmp_path / "found")
    assert result.summary["outcome"] == "continuum"
    direction = correlation(np.load(result / "coordinates.npy")[:, 0], rows["rlnClassNumber"])
    assert abs(direction) > 0.85
    frames = [mrcfile.read(result / name) for name in (result / "movie.cxc").read_text().split() if ".mrc" in name]
    assert len(frames) == 11
    assert np.sign(direction) * correlation(frames[-1] - frames[0], maps[-1] - maps[0]) > 0.9


def test_symmetry_expansion_with_a_mask_classifies_each_site(tmp_path):
    mate = np.array([-1, -1, 1])
    body, sites = blobs([*BODY[:15], *BODY[:15] * mate]), [blobs([site], 2) for site in (SITES[0], SITES[0] * mate)]
    occupied = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    star = simulated(tmp_path, body + np.tensordot(occupied, sites, 1), n=1000, shares=[4, 2, 2, 1])
    write_map(tmp_path / "focus.mrc", Map(np.minimum(4 * blobs(SITES[:1], 2.5), 1), PIXEL))
    result = frazil.variability(star, sym="C2", mask=tmp_path / "focus.mrc", out=tmp_path / "found")
    given, copies = rows_of(star), rows_of(result / "particles.star")
    assert result.summary["classes"] == 2
    assert np.mean(copies["rlnClassNumber"] - 1 == occupied[given["rlnClassNumber"] - 1].ravel()) > 0.9
    assert len(np.load(result / "coordinates.npy")) == len(copies)
    assert copies["rlnImageName"][::2].tolist() == copies["rlnImageName"][1::2].tolist()
    turns = Rotation.from_euler("ZYZ", copies[ANGLES].to_numpy(copy=True), degrees=True)
    np.testing.assert_allclose(np.abs((turns[1::2] * turns[::2].inv()).as_rotvec()) - [0, 0, np.pi], 0, atol=1e-3)


def subunits_of(group, centres, width=1.3):
    return np.array([blobs(centres @ turn.T, width) for turn in point_group(group).rotations])


def in_one_asymmetric_unit(star, group):
    """As a refinement leaves the poses. Also returns the turn that each particle was given."""
    rows, turns = rows_of(star), point_group(group).rotations
    copies = turns[:, None] @ Rotation.from_euler("ZYZ", rows[ANGLES].to_numpy(copy=True), True).as_matrix()
    chosen = (copies[..., 2] @ [0.3, 0.1, 1]).argmax(axis=0)
    rows[ANGLES] = Rotation.from_matrix(copies[chosen, np.arange(len(rows))]).as_euler("ZYZ", True)
    return edited(star, rows), turns[chosen]


def test_a_part_that_one_subunit_lacks_is_found_at_every_site(tmp_path):
    body, parts = subunits_of("D3", BODY[:5]).sum(axis=0), subunits_of("D3", site := np.array([[8.0, 3, 4]]), 2)
    whole = body + parts.sum(axis=0)
    star, given = in_one_asymmetric_unit(simulated(tmp_path, [whole, whole - parts[0]], n=1500, snr=5), "D3")
    result = frazil.variability(star, sym="D3", out=tmp_path / "found")
    assert (result.rank, result.summary["classes"]) == (6, 7)
    found = np.array([volume.values.ravel() for volume in result.eigenvolumes])
    assert np.square(found @ np.linalg.qr(parts.reshape(6, -1).T)[0]).sum() > 0.85 * np.square(found).sum()
    # Each copy's own map must have its gap where that copy's turn has put it.
    lacking, turns = rows_of(star)["rlnClassNumber"].to_numpy() == 2, point_group("D3").rotations
    gaps = np.einsum("sij,nj,ti->nst", turns, given @ site[0], turns @ site[0]).argmax(axis=2)
    at_sites = (result.coordinates @ (found @ parts.reshape(6, -1).T)).reshape(-1, 6, 6)
    assert np.mean((at_sites.argmin(axis=2) == gaps)[lacking]) > 0.95


def test_symmetric_states_beyond_the_first_candidates_are_found(tmp_path):
    body, rings = subunits_of("D7", BODY[:3]).sum(axis=0), [subunits_of("D7", site[None]).sum(axis=0) for site in SITES]
    star, _ = in_one_asymmetric_unit(simulated(tmp_path, [body, body + rings[0], body + rings[1]], n=900), "D7")
    result = frazil.variability(star, sym="D7", out=tmp_path / "found")
    assert (result.rank, result.summary["classes"]) == (2, 3)
    truth, found = rows_of(star)["rlnClassNumber"].to_numpy().repeat(14), result.class_numbers
    assert sum(np.bincount(truth[found == number]).max() for number in (1, 2, 3)) > 0.97 * len(truth)


def test_symmetry_gives_the_same_result_on_a_stand_in_gpu(stand_in, brief, tmp_path):
    body, ring = (subunits_of("C3", centres).sum(axis=0) for centres in (BODY[:8], SITES[:1]))
    star = simulated(tmp_path, [body, body + 2 * ring], n=400)
    on_cpu = frazil.variability(star, sym="C3", components=1, device="cpu", out=tmp_path / "cpu")
    on_gpu = frazil.variability(star, sym="C3", components=1, device="cuda", out=tmp_path / "gpu")
    assert on_gpu.rank == on_cpu.rank == 1
    assert correlation(on_gpu.coordinates, on_cpu.coordinates) > 0.999


def test_one_icosahedral_state_has_rank_zero_and_no_pass_visits_the_copies(tmp_path):
    star, _ = in_one_asymmetric_unit(simulated(tmp_path, [subunits_of("I", SITES).sum(axis=0)], n=600, snr=5), "I")
    heard = []
    result = frazil.variability(star, sym="I", out=tmp_path / "found", progress=heard.append)
    assert result.rank == 0
    assert len(result.coordinates) == 600 * 60
    assert max(progress.total for progress in heard) == 600


@pytest.mark.parametrize(("width", "passes"), [(1.0, 15), (5.0, 14)])
def test_the_band_of_the_mean_widens_as_far_as_the_signal_goes(brief, tmp_path, monkeypatch, width, passes):
    truth = resize(blobs(BODY, width), 64)
    star = simulated(tmp_path, [truth], n=400, snr=0.5)
    whole = frazil.variability(star, components=1, out=tmp_path / "whole")
    monkeypatch.setattr("frazil.covariance.mean._NARROWEST_SHELLS", 16)
    stepwise = frazil.variability(star, components=1, out=tmp_path / "stepwise")
    assert stepwise.summary["passes"] == passes
    assert correlation(stepwise.mean.values, truth) > correlation(whole.mean.values, truth) - 1e-3 > 0.97


def test_each_fsc_stays_with_its_component_when_a_pass_reorders_them(star, brief, tmp_path, monkeypatch):
    curves = []

    def both_ways(band, basis):
        backwards = replace(basis, volumes=basis.volumes[::-1], variances=basis.variances[::-1])
        curves.extend(refine(band, start).fsc for start in (basis, backwards))
        raise KeyboardInterrupt

    monkeypatch.setattr("frazil.covariance.analysis.refine", both_ways)
    with pytest.raises(KeyboardInterrupt):
        frazil.variability(star, components=2, out=tmp_path)
    np.testing.assert_allclose(*curves, atol=0.005)


def test_a_rerun_on_more_threads_is_identical_and_replaces_no_map_unasked(star, result, tmp_path, monkeypatch):
    cores = threads.core_count() + 2
    monkeypatch.setattr(threads, "core_count", lambda: cores)
    (tmp_path / "class002.mrc").touch()
    with pytest.raises(frazil.InputError, match="exists"):
        frazil.variability(star, out=tmp_path)
    assert main(["variability", str(star), "-o", str(tmp_path), "--overwrite"]) == 0
    for name in ("coordinates.npy", "eigen002.mrc"):
        assert (tmp_path / name).read_bytes() == (result / name).read_bytes()


def test_blank_images_and_a_low_limit_on_components_are_survived(tmp_path):
    star = simulated(tmp_path, STATES, n=1200)
    with mrcfile.open(star.with_suffix(".mrcs"), "r+") as stack:
        stack.data[::100] = 0
    result = frazil.variability(star, components=1, out=tmp_path / "found")
    assert result.summary["rank"] == 1
    assert any("--components" in warning for warning in result.summary["warnings"])
    assert np.isfinite(np.load(result / "coordinates.npy")).all()


def test_pure_noise_has_rank_zero_and_a_warning(tmp_path):
    result = frazil.variability(simulated(tmp_path, STATES, n=300, snr=1e-9), out=tmp_path / "found")
    assert result.summary["rank"] == 0
    assert any("poses are in doubt" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns=ANGLES), {}, "refine"),
        (lambda rows: rows[:50], {}, "at least 200"),
        (lambda rows: rows.assign(rlnRandomSubset=1 + (rows.index < 5)), {}, "only 5 rows"),
        (lambda rows: rows, {"components": 0}, "--components"),
        (lambda rows: rows, {"diameter": 1000}, "--diameter"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(star, tmp_path, change, options, message):
    with pytest.raises(frazil.InputError, match=message):
        frazil.variability(edited(star, change(rows_of(star))), out=tmp_path / "found", **options)
    assert not (tmp_path / "found").exists()
