"""The file from which RELION's CTF refinement and polishing take the half maps, the mask and the FSC."""

from pathlib import Path

import numpy as np

from frazil.data import Real
from frazil.formats.star import write_star

_CURVE_LABELS = {
    "corrected": "rlnFourierShellCorrelationCorrected",
    "unmasked": "rlnFourierShellCorrelationUnmaskedMaps",
    "masked": "rlnFourierShellCorrelationMaskedMaps",
    "randomised": "rlnCorrectedFourierShellCorrelationPhaseRandomizedMaskedMaps",
}


def write_postprocess_star(
    path: Path,
    halves: list[Path],
    curves: dict[str, Real],
    box_angstroms: float,
    *,
    resolution_angstroms: float,
    bfactor_angstroms2: float,
    randomised_from_angstroms: float,
) -> None:
    """Paths are written in full, so that they hold wherever RELION is started."""
    folder = path.absolute().parent
    general = {
        "rlnFinalResolution": resolution_angstroms,
        "rlnBfactorUsedForSharpening": bfactor_angstroms2,
        "rlnUnfilteredMapHalf1": halves[0].absolute(),
        "rlnUnfilteredMapHalf2": halves[1].absolute(),
        "rlnMaskName": folder / "mask.mrc",
        "rlnRandomiseFrom": randomised_from_angstroms,
    }
    shells = np.arange(len(curves["corrected"]))
    table = {
        "rlnSpectralIndex": shells,
        "rlnResolution": shells / box_angstroms,
        "rlnAngstromResolution": np.append(999.0, box_angstroms / shells[1:]),
    }
    write_star(path, {"general": general, "fsc": table | {_CURVE_LABELS[name]: curves[name] for name in _CURVE_LABELS}})
