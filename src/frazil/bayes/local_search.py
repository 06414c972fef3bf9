"""The posterior over poses (equation 12) as a few Gaussian modes, found by Gauss-Newton steps.

A candidate stands for a Gaussian cell of rotations around its start. The cells of a search grid add up to a flat
prior, so the candidates' Laplace integrals add up to the marginal likelihood, whether the posterior is much
narrower than a cell or much wider.
"""

from dataclasses import dataclass

import numpy as np

from frazil.compute.jit import kernel, per_sample, stack_array
from frazil.data import Flags, Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray, stepped
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import Symmetry

MAX_MODES = 6
_PRUNE_NATS = 9.0
_SAME_MODE_CHI2 = 3.0
_UNSETTLED_CHI2 = 16.0
_EXTRA_STEPS = 3
_FROZEN = 1e12


@dataclass(frozen=True)
class PosePrior:
    cell_radians: float
    shift_deviation_boxes: float
    symmetry: Symmetry
    in_plane_only: bool

    @property
    def precisions(self) -> Real:
        """Of the five parameters of `stepped`."""
        turn, shift = self.cell_radians**-2, self.shift_deviation_boxes**-2
        tilt = _FROZEN if self.in_plane_only else turn
        return np.array([tilt, tilt, turn, shift, shift])


@dataclass
class Modes:
    """Candidates of a batch of images, one to a row. After `climb` they are sorted by image, the best first.

    `log_priors` is the probability of the cells that each stands for, `turned` how far it is from their centre,
    `log_masses` its share of the marginal likelihood, and `step_chi2` the squared length of its last step,
    in standard deviations.
    `cross` and `power` are per shell, as in `Comparison`.
    """

    poses: PoseArray
    log_priors: Real
    turned: Real
    log_masses: Real
    precisions: Real
    variances: Real
    step_chi2: Real
    cross: Real
    power: Real

    @classmethod
    def start(cls, poses: PoseArray, log_priors: Real, shells: int) -> "Modes":
        count = len(poses)
        cross, power = np.zeros((2, count, shells), np.float32)
        state = np.zeros((count, 3)), np.zeros(count), np.zeros((count, 5, 5)), np.zeros((count, 5)), np.zeros(count)
        return cls(poses.copy(), log_priors.astype(float), *state, cross, power)

    def __getitem__(self, index: Index | Flags) -> "Modes":
        return Modes(*(values[index] for values in vars(self).values()))

    def sorted_by(self, keys: Real) -> "Modes":
        return self[np.lexsort((-keys, self.poses["image"]))]

    def add_mass(self, log_factors: Real) -> None:
        self.log_priors += log_factors
        self.log_masses += log_factors

    @property
    def firsts(self) -> Index:
        """The row of each image's best mode."""
        return np.flatnonzero(np.diff(self.poses["image"], prepend=-1))

    @property
    def ranks(self) -> Index:
        return np.arange(len(self.poses)) - self.firsts[self.poses["image"]]

    def log_evidence(self) -> Real:
        """Each image's marginal likelihood, over that of pure noise."""
        return np.logaddexp.reduceat(self.log_masses, self.firsts)


def _step(modes: Modes, rows: Index, images: Observations, reference: Projector, shell: int, prior: PosePrior) -> None:
    """One Gauss-Newton step, in place, and the Laplace integral at the point that it predicts."""
    poses, prior_precisions = modes.poses[rows], prior.precisions
    fit = reference.compare(poses, images, images.plane.up_to(shell))
    offsets = np.concatenate([modes.turned[rows], poses["shift"]], axis=1)
    gradient = fit.gradient - prior_precisions * offsets
    precisions = fit.curvature + np.diag(prior_precisions)
    covariances = np.linalg.inv(precisions)
    steps = (covariances @ gradient[..., None])[..., 0]
    chi2 = (steps * gradient).sum(axis=1)
    # The linear model fails once a step changes the prediction by as much as its own size.
    change = chi2 - steps**2 @ prior_precisions
    taken = np.sqrt(np.minimum(1, (fit.power.sum(axis=1) + 1e-9) / (np.abs(change) + 1e-9)))
    steps *= taken[:, None]
    if prior.in_plane_only:
        steps[:, :2] = 0
    log_peak = fit.log_likelihood - offsets**2 @ prior_precisions / 2 + chi2 * taken * (1 - taken / 2)
    log_width = (np.log(prior_precisions).sum() - np.linalg.slogdet(precisions)[1]) / 2
    modes.poses[rows] = stepped(poses, steps)
    modes.turned[rows] += steps[:, :3]
    modes.log_masses[rows] = modes.log_priors[rows] + log_peak + log_width
    modes.precisions[rows], modes.step_chi2[rows] = precisions, chi2
    modes.variances[rows] = covariances.diagonal(axis1=1, axis2=2)
    modes.cross[rows, : shell + 1], modes.power[rows, : shell + 1] = fit.cross, fit.power


