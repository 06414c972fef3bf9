"""`segment` and `train-segmenter` as users meet them."""

import dataclasses
import shutil
from functools import partial
from pathlib import Path

import gemmi
import h5py
import mrcfile
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import frazil
from frazil.cli import main
from frazil.formats.mrc import read_map
from frazil.formats.scorer import write_scorer
from frazil.jobs.segment import load_scorer
from frazil.segmentation.evolution import Effort
from frazil.segmentation.tracer_training import TracingCourse, train_tracer

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference data beside the repository")

SHAPE, PIXEL, ORIGIN = (34, 50, 56), 2.2, np.array([-70.0, -48.0, -40.0])
UNEVEN = [((-22, 0, 0), 20), ((15, 10, 0), 17), ((4, -20, 3), 14)]


def globule(rng, radius):
    """Atoms, at a protein's density, in short strands that fill a ball."""
    starts = rng.uniform(-radius, radius, (int(8 * radius**3 / 17 / 4), 3))
    starts = starts[np.linalg.norm(starts, axis=1) < radius]
    return (starts[:, None] + rng.normal(0, 1.0, (len(starts), 4, 3))).reshape(-1, 3)


def uneven_chains(seed=0):
    rng = np.random.default_rng(seed)
    return [globule(rng, radius) + centre for centre, radius in UNEVEN]


def write_model(path, chains):
    model = gemmi.Model(1)
    for name, points in zip("ABCDEFG", chains, strict=False):
        chain = gemmi.Chain(name)
        for number, point in enumerate(points):
            residue, atom = gemmi.Residue(), gemmi.Atom()
            residue.name, residue.seqid = "GLY", gemmi.SeqId(number + 1, " ")
            atom.name, atom.element, atom.pos = "CA", gemmi.Element("C"), gemmi.Position(*point)
            residue.add_atom(atom)
            chain.add_residue(residue)
        model.add_chain(chain)
    structure = gemmi.Structure()
    structure.add_model(model)
    structure.write_pdb(str(path))


def write_density(path, chains, blur_angstroms=2.5):
    """Protein is near 1 and solvent near 0."""
    edges = [(np.arange(n + 1) - 0.5) * PIXEL + start for n, start in zip(SHAPE, ORIGIN[::-1], strict=True)]
    counts = np.histogramdd(np.concatenate(chains)[:, ::-1], edges)[0] * 17 / PIXEL**3
    values = ndimage.gaussian_filter(counts, blur_angstroms / PIXEL) + np.random.default_rng(0).normal(0, 0.02, SHAPE)
    with mrcfile.new(path, values.astype(np.float32)) as file:
        file.voxel_size, file.header.origin = PIXEL, tuple(ORIGIN)
    return path


def labels_of(result):
    return mrcfile.read(result / "labels.mrc").astype(int)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    write_model(folder / "model.pdb", uneven_chains())
    write_density(folder / "map.mrc", uneven_chains())
    return folder


@pytest.fixture(scope="module")
def result(files):
    return frazil.segment(files / "map.mrc", subunits=3, level=0.5, truth=files / "model.pdb", out=files / "out")


def test_subunits_are_found_connected_and_numbered_by_size(result, files):
    labels, chains = labels_of(result), uneven_chains()
    assert (mrcfile.read(files / "map.mrc")[labels > 0] >= 0.5).all()
    nearest = KDTree(np.concatenate(chains)).query(np.argwhere(labels)[:, ::-1] * PIXEL + ORIGIN)[1]
    truth = np.repeat([1, 2, 3], [len(chain) for chain in chains])[nearest]
    ious = [
        np.sum((truth == n) & (labels[labels > 0] == n)) / np.sum((truth == n) | (labels[labels > 0] == n))
        for n in (1, 2, 3)
    ]
    assert min(ious) > 0.9
    assert result.summary["matching_iou"] == pytest.approx(np.mean(ious), abs=0.01)
    assert (result.summary["proportion"], result.summary["consistency"]) == (1, 1)
    assert [ndimage.label(labels == n, np.ones((3, 3, 3)))[1] for n in (1, 2, 3)] == [1, 1, 1]
    assert all(f'"Subunit {label}"' in result.report.read_text() for label in (1, 2, 3))


