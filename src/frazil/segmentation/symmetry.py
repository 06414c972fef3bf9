"""Finding a map's point group, wherever its axes lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from frazil.compute.threads import parallel_map, runs
from frazil.data import Real
from frazil.imaging.symmetry import point_group
from frazil.segmentation.body import Body, contoured
from frazil.segmentation.sampling import turned_values

CONVINCING_CORRELATION = 0.65
HIGHEST_DETECTED_FOLD = 24
STRICT_TOLERANCE = 0.2
_PROMISING_CORRELATION = 0.45
_SCANNED_FOLDS, _SCANNED_AXES = (2, 3, 4, 5, 7), 1500
_POLYHEDRA = {3: "T", 4: "O", 5: "I3"}
"""By the fold of their axis along the third coordinate."""


@cache
def _members(name: str) -> Real:
    return point_group(name).rotations


@dataclass(frozen=True, eq=False)
class PlacedGroup:
    """A point group on a body's grid. The columns of `frame` are its axes, the main one last, as (z, y, x)."""

    name: str
    frame: Real
    centre_angstroms: Real
    """From the first voxel of the user's map."""
    correlation: float = 1.0

    def __len__(self) -> int:
        return len(_members(self.name))

    @property
    def family(self) -> str:
        """The name without the choice of axes that I1 to I4 make."""
        return "I" if self.name.startswith("I") else self.name

    @property
    def rotations(self) -> Real:
        return self.frame @ _members(self.name) @ self.frame.T

    def centre_voxels(self, body: Body) -> Real:
        return (self.centre_angstroms - body.corner_angstroms) / body.pixel_angstroms


class _Probe:
    """Correlates a sample of the band-passed molecule with its turned self."""

    def __init__(self, body: Body, band: Real, count: int) -> None:
        points = np.argwhere(body.domain)
        self.points = points[np.random.default_rng(0).choice(len(points), min(count, len(points)), replace=False)]
        self.body, self.band = body, band
        self.own = band[tuple(self.points.T)].astype(float)

    def _turned(self, rotations: Real, group: PlacedGroup) -> Real:
        centre = group.centre_voxels(self.body)
        return turned_values(self.band, self.points - centre, rotations, centre)

    def correlations(self, rotations: Real, group: PlacedGroup) -> Real:
        turned, own = self._turned(rotations, group), self.own - self.own.mean()
        return turned @ own / (turned.std(axis=1) * own.std() * len(own) + 1e-30)

    def judged(self, group: PlacedGroup) -> PlacedGroup:
        """By its worst member, beyond what any turn about the main axis gets: a smooth ring has no fold."""
        any_turn = max(self.correlations(_turns(group.frame[:, 2], np.arange(0.1, 6.28, 0.2)), group).mean(), 0)
        worst = self.correlations(group.rotations[1:], group).min()
        return replace(group, correlation=float((worst - any_turn) / max(1 - any_turn, 0.02)))

    def refined(self, group: PlacedGroup) -> PlacedGroup:
        chosen = np.unique(np.linspace(1, len(group) - 1, 4).astype(int))
        radius = self.points.std(axis=0).max() * self.body.pixel_angstroms + 1

        def moved(angstroms: Real) -> PlacedGroup:
            frame = Rotation.from_rotvec(angstroms[:3] / radius).as_matrix() @ group.frame
            return PlacedGroup(group.name, frame, group.centre_angstroms + angstroms[3:])

        def misfit(angstroms: Real) -> Real:
            trial = moved(angstroms)
            differences = (self._turned(trial.rotations[chosen], trial) - self.own) / (self.own.std() + 1e-30)
            return np.append(differences, 0.02 * angstroms)  # A cyclic group can slide along and about its axis.

        return moved(least_squares(misfit, np.zeros(6), method="lm", x_scale=1.0, ftol=1e-2, max_nfev=60).x)


def _turns(axes: Real, radians: Real | float) -> Real:
    return Rotation.from_rotvec(axes * np.reshape(radians, (-1, 1))).as_matrix()


def _frame_along(axis: Real) -> Real:
    return Rotation.align_vectors(axis, [0, 0, 1])[0].as_matrix()


