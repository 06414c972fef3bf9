"""Images as the likelihood sees them: divided by their noise, beside the filter that the signal went through."""

from dataclasses import dataclass

import numpy as np

from frazil.compute.device import to_host
from frazil.compute.jit import portable, samples, tasks
from frazil.data import Complex, Index, Real
from frazil.imaging.plane import Plane


@dataclass(frozen=True)
class Observations:
    """`spectra` = `transfer` x shifted slice + noise whose real and imaginary parts have variance 1.

    Both are (images, pixels). The log-likelihood of a prediction is minus half the squared residual.
    """

    plane: Plane
    spectra: Complex
    transfer: Real

    def on_host(self) -> Observations:
        return Observations(self.plane, to_host(self.spectra), to_host(self.transfer))


@portable
def _whiten(stored: Real, rows: Index, edges: Index, gains: Real, scales: Real, spectra: Real, ctf: Real) -> None:
    for image in tasks(0, len(rows)):
        for shell in range(len(edges) - 1):
            start, stop, gain = edges[shell], edges[shell + 1], gains[image, shell]
            source, target = stored[rows[image], 2 * start : 2 * stop], spectra[image, 2 * start :]
            for at in samples(len(source)):
                target[at] = gain * source[at]
            ring, factor = ctf[image, start:stop], gain * scales[image]
            for at in samples(len(ring)):
                ring[at] *= factor


def whitening(noise_power: Real) -> Real:
    gains = np.sqrt(2 / noise_power)
    gains[:, 0] /= np.sqrt(2)  # Zero frequency is real: one degree of freedom, not two.
    return gains


def observe(
    stored: Complex, rows: Index, signs: Real, plane: Plane, ctf: Real, noise_power: Real, scales: Real
) -> Observations:
    """Whiten `stored[rows]` by their noise, (rows, shells) of mean |noise|². `ctf` becomes the transfer."""
    gains = (whitening(noise_power) * signs[:, None]).astype(np.float32)
    spectra = np.empty(ctf.shape, np.complex64, like=ctf)
    views = stored.view(np.float32), spectra.view(np.float32)
    _whiten(views[0], rows, plane.shell_edges, gains, (signs * scales).astype(np.float32), views[1], ctf)
    return Observations(plane, spectra, ctf)
