"""How much a class looks like a molecule."""

import numpy as np

from frazil.bayes.model import Model
from frazil.data import Real
from frazil.maps.fsc import crossing

GOOD_QUALITY = 0.4
_FINE_BAND_START = 0.62  # Of the better classes' resolution.
_BRIGHTEST = 1.4


def resolution_shells(model: Model) -> Real:
    """For each class, the radius at which its SSNR falls below 1 (equation 13)."""
    return np.array([crossing(shares, 0.5) for shares in model.signal_shares])


def class_quality(model: Model) -> Real:
    """From 0 to 1: the amplitude of fine detail that a class finds in its particles, against the better classes'.

    Only copies of one molecule share fine detail, and a particle's own noise is not counted. Ice and gold have
    detail too, so a class with far more contrast than the others is marked down.
    """
    if model.fit_nats is None:
        return np.ones(len(model.class_shares))

    def upper_quartile(values: Real) -> float:
        return float(np.quantile(values, 0.75, weights=model.class_shares, method="inverted_cdf"))

    start = round(_FINE_BAND_START * upper_quartile(resolution_shells(model)))
    fine = np.maximum(model.fit_nats[:, start:].sum(axis=1), 1e-9)
    contrast = model.maps[0].std(axis=(1, 2, 3), dtype=float) + 1e-30
    brightness = np.maximum(contrast / (_BRIGHTEST * upper_quartile(contrast)), 1)
    return np.sqrt(np.minimum(fine / upper_quartile(fine), 1)) / brightness**3
