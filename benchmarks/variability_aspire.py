"""CPU time of ASPIRE's mean and covariance estimators, on particles shrunk to a box that they can hold.

Run it in an environment of its own, with `pip install aspire`, from the STAR file's folder:

python variability_aspire.py particles.star 8
"""

import sys
import time

from aspire.basis import FBBasis3D
from aspire.covariance import CovarianceEstimator
from aspire.noise import WhiteNoiseEstimator
from aspire.reconstruction import MeanEstimator
from aspire.source import RelionSource


def main(star: str, box: int) -> None:
    source = RelionSource(star, n_workers=1).downsample(box).cache()
    basis, noise_variance = FBBasis3D(box, dtype=source.dtype), WhiteNoiseEstimator(source).estimate()
    print(f"{source.n} particles at box {box}. Reading them is not timed.", flush=True)
    started = time.process_time()
    means = MeanEstimator(source, basis=basis)
    mean = means.estimate()
    print(f"Mean: {time.process_time() - started:.1f} CPU seconds", flush=True)
    started = time.process_time()
    CovarianceEstimator(source, basis, mean_kernel=means.kernel).estimate(mean, noise_variance)
    print(f"Covariance: {time.process_time() - started:.1f} CPU seconds")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
