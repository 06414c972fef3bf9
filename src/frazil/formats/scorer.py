"""A trained scorer: a NumPy `.npz` archive of numbers, with a format version."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import numpy as np

from frazil.data import InputError
from frazil.data.forests import Forest, Scorer

FORMAT_VERSION = 1
"""Raise it whenever a feature changes its meaning or its place."""

_TYPES = {"features": np.uint8, "thresholds": np.float32, "leaves": np.float32}


def write_scorer(path: Path, scorer: Scorer) -> None:
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for forest in fields(Scorer):
        for part, dtype in _TYPES.items():
            arrays[f"{forest.name}_{part}"] = getattr(getattr(scorer, forest.name), part).astype(dtype)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")  # With no date, so that equal scorers are equal files.
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as file:
                np.save(file, array, allow_pickle=False)


def _is_sound(forest: Forest, feature_count: int) -> bool:
    """The kernel that walks the trees checks no bounds."""
    trees, leaves = forest.leaves.shape
    return bool(
        leaves.bit_count() == 1
        and forest.features.shape == forest.thresholds.shape == (trees, leaves - 1)
        and forest.features.max() < feature_count
        and np.isfinite(forest.leaves).all()
    )


def read_scorer(path: Path, feature_counts: Mapping[str, int]) -> Scorer:
    """`feature_counts` says how many features each forest will be given."""
    damaged = InputError(f"{path} is not a frazil scorer, or is damaged. Give the scorer.npz of train-segmenter.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            forests = {
                name: Forest(*(archive[f"{name}_{part}"].astype(dtype, "C", "safe") for part, dtype in _TYPES.items()))
                for name in (feature_counts if version == FORMAT_VERSION else ())
            }
        sound = all(_is_sound(forest, feature_counts[name]) for name, forest in forests.items())
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has scorer format {version}, and this frazil reads {FORMAT_VERSION}. Train it again.")
    if not sound:
        raise damaged
    return Scorer(**forests)