def test_subunit_maps_overlay_the_input_and_the_script_opens_them(result, files):
    whole, labels, script = read_map(files / "map.mrc"), labels_of(result), (result / "segments.cxc").read_text()
    for label in (1, 2, 3):
        part = read_map(result / f"subunit00{label}.mrc")
        corner = np.rint((part.origin_angstroms - ORIGIN) / PIXEL).astype(int)[::-1]
        voxels = np.argwhere(part.values >= 0.5) + corner
        np.testing.assert_array_equal(voxels, np.argwhere(labels == label))
        np.testing.assert_array_equal(part.values[part.values >= 0.5], whole.values[labels == label])
        assert f"open subunit00{label}.mrc" in script
    assert len({line.split()[-1] for line in script.splitlines() if line.startswith("volume")}) == 3


def test_the_seg_file_holds_the_same_segments(result):
    with h5py.File(result / "segments.seg") as file:
        ids, parents, mask = (file[name][:] for name in ("region_ids", "parent_ids", "mask"))
        roots = np.append(0, np.where(parents, parents, ids) - ids[parents == 0].min() + 1)
        np.testing.assert_array_equal(roots[mask], labels_of(result))
        x, y, z = file["ref_points"][:].astype(int).T
        np.testing.assert_array_equal(roots[mask[z, y, x]], roots[1:])
        np.testing.assert_allclose(file.attrs["ijk_to_xyz_transform"] @ [1, 2, 3, 1], ORIGIN + PIXEL * np.arange(1, 4))
        assert file.attrs["map_size"].tolist() == list(SHAPE[::-1])


@needs_shared
def test_the_seg_file_is_laid_out_like_seggers_own(result):
    def layout(path):
        with h5py.File(path) as file:
            attributes = {name: (type(value), np.shape(value)) for name, value in file.attrs.items()}
            return attributes, {k: (d.dtype, d.ndim, d.compression, dict(d.attrs)) for k, d in file.items()}

    assert layout(result / "segments.seg") == layout(SHARED / "formats/seg/test_data.seg")


def test_permuted_axes_and_a_start_index_give_the_same_segments(result, files, tmp_path):
    with mrcfile.new(tmp_path / "permuted.mrc", mrcfile.read(files / "map.mrc").transpose(2, 0, 1).copy()) as file:
        header = file.header
        header.mapc, header.mapr, header.maps = 2, 3, 1
        header.mx, header.my, header.mz = SHAPE[::-1]
        header.nxstart, header.nystart, header.nzstart = 5, -7, 11
        file.voxel_size = PIXEL
    again = frazil.segment(tmp_path / "permuted.mrc", subunits=3, level=0.5, out=tmp_path / "out")
    labels = read_map(again / "labels.mrc")
    np.testing.assert_array_equal(labels.values, labels_of(result))
    np.testing.assert_allclose(labels.origin_angstroms, np.array([11, 5, -7]) * PIXEL, rtol=1e-5)


@pytest.mark.parametrize("blur_angstroms", [1.5, 4.5])
def test_the_level_the_count_and_the_symmetry_are_estimated(tmp_path, blur_angstroms):
    rng = np.random.default_rng(1)
    # A ring of plain balls would blur into D4. The knob tells its top from its bottom.
    one = np.vstack([globule(rng, 17) + np.array([24, 0, -6]), globule(rng, 11) + np.array([24, 3, 14])])
    chains = [one @ np.linalg.matrix_power([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], turn) for turn in range(4)]
    write_model(tmp_path / "ring.pdb", chains)
    path = write_density(tmp_path / "ring.mrc", chains, blur_angstroms)
    summary = frazil.segment(path, truth=tmp_path / "ring.pdb", out=tmp_path / "out").summary
    assert (summary["subunits"], summary["symmetry"]) == (4, "C4")
    assert summary["matching_iou"] > 0.9
    assert abs(summary["symmetry_axis"][2]) > 0.999
    volumes = [row["volume_angstroms3"] for row in summary["segments"]]
    assert np.ptp(volumes) < 0.05 * np.mean(volumes)
    assert np.mean(volumes) == pytest.approx(17 * len(one), rel=0.3)


