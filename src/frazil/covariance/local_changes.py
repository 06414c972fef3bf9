"""What most variation looks like: parts of the mean that move a little, or come and go.

Such a change is the mean and its gradient, times fields that vary slowly across the molecule. Those have a hundred
or so unknowns where a free volume has thousands, so they show through far more noise. What they cannot
express is kept too, under a Wiener filter.
"""

import numpy as np

from frazil.compute.threads import parallel_map
from frazil.covariance.band import Band
from frazil.data import Real
from frazil.maps import fourier
from frazil.maps.resample import blur

_WINDOW_DIAMETERS = 1 / 16
_RIDGE = 0.05
_MEAN_AND_GRADIENT = [0, 4, 5, 6]


class LocalChanges:
    def __init__(self, band: Band) -> None:
        shells = np.arange(band.last_shell + 1)
        self._band, self._patterns = band, band.nuisances[_MEAN_AND_GRADIENT]
        self._whitening = np.sqrt(band.mean.transfer_power[shells] / np.maximum(shells, 1) ** 2)
        self._whitened = [fourier.refiltered(pattern, self._whitening) for pattern in self._patterns]
        powers = [self._local_mean(pattern**2) for pattern in self._whitened]
        self._powers = [power + _RIDGE * power.max() + 1e-30 for power in powers]

    def _local_mean(self, values: Real) -> Real:
        return blur(values, _WINDOW_DIAMETERS * self._band.data.diameter_boxes, self._band.size)

    def fitted(self, values: Real) -> Real:
        """The local change that fits a noisy volume best."""
        seen = fourier.refiltered(values, self._whitening)
        terms = zip(self._patterns, self._whitened, self._powers, strict=True)
        return np.sum([pattern * self._local_mean(seen * white) / power for pattern, white, power in terms], axis=0)

    def regularised(self, volumes: Real, ssnr: Real) -> Real:
        """For each volume: that change, plus the rest under a Wiener filter. `ssnr` is (volumes, shells)."""

        def regularise(k: int) -> Real:
            fit = self.fitted(volumes[k])
            return (fit + fourier.refiltered(volumes[k] - fit, ssnr[k] / (1 + ssnr[k]))) * self._band.mask

        return np.stack(parallel_map(regularise, range(len(volumes))))
