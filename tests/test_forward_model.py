import mrcfile
import numpy as np
import pytest
from helpers import correlation, gaussians, specimen
from scipy.spatial.transform import Rotation

from frazil.data import Ctf, InputError, Map
from frazil.formats.particles import particles_of, read_columns
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.ctf import ctf_terms, ctf_values
from frazil.imaging.observations import Observations
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array, stepped
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import point_group
from frazil.maps.resample import resize


def project(values, poses):
    plane = full_plane(values.shape[-1])
    return plane.images(Projector(values[None]).slices(poses, plane) * plane.shift_factors(-poses["shift"]))


def complex_noise(rng, *shape):
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


@pytest.mark.parametrize("box", [40, 41])
def test_gaussians_project_to_gaussians(rng, box):
    centres, turns, origins = rng.uniform(-6, 6, (5, 3)), Rotation.random(6, rng=rng), rng.uniform(-3, 3, (6, 2))
    images = project(gaussians(centres, 1.5, box), pose_array(turns.as_matrix(), origins / box))
    for image, turn, origin in zip(images, turns, origins, strict=True):
        expected = gaussians(turn.inv().apply(centres)[:, :2] - origin, 1.5, box)
        assert np.abs(image - expected).max() < 0.01 * expected.max()


def test_a_flat_map_turns_in_its_plane(rng):
    centres, turn = rng.uniform(-6, 6, (5, 2)), Rotation.from_euler("z", [[50]], degrees=True).as_matrix()
    expected = gaussians(centres @ turn[0, :2, :2], 1.5, 32)
    assert (
        np.abs(project(gaussians(centres, 1.5, 32)[None], pose_array(turn))[0] - expected).max()
        < 0.015 * expected.max()
    )


@pytest.mark.parametrize("shape", [(24, 24, 24), (25, 25, 25), (1, 24, 24)])
def test_backprojection_is_the_adjoint_of_projection(rng, shape):
    values, plane = rng.standard_normal(shape, np.float32), full_plane(shape[-1])
    turns = Rotation.from_euler("z", rng.uniform(0, 7, (9, 1))) if shape[0] == 1 else Rotation.random(9, rng=rng)
    poses = pose_array(turns.as_matrix(), rng.uniform(-0.1, 0.1, (9, 2)))
    poses["weight"] = rng.random(9)
    images = Observations(plane, complex_noise(rng, 9, len(plane)), rng.standard_normal((9, len(plane)), np.float32))
    projector = Projector(values[None])
    predicted = images.transfer * projector.slices(poses, plane) * plane.shift_factors(-poses["shift"])
    back = Backprojection(projector.grid, plane.last_shell, 1, 1)
    back.add([(0, images, poses)])
    spread = back.sums[0, 0, ..., 0] + 1j * back.sums[0, 0, ..., 1]
    forward = np.vdot(predicted * poses["weight"][:, None], images.spectra).real
    assert np.vdot(projector.volumes[0], spread).real == pytest.approx(forward, rel=1e-3)
    assert back.sums[..., 2].sum() == pytest.approx((poses["weight"][:, None] * images.transfer**2).sum(), rel=1e-4)


def test_gradient_and_curvature_match_finite_differences(rng):
    plane, projector = full_plane(40).up_to(12), Projector(specimen()[None], oversampling=4)
    pose = pose_array(Rotation.random(1, rng=rng).as_matrix(), np.array([0.02, -0.03]))
    transfer = rng.uniform(-1, 1, (1, len(plane))).astype("f4") / np.float32(1e3)

    def predicted(poses):
        return transfer * projector.slices(poses, plane) * plane.shift_factors(-poses["shift"])

    seen = predicted(stepped(pose, np.array([[0.03, -0.04, 0.05, 0.004, -0.003]])))
    fit = projector.compare(pose, Observations(plane, seen, transfer), plane)
    jacobian = (
        predicted(stepped(pose.repeat(5), 1e-3 * np.eye(5))) - predicted(stepped(pose.repeat(5), -1e-3 * np.eye(5)))
    ) / 2e-3
    curvature, residual = (jacobian.conj() @ jacobian.T).real, (seen - predicted(pose))[0]
    scale = np.sqrt(np.diag(curvature))
    assert fit.log_likelihood[0] == pytest.approx(
        (np.vdot(seen, seen) - np.vdot(residual, residual)).real / 2, rel=1e-4
    )
    assert fit.gradient[0] / scale == pytest.approx((jacobian.conj() @ residual).real / scale, rel=0.03)
    assert np.abs((fit.curvature[0] - curvature) / np.outer(scale, scale)).max() < 0.02


