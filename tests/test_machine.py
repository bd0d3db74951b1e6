"""Limits that a batch job or a container sets."""

import sys

import psutil
import pytest
from cases import QUICK, random_data, random_prior

import organic_fast as of
from organic_fast import machine

DRAWS_IN_2_GB = 2**31 // (4 * 32**2)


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
    assert machine.cpu_quota() == cores
