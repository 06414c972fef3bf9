"""A trained scorer: a NumPy `.npz` archive of numbers, with a format version."""

import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from frazil.data import InputError, Real
from frazil.data.scorer import Network, Scorer, rounds_in, weight_shapes

FORMAT_VERSION = 4
"""Raise it whenever a feature changes its meaning or its place."""

type Shapes = dict[str, tuple[int, int]]


def write_scorer(path: Path, scorer: Scorer) -> None:
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for name, network in vars(scorer).items():
        parts = {"centres": network.centres, "scales": network.scales} | network.weights
        arrays |= {f"{name}.{part}": array.astype(np.float32) for part, array in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")  # With no date, so that equal scorers are equal files.
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as file:
                np.save(file, array, allow_pickle=False)


def _network(archive: Mapping[str, Real], name: str) -> Network:
    parts = {key.partition(".")[2]: archive[key].astype(np.float32) for key in archive if key.startswith(f"{name}.")}
    return Network(parts.pop("centres"), parts.pop("scales"), parts)


def _expected_shapes(name: str, weights: Mapping[str, Real], feature_count: int) -> Shapes:
    """Widths are free, but of these networks only the contact network may have rounds."""
    outputs, rounds = (2, rounds_in(weights)) if name == "contact" else (1, 0)
    return weight_shapes(feature_count, outputs, len(weights.get("output", ())), rounds)


def _is_sound(name: str, network: Network, feature_count: int, tracer_shapes: Callable[[Network], Shapes]) -> bool:
    weights = network.weights
    shapes = tracer_shapes(network) if name == "tracer" else _expected_shapes(name, weights, feature_count)
    return bool(
        network.centres.shape == network.scales.shape == (feature_count,)
        and {part: array.shape for part, array in weights.items()} == shapes
        and all(np.isfinite(array).all() for array in (network.centres, network.scales, *weights.values()))
        and (network.scales > 0).all()
    )


def read_scorer(path: Path, feature_counts: Mapping[str, int], tracer_shapes: Callable[[Network], Shapes]) -> Scorer:
    """`feature_counts` says how many features each network will be given, and `tracer_shapes` what a tracer needs."""
    damaged = InputError(f"{path} is not a frazil scorer, or is damaged. Give the scorer.npz of train-segmenter.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            networks = {name: _network(archive, name) for name in feature_counts if version == FORMAT_VERSION}
        sound = all(_is_sound(name, network, feature_counts[name], tracer_shapes) for name, network in networks.items())
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has scorer format {version}, and this frazil reads {FORMAT_VERSION}. Train it again.")
    if not sound:
        raise damaged
    return Scorer(**networks)
