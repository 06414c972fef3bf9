"""Boosted trees: fitted by scikit-learn, and evaluated without it."""

import numpy as np

from frazil.compute.jit import kernel
from frazil.data import Index, Real
from frazil.data.forests import Forest

_DEPTH = 6
_ROWS_IN_CACHE = 64


@kernel
def _add_leaves(features: Index, thresholds: Real, leaves: Real, samples: Real, nodes: Index, out: Real) -> None:
    """A block of samples descends each tree in step, so that no load waits for the one before it."""
    splits = features.shape[1]
    for start in range(0, len(samples), len(nodes)):
        block = samples[start : start + len(nodes)]
        for tree in range(len(leaves)):
            feature, threshold = features[tree], thresholds[tree]
            for row in range(len(block)):
                nodes[row] = 1 + (block[row, feature[0]] > threshold[0])
            while nodes[0] < splits:
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = 2 * node + 1 + (block[row, feature[node]] > threshold[node])
            for row in range(len(block)):
                out[start + row] += leaves[tree, nodes[row] - splits]


def predict(forest: Forest, samples: Real) -> Real:
    out, nodes = np.zeros(len(samples)), np.empty(_ROWS_IN_CACHE, np.uint32)
    samples = np.ascontiguousarray(samples, np.float32)
    _add_leaves(forest.features, forest.thresholds, forest.leaves, samples, nodes, out)
    return out


def _completed(nodes: np.ndarray) -> tuple[Index, Real, Real]:
    """One of scikit-learn's trees at full depth: an early leaf repeats itself on both sides."""
    level, splits = np.zeros(1, int), []
    for _ in range(_DEPTH):
        here = nodes[level]
        splits.append(here)
        level = np.where(here["is_leaf"], level, [here["left"], here["right"]]).T.ravel()
    inner = np.concatenate(splits)
    rounded = inner["num_threshold"].astype(np.float32)
    # Rounding down leaves every float32 sample on its own side.
    thresholds = np.where(rounded > inner["num_threshold"], np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return inner["feature_idx"].astype(np.uint8), thresholds, nodes["value"][level].astype(np.float32)


def fit_forest(samples: Real, targets: Real, weights: Real, trees: int, seed: int) -> Forest:
    """Boolean targets give a forest of log odds, and others a forest of their mean."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    classes = targets.dtype == bool
    model = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        max_iter=trees,
        learning_rate=min(14 / trees, 0.25),
        max_depth=_DEPTH,
        max_leaf_nodes=40,
        min_samples_leaf=int(np.clip(len(samples) // 1000, 5, 200)),
        l2_regularization=10.0,
        max_features=0.35,
        max_bins=127,
        early_stopping=False,
        random_state=seed,
    ).fit(samples, targets, weights / weights.mean())
    # scikit-learn has no public view of these trees, so the copy is checked against the original.
    forest = Forest(*map(np.array, zip(*(_completed(tree.nodes) for (tree,) in model._predictors), strict=True)))
    some = samples[:: 1 + len(samples) // 1000]
    offsets = (model.decision_function if classes else model.predict)(some) - predict(forest, some)
    if np.ptp(offsets) > 1e-3:
        raise RuntimeError("This version of scikit-learn lays out its trees in a way that frazil does not know.")
    forest.leaves[0] += offsets.mean()
    return forest
