"""A small projection and reconstruction, to hold a GPU against the CPU before any job trusts it."""

import numpy as np

from frazil.compute import device
from frazil.data import Real
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.ctf import ctf_values
from frazil.imaging.observations import observe
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array, random_rotations
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import point_group

_TOLERANCE = 1e-3


def round_trip(box: int = 16, count: int = 40) -> dict[str, Real]:
    """The results of each step, for a fixed random input, on the device in use."""
    rng, plane = np.random.default_rng(0), full_plane(box)
    projector = Projector(device.put(rng.standard_normal((1, box, box, box), np.float32)))
    poses = pose_array(random_rotations(count, False, rng), rng.normal(0, 0.05, (count, 2)))
    ctf = ctf_values(
        device.put(rng.uniform(0, [0.02, 0.01, 0.02, 1e-4, 1, 1, 0.01, 0], (count, 8)).astype(np.float32)), plane
    )
    seen = plane.transform(device.put(rng.standard_normal((count, box, box), np.float32)))
    seen += ctf * plane.shifted(projector.slices(poses, plane), -poses["shift"])
    noise_power = plane.power(seen) / plane.shell_sizes
    images = observe(seen, np.arange(count), np.ones(count), plane, ctf, noise_power, np.ones(count))
    sums = Backprojection(projector.grid, plane.last_shell, 1, 1)
    sums.add([(0, images, poses)])
    sums.complete(point_group("D3"))
    weights = sums.shell_weights()[0]
    results = {"images": images.spectra, "map": sums.solve(0, np.ones_like(weights), weights[0])}
    return {name: device.to_host(values) for name, values in results.items()} | vars(
        projector.compare(poses, images, plane)
    )


def check_against_cpu(gpu: device.Gpu) -> None:
    with device.using_gpu(None):
        expected = round_trip()
    with device.using_gpu(gpu):
        for name, values in round_trip().items():
            if not (error := np.linalg.norm(values - expected[name]) / np.linalg.norm(expected[name])) < _TOLERANCE:
                raise ArithmeticError(f"in a test, its result for the {name} was {error:.1%} from the CPU's")
