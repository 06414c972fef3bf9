"""States, from a Gaussian mixture that is seen through each particle's own measurement error.

A continuum needs several Gaussians too, but there they lie end to end. Only those with a gap between them are
different states.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from frazil.compute.matrices import semidefinite
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.covariance.coordinates import Measurements
from frazil.data import Index, Real

_MOST_FITTED = 2**14
_SPLITS = 4
_TRIES, _TRIAL_STEPS, _MOST_STEPS, _SETTLED_NATS = 4, 8, 150, 0.02
# Gaussians that share out an even continuum lie about 3.5 standard deviations apart.
_GAP_DEVIATIONS = 5.0
_RAREST_STATE = 0.01
# A Gaussian this much lower than a neighbour is its tail, or a haze of outliers, and bridges no gap.
_BACKGROUND_HEIGHT = 0.1
_PER_BATCH = 1024


@dataclass(frozen=True)
class Mixture:
    """Points come in bins, (bins, axes, members), whose members share an error covariance, (bins, axes, axes)."""

    shares: Real
    centres: Real
    covariances: Real

    def expect(self, points: Real, errors: Real) -> tuple[Real, Real, Real, float]:
        """For each Gaussian and bin: the responsibilities, the precision, and it times the points' offsets.

        Last comes the log-likelihood.
        """
        precisions = np.linalg.inv(self.covariances[:, None] + errors)
        offsets = points - self.centres[:, None, :, None]
        pulls = precisions @ offsets
        heights = np.log(self.shares)[:, None] + np.linalg.slogdet(precisions)[1] / 2
        logs = heights[:, :, None] - np.einsum("gbam,gbam->gbm", pulls, offsets) / 2
        peaks = logs.max(axis=0)
        odds = np.exp(np.maximum(logs - peaks, -50))
        totals = odds.sum(axis=0)
        return odds / totals, precisions, pulls, float((peaks + np.log(totals)).sum())

    def improved(self, points: Real, errors: Real, steps: int) -> tuple[Mixture, float]:
        """EM, with a scoring step for the covariances: EM's own crawls where the states are tight."""
        mixture, last, (count, axes) = self, -np.inf, self.centres.shape
        for _ in range(steps):
            weights, precisions, pulls, likelihood = mixture.expect(points, errors)
            if abs(likelihood - last) < _SETTLED_NATS:
                break
            counts, weighted, last = weights.sum(axis=2), pulls * weights[:, :, None], likelihood
            summed = precisions * counts[:, :, None, None]
            moves = np.linalg.solve(summed.sum(axis=1), weighted.sum(axis=(1, 3))[:, :, None])
            # The scatter is taken about the new centres.
            moved = precisions @ moves[:, None]
            cross = moved * (weighted.sum(axis=3)[:, :, None] - counts[:, :, None, None] * moved.mT / 2)
            gradients = (weighted @ pulls.mT - cross - cross.mT - summed).sum(axis=1).reshape(count, -1, 1)
            curvatures = summed.reshape(*counts.shape, -1).mT @ precisions.reshape(*counts.shape, -1)
            curvatures = curvatures.reshape(count, *[axes] * 4).swapaxes(2, 3).reshape(count, axes**2, -1)
            changes = np.linalg.solve(curvatures, gradients).reshape(count, axes, axes)
            shares = counts.sum(axis=1) / counts.sum()
            mixture = Mixture(shares, mixture.centres + moves[:, :, 0], semidefinite(mixture.covariances + changes))
        return mixture, likelihood


def _binned(measured: Measurements, rows: Index) -> tuple[Real, Real]:
    """Equal bins of like errors, by splitting again and again at the median of the variance that varies most."""
    bins = rows[None, : len(rows) >> _SPLITS << _SPLITS]
    log_variances = np.log(np.einsum("nii->ni", measured.errors))
    for _ in range(_SPLITS):
        keys = np.take_along_axis(log_variances[bins], log_variances[bins].var(axis=1).argmax(axis=1)[:, None, None], 2)
        bins = np.take_along_axis(bins, keys[:, :, 0].argsort(axis=1), 1).reshape(2 * len(bins), -1)
    return measured.positions[bins].mT.copy(), measured.errors[bins].mean(axis=1)


