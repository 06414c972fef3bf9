"""Symmetric matrices by way of their eigenvectors."""

import numpy as np


def descending_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues from the greatest down, and the eigenvectors as columns."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return values[::-1], vectors[:, ::-1]


def semidefinite(matrices: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """The nearest symmetric matrices, (..., n, n), with no eigenvalue below `floor`."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return vectors * np.maximum(values, floor)[..., None, :] @ vectors.mT
