"""Threads and memory: a job stays within what it is given, and its result does not depend on that."""

import os
import re
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import BOX, PIXEL, correlation
from threadpoolctl import threadpool_info

import frazil
from frazil.compute import machine
from frazil.compute.dice import Dice
from frazil.formats.particles import read_particles
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.reading import read_spectra
from frazil.imaging.store import Allowance
from frazil.jobs import particle_files
from frazil.jobs.budget import plan_memory

MIB = 2**20


def free_disk(monkeypatch, count_bytes):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=count_bytes))


def test_memory_scratch_and_stacks_all_give_the_same_images(simulated, monkeypatch, rng):
    particles, rows = read_particles(simulated / "particles.star"), rng.permutation(600)[:50]
    whole = read_spectra(particles, Allowance())
    free_disk(monkeypatch, 600 * 8 * 700)
    tiered = read_spectra(particles, Allowance(cache_bytes=600 * 8 * 100))
    assert len(whole.plane.up_to(5)) < tiered.store.near_pixels < len(whole.plane.up_to(12)) < tiered.store.filed_pixels
    assert tiered.store.filed_pixels < len(whole.plane)
    noise, scales = np.ones_like(whole.group_power), np.ones(len(whole.group_power))
    for shell in (5, 12, 20):
        first, second = (spectra.observe(rows, shell, noise, scales).spectra for spectra in (whole, tiered))
        assert (first == second).all()


def test_a_quota_on_the_scratch_disk_only_costs_time(simulated, monkeypatch):
    particles, rows, room = read_particles(simulated / "particles.star"), np.arange(600), iter(range(300))
    whole, write = read_spectra(particles, Allowance()), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *arguments: 0 if next(room, None) is None else write(*arguments))
    streamed = read_spectra(particles, Allowance(cache_bytes=0))
    noise, scales = np.ones_like(whole.group_power), np.ones(len(whole.group_power))
    assert (streamed.observe(rows, 20, noise, scales).spectra == whole.observe(rows, 20, noise, scales).spectra).all()


def test_streaming_in_small_batches_on_three_threads_gives_the_same_map(truth, simulated, tmp_path, monkeypatch):
    def refine(name, threads, **changes):
        monkeypatch.setattr(particle_files, "plan_memory", lambda *given: replace(plan_memory(*given), **changes))
        job = frazil.refine(simulated / "particles.star", ref=truth, local=True, threads=threads, out=tmp_path / name)
        return frazil.read_map(job / "half1.mrc").values

    free_disk(monkeypatch, 600 * 8 * 700)
    in_memory = refine("in memory", 1)
    assert (refine("streamed", 3, cache_bytes=600 * 8 * 100) == in_memory).all()
    # Sums are then rounded in another order, and iteration spreads that.
    assert correlation(refine("small", 2, batch_pixels=2**13, batches_at_once=2), in_memory) > 0.99


def test_a_job_that_cannot_fit_is_refused_with_settings_that_do(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "bytes_in_use", lambda: 300 * MIB)
    star = simulated / "particles.star"
    with monkeypatch.context() as patch, pytest.raises(frazil.InputError, match="would fit") as refusal:
        patch.setattr(particle_files, "screen", None)
        frazil.reconstruct(star, memory="700M", threads=32, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    memory, threads = re.search(r"--memory (\w+).*--threads (\d+)", str(refusal.value)).groups()
    frazil.reconstruct(star, memory=memory, threads=32, out=tmp_path / "more memory")
    frazil.reconstruct(star, memory="700M", threads=int(threads), out=tmp_path / "fewer threads")
    with pytest.raises(frazil.InputError, match="would fit"):
        frazil.reconstruct(
            star, diameter=BOX * PIXEL, memory="700M", threads=int(threads) + 1, out=tmp_path / "refused"
        )


def test_without_a_diameter_only_a_particle_that_is_too_wide_is_refused(truth, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "bytes_in_use", lambda: 300 * MIB)
    narrow, wide = (
        frazil.simulate(truth, n=200, snr=1, box=96, pixel_size=pixel, out=tmp_path / str(pixel)) / "particles.star"
        for pixel in (4, 1.5)
    )
    with pytest.raises(frazil.InputError, match="would fit") as refusal:
        frazil.reconstruct(narrow, diameter=96 * 4, memory="1M", out=tmp_path / "refused")
    too_little = float(re.search(r"needs ([\d.]+) GiB", str(refusal.value))[1]) - 0.03
    assert frazil.reconstruct(narrow, memory=too_little, out=tmp_path / "narrow").resolution_angstroms < 12
    with pytest.raises(frazil.InputError, match="Å across, and the memory allows for"):
        frazil.reconstruct(wide, memory=too_little, out=tmp_path / "wide")


@pytest.mark.parametrize(
    ("option", "value"),
    [("memory", "lots"), ("memory", "0G"), ("threads", 0), ("device", "tpu"), ("scratch", "/no/such")],
)
def test_bad_resources_are_named(simulated, tmp_path, option, value):
    with pytest.raises(frazil.InputError, match=f"--{option} is {value}"):
        frazil.reconstruct(simulated / "particles.star", out=tmp_path, **{option: value})


def test_one_thread_means_one_thread(simulated, tmp_path, monkeypatch):
    seen, add = set(), Backprojection.add

    def spy(*arguments):
        seen.update(library["num_threads"] for library in threadpool_info())
        add(*arguments)

    def insert(*arguments):
        seen.add(threading.current_thread())

    monkeypatch.setattr(Backprojection, "add", spy)
    monkeypatch.setattr("frazil.imaging.backprojection._insert", insert)
    frazil.reconstruct(simulated / "particles.star", threads=1, out=tmp_path)
    assert seen == {1, threading.main_thread()}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": 64 * MIB,
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "50000 100000",
                "slurm/job/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": 64 * MIB,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_the_limits_of_a_cgroup_or_of_one_above_it_count(membership, files, tmp_path, monkeypatch):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(machine, "allowed_cores", lambda: frozenset(range(8)))
    assert (machine.byte_limit(), machine.core_limit()) == (64 * MIB, 1)


def test_a_particle_has_its_own_random_numbers_in_any_batch():
    mentions = np.arange(1000).repeat(20)
    together = Dice(5, np.arange(1000)).uniform("test", mentions).reshape(1000, 20)
    assert (Dice(5, np.array([7, 3])).uniform("test", np.array([1, 0, 1])) == together[[3, 7, 3], [0, 0, 1]]).all()
    other = Dice(5, np.arange(1000)).uniform("another purpose", mentions).reshape(1000, 20)
    assert np.histogram(together, 10, (0, 1))[0] == pytest.approx(2000, abs=200)
    assert np.abs(np.corrcoef(np.hstack([together, other, np.roll(together, 1, 0)]).T) - np.eye(60)).max() < 0.15


def test_classes_that_were_cut_short_say_so_when_they_resume_with_more_memory(simulated, tmp_path, monkeypatch):
    def interrupt(progress):
        if (tmp_path / "checkpoints" / "002.npz").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(particle_files, "plan_memory", lambda *given: replace(plan_memory(*given), last_shell=10))
        frazil.classify2d(simulated / "particles.star", k=2, out=tmp_path, progress=interrupt)
    job = frazil.classify2d(simulated / "particles.star", k=2, out=tmp_path)
    assert "stops at 16.0 Å" in job.warnings[0]
    assert min(entry["resolution_angstroms"] for entry in job.summary["class_table"]) >= 16
