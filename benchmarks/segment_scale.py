"""Time and memory of `frazil segment` on a 256³ map of a ribosome's size with no symmetry, the costly case.

Exits with 1 past 60 s or 2 GiB. Run it twice: the first run after an install compiles the kernels.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from frazil.data import Map
from frazil.formats.mrc import write_map

BOX, PIXEL_ANGSTROMS, RADIUS_ANGSTROMS, SUBUNITS = 256, 1.1, 95.0, 40
MOST_SECONDS, MOST_GIB = 60, 2


def packed_subunits(rng: np.random.Generator) -> Map:
    """A ball of atoms, parted into Voronoi cells by narrow gaps, at about 4 Å and with noise."""
    points = rng.uniform(-RADIUS_ANGSTROMS, RADIUS_ANGSTROMS, (int(8 * RADIUS_ANGSTROMS**3 / 17), 3))
    points = points[np.linalg.norm(points, axis=1) < RADIUS_ANGSTROMS]
    nearest, second = KDTree(points[:SUBUNITS]).query(points, 2)[0].T
    values = np.zeros((BOX,) * 3, np.float32)
    np.add.at(values, tuple(np.rint(points[second - nearest > 4] / PIXEL_ANGSTROMS + BOX // 2).astype(int).T), 1)
    values += 0.05 * rng.standard_normal(values.shape, np.float32)
    return Map(ndimage.gaussian_filter(values, 1.2), PIXEL_ANGSTROMS)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        write_map(Path(folder, "map.mrc"), packed_subunits(np.random.default_rng(0)))
        command = [Path(sys.executable).with_name("frazil"), "segment", "map.mrc", "--subunits", str(SUBUNITS)]
        start = time.perf_counter()
        subprocess.run([*command, "-o", "out"], cwd=folder, check=True)
        seconds = time.perf_counter() - start
        print(json.loads(Path(folder, "out", "summary.json").read_text())["stage_seconds"])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    gib = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"{seconds:.1f} s of wall time, {usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {gib:.2f} GiB")
    return int(seconds > MOST_SECONDS or gib > MOST_GIB)


if __name__ == "__main__":
    sys.exit(main())
