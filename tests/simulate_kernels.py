"""Run every portable kernel in Numba's CUDA simulator and on the CPU, and compare all that they write.

The simulator has to be chosen before Numba is imported, so this is a program of its own.
"""

import numpy as np
from numba import config
from stand_in_gpu import StandInGpu, as_kernel_sees

from frazil.bayes.bank import Bank
from frazil.bayes.global_search import DRAWS, _draw, _tempered_posterior
from frazil.bayes.local_prior import with_local_prior
from frazil.compute import device
from frazil.compute.cuda import gpu_kernel
from frazil.compute.jit import PORTABLE_KERNELS
from frazil.compute.threads import using_threads
from frazil.data.scorer import Network
from frazil.imaging.bundles import BundleSums, bundle_slices, bundled
from frazil.imaging.observations import Observations
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import random_rotations
from frazil.imaging.projection import Projector
from frazil.imaging.self_check import round_trip
from frazil.segmentation.autodiff import Incidence, Value, gradients
from frazil.segmentation.network import inputs


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def copied(value):
    return tuple(map(copied, value)) if isinstance(value, tuple) else value.copy() if hasattr(value, "copy") else value


class SimulatedGpu(StandInGpu):
    def launch(self, function, arguments):
        self.launched[function] = arguments = as_kernel_sees(arguments)
        before, expected = leaves(copied(arguments)), copied(arguments)
        PORTABLE_KERNELS[function](*expected)
        # Fewer blocks than tasks, and fewer threads than samples, so that every loop has to stride.
        gpu_kernel(function)[2, 3](*arguments)
        for old, found, wanted in zip(before, leaves(arguments), leaves(expected), strict=True):
            if not np.array_equal(old, wanted, equal_nan=True):
                np.testing.assert_allclose(found, wanted, 0, 1e-4 * np.abs(wanted).max(), err_msg=function.__name__)


def use_every_kernel():
    round_trip(box=6, count=5)
    rng, plane = np.random.default_rng(0), full_plane(6)
    maps, rotations = rng.standard_normal((2, 6, 6, 6), np.float32), random_rotations(3, False, rng).astype("f4")
    transfer = device.put(rng.random((3, len(plane)), np.float32))
    slices = bundle_slices(bundles := bundled(maps, 1.25), rotations, plane, transfer)
    BundleSums(bundles[0].grid, plane, 2).add([(rotations, slices, transfer)])

    images = Observations(plane, plane.transform(device.put(maps[0, :3])), transfer)
    plane.blur(images.spectra, np.tile([[0.01, 0.002], [0.002, 0.005]], (3, 1, 1)))
    bank = Bank(
        Projector(device.put(maps)), rotations, rng.normal(0, 0.1, (2, 2)), plane, np.ones(plane.last_shell + 1)
    )
    priors = np.zeros((3, 2), "f4"), np.zeros(len(bank.poses), "f4")
    scores = bank.scores(images, slice(3), np.tile(np.arange(2), (3, 1)), *priors)[0].reshape(3, -1)
    drawn, chances = device.zeros((3, DRAWS), np.intp), device.zeros((3, DRAWS), float)
    with_local_prior(
        [device.put(m) for m in maps],
        [device.put(np.fft.rfftn(m)) for m in maps],
        np.full(4, 0.5),
        np.arange(4) < 1,
        np.ones(4),
        device.put(maps[0] ** 2),
    )
    _draw(_tempered_posterior(scores, 500), rng.random(3), drawn, chances)

    rows, taps = (Value(device.put(rng.standard_normal(shape, np.float32))) for shape in ((4, 5), (10, 5)))
    rows.learned, ends = True, rng.integers(4, size=(2, 6))
    heard = rows.normalised().rectified().convolved(device.put(rng.integers(5, size=(4, 2), dtype=np.int32)), taps)
    edges = Incidence(device.put(ends), device.put(ends.astype(np.float32)), 4).to_edges(heard)
    gradients(edges, edges.array, {"rows": rows})
    inputs(Network(*(device.put(rng.uniform(1, 2, 5).astype(np.float32)) for _ in range(2)), {}), rows.array)


if __name__ == "__main__":
    assert config.ENABLE_CUDASIM
    with device.using_gpu(gpu := SimulatedGpu()), using_threads(1):  # The simulator runs one kernel at a time.
        use_every_kernel()
    assert set(gpu.launched) == set(PORTABLE_KERNELS), set(PORTABLE_KERNELS) - set(gpu.launched)