def _grown(mixture: Mixture, points: Real, errors: Real, rng: np.random.Generator) -> tuple[Mixture, float]:
    """The best of a few tries at one more Gaussian, each begun at a point far from the others."""
    count, axes = mixture.centres.shape
    shrunk = np.linalg.solve(errors + np.eye(axes), points).mT.reshape(-1, axes)
    squares = np.array([np.square(shrunk - centre).sum(axis=1) for centre in mixture.centres])
    distances, nearest = squares.min(axis=0), squares.argmin(axis=0)

    def tried(seed: int) -> tuple[Mixture, float]:
        parents = np.append(np.arange(count), nearest[seed])
        halved = np.where(parents == nearest[seed], 0.5, 1)
        centres = np.vstack([mixture.centres, shrunk[seed]])
        start = Mixture(mixture.shares[parents] * halved, centres, mixture.covariances[parents] * halved[:, None, None])
        return start.improved(points, errors, _TRIAL_STEPS)

    trials = parallel_map(tried, rng.choice(len(shrunk), _TRIES, p=distances / distances.sum()))
    return max(trials, key=lambda trial: trial[1])[0].improved(points, errors, _MOST_STEPS)


def _best_mixture(points: Real, errors: Real, rng: np.random.Generator) -> Mixture:
    """By the Bayesian information criterion."""
    axes = points.shape[1]
    price = (axes + 1) * (axes + 2) / 2 * np.log(points.size / axes) / 2
    mixture, score = Mixture(np.ones(1), np.zeros((1, axes)), np.eye(axes)[None]).improved(points, errors, _MOST_STEPS)
    best = mixture
    while len(mixture.shares) < min(len(best.shares) + 2, 2 * axes + 4):
        mixture, likelihood = _grown(mixture, points, errors, rng)
        if (penalised := likelihood - price * (len(mixture.shares) - 1)) > score:
            best, score = mixture, penalised
    return best


def _state_of_each(mixture: Mixture, typical_error: Real) -> Index:
    """Gaussians without a gap between them are one state. States count from the most common."""
    # A gap far narrower than the errors, or than the whole spread, is more than the fit can vouch for.
    widths = mixture.covariances + 0.1 * typical_error + 0.005 * np.eye(len(typical_error))
    steps = (mixture.centres[:, None] - mixture.centres)[..., None]
    gaps = np.sqrt(steps.mT @ np.linalg.solve((widths[:, None] + widths) / 2, steps))[:, :, 0, 0]
    touching = gaps < _GAP_DEVIATIONS
    heights = mixture.shares / np.sqrt(np.linalg.det(mixture.covariances + typical_error))
    core = heights >= _BACKGROUND_HEIGHT * (touching * heights).max(axis=1)
    states = connected_components(touching & core & core[:, None])[1]
    core &= np.bincount(states, mixture.shares)[states] >= min(_RAREST_STATE, mixture.shares[core].max())
    states = states[np.where(core, gaps, np.inf).argmin(axis=1)]
    return np.argsort(np.argsort(-np.bincount(states, mixture.shares), kind="stable"))[states]


@dataclass(frozen=True)
class States:
    """`classes` gives each copy's likeliest state, from 0, and `probabilities` how likely that one is."""

    shares: Real
    centres: Real
    classes: Index
    probabilities: Real

    @classmethod
    def single(cls, copies: int, components: int) -> States:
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
        probabilities = members @ mixture.expect(measured.positions[rows, :, None], measured.errors[rows])[0][:, :, 0]
        return probabilities.argmax(axis=0), probabilities.max(axis=0)

    assigned = parallel_map(assign, runs(len(measured.positions), _PER_BATCH))
    shares = members @ mixture.shares
    centres = members * mixture.shares @ mixture.centres / shares[:, None]
    return States(shares, centres, *map(np.concatenate, zip(*assigned, strict=True)))
