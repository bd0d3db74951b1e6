"""speed.py on a GPU: parity, the paper's job beside its two PyTorch peers, each kernel's bandwidth, and other jobs."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import workloads
from pytorch_alone import Restarts
from report import print_table, seconds, store
from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast.backends.check import STAGES, compare
from organic_fast.backends.interface import Job
from organic_fast.backends.triton import TritonBackend
from organic_fast.engine.reconstruction import execute, find_starts, plan
from organic_fast.engine.task import Task

Row = dict[str, Any]
_PAPER_BATCHES = 27_250


def timed(work: Callable[[], object], device: torch.device, repeats: int = 1, rounds: int = 3) -> float:
    """The median seconds for one call, once the device has finished it."""

    def all_of_them() -> None:
        for _ in range(repeats):
            work()
        torch.get_device_module(device).synchronize(device)

    return seconds(all_of_them, rounds) / repeats


def parity(job: Job) -> list[Row]:
    trials = {
        (name, precision): compare(TritonBackend, replace(job, precision=precision), stage)
        for name, stage in STAGES.items()
        for precision in ("fp32", "auto")
    }
    return [{"tuning": name, **vars(found), "passed": found.passed} for (name, _), found in trials.items()]


def paper_job(task: Task, sample: int = 20) -> list[Row]:
    """Ours is timed whole. The peers are timed over `sample` steps, and scaled to the job."""
    device, recipe = task.job.device, task.settings.recipe
    plain = Task(replace(task.settings, backend="reference", recipe=replace(recipe, nrestart=1)))

    def ours() -> None:
        fresh = replace(task)  # with its own backend, as each call of `reconstruct` has
        execute(fresh, plan(fresh))

    times = {"triton, first call": timed(ours, device, rounds=1), "triton": timed(ours, device)}
    loop = workloads.stepper(plain, recipe.stages[0], sample)[0]
    loop()
    times["restart-by-restart loop"] = timed(loop, device) / sample * recipe.steps * recipe.nrestart
    for layout in (torch.channels_last, torch.contiguous_format):
        for compiled in (False, True) if device.type == "cuda" else (False,):
            step = Restarts(plain, recipe.nrestart, layout).stepper(compiled)
            step()
            name = f"PyTorch alone, {'compiled' if compiled else 'eager'}, {str(layout).removeprefix('torch.')}"
            times[name] = timed(step, device, sample) * recipe.steps
    return [
        {"the paper's job": name, "seconds": s, "x triton's time": s / times["triton"]} for name, s in times.items()
    ]


def kernels(task: Task, repeats: int = 20) -> list[Row]:
    """Each launch of a step alone. Its bytes count every argument once, so a buffer that is updated counts as half."""
    from organic_fast.backends.triton.adam import StepKind
    from organic_fast.backends.triton.launch import Replay

    stage, device = task.bound(task.settings.recipe.stages[0]), task.job.device
    count = min(task.settings.recipe.nrestart, task.runner.capacity)
    batch = task.runner.backend.prepare(find_starts(task).runs(task, slice(0, count)))
    batch.advance(stage, 0, 1)
    rows = []
    for launch in batch.workspace.step(StepKind.of(task.job, stage, bool(task.settings.recipe.mu))).launches:
        replay = Replay([launch] * repeats, device)

        def again(replay: Replay = replay) -> None:
            batch.workspace.schedule.clock.zero_()  # or it would count past the end of its tables
            replay(1)

        again()
        each = timed(again, device) / repeats
        moved = sum({a.data_ptr(): a.nbytes for a in launch.args if isinstance(a, torch.Tensor)}.values())
        name = launch.kernel.fn.__name__
        rows.append({"kernel": name, "grid": launch.grid, "microseconds": 1e6 * each, "GB/s": moved / each / 1e9})
    return rows


def copy_bandwidth(device: torch.device) -> float:
    """GB/s, read and written: the ceiling for `kernels`."""
    source = torch.rand(2**28, device=device)
    return 2 * source.nbytes / timed(partial(torch.empty_like(source).copy_, source), device, 10) / 1e9


def likelihood_seconds(device: torch.device, backend: str) -> float:
    like = of.Likelihood(workloads.observations(), STAR, 128, PS, backend=backend)
    images = torch.rand(200, 128, 128, device=device, requires_grad=True)
    like(images).sum().backward()
    return timed(lambda: like(images).sum().backward(), device, 20)


def training_seconds(device: torch.device, batches: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(partial(of.train, "disc", folder, emulate=0, adversarial=batches, device=device, progress=False))


def other_jobs(device: torch.device) -> list[Row]:
    data, options = workloads.observations(), {"ps": PS, "device": device, "progress": False}
    default = partial(of.reconstruct, data, STAR, **options)
    times = {
        "default reconstruction, first call": seconds(default),
        "default reconstruction": seconds(default, 3),
        "bootstrap of 1,000 draws": seconds(partial(of.bootstrap, data, STAR, **options)),
        **{f"likelihood of 200 images, {name}": likelihood_seconds(device, name) for name in ("triton", "reference")},
    }
    _, short, long = (training_seconds(device, batches) for batches in (10, 100, 1100))
    times["the paper's training, scaled from 1,000 batches"] = short + (long - short) / 1000 * (_PAPER_BATCHES - 100)
    return [{"job": name, "seconds": value} for name, value in times.items()]


def quality(device: torch.device) -> list[Row]:
    case = paper_case("A")
    return [
        {"recipe": recipe, "precision": precision, "NCC on A": of.ncc(result.image, case.truth), "chi2": result.fdata}
        for recipe in ("fast", "paper")
        for precision in ("auto", "fp32")
        for result in [of.reconstruct(case.data, STAR, ps=PS, recipe=recipe, precision=precision, device=device)]
    ]


def main(device: torch.device, out: Path) -> None:
    """The file is rewritten after each table, so a failure or a time limit keeps those before it."""
    task, figures = workloads.paper_task(backend="triton", device=device), {}
    tables = {
        "paper's job": lambda: paper_job(task),  # first, so that its first call compiles the kernels
        "parity": lambda: parity(task.runner.backend.job),
        "kernels": lambda: [*kernels(task), {"kernel": "a plain copy", "GB/s": copy_bandwidth(device)}],
        "quality": lambda: quality(device),
        "jobs": lambda: other_jobs(device),
    }
    with torch.cuda.device(device):
        for name, table in tables.items():
            figures[name] = table()
            print_table(figures[name])
            store(out, figures)
