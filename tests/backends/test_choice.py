from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cases import BINARY, STARS, random_data, random_prior

import organic_fast as of
from organic_fast import rng
from organic_fast.backends import choice
from organic_fast.backends.check import SMALL, STAGES, compare, trial_job
from organic_fast.backends.choice import choose_backend
from organic_fast.backends.collapsed import collapse
from organic_fast.backends.cpu import CpuBackend, kernels
from organic_fast.backends.interface import Job
from organic_fast.backends.reference import ReferenceBackend
from organic_fast.cli import main
from organic_fast.physics.geometry import Geometry

needs_kernels = pytest.mark.skipif(not kernels.available(), reason="the C++ kernels are not built")


def job(**shape):
    return Job(random_prior(**shape), Geometry(random_data(), 32, 1.0), STARS, of.RECIPES["paper"].stages)


@needs_kernels
def test_auto_takes_the_cpu_kernels():
    assert choose_backend(job(), "auto")[0] is CpuBackend


@pytest.mark.parametrize(
    ("unsuited", "why"),
    [
        (job(widths=(32, 24, 16)), "multiple of 16"),
        (job(output_kernel=7), "7 pixels wide"),
        (replace(job(), precision="fp64"), "fp64"),
        (replace(job(), keep_optimiser=True), "across restarts"),
    ],
)
def test_auto_falls_back_with_the_reason_and_a_named_backend_raises(unsuited, why):
    kind, reason = choose_backend(unsuited, "auto")
    assert kind is ReferenceBackend
    assert why in reason
    with pytest.raises(of.InputError, match=why):
        choose_backend(unsuited, "cpu")


def test_without_a_compiler_auto_says_so(monkeypatch):
    monkeypatch.setattr(kernels, "available", tuple)
    kind, reason = choose_backend(job(), "auto")
    assert kind is ReferenceBackend
    assert "C++17 compiler" in reason


@needs_kernels
def test_the_check_tells_right_kernels_from_wrong_ones():
    class Mirrored(CpuBackend):
        def prepare(self, runs):
            return super().prepare(replace(runs, values=runs.values * torch.tensor([1] * 9 + [-1, -1, 1, 1])))

    trial = replace(trial_job(*SMALL, 90), precision="fp32")
    assert [compare(kind, trial, STAGES["features"]).passed for kind in (CpuBackend, Mirrored)] == [True, False]


@needs_kernels
@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_the_check_finds_one_missing_tap_at_bf16s_tolerance(stage):
    class Rounding(CpuBackend):
        def __init__(self, job):
            super().__init__(job)
            self.precision = "bf16"  # whether or not this processor has it

    class Faulty(Rounding):
        def __init__(self, job):
            super().__init__(job)
            self.weights["output"][0, : job.prior.generator.spec.widths[-1]] = 0  # one of 25

    trial = trial_job(*SMALL, 90)
    assert [compare(kind, trial, stage).passed for kind in (Rounding, Faulty)] == [True, False]


@needs_kernels
def test_a_card_that_triton_cannot_use_leaves_the_job_to_the_cpu_kernels(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(choice, "_against_triton", lambda _: "the card is too old")
    options = {"prior": random_prior(), "ps": 1.0, "recipe": "paper", "nrestart": 2, "epochs": 1}
    record = of.reconstruct(random_data(), BINARY, **options).settings
    assert (record.backend, record.device) == ("cpu", "cpu")
    assert "not triton, since the card is too old" in record.backend_reason
    assert choose_backend(replace(job(), device=torch.device("cuda")), "auto")[0] is ReferenceBackend  # it was named


@needs_kernels
def test_check_command(capsys):
    assert main(["check", "--quick"]) == 0
    assert capsys.readouterr().out.count("x  ok") >= 6


@pytest.mark.parametrize("length", [1, 5, 24, 100])
def test_the_collapsed_dense_layer_follows_the_full_one_at_every_gradient_size(length):
    z = rng.normal(rng.derive(0, torch.arange(50)), length)
    z[0, 1:], z[1] = 0, 1
    collapsed, root = collapse(z), torch.logspace(-4, 9, 200, dtype=torch.float64)[:, None, None]
    full = (z**2 / (z.abs() * root + 1)).sum(dim=-1)
    assert ((collapsed.weights / (root + collapsed.poles)).sum(dim=-1) / full - 1).abs().max() < 1e-5


def test_random_numbers_depend_on_their_key_alone():
    keys = rng.derive(7, 0, torch.arange(400))
    numbers = rng.normal(keys, 250)
    assert torch.equal(numbers[17, :9], rng.normal(rng.derive(7, 0, 17), 9))
    assert int(rng.derive(0, 0)) % 2**64 == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0
    assert abs(numbers.mean()) < 0.01  # 3 sigma
    assert abs(numbers.std() - 1) < 0.01
    assert (torch.corrcoef(numbers) - torch.eye(400)).abs().max() < 0.35  # 5.5 sigma, over 80,000 pairs


@pytest.mark.skipif(not (kernels.available() and Path("/proc/cpuinfo").exists()), reason="needs the kernels, and Linux")
def test_the_builds_offered_are_those_that_linux_says_the_processor_can_run():
    flags, wide = set(Path("/proc/cpuinfo").read_text().split()), {"avx512f", "avx512vl", "avx512bw", "avx512dq"}
    needs = {"avx512bf16": wide | {"avx512_bf16"}, "avx512": wide, "avx2": {"avx2", "fma"}, "portable": set()}
    assert kernels.load("portable").instruction_sets() == [name for name, needed in needs.items() if needed <= flags]
