"""Images made from closed forms, with every effect of the optics table, must give back their map."""

import shutil
import subprocess

import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from helpers import ANGLES, ORIGINS, correlation, gaussians, rewrite
from scipy import ndimage
from scipy.spatial.transform import Rotation

import frazil

BOX, PIXEL, DEVIATION_ANGSTROMS, WAVELENGTH = 48, 1.5, 1.6, 0.0196876
CENTRES = np.random.default_rng(0).uniform(-13, 13, (25, 3))
TRUTH = gaussians(CENTRES / PIXEL, DEVIATION_ANGSTROMS / PIXEL, BOX)
EFFECTS = {
    "beam tilt": {"rlnBeamTiltX": 8.0, "rlnBeamTiltY": -5.0},
    "odd Zernike": {"rlnOddZernike": "[3,-2,150,-4,5,-200]"},
    "even Zernike": {"rlnEvenZernike": "[0.3,25,-9,-30,500,0,0,0,-700]"},
    "magnification": {"rlnMagMat00": 1.08, "rlnMagMat01": 0.07, "rlnMagMat10": -0.03, "rlnMagMat11": 0.94},
    "phase flipping": {"rlnCtfDataArePhaseFlipped": 1},
    "premultiplication": {"rlnCtfDataAreCtfPremultiplied": 1},
}


def stack_of(rows, optics):
    box, pixel = optics["rlnImageSize"], optics["rlnImagePixelSize"]
    ky, kx = np.meshgrid(*[np.fft.fftfreq(box, pixel)] * 2, indexing="ij")
    m00, m01, m10, m11 = (
        optics.get(f"rlnMagMat{at}", value) for at, value in zip(("00", "01", "10", "11"), (1, 0, 0, 1), strict=True)
    )
    x, y = m00 * kx + m01 * ky, m10 * kx + m11 * ky
    s, angle = np.hypot(x, y), np.arctan2(y, x)
    odd_terms = [y, x, s**3 * np.sin(3 * angle), (3 * s**2 - 2) * y, (3 * s**2 - 2) * x, s**3 * np.cos(3 * angle)]
    even_terms = [1, 2 * x * y, 2 * s**2 - 1, x**2 - y**2, s**4 * np.sin(4 * angle), 0, 0, 0, s**4 * np.cos(4 * angle)]
    odd, even = (
        sum(float(value) * term for value, term in zip(optics.get(label, "[0]")[1:-1].split(","), terms, strict=False))
        for label, terms in (("rlnOddZernike", odd_terms), ("rlnEvenZernike", even_terms))
    )
    tilt = (x * optics.get("rlnBeamTiltX", 0) + y * optics.get("rlnBeamTiltY", 0)) / 1e3
    phase = odd - 2 * np.pi * 2.7e7 * WAVELENGTH**2 * s**2 * tilt
    images = []
    for row in rows.itertuples():
        px, py, _ = (
            Rotation.from_euler("ZYZ", [row.rlnAngleRot, row.rlnAngleTilt, row.rlnAnglePsi], True)
            .inv()
            .apply(CENTRES)
            .T
        )
        # The sum of exp(-2πi (x px + y py)) over the centres, as a product of its factors along ky and kx.
        signal = np.exp(-2j * np.pi * ky[:, :1] * (m01 * px + m11 * py)) @ np.exp(
            -2j * np.pi * kx[:1] * (m00 * px + m10 * py)[:, None]
        )
        signal *= np.exp(
            -2 * (np.pi * DEVIATION_ANGSTROMS * s) ** 2
            + 1j * phase
            + 2j * np.pi * (kx * row.rlnOriginXAngst + ky * row.rlnOriginYAngst)
        )
        ctf = np.sin(
            np.pi * WAVELENGTH * s**2 * (row.rlnDefocusU - 2.7e7 * WAVELENGTH**2 * s**2 / 2) + np.arcsin(0.1) - even
        )
        ctf = (
            np.abs(ctf)
            if "rlnCtfDataArePhaseFlipped" in optics
            else ctf**2
            if "rlnCtfDataAreCtfPremultiplied" in optics
            else ctf
        )
        images.append(np.fft.fftshift(np.fft.ifft2(signal * ctf).real) * (PIXEL / pixel) ** 2)
    return np.array(images, "f4")