def test_masses_decide_between_two_ways_of_cutting(tmp_path):
    rng = np.random.default_rng(2)
    path = write_density(tmp_path / "row.mrc", [globule(rng, 13) + np.array([x, 0, 0]) for x in (-48, -23, 2, 27)])
    for masses, share in (("2x8", 0.5), ("12,4", 0.75)):
        assert main(["segment", str(path), "--masses", masses, "--level", "0.4", "-o", str(tmp_path / masses)]) == 0
        sizes = np.bincount(labels_of(tmp_path / masses).ravel())[1:]
        assert sizes / sizes.sum() == pytest.approx([share, 1 - share], abs=0.06)


def test_results_are_replaced_only_on_request_and_none_is_left_over(result, files, tmp_path):
    out = shutil.copytree(result.folder, tmp_path / "out")
    with pytest.raises(frazil.InputError, match="--overwrite"):
        frazil.segment(files / "map.mrc", subunits=1, out=out)
    with pytest.raises(frazil.InputError, match="would replace the input"):
        frazil.segment(out / "subunit002.mrc", out=out, overwrite=True)
    again = frazil.segment(files / "map.mrc", subunits=1, out=out, overwrite=True)
    assert {path.name for path in out.glob("[!.]*")} == set(again.summary["files"])
    assert [path.name for path in out.glob("subunit*")] == ["subunit001.mrc"]


