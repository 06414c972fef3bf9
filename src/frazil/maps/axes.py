"""Finding the symmetry axes of a map that lies in any orientation."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from frazil.data import Real
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import Symmetry

_TRIAL_ORIENTATIONS = 4000
_TRIALS_POLISHED = 6
_SLICES, _MOST_MATES = 4, 6


def symmetry_frame(values: Real, symmetry: Symmetry, last_shell: int, rng: np.random.Generator) -> tuple[Real, Real]:
    """The rotation from the standard frame into the map's, and the centre of symmetry in boxes (xyz)."""
    from scipy import optimize  # It is slow to load, and few jobs get here.

    projector, plane = Projector(values[None]), full_plane(values.shape[-1]).up_to(last_shell)
    mates = symmetry.rotations[np.append(0, 1 + rng.permutation(len(symmetry) - 1)[: _MOST_MATES - 1])]
    probes = mates[:, None] @ Rotation.random(_SLICES, rng=rng).as_matrix()

    def slices_at(frames: Real, centre: Real, shell: int) -> Real:
        rotations, band = (frames[:, None, None] @ probes).reshape(-1, 3, 3), plane.up_to(shell)
        slices = projector.slices(pose_array(rotations), band)
        if centre.any():
            slices = band.shifted(slices, -centre @ rotations[:, :, :2])
        return slices.reshape(len(frames), len(mates), _SLICES, -1)

    # Each shell counts alike. Otherwise the overall shape would decide, which often has more symmetry.
    sample = slices_at(Rotation.random(20, rng=rng).as_matrix(), np.zeros(3), last_shell).var(axis=(0, 1, 2))
    power = plane.shell_sums(sample) / plane.shell_sizes
    weights = 1 / (power + 0.02 * power.max() + 1e-30)[plane.shells]

    def asymmetry(frames: Real, centre: Real, shell: int) -> Real:
        spread = slices_at(frames, centre, shell).var(axis=1).sum(axis=1)
        return spread @ weights[: spread.shape[1]]

    trials = Rotation.random(_TRIAL_ORIENTATIONS // int(len(symmetry) ** 0.5), rng=rng).as_matrix()
    coarse = np.concatenate([asymmetry(some, np.zeros(3), 2 * last_shell // 3) for some in np.array_split(trials, 8)])

    def polished(frame: Real) -> tuple[float, Real, Real]:
        def placed(move: Real) -> tuple[Real, Real]:
            return Rotation.from_rotvec(move[:3]).as_matrix() @ frame, move[3:] / 4

        def cost(move: Real) -> float:
            turned, centre = placed(move)
            return float(asymmetry(turned[None], centre, last_shell)[0])

        simplex = np.vstack([np.zeros(6), 0.08 * np.eye(6)])
        fit = optimize.minimize(
            cost, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 200}
        )
        return fit.fun, *placed(fit.x)

    _, frame, centre = min(map(polished, trials[np.argsort(coarse)[:_TRIALS_POLISHED]]), key=lambda fit: fit[0])
    # Along a lone axis every point is a centre.
    return frame, centre - frame @ symmetry.rotations.mean(axis=0) @ frame.T @ centre


def in_standard_frame(values: Real, symmetry: Symmetry, last_shell: int, rng: np.random.Generator) -> Real:
    frame, centre = symmetry_frame(values, symmetry, last_shell, rng)
    middle, matrix = np.full(3, len(values) // 2), frame[::-1, ::-1]
    return ndimage.affine_transform(values, matrix, middle + centre[::-1] * len(values) - matrix @ middle)
