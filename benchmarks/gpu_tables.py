"""The tables of speed_gpu.py. Each yields its rows as it measures them, and a check's row says whether it `passed`."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import report
import torch
import workloads
from pytorch_alone import Restarts
from truths import PS, STAR, paper_truth

import organic_fast as of
from organic_fast.analysis.bootstrap.draws import DrawMaker, Maker, PosteriorMaker, draw_here
from organic_fast.analysis.resampling import NOISE
from organic_fast.analysis.tracks import tracks
from organic_fast.backends.check import STAGES, compare, trial_job
from organic_fast.backends.trial import judged
from organic_fast.backends.triton import TritonBackend, unavailable
from organic_fast.engine.reconstruction import execute, find_starts, plan
from organic_fast.engine.settings import check_settings
from organic_fast.engine.task import Task
from organic_fast.physics.geometry import Geometry
from organic_fast.prior.architecture import DiscriminatorSpec, GeneratorSpec
from organic_fast.prior.networks import Discriminator, Generator
from organic_fast.torch_state import seeded
from organic_fast.training.adversarial import Adversarial, AdversarialSettings
from organic_fast.training.examples import Augmentation, ImageExamples

Row = dict[str, Any]
_PAPER_BATCHES = 27_250
_TOY = GeneratorSpec(8, 4, (16, 16)), DiscriminatorSpec(8, (16,))


@dataclass(frozen=True)
class Scale:
    """The full problem on a card, or a toy on the CPU."""

    rehearsal: bool

    @property
    def device(self) -> torch.device:
        return torch.device("cpu" if self.rehearsal else "cuda")

    def count(self, full: int) -> int:
        return 1 if self.rehearsal else full

    @cached_property
    def truth(self) -> np.ndarray:
        return np.random.default_rng(0).random((8, 8)) if self.rehearsal else paper_truth("A")

    def observed(self, **coverage: Any) -> of.Observations:
        """Data set A, as `of.simulate` would make it if astropy were there."""
        blank = tracks(**{"hour_angles": [0], "channels": [1.6e-6]} if self.rehearsal else coverage)
        like = of.Likelihood(blank, STAR, len(self.truth), PS)
        noise = np.random.default_rng(0).normal
        v2, cp = (x.numpy() for x in like.observables(torch.from_numpy(self.truth)))
        return replace(
            blank,
            v2=replace(blank.v2, value=noise(v2, blank.v2.error)),
            cp=replace(blank.cp, value=noise(cp, blank.cp.error)),
        )

    @cached_property
    def data(self) -> of.Observations:
        return self.observed()

    def options(self, **given: Any) -> dict[str, Any]:
        """For `of.reconstruct`. A rehearsal takes one step of one restart, from no search, on toy networks."""
        options = {"ps": PS, "recipe": "fast", "device": self.device, "backend": "triton", "progress": False} | given
        if self.rehearsal:
            recipe = replace(of.RECIPES[options["recipe"]], search=None)
            options |= {"prior": trial_job(*_TOY, 3).prior, "recipe": recipe, "nrestart": 1, "epochs": 1}
            options |= {"backend": options["backend"].replace("auto", "triton")}  # "auto" never takes the interpreter
        return options

    def task(self, **given: Any) -> Task:
        return Task(check_settings(self.data, STAR, **self.options(**given)))

    def paper_task(self, **given: Any) -> Task:
        prior = {} if self.rehearsal else {"prior": workloads.paper_networks()}
        return self.task(recipe="paper", fourier="bilinear", **prior | given)

    def timed(self, work: Callable[[], object], repeats: int = 1, rounds: int = 3) -> float:
        """The median seconds for one call, once the device has finished it."""

        def all_of_them() -> None:
            for _ in range(self.count(repeats)):
                work()
            torch.get_device_module(self.device).synchronize()

        return report.seconds(all_of_them, self.count(rounds)) / self.count(repeats)


Table = Callable[[Scale], Iterator[Row]]


def machine(scale: Scale) -> Iterator[Row]:
    yield report.machine() | {"triton": version("triton"), "rehearsal": scale.rehearsal}
    if objection := unavailable(scale.device):
        yield {"passed": False, "error": objection}


def _trial(name: str, errors: dict[str, float], precision: str) -> Row:
    worst = judged(errors, precision)
    return {"check": f"{name}, {precision}: {worst.where}", "error": worst.error, "passed": worst.passed}


def _step_trial(task: Task) -> Row:
    from organic_fast.backends.triton.trial import step_errors

    return _trial(
        f"a step of {task.settings.recipe.name}", step_errors(task.job), TritonBackend.precision_for(task.job)
    )


def _image(scale: Scale, name: str, options: dict[str, Any], backend: str = "triton") -> tuple[of.Result, Row]:
    results = []
    seconds = scale.timed(lambda: results.append(of.reconstruct(scale.data, STAR, **options)), rounds=1)
    (result,), record = results, results[0].settings
    found = {"misplaced": _misplaced(result.image, result, scale.truth, PS), "chi2": result.fdata}
    if result.ps == PS and result.image.shape == scale.truth.shape:
        found["NCC"] = of.ncc(result.image, scale.truth)
    ran = {"ran on": f"{record.backend}, {record.precision}. {record.backend_reason}"}
    return result, {"job": name, "seconds": seconds, **found, **ran, "passed": backend in (record.backend, "any")}


def _misplaced(image: np.ndarray, like: of.Result, other: np.ndarray, ps: float) -> float:
    return of.misplaced(image, other, like.ps, like.data.resolution, truth_ps=ps)


def _all_draws(scale: Scale, maker: Maker, count: int) -> tuple[np.ndarray, Row]:
    """A bootstrap's draws, without its files. Returns the first batch's images."""
    made, numbers = [], range(1, scale.count(count) + 1)
    seconds = scale.timed(lambda: made.extend(draw_here(maker, numbers)), rounds=1)
    return made[0].cube, {"draws": len(numbers), "in a batch": len(made[0].cube), "seconds": seconds}


def default_image(scale: Scale) -> Iterator[Row]:
    """With no options, as a user gets it. The first call compiles the kernels and tries them.

    The interpreter would take hours over it, so a rehearsal runs it on the CPU's own backend.
    """
    options = {"progress": False} | ({"prior": "none", "nrestart": 1, "epochs": 1} if scale.rehearsal else {})
    for name in ("first call", "warm", "warm, again")[: scale.count(3)]:
        result, row = _image(scale, name, options, "any" if scale.rehearsal else "triton")
        yield row
    cube, row = _all_draws(scale, PosteriorMaker(check_settings(scale.data, STAR, **options), result, NOISE), 1000)
    yield {"job": "draws"} | row
    on_cpu, row = _image(scale, "on the CPU", options | {"device": "cpu"}, "any")
    yield row
    # The optimiser amplifies rounding, so the two images need only agree within their errors.
    apart = _misplaced(result.image, result, on_cpu.image, on_cpu.ps)
    error = float(np.median([_misplaced(draw, result, result.image, result.ps) for draw in cube[:16]]))
    yield {"job": "the card's image against the CPU's", "misplaced": apart, "a draw's": error, "passed": apart < error}


def fast_image(scale: Scale) -> Iterator[Row]:
    for name in ("first call", "warm")[: scale.count(2)]:
        yield _image(scale, name, scale.options(backend="auto"))[1]
    yield _step_trial(scale.task(recipe="fast"))


def paper_job(scale: Scale) -> Iterator[Row]:
    """200 restarts of 250 steps. Each call has a backend of its own, as each call of `reconstruct` has."""
    task = scale.paper_task(backend="auto")

    def whole() -> None:
        fresh = replace(task)
        execute(fresh, plan(fresh))

    first = scale.timed(lambda: task.backend_reason, rounds=1)
    yield (trial := _step_trial(task))
    if trial["passed"]:  # or "auto" would spend the table's time in plain PyTorch
        yield {"job": "first call", "seconds": first + scale.timed(whole, rounds=1)}
        yield {"job": "warm", "seconds": scale.timed(whole), "passed": task.runner.backend.name == "triton"}


def kernels(scale: Scale) -> Iterator[Row]:
    """Each launch of a step alone. Its bytes count every argument once, so a buffer that is updated counts as half."""
    from organic_fast.backends.triton.adam import StepKind
    from organic_fast.backends.triton.launch import Replay

    source, repeats = torch.rand(scale.count(2**28), device=scale.device), scale.count(20)
    ceiling = 2 * source.nbytes / scale.timed(partial(torch.empty_like(source).copy_, source), 10) / 1e9
    yield {"kernel": "a plain copy", "GB/s": ceiling}
    for task in (scale.paper_task(), scale.task(recipe="fast")):
        recipe = task.settings.recipe
        stage, count = task.bound(recipe.stages[0]), min(recipe.nrestart, task.runner.capacity)
        batch = task.runner.backend.prepare(find_starts(task).runs(task, slice(0, count)))
        batch.advance(stage, 0, 1)
        clock = batch.workspace.schedule.clock
        for launch in batch.workspace.step(StepKind.of(task.job, stage, bool(recipe.mu))).launches:
            replay = Replay([launch] * repeats, scale.device)

            def again(replay: Replay = replay, clock: torch.Tensor = clock) -> None:
                clock.zero_()  # or it would count past the end of its tables
                replay(1)

            each = min(scale.timed(again, rounds=1) for _ in range(scale.count(5))) / repeats
            moved = sum({a.data_ptr(): a.nbytes for a in launch.args if isinstance(a, torch.Tensor)}.values()) / 1e9
            row = {"recipe": recipe.name, "kernel": launch.kernel.fn.__name__, "grid": launch.grid}
            yield row | {
                "microseconds": 1e6 * each,
                "GB/s": moved / each,
                "share of the copy's": moved / each / ceiling,
            }


def _every_observable(data: of.Observations) -> Geometry:
    v2 = replace(data.v2, value=data.v2.value.clip(min=0.01))
    differential = replace(v2, order=v2.order * 0 + 1)
    parts = {"t3amp": data.cp, "visamp": differential, "visphi": differential, "flux": replace(v2, uv=0 * v2.uv)}
    data = replace(data, **parts, use=("v2", "cp", *parts))
    return Geometry(data, 32, PS, smearing=True, common=data.column("error"))


def checks(scale: Scale) -> Iterator[Row]:
    """What only a card can show, beyond the trials of the tables before it."""
    from organic_fast.backends.triton.trial import likelihood_errors

    yield _trial("every observable", likelihood_errors(_every_observable(scale.data), scale.device), "fp32")
    options = scale.options(recipe="fast", epochs=30, fit=["fstar"])
    alone = of.reconstruct(scale.data, STAR, **options).cube
    with ThreadPoolExecutor(scale.count(4)) as pool:  # the interpreter cannot run threads
        cubes = pool.map(lambda _: of.reconstruct(scale.data, STAR, **options).cube, range(scale.count(4)))
        yield {"check": "threads repeat a seed's bits", "passed": all(np.array_equal(cube, alone) for cube in cubes)}
    job = replace(
        trial_job(*_TOY if scale.rehearsal else (GeneratorSpec(), DiscriminatorSpec()), 30), device=scale.device
    )
    for precision, (name, stage) in list(itertools.product(("auto", "fp32"), STAGES.items()))[: scale.count(6)]:
        found = compare(
            TritonBackend, replace(job, precision=precision), replace(stage, steps=scale.count(stage.steps))
        )
        what = f"{name}, {found.precision}: {found.step.where}"
        yield {"check": what, "error": found.step.error, "passed": found.passed}


def pytorch_alone(scale: Scale, compiled: bool = False) -> Iterator[Row]:
    """The paper's job, scaled from 20 steps."""
    plain, steps = scale.paper_task(backend="reference"), scale.count(20)
    recipe, compiled = plain.settings.recipe, compiled and not scale.rehearsal
    for layout in (torch.channels_last, torch.contiguous_format):
        step = Restarts(plain, recipe.nrestart, layout).stepper(compiled)
        step()
        yield {"job": f"all restarts at once, {layout}", "seconds": scale.timed(step, steps) * recipe.steps}
    if not compiled:
        loop = workloads.stepper(plain, recipe.stages[0], steps)[0]
        loop()
        yield {"job": "restart by restart", "seconds": scale.timed(loop) / steps * recipe.steps * recipe.nrestart}


