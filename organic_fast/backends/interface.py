"""What the engine asks of a backend: prepare a batch of runs, advance it through a stage, and give its images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import torch
from torch import Tensor

from .. import rng
from ..errors import InputError, check_choice, check_integer, check_number, check_positive, checks_flags
from ..physics.fitting import Free
from ..physics.geometry import Geometry
from ..physics.scene import Scene
from ..prior.networks import Discriminator
from ..prior.prior import Prior
from .likelihood import Evaluator, Tables

PRECISIONS = ("auto", "fp32", "fp64")
MAX_STEPS = 1_000_000
# Kernels take the mix table as linear in the fitted values. It is worked out afresh after this many steps, in which
# a value may move by this much of its natural size: a star's phase then turns by under a radian.
_LINEAR_STEPS, _LINEAR_REACH = 5, 0.03


@dataclass(frozen=True)
class Rates:
    """Adam's learning rate for each group of parameters; zero freezes the group.

    The features, the dense layer's output, are `z W + offset`. A stage moves them in at most one of three ways.
    """

    latent: float = 0.0  # z
    dense: float = 0.0  # W
    features: float = 0.0  # the offset, which starts as the dense layer's bias, or at zero where it has none
    convs: float = 0.0  # the transposed convolutions
    norms: float = 0.0  # batch norm's scales and shifts
    output: float = 0.0  # the output convolution
    sparco: float = 0.0  # the fitted values of the stars and components, in the sizes of physics/parameters.py

    def __post_init__(self) -> None:
        for group in fields(self):
            vars(self)[group.name] = check_number(f"The {group.name} learning rate", getattr(self, group.name), 0)
        if sum(rate > 0 for rate in (self.latent, self.dense, self.features)) > 1:
            raise InputError("A stage can tune only one of latent, dense and features.")


@checks_flags
@dataclass(frozen=True)
class Stage:
    """Steps of Keras' Adam, `w -= rate * scale(t) * m / (sqrt(v) + eps)`, from a fresh state, on the loss

    `data term + mu * frgl + latent_penalty * |z|^2 / 2`, with `frgl = -log D(G(z))` under dropout.
    """

    steps: int
    rates: Rates
    norm: str = "image"  # batch norm uses the run's own "image", or the prior's statistics ("frozen")
    log_data: bool = False  # the data term is log(fdata) in place of fdata
    latent_penalty: float = 0.0
    beta1: float = 0.91
    beta2: float = 0.999
    eps: float = 1e-7
    amsgrad: bool = False  # v is replaced by its running maximum
    warmup: int = 0  # the rates rise linearly over this many first steps
    cooldown: int = 0  # and fall linearly towards zero over this many last steps

    def __post_init__(self) -> None:
        if not isinstance(self.rates, Rates):
            raise InputError(f"A stage's rates must be a Rates, such as Rates(features=0.01), not {self.rates!r:.80}.")
        check_choice("norm", self.norm, ("image", "frozen"))
        vars(self).update(  # as plain numbers, which JSON can hold
            {name: check_integer(name, getattr(self, name), 0, MAX_STEPS) for name in ("steps", "warmup", "cooldown")},
            latent_penalty=check_number("latent_penalty", self.latent_penalty, 0),
            beta1=check_number("beta1", self.beta1, 0, 0.9999),
            beta2=check_number("beta2", self.beta2, 0, 0.999999),
            eps=check_positive("eps", self.eps),
        )

    def scale(self, step: int, age: int | None = None) -> float:
        """Schedule times bias correction at a zero-based step. `age` counts Adam's steps where they differ."""
        t = (step if age is None else age) + 1
        schedule = min(1, (step + 1) / (self.warmup + 1), (self.steps - step) / (self.cooldown + 1))
        return schedule * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)


