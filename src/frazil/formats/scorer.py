"""A trained scorer: a NumPy `.npz` archive of numbers, with a format version."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import numpy as np

from frazil.data import InputError
from frazil.data.scorer import Network, Scorer

FORMAT_VERSION = 1
"""Raise it whenever a feature changes its meaning or its place."""

_PARTS = [part.name for part in fields(Network)]


def write_scorer(path: Path, scorer: Scorer) -> None:
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for network in fields(Scorer):
        for part in _PARTS:
            arrays[f"{network.name}_{part}"] = getattr(getattr(scorer, network.name), part).astype(np.float32)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")  # With no date, so that equal scorers are equal files.
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as file:
                np.save(file, array, allow_pickle=False)


def _is_sound(network: Network, feature_count: int) -> bool:
    width, units = network.hidden.shape
    return bool(
        network.centres.shape == network.scales.shape == (feature_count,) == (width - 1,)
        and network.output.shape == (units + width,)
        and all(np.isfinite(getattr(network, part)).all() for part in _PARTS)
        and (network.scales > 0).all()
    )


def read_scorer(path: Path, feature_counts: Mapping[str, int]) -> Scorer:
    """`feature_counts` says how many features each network will be given."""
    damaged = InputError(f"{path} is not a frazil scorer, or is damaged. Give the scorer.npz of train-segmenter.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            networks = {
                name: Network(*(archive[f"{name}_{part}"].astype(np.float32) for part in _PARTS))
                for name in (feature_counts if version == FORMAT_VERSION else ())
            }
        sound = all(_is_sound(network, feature_counts[name]) for name, network in networks.items())
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has scorer format {version}, and this frazil reads {FORMAT_VERSION}. Train it again.")
    if not sound:
        raise damaged
    return Scorer(**networks)
