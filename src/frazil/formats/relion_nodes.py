"""The list from which RELION learns what an External job has made."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from frazil.formats.star import write_star

NODES = "RELION_OUTPUT_NODES.star"
# RELION 3.1 reads a node's type as a number, and RELION 5 as a label (pipeline_jobs.h of each).
_TYPES = {
    r"particles\.star": (3, "ParticleGroupMetadata.star.relion"),
    r"(map|map_masked|mean|class\d+|state\d+)\.mrc": (6, "DensityMap.mrc"),
    r"mask\.mrc": (7, "Mask3D.mrc"),
    r"half1\.mrc": (10, "DensityMap.mrc.halfmap"),
    r"local_resolution\.mrc": (12, "Image3D.mrc.localresmap"),
    r"postprocess\.star": (14, "ProcessData.star.relion.postprocess"),
}


def write_nodes(path: Path, files: Iterable[Path]) -> None:
    """Of those `files` that RELION has a use for. Their paths start at the project's folder."""
    nodes = [(str(file), *kind) for file in files for name, kind in _TYPES.items() if re.fullmatch(name, file.name)]
    labels = "rlnPipeLineNodeName", "rlnPipeLineNodeType", "rlnPipeLineNodeTypeLabel"
    columns = np.array(nodes, object).reshape(-1, len(labels)).T
    write_star(path, {"output_nodes": dict(zip(labels, columns, strict=True))})