@dataclass(frozen=True, eq=False)
class Runs:
    """The units of work. Restarts, grid points, folds and bootstrap draws differ only in these CPU tensors."""

    latents: Tensor  # (runs, latent) float64
    mu: Tensor  # (runs,) float64
    values: Tensor  # (runs, values) float64 vectors of the job's `Scene`
    weights: Tensor  # (runs, points) float32; fdata is the weighted mean of the points' terms
    keys: Tensor  # (runs,) int64, from (seed, draw, restart)

    def __len__(self) -> int:
        return len(self.mu)

    def __getitem__(self, which: slice | Tensor) -> "Runs":
        return Runs(*(getattr(self, column.name)[which] for column in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(*(torch.cat([getattr(part, column.name) for part in parts]) for column in fields(cls)))


@dataclass(frozen=True, eq=False)
class Job:
    """What a backend is set up for, once."""

    prior: Prior
    geometry: Geometry
    scene: Scene
    stages: tuple[Stage, ...]  # all that will run, so that a backend can decline, and allocate only what they need
    fit: tuple[str, ...] = ()  # the scene's values that are tuned with the image
    chained: bool = False  # `Batch.restart` will be called
    keep_optimiser: bool = False  # Adam's state lasts through `Batch.restart`
    precision: str = "auto"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    may_use_cpu: bool = False  # in place of `device`, which the user did not name. A backend's `job` has the one in use

    def rates(self, stage: Stage) -> dict[str, float]:
        """The groups that `stage` moves, with their rates."""
        return {group: rate for group, rate in vars(stage.rates).items() if rate and (self.fit or group != "sparco")}


def dropout_masks(discriminator: Discriminator, keys: Tensor, first: int, count: int) -> Tensor:
    """(runs, count, channels) fp32 factors for `count` steps, numbered from the start of each run."""
    steps = torch.arange(first, first + count, device=keys.device)
    uniform = rng.uniform(rng.derive(keys[:, None], rng.Stream.DROPOUT, steps), sum(discriminator.spec.widths))
    return discriminator.masks(uniform).float()


class Batch(ABC):
    """Runs in flight. A run that goes non-finite affects no other.

    `advance` and `score` leave their results on the backend's `device`, so they do not make the host wait for a card.
    Every other method returns a fresh CPU tensor.
    """

    def __init__(self, backend: "Backend", runs: Runs) -> None:
        """A subclass makes its state ready first."""
        self._owner = backend
        self.restart(runs)

    def restart(self, runs: Runs) -> None:
        """Begin as many new runs, each from the generator weights that its predecessor left: a chain."""
        owner = self._owner
        self._loss, self._reach = owner.loss(runs.weights), None
        self._begin(runs, self._loss)
        if owner.job.fit and owner.device.type != "cpu":
            self._reach = owner.free.reach(runs.values)
        self._linearise(runs.values.to(owner.device) if owner.job.fit else runs.values)

    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        """Take steps `start` to `start + count` of `stage`; Adam starts afresh where `start` is zero.

        Returns (runs, count, 2): fdata and frgl before each update. frgl is zero for a run whose `mu` is zero.
        """
        if not self._owner.job.fit or not count:
            return self._steps(stage, start, count)
        losses, stop = [], start + count
        while start < stop:
            if start % _LINEAR_STEPS == 0:
                self._follow_shifts()
            losses.append(self._steps(stage, start, min(stop - start, _LINEAR_STEPS - start % _LINEAR_STEPS)))
            self._shifted |= stage.rates.sparco > 0
            start += losses[-1].shape[1]
        return torch.cat(losses, dim=1)

    def score(self, norm: str, loss: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The `images`, which hold only until the batch is next used, and their (runs,) float64 reduced chi2.

        `loss` is a table from the backend's `loss`, for other weights than the runs' own.
        """
        self._follow_shifts()
        flux, fdata = self._score(norm, self._loss if loss is None else loss)
        return flux, fdata.double()

    def values(self) -> Tensor:
        """(runs, values) float64. Values that no stage fitted are those given, exactly."""
        return self._present_values().to("cpu", copy=True)

    def _present_values(self) -> Tensor:
        return self._owner.free.moved(self._values, self._shifts()) if self._shifted else self._values

    def _follow_shifts(self) -> None:
        if self._shifted:
            self._linearise(self._present_values())

    def _linearise(self, values: Tensor) -> None:
        owner, self._values, self._shifted = self._owner, values, False
        # Wider by more than fp32 rounds, so that a value which is driven to its limit ends exactly on it.
        limits = (owner.free.limits(values) * (1 + 2.0**-23)).clamp(-_LINEAR_REACH, _LINEAR_REACH)
        self._tables = owner.free.linearised(values, owner.dtype, self._reach).to(owner.device)
        self._set_mix(self._tables, limits.to(owner.dtype))

    def _score(self, norm: str, loss: Tensor) -> tuple[Tensor, Tensor]:
        """`score`, while the shifts are zero."""
        flux, likelihood = self.images(norm), self._owner.likelihood
        x, *tables = (given.to(likelihood.device) for given in (flux, self._tables[:, 0].contiguous(), loss))
        return flux, likelihood("fdata", x, Tables(*tables)).value.cpu()

    @abstractmethod
    def images(self, norm: str) -> Tensor:
        """(runs, n, n) flux in [0, 1], in generator orientation, with batch norm in the mode `norm`."""

    @abstractmethod
    def latents(self) -> Tensor:
        """(runs, latent) float64"""

    @abstractmethod
    def _begin(self, runs: Runs, loss: Tensor) -> None:
        """Take new runs and their loss tables. Here and below, one table may stand for all the runs."""

    @abstractmethod
    def _set_mix(self, tables: Tensor, limits: Tensor) -> None:
        """Take the tables and the limits of `Free`, and set the shifts to zero. Adam's state stays."""

    @abstractmethod
    def _shifts(self) -> Tensor:
        """(runs, free)"""

    @abstractmethod
    def _steps(self, stage: Stage, start: int, count: int) -> Tensor:
        """`advance`, with the mix table linear in the shifts."""


class Backend(ABC):
    name: str
    precision: str  # of the convolutions, as recorded in results: "fp64", "fp32", "bf16" or "fp16"
    likelihood: Evaluator  # for images in generator orientation
    device = torch.device("cpu")  # of the tensors that a batch takes and gives without waiting

    def __init__(self, job: Job) -> None:
        self.job, self.free = job, Free(job.scene, job.fit, job.geometry)
        self.dtype = torch.float64 if job.precision == "fp64" else torch.float32  # of the likelihood

    @staticmethod
    @abstractmethod
    def declines(job: Job) -> str | None:
        """Why this backend cannot run `job` here, as a clause ("no CUDA device is visible"); None if it can."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many runs one batch should hold at most: enough to fill the hardware, within bounded memory."""

    @abstractmethod
    def prepare(self, runs: Runs) -> Batch:
        """Start `runs` from the prior. Several batches may be alive at once."""

    def loss(self, weights: Tensor) -> Tensor:
        """The loss tables for (runs, points) weights, on `device`."""
        return self.job.geometry.loss(weights).to(self.device, self.dtype)