def test_separate_bodies_stay_separate_segments(tmp_path):
    rng = np.random.default_rng(3)
    path = write_density(tmp_path / "two.mrc", [globule(rng, 14) + np.array([x, 0, 0]) for x in (-35, 20)])
    summary = frazil.segment(path, subunits=1, out=tmp_path / "out").summary
    assert summary["subunits"] == 2
    assert "separate parts" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subunits": 0}, "--subunits"),
        ({"subunits": 900}, "too few"),
        ({"masses": "10,-3"}, "--masses"),
        ({"masses": [10, float("nan")]}, "--masses"),
        ({"masses": "10,20", "subunits": 3}, "number of --masses"),
        ({"level": 50.0}, "lower level"),
        ({"level": -1.0}, "higher level"),
        ({"level": float("nan")}, "--level"),
        ({"sym": "C2", "subunits": 3}, "sets of 2"),
        ({"sym": "Q"}, "Unknown symmetry"),
        ({"truth": "missing.pdb"}, "missing.pdb"),
        ({"scorer": __file__}, "not a frazil scorer"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(files, tmp_path, options, message):
    with pytest.raises(frazil.InputError, match=message):
        frazil.segment(files / "map.mrc", out=tmp_path / "out", **options)
    assert not list(tmp_path.glob("out/*.mrc"))


@pytest.mark.parametrize("shape", [(7, 40, 40), (8, 8, 2049)])
def test_a_map_with_too_short_or_too_long_a_side_is_refused(tmp_path, rng, shape):
    mrcfile.write(tmp_path / "map.mrc", rng.random(shape, np.float32), voxel_size=PIXEL)
    with pytest.raises(frazil.InputError, match="8 to 2048 a side"):
        frazil.segment(tmp_path / "map.mrc", out=tmp_path / "out")


def test_a_model_in_another_frame_is_refused(files, tmp_path):
    write_model(tmp_path / "far.pdb", [chain + 200 for chain in uneven_chains()])
    with pytest.raises(frazil.InputError, match="map's frame"):
        frazil.segment(files / "map.mrc", truth=tmp_path / "far.pdb", out=tmp_path / "out")


def test_scorers_of_another_version_or_of_the_wrong_shape_are_refused(tmp_path):
    scorer = load_scorer()
    wild = dataclasses.replace(scorer.merge, weights=scorer.merge.weights | {"input": np.zeros((3, 3))})
    write_scorer(tmp_path / "wild.npz", dataclasses.replace(scorer, merge=wild))
    assert (tmp_path / "wild.npz").stat().st_size < 5e6
    np.savez(tmp_path / "newer.npz", format_version=99)
    for name, message in (("wild", "damaged"), ("newer", "format 99")):
        with pytest.raises(frazil.InputError, match=message):
            load_scorer(tmp_path / f"{name}.npz")


@pytest.fixture
def short_courses(monkeypatch):
    monkeypatch.setattr("frazil.segmentation.validation.Effort", partial(Effort, population=6, patience=2))
    monkeypatch.setattr("frazil.segmentation.rehearsal._MOST_MAPS", 4)
    monkeypatch.setattr("frazil.segmentation.fitting._FEWEST_STEPS", 50)


def test_training_splits_by_cluster_and_makes_a_scorer_that_works(files, tmp_path, monkeypatch, short_courses):
    clusters = {"a": 1, "b": 1, "c": 2, "e": 3, "g": 4, "h": 4}
    for seed, name in enumerate(clusters, 1):
        write_model(tmp_path / f"{name}.pdb", uneven_chains(seed))
        if name in "ace":
            write_density(tmp_path / f"{name}.mrc", uneven_chains(seed))
    rows = [f"{name},{cluster}" for name, cluster in clusters.items()]
    (tmp_path / "index.csv").write_text("\n".join(["name,sequence_cluster", *rows]))
    small = TracingCourse(16, 4, 16, 4, repeats=1, uses=12)
    monkeypatch.setattr("frazil.jobs.train_segmenter.train_tracer", partial(train_tracer, course=small))
    with pytest.raises(frazil.InputError, match="1 usable cluster"):
        frazil.train_segmenter(tmp_path, exclude="a,c,e", out=tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("frazil.jobs.train_segmenter.train", None)  # The job dies once its examples are made.
        frazil.train_segmenter(tmp_path, exclude="g", maps_per_model=3, refit=True, out=tmp_path / "out")
    trained = frazil.train_segmenter(tmp_path, exclude="g", maps_per_model=3, refit=True, out=tmp_path / "out")
    assert trained.summary["resumed_from_iteration"] == 3
    taught, unseen = ({clusters[name] for name in trained.summary[f"{s}_models"]} for s in ("training", "held_out"))
    assert (len(taught), taught | unseen) == (2, {1, 2, 3})
    assert trained.summary["iou_full_scorer_evolved"] > 0.8
    options = {"subunits": 3, "truth": files / "model.pdb", "scorer": trained / "scorer.npz"}
    assert frazil.segment(files / "map.mrc", out=tmp_path / "used", **options).summary["matching_iou"] > 0.8


def test_training_can_keep_a_tracer_and_fits_the_rest_anew(tmp_path, short_courses):
    for seed in (1, 2):
        write_model(tmp_path / f"{seed}.pdb", uneven_chains(seed))
    write_scorer(given := tmp_path / "scorer.npz", before := load_scorer())
    with pytest.raises(frazil.InputError, match="replace the input"):
        frazil.train_segmenter(tmp_path, tracer_from=given, out=tmp_path, overwrite=True)
    trained = frazil.train_segmenter(tmp_path, tracer_from=given, maps_per_model=1, out=tmp_path / "out")
    after = load_scorer(trained / "scorer.npz")
    np.testing.assert_equal(vars(after.tracer), vars(before.tracer))
    assert not np.array_equal(after.contact.centres, before.contact.centres)


@needs_shared
def test_an_experimental_map_of_groel(tmp_path):
    maps = SHARED / "maps"
    summary = frazil.segment(
        maps / "emd-1080.mrc.gz", subunits=14, truth=maps / "emd-1080.cif.gz", out=tmp_path
    ).summary
    assert summary["symmetry"] == "D7"
    assert summary["matching_iou"] > 0.8
