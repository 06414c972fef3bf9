"""`frazil check-gpu`."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from frazil.bayes.abinitio import pose_agreement
from frazil.data import InputError, Map
from frazil.imaging.symmetry import point_group
from frazil.jobs.abinitio import abinitio
from frazil.jobs.classify2d import classify2d
from frazil.jobs.classify3d import classify3d
from frazil.jobs.folder import running
from frazil.jobs.options import OnProgress, Out, Overwrite, Seed, require
from frazil.jobs.reconstruct import reconstruct
from frazil.jobs.refine import refine
from frazil.jobs.resources import using
from frazil.jobs.results import Result
from frazil.jobs.simulate import simulate
from frazil.jobs.variability import FEWEST_PARTICLES, variability
from frazil.maps.atoms import density_of
from frazil.maps.specimen import ring_with_arms

_SYMMETRY, _BOX_ANGSTROMS, _SIGNAL_PER_IMAGE = "C3", 192.0, 700.0
_POSES_COMPARED = 500

log = logging.getLogger(__name__)


def _maps_agree(first: Any, second: Any) -> float:
    return float(np.corrcoef(first.map.values.ravel(), second.map.values.ravel())[0, 1])


def _classes_agree(first: Any, second: Any) -> float:
    """The share of particles that stay together with most of their class, whichever way round is worse."""
    table = np.zeros((first.class_numbers.max() + 1, second.class_numbers.max() + 1))
    np.add.at(table, (first.class_numbers, second.class_numbers), 1)
    return float(min(table.max(axis=0).sum(), table.max(axis=1).sum()) / table.sum())


def _poses_agree(first: Any, second: Any) -> float:
    return pose_agreement(*(result.particles.poses.rotations[:_POSES_COMPARED] for result in (first, second)))


def _detail_agrees(first: Any, second: Any) -> float:
    """2D classes cut a continuum of views at arbitrary places, so only their sharpness can be compared."""
    tables = first.summary["class_table"], second.summary["class_table"]
    means = [sum(row["particles"] / (row["resolution_angstroms"] or np.inf) for row in table) for table in tables]
    return min(means) / max(means)


# Rounding differs between the devices, and iteration spreads that as another seed would.
_CHECKS: dict[str, tuple[Callable[..., Result], dict[str, Any], Callable[[Any, Any], float], float]] = {
    "reconstruct": (reconstruct, {"sym": _SYMMETRY}, _maps_agree, 0.9999),
    "refine": (refine, {"sym": _SYMMETRY, "ref": None}, _maps_agree, 0.97),
    "classify2d": (classify2d, {"k": 10}, _detail_agrees, 0.9),
    "abinitio": (abinitio, {"sym": _SYMMETRY}, _poses_agree, 0.8),
    "classify3d": (classify3d, {"sym": _SYMMETRY, "ref": None, "k": 2}, _classes_agree, 0.95),
    "variability": (variability, {}, _classes_agree, 0.95),
}


def check_gpu(
    *,
    n: Annotated[int, Parameter(name="-n")] = 10_000,
    box: int = 128,
    jobs: str = ",".join(_CHECKS),
    gpu_only: bool = False,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
) -> Result:
    """Run every particle job on the GPU and on the CPU, and compare them.

    The times of a first run include compiling.

    Parameters
    ----------
    n
        The number of made-up particles. They are kept in the job's folder while it runs.
    box
        Their width in pixels.
    jobs
        Which jobs to run, with commas between them.
    gpu_only
        Only time the GPU, for sizes that would take the CPU too long.
    """
    with running("check-gpu", locals()) as job:
        names = jobs.replace(",", " ").split()
        require(bool(names) and set(names) <= set(_CHECKS), "jobs", jobs, f"some of {', '.join(_CHECKS)}")
        require(n >= 2 * FEWEST_PARTICLES, "n", n, f"{2 * FEWEST_PARTICLES} or more")
        require(32 <= box <= 512, "box", box, "from 32 to 512")
        with using({"device": "cuda"}):
            job.claim([], [])
        pixel, rows = _BOX_ANGSTROMS / box, {}
        states = ring_with_arms(point_group(_SYMMETRY), np.random.default_rng(0))
        maps = [Map(density_of(atoms, np.zeros(3), box, pixel, 40 + 40 * pixel**2), pixel) for atoms in states]
        with tempfile.TemporaryDirectory(dir=job.folder) as folder:
            images = simulate(*maps, n=n, snr=_SIGNAL_PER_IMAGE / box**2, seed=seed, out=Path(folder, "images"))
            for name in names:
                function, options, agreement, least = _CHECKS[name]
                options = options | ({"ref": images / "state001.mrc"} if "ref" in options else {})
                results = {}
                for device in ("cuda", "cpu")[: 2 - gpu_only]:
                    place = Path(folder, f"{name}-{device}")
                    results[device] = function(
                        images / "particles.star", **options, device=device, seed=seed, out=place
                    )
                rows[name] = {f"{device}_seconds": result.summary["seconds"] for device, result in results.items()}
                if not gpu_only:
                    rows[name] |= {"agreement": (alike := agreement(*results.values())), "passed": alike >= least}
                log.info("%s", _line(name, rows[name]))
        failed = [name for name, row in rows.items() if not row.get("passed", True)]
        gpu_name = results["cuda"].summary["device"]
        opening = (
            "Nothing was compared" if gpu_only else "The GPU is wrong" if failed else "The GPU agrees with the CPU"
        )
        verdict = " ".join([f"{opening} ({gpu_name}).", *(_line(*row) for row in rows.items())])
        result = job.finish(verdict, {"device": gpu_name, "jobs": rows}, [])
    if failed:
        raise InputError(f"{verdict} Use --device cpu for {', '.join(failed)}, and report this.")
    return result


def _line(name: str, row: dict[str, Any]) -> str:
    against = " against {cpu_seconds:.1f} s, agreement {agreement:.4f}".format(**row) if "agreement" in row else ""
    return f"{name}: {row['cuda_seconds']:.1f} s{against}."