def draws(scale: Scale) -> Iterator[Row]:
    """Of the recipes that tune the generator."""
    for recipe, fit, count in (("fast", (), 1000), ("fast", ("fstar", "xstar"), 1000), ("upstream", (), 32)):
        task = scale.task(recipe=recipe, fit=fit)
        planned = plan(task)
        row = _all_draws(scale, DrawMaker(task.settings, planned, execute(task, planned), "blocks"), count)[1]
        yield {"recipe": recipe, "fit": ", ".join(fit), "steps": planned.steps} | row


def likelihood(scale: Scale) -> Iterator[Row]:
    """`of.Likelihood` with its gradient."""
    large = scale.observed(channels=np.linspace(1.5e-6, 1.8e-6, 500))
    cases = [(scale.data, 200, False), (scale.data, 1, True), (scale.data, 1, False), (large, 1, False)]
    for data, count, with_stars in cases[: 2 * scale.count(2)]:
        images = torch.rand(scale.count(count), *scale.truth.shape, device=scale.device).pow(8).requires_grad_()
        row, gradients = {"points": len(data), "images": count, "fitting the stars": with_stars}, []
        for backend in ("triton", "reference"):
            like = of.Likelihood(data, STAR, len(scale.truth), PS, backend=backend)
            leaves = [images, like.values().to(scale.device).requires_grad_()][: 1 + with_stars]

            def gradient(like: of.Likelihood = like, leaves: list[torch.Tensor] = leaves) -> torch.Tensor:
                return torch.autograd.grad(like(*leaves).sum(), leaves)[0]

            gradients.append(gradient())
            row[f"{backend}, ms"] = 1e3 * scale.timed(gradient, 10)
        error = float((gradients[0] - gradients[1]).norm() / gradients[1].norm())
        yield row | {"error": error, "passed": error < 1e-3}


