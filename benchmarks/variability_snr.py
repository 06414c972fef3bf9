"""Singer and Katsevich's two-class, three-class and continuous experiments, at falling SNR.

uv run --with matplotlib python benchmarks/variability_snr.py histograms.png
"""

import sys
import tempfile
from pathlib import Path

import blob_phantoms
import mrcfile
import numpy as np
import starfile
from matplotlib.figure import Figure

import frazil

BOX, PARTICLES = 32, 10_000
SNRS = (1, 0.3, 0.1, 0.05, 0.03, 0.01)
EXPERIMENTS = {
    "two classes": (blob_phantoms.states(2, BOX), 1),
    "three classes": (blob_phantoms.states(3, BOX), 2),
    "continuous": (blob_phantoms.motion(21, BOX), 1),
}
# The greatest eigenvalues of two draws of the noise differ by a few percent.
CLEAR_OF_BULK = 1.15


def captured(maps: list[np.ndarray], result: Path, rank: int) -> float:
    """The share of the true variance in the span of the leading eigenvolumes."""
    changes = (maps - np.mean(maps, axis=0)).reshape(len(maps), -1)
    found = np.array([mrcfile.read(path).ravel() for path in sorted(result.glob("eigen*.mrc"))[:rank]])
    return np.square(changes @ np.linalg.qr(found.T)[0]).sum() / np.square(changes).sum()


def agreement(name: str, star: Path, result: Path) -> float:
    """The share of particles in the right class, or the first coordinate's correlation with the motion."""
    truth, found = (starfile.read(path)["particles"]["rlnClassNumber"] for path in (star, result / "particles.star"))
    if name == "continuous":
        return abs(np.corrcoef(truth, np.load(result / "coordinates.npy")[:, 0])[0, 1])
    return sum(np.bincount(truth[found == number]).max() for number in set(found)) / len(truth)


def main(picture: str) -> None:
    figure = Figure((12, 5), layout="constrained")
    panels = figure.subplots(len(EXPERIMENTS), len(SNRS), sharey=True, subplot_kw={"yscale": "log"})
    print(
        "| experiment | SNR | clear of the bulk | rank | classes | variance captured | agreement |\n" + "|---" * 7 + "|"
    )
    for (name, (maps, rank)), row in zip(EXPERIMENTS.items(), panels, strict=True):
        for snr, axes in zip(SNRS, row, strict=True):
            with tempfile.TemporaryDirectory() as folder:
                star = blob_phantoms.particles(maps, PARTICLES, snr, Path(folder))
                result = frazil.variability(star, out=Path(folder) / "found")
                scores = captured(maps, result.folder, rank), agreement(name, star, result.folder)
            summary = result.summary
            eigenvalues, edge = np.array(summary["low_resolution_snr"]), summary["low_resolution_noise_edge_snr"]
            counts = np.sum(eigenvalues > CLEAR_OF_BULK * edge), summary["rank"], summary["classes"]
            print(f"| {name}", snr, *counts, *(f"{score:.2f}" for score in scores), sep=" | ", end=" |\n", flush=True)
            axes.hist(eigenvalues, 50)
            axes.axvline(edge, color="black", linewidth=0.6)
            axes.set_title(f"{name}, SNR {snr}", fontsize=9)
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(sys.argv[1])
