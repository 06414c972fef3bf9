"""`frazil postprocess`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from frazil.compute.progress import stage
from frazil.data import InputError, Map, Real
from frazil.formats.models import is_model, read_atoms
from frazil.formats.mrc import read_header, read_map, write_map
from frazil.formats.postprocess_star import write_postprocess_star
from frazil.jobs.diagnosis import check_mask, check_nyquist, check_views, doubt_about, resolution_verdict
from frazil.jobs.folder import running
from frazil.jobs.map_files import fitted_map, fitted_mask
from frazil.jobs.options import (
    FilePath,
    MapFile,
    OnProgress,
    OptionalMap,
    Out,
    Overwrite,
    Seed,
    check_pixel_size,
    require,
)
from frazil.jobs.results import Postprocessed
from frazil.maps.atoms import density_of, natural_centre
from frazil.maps.fsc import crossing, fsc, masked_fsc
from frazil.maps.local_resolution import local_resolution
from frazil.maps.masks import envelope_mask
from frazil.maps.sharpening import guinier_fit, sharpen
from frazil.report.figures import fsc_plot, guinier_plot, map_slices
from frazil.report.surfaces import surfaces

_MAP_FILES = ["map.mrc", "map_masked.mrc", "mask.mrc", "local_resolution.mrc"]
_LARGEST_BFACTOR = 5000.0

log = logging.getLogger(__name__)


def postprocess(
    half1: MapFile,
    half2: MapFile,
    *,
    mask: OptionalMap = None,
    bfactor: float | None = None,
    against: OptionalMap = None,
    pixel_size: float | None = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
) -> Postprocessed:
    """Mask and sharpen a pair of half maps, and measure their resolution.

    Parameters
    ----------
    half1
        An unfiltered half map.
    half2
        The other one.
    mask
        A soft mask. By default one is made from the map.
    bfactor
        The B-factor to apply, in Å²; a negative one sharpens. By default it comes from a Guinier plot.
    against
        A map or an atomic model (PDB or mmCIF), already in register, to compute the FSC against.
    pixel_size
        The calibrated voxel size in Å, in place of the header's.
    """
    with running("postprocess", locals()) as job:
        half1, half2, mask, against = job.file(half1), job.file(half2), job.file(mask), job.file(against)
        require(
            bfactor is None or abs(bfactor) <= _LARGEST_BFACTOR,
            "bfactor",
            bfactor,
            f"within ±{_LARGEST_BFACTOR:.0f} Å²",
        )
        first, second = _read_halves(half1, half2, pixel_size)
        box, pixel, box_angstroms = first.box, first.pixel_angstroms, first.box_angstroms
        mean = replace(first, values=(first.values + second.values) / 2)
        # A mask was made for the halves as their headers have them, whatever the calibration.
        envelope = fitted_mask(mask, box, read_header(Path(half1)).pixel_angstroms(pixel), half1) if mask else None
        rivals = _placements(Path(against), mean) if against else []
        job.claim([*_MAP_FILES, "postprocess.star"], [half1, half2, mask, against])

        with stage("masked FSC"):
            if envelope is None:
                envelope = envelope_mask(mean, box_angstroms / crossing(fsc(first.values, second.values)))
            curves = masked_fsc(first.values, second.values, envelope, job.rng)
        radius = crossing(curves.corrected)
        verdict, doubt = resolution_verdict(box_angstroms / radius, pixel), doubt_about(half1)
        if doubt and doubt[1] < radius:
            log.warning(
                "The FSC is too hopeful. It reaches %.2f Å, but the refinement found that %s, so its figure is kept.",
                box_angstroms / radius,
                doubt[0],
            )
            radius = doubt[1]
            verdict = f"Resolution {box_angstroms / radius:.2f} Å (the refinement's cautious figure)."
        check_mask(curves)
        check_nyquist(box_angstroms / radius, pixel)
        with stage("directional FSC"):
            directions, by_direction = ({}, []) if doubt else check_views(first, second, envelope, radius)
        with stage("sharpening"):
            fit = guinier_fit(replace(mean, values=mean.values * envelope), curves.corrected, radius)
            if bfactor is None:
                bfactor = min(fit.bfactor_angstroms2 or 0.0, 0.0)
                if fit.bfactor_angstroms2 is None:
                    log.warning("The resolution is too coarse to fit a B-factor. Give --bfactor to sharpen the map.")
            sharp = sharpen(mean, curves.corrected, radius, bfactor)
        with stage("local resolution"):
            local = np.maximum(local_resolution(first, second, radius), box_angstroms / radius if doubt else 0)

        for name, values in zip(_MAP_FILES, (sharp, sharp * envelope, envelope, local), strict=True):
            write_map(job.path(name), replace(first, values=values))
        shown = {name: getattr(curves, name) for name in ("corrected", "masked", "unmasked", "randomised")}
        write_postprocess_star(
            job.path("postprocess.star"),
            [Path(half1), Path(half2)],
            shown,
            box_angstroms,
            resolution_angstroms=box_angstroms / radius,
            bfactor_angstroms2=float(bfactor),
            randomised_from_angstroms=box_angstroms / curves.randomised_from_shell,
        )
        figures: dict[str, Any] = {
            "resolution_angstroms": box_angstroms / radius,
            "unmasked_resolution_angstroms": box_angstroms / crossing(curves.unmasked),
            **directions,
            "bfactor_angstroms2": bfactor,
            "box": box,
            "pixel_angstroms": pixel,
        }
        verdict += f" B-factor {bfactor:.0f} Å²."
        if rivals:
            shown["against"] = max((fsc(mean.values * envelope, rival * envelope) for rival in rivals), key=np.sum)
            figures["against_resolution_angstroms"] = agreement = box_angstroms / crossing(shown["against"], 0.5)
            verdict += f" It agrees with {Path(against or '').name} to {agreement:.2f} Å (FSC 0.5)."
        figures["fsc"] = {name: np.round(curve, 4) for name, curve in shown.items()}
        inside = replace(first, values=np.where(envelope > 0.5, local, np.nan))
        with stage("report"):
            viewer = surfaces({"Map": replace(first, values=sharp)}, "Sharpened map")
        pictures = [
            viewer,
            fsc_plot(shown, box_angstroms),
            guinier_plot(fit),
            *by_direction,
            map_slices(replace(first, values=sharp), "Slices of the sharpened map"),
            map_slices(inside, "Local resolution", "Viridis", "Resolution (Å)"),
            map_slices(replace(first, values=envelope), "Mask", label="Weight"),
        ]
        return job.finish(verdict, figures, pictures)


def _read_halves(half1: FilePath, half2: FilePath, pixel_size: float | None) -> tuple[Map, Map]:
    check_pixel_size(pixel_size)
    first, second = (read_map(Path(path), pixel_size) for path in (half1, half2))
    if pixel_size:
        first, second = (replace(half, pixel_angstroms=pixel_size) for half in (first, second))
    for path, half in ((half1, first), (half2, second)):
        if len(set(half.values.shape)) > 1 or half.box < 8 or np.ptp(half.values) == 0:
            raise InputError(f"{path} is blank, or not a cube of 8 voxels or more. Give a refinement's own half maps.")
    if first.box != second.box or not np.isclose(first.pixel_angstroms, second.pixel_angstroms, rtol=1e-3):
        raise InputError(f"{half1} and {half2} are on different grids. Give the two halves of one refinement.")
    if np.array_equal(first.values, second.values):
        raise InputError(f"{half1} and {half2} are the same map, so their FSC says nothing. Give both halves.")
    return first, second


def _placements(path: Path, density: Map) -> list[Real]:
    """A map lies centre on centre. A model lies either at its coordinates in the map, or about the map's centre."""
    box, pixel = density.box, density.pixel_angstroms
    if not is_model(path):
        return [fitted_map(path, box, pixel)]
    atoms = read_atoms(path)
    centres = np.add(density.origin_angstroms, box // 2 * pixel), natural_centre(atoms)
    return [density_of(atoms, centre, box, pixel, bfactor_angstroms2=0) for centre in centres]
