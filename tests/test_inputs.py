"""Files as users bring them give the result of a clean one, or a message."""

import gzip
import resource
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from helpers import BOX, ORIGINS, PIXEL, correlation, gaussians, rewrite, rotations_of, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st

import frazil
from frazil.data import InputError, Map
from frazil.formats.mrc import read_map, write_map
from frazil.formats.particles import read_particles, write_particles
from frazil.imaging.reading import read_spectra
from frazil.imaging.store import Allowance
from frazil.jobs.map_files import fitted_mask

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
MICROSCOPE = ["rlnVoltage", "rlnSphericalAberration", "rlnAmplitudeContrast"]


@pytest.fixture(scope="module")
def clean(simulated):
    return frazil.reconstruct(simulated / "particles.star", out=simulated.folder.parent / "clean")


@pytest.fixture
def project(simulated, tmp_path):
    for name in ("particles.star", "particles.mrcs"):
        shutil.copy(simulated / name, tmp_path)
    return tmp_path


def same_map(job, clean, tolerance=1e-3):
    ours, theirs = mrcfile.read(job / "half1.mrc"), mrcfile.read(clean / "half1.mrc")
    return np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)


def edit_text(change):
    def edit(star):
        star.write_bytes(change(star.read_text()).encode())

    return edit


def edit_tables(change):
    def edit(star):
        blocks = starfile.read(star)
        starfile.write(change(blocks["particles"], blocks["optics"]), star)

    return edit


def before_3_1(rows, optics):
    rows = rows.assign(**optics[MICROSCOPE].iloc[0], rlnMagnification=1e4 * 14 / PIXEL, rlnDetectorPixelSize=14.0)
    rows[["rlnOriginX", "rlnOriginY"]] = rows[ORIGINS] / PIXEL
    return {"": rows.drop(columns=[*ORIGINS, "rlnOpticsGroup"])}


def scattered_groups(rows, optics):
    optics = pd.concat(
        [optics.assign(rlnOpticsGroup=number, rlnVoltage=kv) for number, kv in ((7, 300), (2, 100), (4, 300))]
    )
    return {"particles": rows.assign(rlnOpticsGroup=np.where(rows.index < 300, 7, 4)), "optics": optics}


def spaced_path(star):
    (star.parent / "my stäcks").mkdir()
    (star.parent / "particles.mrcs").rename(star.parent / "my stäcks" / "a b.mrc")
    edit_tables(
        lambda rows, optics: {
            "optics": optics,
            "particles": rows.replace("@particles.mrcs", "@my stäcks/a b.mrc", regex=True),
        }
    )(star)


