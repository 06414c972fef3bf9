"""States, from a Gaussian mixture that is seen through each particle's own measurement error.

The Gaussians share one covariance. Several of them are needed for an even continuum too, but there they overlap:
only those with a gap between them are different states.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.covariance.coordinates import Measurements
from frazil.covariance.solver import semidefinite
from frazil.data import Index, Real

_MOST_FITTED = 2**14
_SPLITS = 4
_TRIES, _TRIAL_STEPS, _MOST_STEPS, _SETTLED_NATS = 4, 8, 150, 0.02
# Gaussians that share out an even continuum lie 3.5 to 3.7 standard deviations apart.
_GAP_DEVIATIONS = 5.0
_RAREST_STATE = 0.01
_PER_BATCH = 1024


@dataclass(frozen=True)
class Mixture:
    shares: Real
    centres: Real
    covariance: Real

    def expect(self, points: Real, errors: Real) -> tuple[Real, Real, float]:
        """Points (bins, members, axes) share their bin's error covariance (bins, axes, axes).

        Returns the responsibilities (bins, Gaussians, members), each bin's precision, and the log-likelihood.
        """
        precisions = np.linalg.inv(self.covariance + errors)
        pulls = self.centres @ precisions
        offsets = np.log(self.shares) - (pulls * self.centres).sum(axis=2) / 2
        logs = pulls @ points.transpose(0, 2, 1) + offsets[:, :, None]
        peaks = logs.max(axis=1, keepdims=True)
        odds = np.exp(logs - peaks)
        totals = odds.sum(axis=1, keepdims=True)
        common = points.shape[1] * np.linalg.slogdet(precisions)[1].sum() - np.vdot(points @ precisions, points)
        return odds / totals, precisions, float(common / 2 + (peaks + np.log(totals)).sum())

    def improved(self, points: Real, errors: Real, steps: int) -> tuple["Mixture", float]:
        """EM, with a scoring step for the covariance: EM's own crawls where the states are tight."""
        mixture, last = self, -np.inf
        for _ in range(steps):
            weights, precisions, likelihood = mixture.expect(points, errors)
            if abs(likelihood - last) < _SETTLED_NATS:
                break
            counts, sums, last = weights.sum(axis=2) + 1e-9, weights @ points, likelihood
            pulls = (sums @ precisions).sum(axis=0)[:, :, None]
            centres = np.linalg.solve(np.tensordot(counts.T, precisions, 1), pulls)[:, :, 0]
            cross = centres.T @ sums
            scatter = points.transpose(0, 2, 1) @ points - cross - cross.transpose(0, 2, 1)
            scatter += centres.T @ (counts[:, :, None] * centres)
            gradient = (precisions @ scatter @ precisions / points.shape[1] - precisions).sum(axis=0)
            curvature = np.einsum("bij,bkl->ikjl", precisions, precisions, optimize=True).reshape(gradient.size, -1)
            step = np.linalg.solve(curvature, gradient.ravel()).reshape(gradient.shape)
            mixture = Mixture(counts.sum(axis=0) / counts.sum(), centres, semidefinite(mixture.covariance + step))
        return mixture, likelihood


def _binned(measured: Measurements, rows: Index) -> tuple[Real, Real]:
    """Equal bins of like errors, by splitting again and again at the median of the variance that varies most."""
    bins = rows[None, : len(rows) >> _SPLITS << _SPLITS]
    log_variances = np.log(np.einsum("nii->ni", measured.errors))
    for _ in range(_SPLITS):
        keys = np.take_along_axis(log_variances[bins], log_variances[bins].var(axis=1).argmax(axis=1)[:, None, None], 2)
        bins = np.take_along_axis(bins, keys[:, :, 0].argsort(axis=1), 1).reshape(2 * len(bins), -1)
    return measured.positions[bins], measured.errors[bins].mean(axis=1)