def _likely_axes(probe: _Probe, start: PlacedGroup, folds: tuple[int, ...]) -> Iterator[PlacedGroup]:
    """The axes of inertia, and for each fold the best of a spiral of directions over a hemisphere."""
    heights, azimuths = (np.arange(_SCANNED_AXES) + 0.5) / _SCANNED_AXES, np.arange(_SCANNED_AXES) * 2.399963
    rings = np.sqrt(1 - heights**2)
    inertia = np.linalg.eigh(np.cov(np.argwhere(probe.body.inside).T, bias=True))[1].T
    axes = np.vstack([inertia, np.column_stack([rings * np.cos(azimuths), rings * np.sin(azimuths), heights])])
    for axis in inertia:
        yield replace(start, frame=_frame_along(axis))
    for fold in folds:
        scores = probe.correlations(_turns(axes, 2 * np.pi / fold), start)
        for _ in range(3 if fold == 2 else 1):
            best = axes[scores.argmax()]
            yield replace(start, name=f"C{fold}", frame=_frame_along(best))
            scores[np.abs(axes @ best) > 0.95] = -np.inf


def _extended(probe: _Probe, cyclic: PlacedGroup, name: str) -> PlacedGroup:
    """The larger group about the same main axis, at the azimuth that fits best."""
    members = _members(name)
    # An oblique member if there is one: a half turn across the main axis of O also fits at the wrong azimuth.
    off_axis = members[np.abs(members[:, 2, 2] + 0.01).argmin()]
    frames = cyclic.frame @ _turns(np.array([0, 0, 1.0]), np.arange(0, 2 * np.pi / len(cyclic), 0.02))
    scores = probe.correlations(frames @ off_axis @ frames.transpose(0, 2, 1), cyclic)
    return replace(cyclic, name=name, frame=frames[scores.argmax()])


def _main_fold(name: str) -> int:
    return int(np.isclose(_members(name)[:, 2, 2], 1).sum())


def find_symmetry(
    body: Body, name: str | None, allows_order: Callable[[int], bool], tolerance: float = STRICT_TOLERANCE
) -> PlacedGroup:
    """The named group at its best fit. With no name, the largest convincing group whose order is allowed,
    and whose correlation is within `tolerance` of the best group's."""
    centroid = body.corner_angstroms + np.argwhere(body.inside).mean(axis=0) * body.pixel_angstroms
    none = PlacedGroup("C1", np.eye(3), centroid)
    if name == "C1":
        return none
    name = "I3" if name and name.startswith("I") else name
    background = body.blurred(9)
    coarse, fine = body.blurred(3.5) - background, body.blurred(1.5) - background
    scout, probe, judge = _Probe(body, coarse, 150), _Probe(body, coarse, 400), _Probe(body, fine, 1500)
    folds = [_main_fold(name)] if name else range(2, HIGHEST_DETECTED_FOLD + 1)
    floor = -np.inf if name else _PROMISING_CORRELATION
    found: dict[str, PlacedGroup] = {}

    def keep(group: PlacedGroup) -> None:
        if group.correlation > (found[group.name].correlation if group.name in found else floor):
            found[group.name] = group

    for axis in _likely_axes(scout, none, (max(folds[0], 2),) if name else _SCANNED_FOLDS):
        axis = probe.refined(axis) if len(axis) > 1 else axis
        for fold in folds:
            cyclic = replace(axis, name=f"C{fold}")
            if fold > 1:
                if scout.correlations(cyclic.rotations[1:], cyclic).min() < floor:
                    continue
                keep(probe.judged(cyclic))
            larger = [name] if name else [f"D{fold}", _POLYHEDRA.get(fold)]
            for other in larger:
                if other and other != cyclic.name:
                    keep(probe.judged(_extended(scout, cyclic, other)))
    if name:
        return judge.judged(judge.refined(probe.refined(found[name])))
    groups = [judge.judged(judge.refined(group)) for group in found.values() if allows_order(len(group))]
    needed = max([CONVINCING_CORRELATION, *(group.correlation - tolerance for group in groups)])
    convincing = [group for group in groups if group.correlation >= needed]
    return max(convincing, key=lambda group: (len(group), group.correlation), default=none)


def symmetrised(body: Body, group: PlacedGroup) -> Body:
    """Averaged over the group in and around the molecule."""
    if len(group) == 1:
        return body
    near = ndimage.maximum_filter(body.domain, 5)
    rotations, centre = group.rotations, group.centre_voxels(body)
    points = np.argwhere(near) - centre
    values = body.values.copy()
    values[near] = np.concatenate(
        parallel_map(
            lambda run: turned_values(body.values, points[run], rotations, centre).mean(axis=0), runs(len(points), 8192)
        )
    )
    return contoured(values, body.pixel_angstroms, body.corner_angstroms, body.inside.sum())
