"""From the working grid back to the user's, against brute force."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from frazil.data import Map
from frazil.data.regions import bounds, highest_rows
from frazil.segmentation.body import Body
from frazil.segmentation.painting import nearest_at, paint

CORNER_ANGSTROMS, SHAPE = np.array([7.33, 1.13, 4.57]), (24, 26, 28)


def slabs(pixel_angstroms):
    """An even block on a 2 Å grid, cut across x at voxel 12.5, and a map that is above its level everywhere."""
    segments = np.zeros(SHAPE, np.int32)
    segments[6:18, 6:20, 5:13], segments[6:18, 6:20, 13:21] = 1, 2
    body = Body((segments > 0).astype(np.float32), 2.0, CORNER_ANGSTROMS, segments > 0, segments > 0)
    density = Map(np.ones((int(64 / pixel_angstroms),) * 3, np.float32), pixel_angstroms)
    places = (np.indices(density.values.shape).T * pixel_angstroms - CORNER_ANGSTROMS).T / 2
    return body, segments, density, places


@pytest.mark.parametrize("pixel_angstroms", [0.9, 2.0, 5.3])
def test_the_border_of_two_like_segments_lies_halfway_and_only_density_near_them_is_painted(pixel_angstroms):
    body, segments, density, places = slabs(pixel_angstroms)
    density.values[::3] = 0
    near = ndimage.map_coordinates(body.values, places, order=1) > 0
    expected = near * (density.values > 0) * (1 + (places[2] > 12.5))
    np.testing.assert_array_equal(paint(body, segments, density, 0.5), expected)


@pytest.mark.parametrize("pixel_angstroms", [0.9, 5.3])
def test_each_chosen_voxel_gets_the_label_that_is_nearest(pixel_angstroms, rng):
    body, segments, density, places = slabs(pixel_angstroms)
    chosen = (rng.random(density.values.shape) < 0.05) & (places[0] > 4)
    nearest = KDTree(np.argwhere(segments)).query(places[:, chosen].T)[1]
    np.testing.assert_array_equal(nearest_at(body, segments, density, chosen), segments[segments > 0][nearest])


def test_bounds_and_highest_rows_agree_with_scipy(rng):
    mask = np.pad(rng.random((9, 7, 11)) < 0.01, [(0, 3), (2, 0), (4, 1)])
    assert [bounds(mask)] == ndimage.find_objects(mask.astype(int))
    values, index = rng.normal(-5, 1, 200).astype(np.float32), rng.integers(12, size=200)
    assert list(zip(highest_rows(values, index, 12))) == ndimage.maximum_position(values, index, range(12))
