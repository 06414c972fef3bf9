"""`frazil variability` on symmetric particles: one state, a subunit that comes and goes, and symmetric states.

uv run python benchmarks/variability_symmetry.py [PART OF A NAME]...
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from blob_phantoms import blobs, particles

import frazil
from frazil.imaging.symmetry import point_group

BOX, WIDTH_ANGSTROMS = 48, 5.5
# Group, particles, what varies, and SNR.
CASES = [
    ("D7", 2000, "nothing", 0.3),
    *(("D7", 2000, "one subunit", snr) for snr in (1.0, 0.15, 0.08, 0.05)),
    ("D7", 2000, "all subunits", 0.1),
    ("I", 1000, "nothing", 3.0),
    *(("I", 1000, "one subunit", snr) for snr in (3.0, 1.2, 0.7)),
]


def phantom(group: str, varying: str) -> tuple[list[np.ndarray], np.ndarray]:
    """The states, and volumes that span all that changes. Each subunit is three domains."""
    rng, turns = np.random.default_rng(0), point_group(group).rotations
    domains = np.array([[62.0, 12, 28], [40, 14, 58], [70, 36, 8]])[:, None] + rng.normal(0, 6, (3, 6, 3))
    parts = np.array([[blobs(domain @ turn.T, WIDTH_ANGSTROMS, BOX) for turn in turns] for domain in domains])
    whole, subunits, rings = parts.sum(axis=(0, 1)), parts.sum(axis=0), parts.sum(axis=1)
    return {
        "nothing": ([whole], subunits),
        "one subunit": ([whole, whole - subunits[0]], subunits),
        "all subunits": ([whole, whole - 0.5 * rings[0], whole - 0.5 * rings[1]], rings[:2]),
    }[varying]


def main(wanted: list[str]) -> None:
    for group, count, varying, snr in CASES:
        name = f"{group}, {varying}, SNR {snr}"
        if wanted and not any(part in name for part in wanted):
            continue
        states, changes = phantom(group, varying)
        with tempfile.TemporaryDirectory() as folder:
            star, started = particles(states, count, snr, Path(folder)), time.process_time()
            result = frazil.variability(star, sym=group, out=Path(folder, "found"))
            seconds, found = time.process_time() - started, np.array([m.values.ravel() for m in result.eigenvolumes])
        span = np.linalg.qr(changes.reshape(len(changes), -1).T)[0]
        real = np.square(found @ span).sum() / np.square(found).sum()
        print(f"{name}: {seconds:.1f} CPU seconds. {result.summary['verdict']} {real:.0%} of the eigenvolumes is real.")
        print("  candidates", np.round(result.summary["candidate_snr"], 2).tolist(), flush=True)
        print("  edges", np.round(result.summary["noise_edge_snr"], 2).tolist(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
