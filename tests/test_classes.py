from types import SimpleNamespace

import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from helpers import ANGLES, BOX, ORIGINS, PIXEL, correlation, gaussians, rewrite, rotations_of, rows_of, specimen
from scipy import ndimage
from scipy.spatial.transform import Rotation

import frazil
from frazil.bayes.abinitio import pose_agreement
from frazil.bayes.classification import ClassificationSchedule, keep_classes
from frazil.bayes.em import State
from frazil.bayes.model import Problem
from frazil.bayes.own_power import settled_ssnr
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.start import initial_model
from frazil.cli import main
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.formats.particles import read_particles
from frazil.imaging.reading import read_spectra
from frazil.imaging.store import Allowance
from frazil.imaging.symmetry import point_group
from frazil.maps.axes import in_standard_frame
from frazil.maps.fourier import low_pass
from frazil.maps.masks import sphere_mask

LEFT, RIGHT = np.array([[-8.0, -6, 0]]), np.array([[5.0, -8, -3]])


def simulate_states(folder, states, **options):
    paths = [folder / f"state{number}.mrc" for number in range(len(states))]
    for path, values in zip(paths, states, strict=True):
        write_map(path, Map(values, PIXEL))
    return frazil.simulate(*paths, out=folder / "images", **options) / "particles.star"


def with_blobs(*places):
    return specimen() + sum(0.2 * specimen().sum() * gaussians(place, 1.8, BOX) for place in places)


def crosstab(job, star):
    return pd.crosstab(rows_of(job / "particles.star")["rlnClassNumber"], rows_of(star)["rlnClassNumber"]).to_numpy()


@pytest.fixture(scope="module")
def three_states(tmp_path_factory):
    states = [specimen(), with_blobs(LEFT), with_blobs(RIGHT)]
    return simulate_states(tmp_path_factory.mktemp("three"), states, n=1200, snr=0.3, shares=[46, 46, 8])


@pytest.fixture(scope="module")
def picks(tmp_path_factory):
    """A quarter are shapeless lumps."""
    lumps = np.maximum(low_pass(np.random.default_rng(3).standard_normal((BOX,) * 3, np.float32), 4), 0)
    lumps *= sphere_mask(lumps.shape, 0.6)
    states = [specimen(), lumps * specimen().sum() / lumps.sum()]
    return simulate_states(tmp_path_factory.mktemp("picks"), states, n=1000, snr=0.5, shares=[3, 1], shift=6)


@pytest.fixture(scope="module")
def sorted_2d(picks):
    return frazil.classify2d(picks, k=16, out=picks.parent / "classes")


def test_the_closed_form_prior_is_where_the_papers_iteration_ends():
    powers, ssnr = np.array([0.5, 0.9, 1.1, 3, 50]), np.full(5, 1e3)
    for _ in range(500):
        ssnr = 4 * powers * (ssnr / (1 + ssnr)) ** 2
    assert settled_ssnr(powers, 4) == pytest.approx(ssnr, abs=1e-6)


def test_a_rare_state_is_found_and_a_spare_class_is_reported_empty(truth, three_states, tmp_path):
    job = frazil.classify3d(three_states, ref=truth, k=4, out=tmp_path)
    counts = crosstab(job, three_states)
    assert sorted(counts.argmax(axis=1)) == [0, 1, 2]
    assert (counts.max(axis=0) / counts.sum(axis=0)).min() > 0.9
    assert counts.max(axis=0).sum() > 0.97 * 1200
    table = job.summary["class_table"]
    assert [entry["particles"] for entry in table] == [*counts.sum(axis=1), 0]
    assert sum(entry["weight"] for entry in table) == pytest.approx(1200)
    assert not mrcfile.read(job / "class004.mrc").any()
    assert correlation(job / "class003.mrc", with_blobs(RIGHT)) > correlation(job / "class003.mrc", specimen())
    assert job.summary["converged"]


def test_a_mask_decides_which_difference_counts_and_fixed_poses_stay(three_states, tmp_path):
    write_map(tmp_path / "mask.mrc", Map(np.minimum(400 * gaussians(RIGHT, 2.5, BOX), 1), PIXEL))
    job = frazil.classify3d(three_states, k=2, search="none", mask=tmp_path / "mask.mrc", out=tmp_path / "job")
    counts = crosstab(job, three_states)
    assert counts[1, 2] > 0.8 * counts[:, 2].sum()
    assert counts[0, :2].sum() > 0.95 * counts[:, :2].sum()
    assert rows_of(job / "particles.star")[ANGLES + ORIGINS].equals(rows_of(three_states)[ANGLES + ORIGINS])