STAR_VARIANTS = {
    "CRLF and a byte-order mark": edit_text(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "tabs and comments": edit_text(
        lambda text: text.replace(" ", "\t").replace("\n000005@", "  # note\n# line\n\n000005@")
    ),
    "no optics table": edit_tables(before_3_1),
    "optics last, unordered, with gaps": edit_tables(scattered_groups),
    "unset values": edit_tables(
        lambda rows, optics: {"optics": optics, "particles": rows.assign(rlnPhaseShift=-999, rlnRandomSubset=-999)}
    ),
    "a quoted path": spaced_path,
    "a path from another machine": edit_text(lambda text: text.replace("@", "@/gone/Extract/job007/")),
}


@pytest.mark.parametrize("name", STAR_VARIANTS)
def test_star_variants_give_the_clean_map(project, clean, name):
    STAR_VARIANTS[name](project / "particles.star")
    assert same_map(frazil.reconstruct(project / "particles.star", out=project / "job"), clean)


def test_missing_optics_are_asked_for_and_can_be_given(project, clean):
    star = project / "particles.star"
    edit_tables(lambda rows, _: {"": rows})(star)
    with pytest.raises(InputError, match=r"no rlnImagePixelSize column. Give the value with --pixel-size"):
        frazil.reconstruct(star, out=project / "job")
    with pytest.raises(InputError, match="--voltage"):
        frazil.reconstruct(star, pixel_size=PIXEL, out=project / "job")
    job = frazil.reconstruct(
        star, pixel_size=PIXEL, voltage=300, spherical_aberration=2.7, amplitude_contrast=0.1, out=project / "job"
    )
    assert same_map(job, clean)


def test_paths_start_at_the_project_and_an_ambiguous_one_is_refused(project, tmp_path_factory):
    star = project / "Select" / "job012" / "particles.star"
    star.parent.mkdir(parents=True)
    (project / "particles.star").rename(star)
    assert read_particles(star).images.paths == [project / "particles.mrcs"]
    shutil.copy(project / "particles.mrcs", star.parent)
    with pytest.raises(InputError, match="could be any of"):
        read_particles(star)
    moved = Path(shutil.copy(project / "particles.mrcs", tmp_path_factory.mktemp("moved")))
    assert read_particles(star, moved.parent).images.paths == [moved]


def test_two_lost_stacks_are_not_both_taken_for_one_file(project):
    edit_text(lambda text: text.replace("@", "@a/").replace("000009@a/", "000009@b/"))(project / "particles.star")
    with pytest.raises(InputError, match=r"row 9: both a/particles.mrcs and b/particles.mrcs"):
        read_particles(project / "particles.star")


def as_structured(fields):
    rows = np.empty(len(fields["uid"]), [(name, values.dtype, values.shape[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        rows[name] = values
    return rows


def write_cryosparc_job(project):
    """Poses in one file, in pixels of twice the size, and the rest shuffled in a passthrough file."""
    rows, count = rows_of(project / "particles.star"), 600
    uids = np.random.default_rng(0).integers(2**63, 2**64 - 1, count, np.uint64)
    alignments = {
        "uid": uids,
        "alignments3D/pose": rotations_of(rows).as_rotvec().astype("f4"),
        "alignments3D/shift": (rows[ORIGINS].to_numpy() / (2 * PIXEL)).astype("f4"),
        "alignments3D/psize_A": np.full(count, 2 * PIXEL, "f4"),
    }
    constants = {"blob/psize_A": PIXEL, "ctf/accel_kv": 300, "ctf/cs_mm": 2.7, "ctf/amp_contrast": 0.1}
    rest = {name: np.full(count, value, "f4") for name, value in constants.items()} | {
        "uid": uids,
        "blob/path": np.full(count, b">particles.mrcs"),
        "blob/idx": np.arange(count, dtype="u4"),
        "ctf/df1_A": rows["rlnDefocusU"].to_numpy("f4"),
        "ctf/df2_A": rows["rlnDefocusV"].to_numpy("f4"),
        "ctf/df_angle_rad": np.radians(rows["rlnDefocusAngle"].to_numpy("f4")),
        "location/micrograph_path": rows["rlnMicrographName"].to_numpy("S"),
    }
    (project / "J9").mkdir()
    for name, table in (
        ("J9_005_particles.cs", as_structured(alignments)),
        ("J9_passthrough_particles.cs", as_structured(rest)[::-1]),
    ):
        with (project / "J9" / name).open("wb") as file:
            np.save(file, table)
    return project / "J9" / "J9_005_particles.cs", uids


def test_a_cryosparc_job_gives_the_clean_map_and_goes_back_with_its_uids(project, clean):
    path, uids = write_cryosparc_job(project)
    assert same_map(frazil.reconstruct(path, out=project / "job"), clean)
    sorted_ = frazil.classify3d(path, k=1, search="none", out=project / "classes")
    chosen = frazil.select(sorted_, classes=[1], out=project / "chosen")
    back, original = np.load(chosen / "particles.cs"), np.load(path)
    assert np.array_equal(back["uid"], uids)
    assert back["alignments3D/pose"] == pytest.approx(original["alignments3D/pose"], abs=1e-4)
    assert back["alignments3D/shift"] * PIXEL == pytest.approx(original["alignments3D/shift"] * 2 * PIXEL, abs=1e-4)
    assert same_map(frazil.reconstruct(chosen / "particles.cs", out=project / "again"), clean, 0.05)


def test_real_cs_and_star_files_of_one_set_agree(shared):
    star, cs = (read_particles(shared / f"formats/sets/empiar-10076/empiar_10076_7.{kind}") for kind in ("star", "cs"))
    assert star.pixel_angstroms == pytest.approx(cs.pixel_angstroms, rel=1e-5)
    for name, values in vars(star.ctf).items():
        assert vars(cs.ctf)[name] == pytest.approx(values, rel=1e-5)


def test_real_dark_and_white_particles_are_told_apart(shared, caplog):
    for name, dark in (("empiar-10076/empiar_10076_7.cs", True), ("aspire/sample_particles_relion30.star", False)):
        caplog.clear()
        read_spectra(read_particles(shared / "formats/sets" / name), Allowance())
        assert ("inverted" in caplog.text) == dark


def test_every_real_file_is_described_or_refused_with_its_cause(shared):
    counts = {"refinement_3d.cs": 2019, "relion4_refine3d.star": 50, "relion31.v2.star": 5, "scipion.star": 50}
    causes = {"warp_subtomograms.star": "tomography"}
    for path in (path for path in (shared / "formats").rglob("*.*") if path.suffix not in (".md", ".seg")):
        if cause := causes.get(path.name):
            with pytest.raises(InputError, match=cause):
                frazil.info(path)
        elif path.suffix in (".star", ".cs"):
            found = frazil.info(path)
            assert found.facts["particles"] == counts.get(path.name, found.facts["particles"])
            assert ("images" in found.facts) == ("sets" in path.parts)
            assert "pixel size" in found.facts
        else:
            with warnings.catch_warnings(action="ignore"):
                values = mrcfile.open(path, permissive=True).data
            assert frazil.info(path).facts["values"].startswith(f"{values.min():.4g} to {values.max():.4g}")


@quick
@given(
    st.sampled_from(["i1", "i2", "f4", "u2", "f2"]),
    st.sampled_from("<>"),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
    st.permutations([1, 2, 3]),
)
def test_any_mrc_layout_reads_back(tmp_path_factory, code, order, zipped, stamped, extra_bytes, axes):
    zyx, path = np.arange(60).reshape(3, 4, 5), tmp_path_factory.getbasetemp() / "layout.mrc"
    with mrcfile.new(
        path, zyx.transpose([3 - axis for axis in axes[::-1]]).astype(order + code), overwrite=True
    ) as file:
        file.header.mapc, file.header.mapr, file.header.maps = axes
        file.voxel_size = 1.5
        file.set_extended_header(np.zeros(extra_bytes, "u1"))
    raw = bytearray(path.read_bytes())
    raw[208:216] = raw[208:216] if stamped else bytes(8)
    path = path.with_suffix(".map.gz" if zipped else ".mrc")
    path.write_bytes(gzip.compress(raw) if zipped else raw)
    assert np.array_equal(read_map(path).values, zyx)
    assert read_map(path).pixel_angstroms == 1.5


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ({0: 2**30}, "limit is 16384"),
        ({23: 2**31 - 1}, "extra header"),
        ({0: 1000, 1: 1000, 2: 1000}, "cut short"),
        ({2: 2**30}, "limit is 1024"),
    ],
)
def test_an_absurd_header_is_refused_under_a_cap_on_memory(truth, tmp_path, words, said):
    raw = np.frombuffer(truth.read_bytes(), "<i4").copy()
    raw[list(words)] = list(words.values())
    raw.tofile(tmp_path / "absurd.mrc")
    command = [Path(sys.executable).with_name("frazil"), "info", tmp_path / "absurd.mrc"]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert done.returncode == 1
    assert said in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_images_that_are_not_normalised_are_mended(project, clean, rng):
    images = mrcfile.read(project / "particles.mrcs")
    raw = (
        images * rng.uniform(20, 90, (600, 1, 1))
        + rng.uniform(1e3, 2e4, (600, 1, 1))
        + rng.normal(0, 9, (600, 1, 1)) * np.arange(BOX)
    )
    mrcfile.write(project / "particles.mrcs", raw.astype("f4"), overwrite=True)
    job = frazil.reconstruct(project / "particles.star", out=project / "job")
    assert correlation(job / "map.mrc", clean / "map.mrc") > 0.97
    assert any("not normalised" in warning for warning in job.summary["warnings"])
    assert not any("not normalised" in warning for warning in clean.summary["warnings"])


def test_bad_images_are_listed_and_change_nothing_else(project):
    bad, without = [3, 50, 51, 400], project / "without.star"
    rewrite(project / "particles.star", without, lambda rows, _: rows.drop(bad))
    expected = frazil.reconstruct(without, out=project / "expected")
    with mrcfile.open(project / "particles.mrcs", "r+") as stack:
        stack.data[3], stack.data[50, 5, 5], stack.data[51, 20, 20] = 7, np.nan, 1e6
        stack.data[400] *= 1e-4
    job = frazil.reconstruct(project / "particles.star", out=project / "job")
    assert (job / "half1.mrc").read_bytes() == (expected / "half1.mrc").read_bytes()
    rejected = rows_of(job / "rejected.star")
    assert rejected["rlnImageName"].tolist() == [f"{row + 1:06d}@particles.mrcs" for row in bad]
    assert rejected["frazilRejectionReason"].tolist() == [
        "blank",
        "NaN_or_infinite_pixels",
        "wildly_scaled",
        "wildly_scaled",
    ]


@pytest.mark.parametrize("kind", ["name", "pixels", "place"])
def test_duplicates_never_straddle_the_halves(truth, tmp_path, kind, rng):
    noise = frazil.simulate(truth, n=200, snr=1e-9, out=tmp_path / "noise")
    images = mrcfile.read(noise / "particles.mrcs")
    mrcfile.write(noise / "copies.mrcs", images + (kind == "place") * rng.normal(0, 0.01, images.shape).astype("f4"))

    def doubled(rows, _):
        if kind == "place":
            rows = rows.assign(rlnCoordinateX=100.0 + 50 * rows.index, rlnCoordinateY=500.0)
        copies = rows.copy() if kind == "name" else rows.replace("particles.mrcs", "copies.mrcs", regex=True)
        copies = copies.assign(rlnCoordinateY=502.0) if kind == "place" else copies
        return pd.concat(
            [rows.assign(rlnRandomSubset=1 + rows.index % 2), copies.assign(rlnRandomSubset=2 - rows.index % 2)]
        )

    job = frazil.reconstruct(
        rewrite(noise / "particles.star", tmp_path / "doubled.star", doubled), out=tmp_path / "job"
    )
    assert abs(correlation(job / "half1.mrc", job / "half2.mrc")) < 0.05
    assert "200 particles have a duplicate" in job.summary["warnings"][0]


def test_a_cropped_mask_of_any_range_goes_where_its_header_puts_it(tmp_path):
    mask = (gaussians(np.array([[6.0, -4, 2]]), 3, BOX) > 1e-3).astype("f4")
    write_map(tmp_path / "cropped.mrc", Map(255 * mask[12:32, 8:26, 16:38], PIXEL, (16 * PIXEL, 8 * PIXEL, 12 * PIXEL)))
    assert fitted_mask(tmp_path / "cropped.mrc", BOX, PIXEL) == pytest.approx(mask, abs=1e-3)


def test_a_dark_optics_group_among_light_ones_is_inverted_alone(project, clean):
    edit_tables(scattered_groups)(project / "particles.star")
    with mrcfile.open(project / "particles.mrcs", "r+") as stack:
        stack.data[300:] *= -1
    assert same_map(frazil.reconstruct(project / "particles.star", out=project / "job"), clean)


def test_results_find_their_images_from_any_working_folder(project, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(project)
    job = frazil.classify3d("particles.star", k=1, search="none", out=tmp_path_factory.mktemp("far") / "job")
    monkeypatch.chdir(tmp_path_factory.mktemp("other"))
    shutil.copy(project / "particles.mrcs", ".")
    assert read_particles(job / "particles.star").images.paths == [project / "particles.mrcs"]
    with pytest.raises(InputError, match="--classes"):
        frazil.select(job)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows, _: rows.assign(rlnAngleTilt=0.0), "as after 2D classification"),
        (lambda rows, _: rows.assign(rlnAnglePsi=np.where(rows.index == 4, -999, 10)), "row 5: rlnAnglePsi"),
        (lambda rows, _: rows.assign(rlnCtfScalefactor=0), "leaves no signal"),
    ],
)
def test_columns_that_would_give_a_meaningless_map_are_refused(project, change, said):
    with pytest.raises(InputError, match=said):
        frazil.reconstruct(rewrite(project / "particles.star", project / "bad.star", change), out=project / "job")


def test_a_reference_with_a_wrong_voxel_size_is_refused(truth, project):
    write_map(project / "shrunk.mrc", Map(mrcfile.read(truth), 1.0))
    with pytest.raises(InputError, match="Correct the voxel size"):
        frazil.refine(project / "particles.star", ref=project / "shrunk.mrc", out=project / "job")


def test_overwriting_spares_the_stack_and_another_kind_of_jobs_results(truth, tmp_path):
    images = frazil.simulate(truth, n=30, out=tmp_path / "images")
    frazil.select(frazil.flip(images, out=tmp_path / "flipped"), classes="1", out=images.folder, overwrite=True)
    assert (images / "particles.mrcs").exists()
    assert (images / "state001.mrc").exists()


def test_a_calibrated_pixel_size_leaves_the_mask_in_place(clean, tmp_path):
    write_map(tmp_path / "mask.mrc", Map(mask := np.minimum(2e3 * gaussians(np.zeros((1, 3)), 4, BOX), 1), PIXEL))
    job = frazil.postprocess(
        clean / "half1.mrc", clean / "half2.mrc", mask=tmp_path / "mask.mrc", pixel_size=4.4, out=tmp_path / "job"
    )
    assert mrcfile.read(job / "mask.mrc") == pytest.approx(mask, abs=1e-3)
    assert job.summary["bfactor_angstroms2"] == 0  # Nyquist is too near 10 Å for a fit.


def test_a_real_segger_file_is_described(shared):
    facts = frazil.info(shared / "formats/seg/emd_1832.seg").facts
    assert (facts["segments"], facts["size"]) == (6, "64 x 64 x 64")


@quick
@given(st.integers(0, 2**32), st.floats(0.5, 8), st.sampled_from([100.0, 300.0]), st.floats(-2, 2))
def test_particles_survive_a_round_trip_through_cs(simulated, tmp_path_factory, seed, pixel, kilovolts, tilt_mrad):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp()

    def randomise(rows, optics):
        optics[["rlnImagePixelSize", "rlnVoltage", "rlnBeamTiltX", "rlnMagMat01"]] = pixel, kilovolts, tilt_mrad, 0.01
        more = {"cryosparcUid": rng.integers(2**63, size=9), "rlnPhaseShift": rng.uniform(0, 180, 9)}
        return rows.iloc[rng.permutation(600)[:9]].assign(rlnRandomSubset=1 + np.arange(9) % 2, **more)

    before = read_particles(rewrite(simulated / "particles.star", folder / "trip.star", randomise))
    write_particles(folder / "trip.cs", before, {})
    after = read_particles(folder / "trip.cs")
    for ours, theirs in ((after.ctf, before.ctf), (after.poses, before.poses)):
        for name, values in vars(theirs).items():
            assert vars(ours)[name] == pytest.approx(values, rel=1e-5, abs=1e-4)
    assert after.optics[0].beam_tilt_mrad == pytest.approx(before.optics[0].beam_tilt_mrad, abs=1e-4)
    assert after.magnifications() == pytest.approx(before.magnifications(), abs=1e-6)
    assert np.array_equal(after.halves, before.halves)
    assert np.array_equal(after.images.read(np.arange(9)), before.images.read(np.arange(9)))
