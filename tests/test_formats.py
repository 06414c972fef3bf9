import mrcfile
import numpy as np
import pytest
import starfile
from hypothesis import given, settings
from hypothesis import strategies as st

import frazil
from frazil.data import InputError, Map
from frazil.formats.mrc import read_map, write_map
from frazil.formats.particles import read_particles, write_particles
from frazil.formats.star import read_star, write_star

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
values = st.text("abz01@/._-#'$ü ", max_size=8)


@quick
@given(st.lists(st.tuples(values, values), min_size=1, max_size=4))
def test_star_text_survives_a_round_trip(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.star"
    first, second = np.array(rows, object).T
    write_star(path, {"things": {"a": first, "b": second}})
    table = read_star(path)["things"]
    assert list(zip(table["a"], table["b"], strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("hello", "line 1: expected a data_ block"),
        ("data_x\nloop_\n_a\n_a\n1 2", "line 4: the label _a is repeated"),
        ("data_x\nloop_\n_a\n_b\n1 2\n3", "line 6: 1 values under 2 labels"),
    ],
)
def test_broken_star_syntax_is_refused_by_line(tmp_path, text, said):
    (tmp_path / "bad.star").write_text(text)
    with pytest.raises(InputError, match=said):
        read_star(tmp_path / "bad.star")


def test_maps_are_valid_mrc_and_keep_their_place(tmp_path, rng):
    density = Map(rng.standard_normal((5, 6, 7), np.float32), 1.1, (1.5, -2.0, 30.0))
    write_map(tmp_path / "map.mrc", density)
    assert mrcfile.validate(tmp_path / "map.mrc")
    back = read_map(tmp_path / "map.mrc")
    assert np.array_equal(back.values, density.values)
    assert (back.pixel_angstroms, back.origin_angstroms) == (1.1, density.origin_angstroms)


def test_permuted_axes_are_put_in_order(tmp_path, rng):
    zyx = rng.standard_normal((4, 5, 6), np.float32)
    with mrcfile.new(tmp_path / "map.mrc", zyx.transpose(1, 2, 0).copy()) as file:
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
        file.header.nxstart, file.header.nystart, file.header.nzstart = 30, 10, 20
        file.voxel_size = 2
    density = read_map(tmp_path / "map.mrc")
    assert np.array_equal(density.values, zyx)
    assert density.origin_angstroms == (20, 40, 60)


def test_float16_stacks_are_read(simulated, tmp_path):
    images = mrcfile.read(simulated / "particles.mrcs").astype(np.float16)
    mrcfile.write(tmp_path / "particles.mrcs", images)
    (tmp_path / "particles.star").write_bytes((simulated / "particles.star").read_bytes())
    assert np.array_equal(read_particles(tmp_path / "particles.star").images.read(np.array([9, 2])), images[[9, 2]])


def test_an_old_star_file_comes_out_with_an_optics_table(shared, tmp_path):
    source = shared / "formats/sets/aspire/sample_particles_relion30.star"
    particles, old = read_particles(source), starfile.read(source)
    write_particles(tmp_path / "new.star", particles, {}, particles.poses)
    new = starfile.read(tmp_path / "new.star")
    assert new["optics"]["rlnImagePixelSize"].to_numpy() == pytest.approx(1.338, abs=1e-3)
    assert set(old) < set(new["particles"])
    assert new["particles"]["rlnOriginXAngst"].to_numpy() == pytest.approx(old["rlnOriginX"] * 1.338, abs=0.02)
    assert np.array_equal(
        read_particles(tmp_path / "new.star").images.read(np.arange(17)), particles.images.read(np.arange(17))
    )


def test_info_tells_what_a_file_holds(truth, simulated):
    star, stack, density = (
        frazil.info(path) for path in (simulated / "particles.star", simulated / "particles.mrcs", truth)
    )
    assert (star.facts["particles"], star.facts["pixel size"], star.facts["poses"]) == (600, "4 Å", "given")
    assert (stack.facts["images"], density.facts["size"]) == (600, "40 x 40 x 40")
    assert not star.problems + stack.problems + density.problems
