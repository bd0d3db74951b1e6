"""Limits that a batch job or a container sets."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from cases import QUICK, random_data, random_prior

import organic_fast as of
from organic_fast import machine
from organic_fast.backends.cpu import kernels
from organic_fast.backends.cpu.pool import Pool

DRAWS_IN_2_GB = 2**31 // (4 * 32**2)


@pytest.fixture(autouse=True)
def quota_read_anew():
    machine.cpu_quota.cache_clear()
    yield
    machine.cpu_quota.cache_clear()


def control_groups(root, monkeypatch, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_ROOT", root)


def assert_refused_before_any_work(folder):
    with pytest.raises(of.InputError, match="524,288 draws would take 2 GB, which this process cannot have"):
        of.bootstrap(random_data(), None, prior=random_prior(), recipe=QUICK, nboot=DRAWS_IN_2_GB, out=folder)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": str(2**31)}),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": str(2**31)}),
    ],
)
def test_draws_past_a_jobs_memory_are_refused(tmp_path, monkeypatch, groups, files):
    control_groups(tmp_path, monkeypatch, groups, files)
    assert_refused_before_any_work(tmp_path / "out")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_draws_past_a_ulimit_are_refused(tmp_path):
    process = psutil.Process()
    usual = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**31, usual[1]))
    try:
        assert_refused_before_any_work(tmp_path / "out")
    finally:
        process.rlimit(psutil.RLIMIT_AS, usual)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/job/step", {"job/step/cpu.max": "800000 100000", "job/cpu.max": "250000 100000"}, 2),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, 1),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_quota_of_cores_holds(tmp_path, monkeypatch, groups, files, cores):
    control_groups(tmp_path, monkeypatch, groups, files)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    assert Pool(object).threads == (cores or 16)


JOB = """
import multiprocessing, os, threading
cores = os.sched_getaffinity(0)
import numpy, torch
import organic_fast as of
from cases import QUICK, random_data, random_prior
from organic_fast.analysis.clusters import cluster
from organic_fast.backends.cpu.pool import Pool

def image(backend):
    torch.ones(1 << 20).exp()
    cluster(numpy.random.default_rng(0).random((600, 2, 2)), numpy.zeros(600), 2, 2)
    return of.reconstruct(random_data(), None, prior=random_prior(), ps=1.0, recipe=QUICK, backend=backend).fdata

def allowed(worker, threads, i):
    both.wait(60)
    return os.sched_getaffinity(0)

backends = ["auto", "reference"]
expected = list(map(image, backends))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(image, backends).get(120) == expected

both, pinned = threading.Barrier(2), os.sched_getaffinity(0)
assert len(pinned) < len(cores)
assert Pool(object).map(allowed, 2) == [cores, cores]
assert os.sched_getaffinity(0) == pinned
"""


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux")
def test_a_cluster_script_can_fork_and_gets_all_its_cores():
    if machine.cpu_quota() == 1:
        pytest.skip("the quota is one core")
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(of.__file__).parents[1])])
    settings = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true", "OMP_WAIT_POLICY": "passive", "PYTHONPATH": paths}
    job = subprocess.run([sys.executable, "-c", JOB], env=os.environ | settings, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr


@pytest.mark.skipif(not kernels.available(), reason=kernels.NOT_BUILT)
@pytest.mark.parametrize("broken", ["portable", "fastest"])
def test_kernels_that_will_not_load_are_passed_over(broken, tmp_path, monkeypatch, request):
    sound, package = kernels.available(), sys.modules[kernels.__package__]
    name = sound[0] if broken == "fastest" else broken
    (tmp_path / f"_{name}.so").write_text("not a library")
    monkeypatch.setattr(package, "__path__", [str(tmp_path), *package.__path__])
    monkeypatch.delitem(sys.modules, f"{package.__name__}._{name}")
    kernels.available.cache_clear(), request.addfinalizer(kernels.available.cache_clear)
    with pytest.warns(UserWarning, match=f"{name} C.. kernels will not load"):
        result = of.reconstruct(random_data(), None, prior=random_prior(), ps=1.0, recipe=QUICK)
    assert result.backend == ("reference" if name == "portable" else "cpu")
    assert kernels.available() == (() if name == "portable" else sound[1:])
