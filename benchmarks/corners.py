"""Every particle job, at sizes and settings far from the usual ones.

    python benchmarks/corners.py [PART OF A NAME]...

A job is timed as a command, and then as a function in a process that has run it before.
"""

import sys
import tempfile
from pathlib import Path

from measuring import command, figures, made_up

import frazil

# Box, particles, symmetry, SNR as `made_up` takes it, and the share of top views.
SETS = {
    "tiny": (48, 500, "C1", 0.1, 0),
    "usual": (96, 3000, "C3", 0.05, 0),
    "icosahedral": (128, 1000, "I", 0.2, 0),
    "faint": (64, 4000, "C3", 0.012, 0),
    "top views": (64, 3000, "C3", 0.05, 0.7),
    "many": (64, 100_000, "C3", 0.05, 0),
    "wide": (400, 1000, "C3", 0.1, 0),
}
JOBS = {
    "tiny": ["reconstruct", "refine", "classify2d 2", "classify3d 2", "abinitio", "variability"],
    "usual": ["reconstruct", "refine", "classify2d 30", "classify2d 200", "classify3d 8", "abinitio", "variability"],
    "icosahedral": ["refine", "abinitio", "variability"],
    "faint": ["refine"],
    "top views": ["refine"],
    "many": ["refine", "classify2d 50", "classify3d 3", "variability"],
    "wide": ["reconstruct", "refine", "classify2d 10", "variability"],
}
_LONGEST_REPEATED_SECONDS = 12


def main(wanted):
    for name, (box, count, symmetry, snr, top_views) in SETS.items():
        if not (jobs := [job for job in JOBS[name] if not wanted or any(part in f"{name} {job}" for part in wanted)]):
            continue
        with tempfile.TemporaryDirectory() as place:
            star, truth, diameter = made_up(Path(place, "data"), box, count, symmetry, snr, top_views)
            for job, _, k in (entry.partition(" ") for entry in jobs):
                options = {"diameter": diameter} | ({"k": int(k)} if k else {})
                options |= {} if job == "classify2d" else {"sym": symmetry}
                options |= {"ref": truth} if job in ("refine", "classify3d") else {}
                flags = [word for key, value in options.items() for word in ("-" * min(len(key), 2) + key, value)]
                summary, again = command(job, star, *flags, out=Path(place, "job")), ""
                if summary["wall_seconds"] < _LONGEST_REPEATED_SECONDS:
                    for _ in range(2):
                        result = getattr(frazil, job)(star, **options, out=Path(place, "job"), overwrite=True)
                    again = f" As a function: {result.summary['seconds']:.1f} s."
                stages = {
                    stage: round(s) for stage, s in summary["stage_seconds"].items() if s > 0.1 * summary["seconds"]
                }
                print(
                    f"{name}, {job} {k}: {figures(summary)}{again} {len(summary.get('rounds', []))} rounds, {stages}",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
