"""The slides' normal equations, L Σ = B, and their solution by conjugate gradients."""

from collections.abc import Callable

from scipy.sparse.linalg import LinearOperator, cg

from frazil.data import Real

type Operator = Callable[[Real], Real]


def backproject(left: Real, middles: Real, right: Real) -> Real:
    """The sum over views of leftᵀ middle right: (views, q, p), (views, q, r) and (views, r, s) -> (p, s)."""
    return left.reshape(-1, left.shape[2]).T @ (middles @ right).reshape(-1, right.shape[2])


def covariance_transform(left: Real, right: Real, weights: Real) -> Operator:
    """L for one block of Σ, whose rows are seen through the projections `left` and columns through `right`."""

    def apply(block: Real) -> Real:
        rows = (left.reshape(-1, left.shape[2]) @ block.astype(left.dtype)).reshape(*left.shape[:2], -1)
        return backproject(left, weights[:, None, None] * (rows @ right.transpose(0, 2, 1)), right)

    return apply


def solve(
    operator: Operator, target: Real, preconditioner: Operator, ridge: float, tolerance: float, most_steps: int
) -> tuple[Real, bool]:
    """X with operator(X) + ridge X = target, and whether the residual fell to `tolerance` times the target."""

    def on_vectors(function: Operator) -> LinearOperator:
        size = target.size
        return LinearOperator((size, size), lambda flat: function(flat.reshape(target.shape)).ravel(), dtype=float)

    regularised = on_vectors(lambda block: operator(block) + ridge * block)
    flat = target.astype(float).ravel()
    solution, unfinished = cg(regularised, flat, rtol=tolerance, maxiter=most_steps, M=on_vectors(preconditioner))
    return solution.reshape(target.shape), not unfinished