def _grown(mixture: Mixture, points: Real, errors: Real, rng: np.random.Generator) -> tuple[Mixture, float]:
    """The best of a few tries at one more Gaussian, each begun at a point far from the others."""
    shrunk = (points @ np.linalg.inv(errors + np.eye(points.shape[2]))).reshape(-1, points.shape[2])
    distances = np.min([np.square(shrunk - centre).sum(axis=1) for centre in mixture.centres], axis=0)
    count = len(mixture.shares) + 1

    def tried(seed: Real) -> tuple[Mixture, float]:
        shares = np.append(mixture.shares * (count - 1), 1) / count
        start = Mixture(shares, np.vstack([mixture.centres, seed]), mixture.covariance / 2)
        return start.improved(points, errors, _TRIAL_STEPS)

    trials = parallel_map(tried, rng.choice(shrunk, _TRIES, p=distances / distances.sum()))
    return max(trials, key=lambda trial: trial[1])[0].improved(points, errors, _MOST_STEPS)


def most_states(components: int) -> int:
    """States in general position number one more than the components. More can lie in a row."""
    return 2 * components + 4


def _best_mixture(points: Real, errors: Real, rng: np.random.Generator) -> Mixture:
    """By the Bayesian information criterion."""
    axes = points.shape[2]
    price = (axes + 1) * np.log(points.size / axes) / 2
    mixture, score = Mixture(np.ones(1), np.zeros((1, axes)), np.eye(axes)).improved(points, errors, _MOST_STEPS)
    best = mixture
    while len(mixture.shares) < min(len(best.shares) + 2, most_states(axes)):
        mixture, likelihood = _grown(mixture, points, errors, rng)
        if (penalised := likelihood - price * (len(mixture.shares) - 1)) > score:
            best, score = mixture, penalised
    return best


def _state_of_each(mixture: Mixture, typical_error: Real) -> Index:
    """Gaussians without a gap between them are one state. States count from the most common."""
    # A gap far narrower than the errors, or than the whole spread, is more than the fit can vouch for.
    width = mixture.covariance + 0.1 * typical_error + 0.005 * np.eye(len(typical_error))
    steps = mixture.centres[:, None] - mixture.centres
    gaps = np.sqrt((steps @ np.linalg.inv(width) * steps).sum(axis=2))
    states = connected_components(gaps < _GAP_DEVIATIONS)[1]
    shares = np.bincount(states, mixture.shares)[states]
    states = states[np.where(shares < _RAREST_STATE, np.inf, gaps).argmin(axis=1)]
    return np.argsort(np.argsort(-np.bincount(states, mixture.shares), kind="stable"))[states]


@dataclass(frozen=True)
class States:
    """`classes` gives each copy's likeliest state, from 0, and `probabilities` how likely that one is."""

    shares: Real
    centres: Real
    classes: Index
    probabilities: Real

    @classmethod
    def single(cls, copies: int, components: int) -> "States":
        return cls(np.ones(1), np.zeros((1, components)), np.zeros(copies, int), np.ones(copies))


@stage("states")
def find_states(measured: Measurements, independent: Index, rng: np.random.Generator) -> States:
    """The true positions must have unit covariance. The mixture is fitted on the `independent` rows."""
    sizes = np.trace(measured.errors, axis1=1, axis2=2)[independent]
    # Images that say next to nothing, such as blank ones, would swamp the error of their bin.
    usable = independent[sizes < 10 * np.median(sizes)]
    points, errors = _binned(measured, rng.permutation(usable)[:_MOST_FITTED])
    mixture = _best_mixture(points, errors, rng)
    states = _state_of_each(mixture, errors.mean(axis=0))
    members = (states == np.arange(states.max() + 1)[:, None]).astype(float)

    def assign(rows: slice) -> tuple[Index, Real]:
        probabilities = mixture.expect(measured.positions[rows, None], measured.errors[rows])[0][:, :, 0] @ members.T
        return probabilities.argmax(axis=1), probabilities.max(axis=1)

    assigned = parallel_map(assign, runs(len(measured.positions), _PER_BATCH))
    shares = members @ mixture.shares
    centres = members * mixture.shares @ mixture.centres / shares[:, None]
    return States(shares, centres, *map(np.concatenate, zip(*assigned, strict=True)))
