"""Point groups on RELION's axes."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import InputError, Real

MAX_FOLD = 100
_X, _Y, _Z = np.eye(3)
# From the golden ratio: the angle between neighbouring 2-fold and 5-fold axes of an icosahedron.
_SIN, _COS = np.array([1, (1 + 5**0.5) / 2]) / np.hypot(1, (1 + 5**0.5) / 2)
_POLYHEDRAL: dict[str, list[tuple[int, Any]]] = {
    "T": [(3, _Z), (2, (0, (2 / 3) ** 0.5, (1 / 3) ** 0.5))],
    "O": [(4, _Z), (4, _X)],
    "I1": [(2, _Z), (2, _X), (5, (_COS, 0, -_SIN))],
    "I2": [(2, _Z), (2, _X), (5, (_SIN, 0, _COS))],
    "I3": [(5, _Z), (2, _Y), (2, (-_SIN, 0, _COS))],
    "I4": [(5, _Z), (2, _Y), (2, (_SIN, 0, _COS))],
}


@dataclass(frozen=True, eq=False)
class Symmetry:
    """`rotations` is (order, 3, 3), the identity first. For each S of them, poses R and SR give the same image."""

    name: str
    rotations: Real

    def __len__(self) -> int:
        return len(self.rotations)

    def angles_between(self, first: Real, second: Real) -> Real:
        """The smallest turn, in radians, from each of the `first` poses (n, 3, 3) to a mate of the `second`."""
        traces = (first @ second.transpose(0, 2, 1)).reshape(-1, 9) @ self.rotations.reshape(-1, 9).T
        return np.arccos(np.clip((traces.max(axis=1) - 1) / 2, -1, 1))


def point_group(name: str) -> Symmetry:
    name = name.strip().upper()
    name = "I2" if name == "I" else name
    if name in _POLYHEDRAL:
        axes = _POLYHEDRAL[name]
    elif (match := re.fullmatch(r"([CD])([0-9]{1,3})", name)) and 1 <= int(match[2]) <= MAX_FOLD:
        axes = [(int(match[2]), _Z), (2 if match[1] == "D" else 1, _X)]
    else:
        raise InputError(f"Unknown symmetry {name!r}. Use Cn or Dn (n up to {MAX_FOLD}), T, O, I or I1 to I4.")
    generators = [Rotation.from_rotvec(np.multiply(axis, 2 * np.pi / fold)).as_matrix() for fold, axis in axes]
    members = [np.eye(3)]
    for member in members:  # The list grows until it is closed.
        for product in member @ generators:
            if np.abs(np.array(members) - product).max(axis=(1, 2)).min() > 1e-6:
                members.append(product)
    return Symmetry(name, np.array(members))