def write_set(folder, groups, count=400):
    rng, tables, optics = np.random.default_rng(1), [], []
    for number, more in enumerate(groups, 1):
        optics.append(
            {
                "rlnOpticsGroup": number,
                "rlnOpticsGroupName": f"g{number}",
                "rlnVoltage": 300.0,
                "rlnSphericalAberration": 2.7,
                "rlnAmplitudeContrast": 0.1,
                "rlnImageDimensionality": 2,
                "rlnImageSize": BOX,
                "rlnImagePixelSize": PIXEL,
            }
            | more
        )
        size, defocus = count // len(groups), rng.uniform(1500, 4000, count // len(groups))
        rows = pd.DataFrame(
            np.hstack([Rotation.random(size, rng=rng).as_euler("ZYZ", True), rng.normal(0, 3, (size, 2))]),
            columns=ANGLES + ORIGINS,
        )
        names = [f"{row + 1}@group{number}.mrcs" for row in range(size)]
        tables.append(
            rows.assign(
                rlnImageName=names, rlnOpticsGroup=number, rlnDefocusU=defocus, rlnDefocusV=defocus, rlnDefocusAngle=0.0
            )
        )
        mrcfile.write(folder / f"group{number}.mrcs", stack_of(tables[-1], optics[-1]))
    starfile.write({"optics": pd.DataFrame(optics), "particles": pd.concat(tables)}, folder / "set.star")
    return folder / "set.star"


@pytest.mark.parametrize("name", EFFECTS)
def test_each_effect_is_modelled_and_matters(tmp_path, name):
    star = write_set(tmp_path, [EFFECTS[name]])
    assert correlation(frazil.reconstruct(star, out=tmp_path / "job") / "map.mrc", TRUTH) > 0.995

    def without_effect(_, optics):
        for label in EFFECTS[name]:
            del optics[label]

    ignored = rewrite(star, tmp_path / "ignored.star", without_effect)
    assert correlation(frazil.reconstruct(ignored, out=tmp_path / "ignored") / "map.mrc", TRUTH) < 0.99


def test_groups_of_other_boxes_and_pixels_come_to_one_grid(tmp_path):
    others = [{"rlnImageSize": box, "rlnImagePixelSize": pixel} for box, pixel in ((75, 1.2), (36, 1.9))]
    job = frazil.reconstruct(write_set(tmp_path, [{}, *others], count=600), out=tmp_path / "job")
    assert correlation(job / "map.mrc", TRUTH) > 0.995


@pytest.mark.skipif(not shutil.which("relion_reconstruct"), reason="needs RELION")
def test_relion_reads_our_poses_and_makes_our_map(tmp_path):
    slight_magnification = {"rlnMagMat00": 1.01, "rlnMagMat01": 0.006, "rlnMagMat10": 0.004, "rlnMagMat11": 0.99}
    effects = EFFECTS["odd Zernike"] | EFFECTS["even Zernike"]
    star = write_set(tmp_path, [effects | slight_magnification], count=800)
    with mrcfile.open(tmp_path / "group1.mrcs", "r+") as stack:
        stack.data[:] = stack.data / stack.data.std() + np.random.default_rng(0).standard_normal(stack.data.shape)
    job = frazil.refine(star, local=True, initial_resolution=10, out=tmp_path / "job")
    arguments = ["--i", "job/particles.star", "--o", "relion.mrc", "--ctf"]
    subprocess.run(["relion_reconstruct", *arguments], cwd=tmp_path, check=True, capture_output=True)

    theirs, ours, true = (
        ndimage.gaussian_filter(values, 0.7)
        for values in (mrcfile.read(tmp_path / "relion.mrc"), mrcfile.read(job / "map.mrc"), TRUTH)
    )
    assert correlation(theirs, ours) > 0.97
    assert correlation(theirs, true) > 0.95
