"""Each job's peak memory against the least budget that it accepts. No ratio may pass 1.

python benchmarks/memory.py [BOX] [PARTICLES]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import PROGRAMS, command, figures, made_up


def main(box=160, count=1500):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        star, truth, diameter = made_up(folder / "data", box, count, snr=0.5)
        shape = "--sym", "C3", "--diameter", diameter
        for job, *options in [
            ("reconstruct", *shape),
            ("refine", "--ref", truth, *shape),
            ("classify2d", "-k", 10, "--diameter", diameter),
            ("classify3d", "--ref", truth, "-k", 3, *shape),
            ("abinitio", *shape),
            ("variability", *shape),
        ]:
            words = [job, star, *options]
            refused = [PROGRAMS / "frazil", *map(str, words), "--memory", "1M", "-o", folder / "refused"]
            needed = float(
                re.search(r"needs ([\d.]+) GiB", subprocess.run(refused, capture_output=True, text=True).stderr)[1]
            )
            summary = command(*words, "--memory", needed + 0.02, out=folder / job)
            print(
                f"{job}: {summary['peak_bytes'] / 2**30 / (needed + 0.02):.2f} of its budget, {figures(summary)}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