@per_sample
def _relative(first: Real, turn: Real, second: Real, row: int, column: int) -> float:
    """One entry of firstᵀ · turn · second."""
    total = 0.0
    for i in range(3):
        for j in range(3):
            total += first[i, row] * turn[i, j] * second[j, column]
    return total


@kernel
def _find_twins(poses: PoseArray, precisions: Real, symmetry: Real, owners: Index) -> None:
    """Point each pose at the first of its image that is the same mode, up to symmetry."""
    relative, gap = stack_array(3, 3, np.float64), stack_array(1, 5, np.float64)[0]
    for later in range(len(poses)):
        owners[later] = later
        b = poses[later]
        for earlier in range(later - 1, -1, -1):
            a = poses[earlier]
            if a.image != b.image:
                break
            if owners[earlier] != earlier or a.class_index != b.class_index:
                continue
            for turn in symmetry:
                # Most pairs are far apart, which their viewing directions alone show.
                if _relative(a.rotation, turn, b.rotation, 2, 2) < 0.9:
                    continue
                for row in range(3):
                    for column in range(3):
                        relative[row, column] = _relative(a.rotation, turn, b.rotation, row, column)
                for axis in range(3):
                    first, second = (axis + 1) % 3, (axis + 2) % 3
                    gap[axis] = (relative[second, first] - relative[first, second]) / 2
                gap[3], gap[4] = b.shift[0] - a.shift[0], b.shift[1] - a.shift[1]
                chi2 = 0.0
                for row in range(5):
                    for column in range(5):
                        chi2 += gap[row] * precisions[earlier, row, column] * gap[column]
                if relative[0, 0] > 0.8 and chi2 < _SAME_MODE_CHI2:
                    owners[later] = earlier


def _merged(modes: Modes, symmetry: Symmetry) -> Modes:
    """Candidates that have met become one."""
    modes = modes.sorted_by(modes.log_masses)
    owners = np.empty(len(modes.poses), np.intp)
    _find_twins(modes.poses, modes.precisions, symmetry.rotations, owners)
    kept = owners == np.arange(len(owners))
    shares = np.bincount(owners, np.exp(modes.log_masses - modes.log_masses[owners]), len(owners))
    modes = modes[kept]
    modes.add_mass(np.log(shares[kept]))
    return modes


def _thinned(modes: Modes, most: int, rng: np.random.Generator) -> Modes:
    """Drop the hopeless, and keep `most` of the rest for each image. A candidate that is still climbing has hope.

    Keeping the heaviest would turn a flat posterior into a peaked one, and the reference would come back out of
    pure noise. Priority sampling keeps every heavy mode and lets a few of the light ones stand for the others.
    """
    best = np.maximum.reduceat(modes.log_masses, modes.firsts)[modes.poses["image"]]
    modes = modes[modes.log_masses + modes.step_chi2 > best - _PRUNE_NATS]
    priorities = modes.log_masses + rng.standard_exponential(len(modes.poses))
    order = np.lexsort((-priorities, modes.poses["image"]))
    modes, priorities = modes[order], priorities[order]
    ranks, floors = modes.ranks, np.full(len(modes.firsts), -np.inf)
    floors[modes.poses["image"][ranks == most]] = priorities[ranks == most]
    modes = modes[ranks < most]
    modes = modes.sorted_by(modes.log_masses)
    modes.add_mass(np.maximum(floors[modes.poses["image"]] - modes.log_masses, 0))
    return modes


def climb(
    starts: Modes,
    images: Observations,
    reference: Projector,
    shells: list[int],
    prior: PosePrior,
    rng: np.random.Generator,
) -> Modes:
    """Take a step at each of the rising `shells`, thinning on the way, and weigh what is left.

    Every image of the batch needs at least one start. A pose that was already good gets a single step. That is
    also the fairer estimate: the map holds the particle's own noise at its old pose, where the noise has no
    gradient, and further steps would pull it back there.
    """
    modes = starts
    for level, shell in enumerate(shells):
        _step(modes, np.arange(len(modes.poses)), images, reference, shell, prior)
        modes = _thinned(_merged(modes, prior.symmetry), MAX_MODES * 2 ** (len(shells) - 1 - level), rng)
    for _ in range(_EXTRA_STEPS):
        if len(unsettled := np.flatnonzero(modes.step_chi2 > _UNSETTLED_CHI2)):
            _step(modes, unsettled, images, reference, shells[-1], prior)
    modes = _thinned(_merged(modes, prior.symmetry), MAX_MODES, rng)
    modes.poses["weight"] = np.exp(modes.log_masses - modes.log_evidence()[modes.poses["image"]])
    return modes
