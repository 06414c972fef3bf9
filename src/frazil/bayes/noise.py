"""Equation 10, and the scale, for the model of one round."""

from frazil.bayes.model import Model
from frazil.data import Index, Real
from frazil.imaging.noise import fitted_scales, initial_noise, residual_noise
from frazil.imaging.spectra import Spectra

__all__ = ["estimate_noise", "estimate_scales", "initial_noise"]


def estimate_noise(spectra: Spectra, rows: Index, model: Model, cross: Real, power: Real) -> Real:
    return residual_noise(spectra, rows, model.noise_power, cross, power)


def estimate_scales(model: Model, cross: Real, power: Real) -> Real:
    return fitted_scales(model.scales, cross, power)