def quality(scale: Scale) -> Iterator[Row]:
    """What bf16 costs the image."""
    for recipe, precision in list(itertools.product(("paper", "fast"), ("auto", "fp32")))[: scale.count(4)]:
        yield _image(scale, recipe, scale.options(recipe=recipe, precision=precision))[1]


def training(scale: Scale) -> Iterator[Row]:
    """Algorithm 1 on the paper's networks, scaled from 100 batches."""
    specs = _TOY if scale.rehearsal else (GeneratorSpec(), DiscriminatorSpec())
    with seeded(0):
        networks = Generator(specs[0]).to(scale.device), Discriminator(specs[1]).to(scale.device)
    examples, numbers = ImageExamples([scale.truth], len(scale.truth), Augmentation()), itertools.count()
    phase = Adversarial(*networks, examples, _PAPER_BATCHES, AdversarialSettings(), 0, scale.device)
    _, each = (scale.timed(lambda: phase.step(next(numbers)), batches, rounds=1) for batches in (10, 100))
    yield {"job": f"{_PAPER_BATCHES} batches", "seconds": each * _PAPER_BATCHES}


# Each with the most seconds that it may take.
TABLES: dict[str, tuple[Table, float]] = {
    "machine": (machine, 60),
    "default": (default_image, 240),
    "paper": (paper_job, 120),
    "fast": (fast_image, 90),
    "kernels": (kernels, 60),
    "draws": (draws, 90),
    "checks": (checks, 150),
    "likelihood": (likelihood, 60),
    "pytorch": (pytorch_alone, 60),
    "quality": (quality, 90),
    "training": (training, 40),
    "pytorch-compiled": (partial(pytorch_alone, compiled=True), 200),
}
