"""Segger's `.seg` files, which ChimeraX opens: HDF5, laid out as PyTables writes it."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from frazil.data import Index, InputError, Map, Real
from frazil.data.regions import bounds, highest_rows


def _mark(node: Any, **texts: str) -> None:
    """Fixed-length bytes, as in Segger's own files."""
    for name, text in texts.items():
        node.attrs[name] = np.bytes_(os.fsencode(text))


def write_seg(path: Path, labels: Index, parts: Index, colours: Real, density: Map, level: float, source: Path) -> None:
    """Each segment is a parent, whose children are its parts, so that Segger can ungroup it.

    `labels` runs from 1 without gaps. `parts` has any number for each labelled voxel, and `colours` an RGB per label.
    """
    box = bounds(labels > 0)
    labelled = labels[box] > 0
    segment = labels[box][labelled].astype(np.int64) - 1
    _, firsts, leaf = np.unique(segment * (parts.max() + 1) + parts, return_index=True, return_inverse=True)
    leaves, segments, heights = len(firsts), len(colours), density.values[box][labelled]
    mask = np.zeros(labelled.shape, np.uint32)
    mask[labelled] = leaf + 1
    highest = np.concatenate([highest_rows(heights, leaf, leaves), highest_rows(heights, segment, segments)])
    peaks = np.column_stack(np.unravel_index(np.flatnonzero(labelled)[highest], mask.shape))
    rgba = np.column_stack([colours, np.ones(segments)])
    tables = {
        "region_ids": np.arange(1, leaves + segments + 1, dtype=np.int32),
        "parent_ids": np.append(segment[firsts] + leaves + 1, np.zeros(segments)).astype(np.int32),
        "region_colors": np.vstack([rgba[segment[firsts]], rgba]).astype(np.float32),
        "ref_points": (peaks + [side.start for side in box])[:, ::-1].astype(np.float32),
        "smoothing_levels": np.zeros(leaves + segments, np.float32),
    }
    with h5py.File(path, "w") as file:
        _mark(file, CLASS="GROUP", PYTABLES_FORMAT_VERSION="2.0", TITLE="", VERSION="1.0")
        # PyTables takes some strings for pickles. None that starts at the root of a file system is one.
        _mark(file, format="segger", name="segments.seg", map_path=str(source.absolute()))
        file.attrs["format_version"] = np.int64(2)
        file.attrs["map_level"] = np.float64(level)
        file.attrs["map_size"] = np.array(labels.shape[::-1], np.int32)
        transform = np.column_stack([density.pixel_angstroms * np.eye(3), density.origin_angstroms])
        file.attrs["ijk_to_xyz_transform"] = transform.astype(np.float32)
        packed = file.create_dataset("mask", labels.shape, np.uint32, compression="gzip", fillvalue=0)
        packed[box] = mask
        _mark(packed, CLASS="CARRAY", TITLE="", VERSION="1.0")
        for name, table in tables.items():
            _mark(file.create_dataset(name, data=table), CLASS="ARRAY", FLAVOR="numpy", TITLE="", VERSION="2.3")


def describe_seg(path: Path) -> dict[str, object]:
    path.stat()
    try:
        with h5py.File(path, "r") as file:
            parents, size = file["parent_ids"][()], " x ".join(map(str, file["mask"].shape[::-1]))
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole Segger file ({error}). Save it again.") from error
    return {"kind": "Segger segmentation", "size": size, "segments": int((parents == 0).sum()), "regions": len(parents)}
