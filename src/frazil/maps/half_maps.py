"""What every reconstruction from two half sets needs: halves without a prior, and the prior that their FSC sets."""

import numpy as np

from frazil.data import Real

# A floor under the weights, as a share of their shell's mean, keeps barely measured voxels from exploding.
WEIGHT_FLOOR = 0.01


def half_ssnr(curve: Real) -> Real:
    """The spectral signal-to-noise ratio of one half map, from the FSC of the two. It is never zero or infinite."""
    trusted = np.clip(curve, 1e-4, 0.9999)
    return trusted / (1 - trusted)