def test_ctf_follows_its_formula():
    plane, box_angstroms = full_plane(200), 220.0
    u, v, angle, kilovolts, cs, contrast, phase, bfactor, scale = 21000, 23500, 35, 200, 2.0, 0.07, 40, 30, 0.8
    ctf = Ctf(*np.array([[u, v, angle, kilovolts, cs, contrast, phase, bfactor, scale]]).T)
    wavelength = 0.0250793  # Of 200 kV electrons, in Å.
    s2 = (plane.kx.astype(float) ** 2 + plane.ky**2) / box_angstroms**2
    defocus = (u + v) / 2 + (u - v) / 2 * np.cos(2 * (np.arctan2(plane.ky, plane.kx) - np.radians(angle)))
    chi = np.pi * wavelength * defocus * s2 - np.pi / 2 * cs * 1e7 * wavelength**3 * s2**2 + np.radians(phase)
    expected = scale * np.exp(-bfactor * s2 / 4) * (np.sqrt(1 - contrast**2) * np.sin(chi) + contrast * np.cos(chi))
    assert np.abs(ctf_values(ctf_terms(ctf, 1, box_angstroms), plane)[0] - expected).max() < 0.01


@pytest.mark.parametrize(
    ("name", "order", "axes"),
    [
        ("c1", 1, []),
        ("C7", 7, [(7, 0, 0, 1)]),
        ("D3", 6, [(3, 0, 0, 1), (2, 1, 0, 0)]),
        ("T", 12, [(3, 0, 0, 1), (2, 0, 0.816496, 0.577350)]),
        ("O", 24, [(4, 0, 1, 0), (3, 0.577350, 0.577350, 0.577350)]),
        ("I1", 60, [(2, 0, 1, 0), (5, 0.850651, 0, -0.525731)]),
        ("I", 60, [(2, 0, 1, 0), (5, 0.525731, 0, 0.850651)]),
        ("I3", 60, [(5, 0, 0, 1), (2, -0.525731, 0, 0.850651)]),
        ("I4", 60, [(5, 0, 0, 1), (2, 0.525731, 0, 0.850651)]),
    ],
)
def test_point_groups_have_relions_axes(name, order, axes):
    group = point_group(name)
    assert len(group) == order
    for fold, *axis in axes:
        turn = Rotation.from_rotvec(np.multiply(axis, 2 * np.pi / fold)).as_matrix()
        assert np.abs(group.rotations - turn).max(axis=(1, 2)).min() < 1e-4


@pytest.mark.parametrize("name", ["", "C0", "D", "I5", "C2v", "C9999"])
def test_unknown_symmetries_are_refused(name):
    with pytest.raises(InputError, match="Unknown symmetry"):
        point_group(name)


@pytest.mark.parametrize("name", ["C1", "C5", "D7", "T", "O", "I1", "I3"])
def test_exact_projections_reconstruct_their_map(rng, name):
    group, plane = point_group(name), full_plane(32)
    centres = (rng.uniform(-6, 6, (2, 3)) @ group.rotations).reshape(-1, 3)
    turns = Rotation.random(20 + 900 // len(group), rng=rng)
    images = np.stack([gaussians(turn.inv().apply(centres)[:, :2], 1.3, 32) for turn in turns])
    transfer = np.ones((len(images), len(plane)), "f4")
    back = Backprojection(Projector(np.zeros((1, 32, 32, 32), "f4")).grid, plane.last_shell, 1, 1)
    back.add([(0, Observations(plane, plane.transform(images), transfer), pose_array(turns.as_matrix()))])
    back.complete(group)
    expected = gaussians(centres, 1.3, 32)
    found = back.solve(0, np.ones((1, 17)), np.zeros(17))
    assert correlation(found, expected) > 0.995
    assert np.vdot(found, expected) / np.vdot(expected, expected) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("name", ["64_centered", "64_shifted", "65_centered", "65_shifted"])
def test_relions_own_projections_are_reproduced(shared, name):
    folder = shared / "formats/sets/projections"
    particles = particles_of(read_columns(folder / f"rln_proj_{name}.star", ctf="none"))
    values = resize(Map(mrcfile.read(folder / "clean70SRibosome_vol_65p.mrc"), 1).values, particles.box)
    # At an odd box, RELION's particles lie one pixel further in x and y.
    origins = particles.poses.origins_angstroms / particles.pixel_angstroms - particles.box % 2
    ours = project(values, pose_array(particles.poses.rotations, origins / particles.box))
    for image, theirs in zip(ours, particles.images.read(np.arange(4)), strict=True):
        assert correlation(image, theirs) > 0.995
