import mrcfile
import numpy as np
import pytest
from helpers import PIXEL, correlation, rewrite, rows_of, specimen

import frazil
from frazil.data import Map
from frazil.formats.mrc import write_map


def test_snr_and_noise_colour_are_as_asked(truth, tmp_path):
    def stack(name, **options):
        return mrcfile.read(frazil.simulate(truth, n=300, out=tmp_path / name, **options) / "particles.mrcs")

    noise = stack("noise", snr=1e-12)
    assert noise.var() == pytest.approx(1, rel=0.02)
    assert (stack("signal", snr=0.3) - noise).var() == pytest.approx(0.3, rel=0.05)
    for images, ratio in ((noise, 2.9), (stack("white", snr=1e-12, noise="white"), 1)):
        power = (np.abs(np.fft.rfft2(images)) ** 2).mean(axis=0)
        assert power[:2, 1:3].mean() / power[15:25, 15:20].mean() == pytest.approx(
            ratio * (1 if ratio == 1 else 1.05), rel=0.15
        )


def test_each_state_is_in_its_own_particles(truth, tmp_path):
    write_map(tmp_path / "other.mrc", Map(specimen(seed=5), PIXEL))
    job = frazil.simulate(truth, tmp_path / "other.mrc", n=900, snr=5, shares=[2, 1], out=tmp_path / "images")
    assert (rows_of(job / "particles.star")["rlnClassNumber"] == 2).mean() == pytest.approx(1 / 3, abs=0.05)
    star = rewrite(job / "particles.star", tmp_path / "second.star", lambda rows, _: rows[rows["rlnClassNumber"] == 2])
    second = frazil.reconstruct(star, out=tmp_path / "second") / "map.mrc"
    assert correlation(second, tmp_path / "other.mrc") > 0.97 > correlation(second, truth) + 0.1


def test_a_model_anywhere_in_space_is_centred(tmp_path):
    lines = [
        f"ATOM  {n:5d}  CA  ALA A{n:4d}    {500 + 4 * n:8.3f} 300.000 -90.000  1.00  0.00           C"
        for n in range(11)
    ]
    (tmp_path / "rod.pdb").write_text("\n".join(lines))
    values = mrcfile.read(frazil.simulate(tmp_path / "rod.pdb", n=3, out=tmp_path / "job") / "state001.mrc")
    box, dense = len(values), np.argwhere(values > values.max() / 2)
    assert dense.mean(axis=0) == pytest.approx(box // 2, abs=0.1)
    assert np.ptp(dense[:, 2]) == pytest.approx(21, abs=2)