def test_one_state_is_not_split(truth, simulated, tmp_path):
    job = frazil.classify3d(simulated / "particles.star", ref=truth, k=3, search="local", out=tmp_path)
    assert [entry["particles"] for entry in job.summary["class_table"]] == [600, 0, 0]


def test_2d_classes_gather_views_and_set_junk_apart(picks, sorted_2d):
    counts, true = crosstab(sorted_2d, picks), rows_of(picks)
    assert len(counts) == 16
    assert counts.max(axis=1).sum() > 970
    real, found = true["rlnClassNumber"] == 1, rows_of(sorted_2d / "particles.star")["rlnClassNumber"]
    for _, members in true[real].groupby(found[real]):
        views = rotations_of(members).as_matrix()[:, :, 2]
        assert len(views) < 20 or np.linalg.eigvalsh(views.T @ views / len(views))[-1] > 0.5  # Random views give 1/3.


def test_2d_averages_are_centred_and_follow_from_the_written_poses(picks, sorted_2d):
    averages, rows = mrcfile.read(sorted_2d / "classes.mrcs"), rows_of(sorted_2d / "particles.star")
    centres = [ndimage.center_of_mass(np.maximum(image - 0.15 * image.max(), 0)) for image in averages]
    assert np.abs(np.array(centres) - BOX // 2).max() < 1
    assert not rows[["rlnAngleRot", "rlnAngleTilt"]].to_numpy().any()
    images, correlations = mrcfile.read(picks.with_suffix(".mrcs")), []
    for number, members in rows.groupby("rlnClassNumber"):
        total = 0
        for (row, particle), turn in zip(members.iterrows(), rotations_of(members).as_matrix(), strict=True):
            matrix, origin = turn[:2, :2].T[::-1, ::-1], particle[ORIGINS[::-1]].to_numpy(float) / PIXEL
            total += ndimage.affine_transform(images[row], matrix, BOX // 2 - origin - matrix @ np.full(2, BOX // 2))
        both = ndimage.gaussian_filter(total, 1), averages[number - 1]
        correlations.append(correlation(*(image - ndimage.gaussian_filter(image, 3) for image in both)))
    # The sums still have their CTF. Turns or shifts of the wrong sign give 0.15 and 0.34.
    assert np.median(correlations) > 0.47


def test_selection_by_quality_keeps_the_particles_and_every_column(truth, picks, sorted_2d, tmp_path):
    """One view of this specimen shows so little detail that quality alone may drop it, so the map is given."""
    chosen = frazil.select(sorted_2d, ref=truth, out=tmp_path / "auto")
    kept, true = rows_of(chosen / "particles.star"), rows_of(picks)
    states = true["rlnClassNumber"].to_numpy()[kept["rlnImageName"].str.split("@").str[0].astype(int) - 1]
    assert (states == 1).sum() > 0.9 * (true["rlnClassNumber"] == 1).sum()
    assert (states == 2).sum() < 0.1 * (true["rlnClassNumber"] == 2).sum()
    assert set(kept) == set(true)
    assert starfile.read(chosen / "particles.star")["optics"].equals(starfile.read(picks)["optics"])
    assert not frazil.info(chosen / "particles.star").problems


def test_selection_by_number(sorted_2d, tmp_path):
    assert main(["select", str(sorted_2d.folder), "--classes", "1,3-4", "-o", str(tmp_path)]) == 0
    kept, every = (rows_of(folder / "particles.star") for folder in (tmp_path, sorted_2d))
    assert kept["rlnAnglePsi"].tolist() == every["rlnAnglePsi"][every["rlnClassNumber"].isin([1, 3, 4])].tolist()
    for classes in ("0", "17", "a", "3-1", [99]):
        with pytest.raises(frazil.InputError, match="numbers from 1 to 16"):
            frazil.select(sorted_2d, classes=classes, out=tmp_path / "no")


def share_of_poses_right(job, star, symmetry, rows=slice(None)):
    found, true = (rotations_of(rows_of(path)[rows]).as_matrix() for path in (job / "particles.star", star))
    mirror, group = np.diag([1, 1, -1]), point_group(symmetry)
    return max(
        np.mean(group.angles_between(true, true[anchor] @ poses[anchor].T @ poses) < np.radians(15))
        for poses in (found, mirror @ found @ mirror)
        for anchor in range(10)
    )


def test_a_first_map_sets_junk_aside(picks, tmp_path):
    picks = rewrite(picks, tmp_path / "some.star", lambda rows, _: rows[:320])
    job = frazil.abinitio(picks, k=2, out=tmp_path / "job")
    best, real = job.summary["best_class"], rows_of(picks)["rlnClassNumber"] == 1
    assert ((rows_of(job / "particles.star")["rlnClassNumber"] == best) == real).mean() > 0.9
    assert share_of_poses_right(job, picks, "C1", real) > 0.9
    assert (job / "map.mrc").read_bytes() == (job / f"class{best:03d}.mrc").read_bytes()


def test_refine_needs_no_reference_and_finds_the_axes(brief, tmp_path):
    star = simulate_states(tmp_path, [specimen("C3")], n=400, snr=0.4)
    assert share_of_poses_right(frazil.refine(star, sym="C3", out=tmp_path / "job"), star, "C3") > 0.95


@pytest.mark.parametrize("name", ["C4", "D3", "T", "O", "I"])
def test_a_turned_and_shifted_map_is_put_on_its_axes(rng, name):
    group = point_group(name)
    centres = (rng.uniform(-7, 7, (5, 3)) @ group.rotations).reshape(-1, 3)
    centres -= centres.mean(axis=0)
    found = in_standard_frame(gaussians(Rotation.random(rng=rng).apply(centres) + 0.4, 1.3, 32), group, 11, rng)
    for turn in group.rotations[1:4, ::-1, ::-1]:
        assert correlation(found, ndimage.affine_transform(found, turn, 16 - turn @ np.full(3, 16))) > 0.98


def test_starts_agree_only_when_their_poses_do(rng):
    poses, mirror = Rotation.random(500, rng=rng).as_matrix(), np.diag([1, 1, -1])
    mates = point_group("D7").rotations[rng.integers(14, size=500)]
    assert pose_agreement(poses, Rotation.random(rng=rng).as_matrix() @ mirror @ mates @ poses @ mirror) > 0.95
    assert pose_agreement(poses, Rotation.random(500, rng=rng).as_matrix()) < 0.1


def test_particles_of_a_dropped_3d_class_keep_their_poses(simulated, rng):
    particles = read_particles(simulated / "particles.star")
    problem = Problem(
        read_spectra(particles, Allowance()), np.zeros(600, int), point_group("C1"), 0.9, shared_frame=True
    )
    model = initial_model(problem, specimen(), 5).of_classes(np.zeros(3, int))
    state = State(problem, model, Posteriors.at(particles.poses, BOX * PIXEL), rng)
    state.posteriors.modes["class_index"][:, 0] = np.arange(600) % 3
    keep_classes(state, np.array([0, 2]))
    assert state.posteriors.best["class_index"][:3].tolist() == [0, 0, 1]
    assert state.posteriors.best["rotation"] == pytest.approx(particles.poses.rotations, abs=1e-6)


def test_posed_particles_that_wait_outside_the_subset_do_not_count_as_settled(rng):
    count = 100_000
    problem = SimpleNamespace(spectra=range(count), nyquist_shell=20)
    model = SimpleNamespace(flat=False, class_shares=np.full(2, 0.5), last_shell=10)
    state = State(problem, model, Posteriors.unknown(count), rng)
    state.posteriors.best["weight"], state.posteriors.best["class_index"] = 1, np.arange(count) % 2
    schedule = ClassificationSchedule(state, 2, global_search=False)
    for moving_share in (0.05, 0.04, 0.03, 0.02, 0.01, 0.001):
        rows = schedule.next_step(state).rows
        assert len(rows) < count / 10
        state.posteriors.best["class_index"][rows[: int(moving_share * len(rows))]] ^= 1
    assert len(schedule.next_step(state).rows) == count


def test_a_minority_of_another_molecule_gets_a_class(truth, tmp_path):
    star = simulate_states(tmp_path, [specimen(), specimen(seed=3)], n=1000, snr=0.2, shares=[85, 15])
    counts = crosstab(frazil.classify3d(star, ref=truth, k=2, out=tmp_path / "job"), star)
    # Over seeds, 84% to 94% of the minority are found.
    assert (np.diag(counts) / counts.sum(axis=0) > [0.99, 0.8]).all()
