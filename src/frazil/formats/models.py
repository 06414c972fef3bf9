"""Atomic models, as PDB or mmCIF, plain or gzipped."""

from pathlib import Path

import numpy as np

from frazil.data import Atoms, InputError


def is_model(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".pdb", ".ent", ".cif", ".mmcif"))


def read_atoms(path: Path) -> Atoms:
    """The first model's atoms as they stand in the file, without water."""
    try:
        import gemmi
    except ImportError as error:
        raise InputError(
            f"{path} is an atomic model, which needs the package gemmi. Install that, or use Python 3.14."
        ) from error
    try:
        structure = gemmi.read_structure(str(path))
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a readable PDB or mmCIF model: {error}") from error
    structure.remove_waters()
    atoms = [site.atom for site in structure[0].all()] if len(structure) else []
    weights = np.array([atom.element.atomic_number * atom.occ for atom in atoms])
    if not weights.any():
        raise InputError(f"{path} holds no atoms with occupancy. Give a PDB or mmCIF file with coordinates.")
    names = np.repeat([chain.name for chain in structure[0]], [chain.count_atom_sites() for chain in structure[0]])
    return Atoms(np.array([atom.pos.tolist() for atom in atoms]), weights, np.unique(names, return_inverse=True)[1])
