"""What the engine asks of a backend: prepare a batch of runs, advance it through a stage, and give its images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import torch
from torch import Tensor

from .. import rng
from ..errors import InputError, check_choice, check_integer, check_number, check_positive, checks_flags
from ..physics.likelihood import Geometry, PlainLikelihood
from ..physics.sparco import FRACTIONS, INDICES, PARAMETERS
from ..prior.networks import Discriminator
from ..prior.prior import Prior

PRECISIONS = ("auto", "fp32", "fp64")
MAX_STEPS = 1_000_000
MAX_STAR_FLUX = 0.99  # fitted flux fractions are kept at or above zero, and scaled down to this sum if they pass it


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
    sparco: float = 0.0  # the flux fractions among `Stage.fit`; see `Stage.sparco_rates` for the rest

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
    fit: tuple[str, ...] = ()  # SPARCO values tuned with the image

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

    def sparco_rates(self) -> list[float]:
        """A rate for each SPARCO value. Spectral indices and offsets in mas vary more widely than fractions do."""
        reach = dict.fromkeys(FRACTIONS, 1.0) | dict.fromkeys(INDICES, 20.0)
        return [self.rates.sparco * reach.get(name, 10.0) if name in self.fit else 0.0 for name in PARAMETERS]


@dataclass(frozen=True, eq=False)
class Runs:
    """The units of work. Restarts, grid points, folds and bootstrap draws differ only in these CPU tensors."""

    latents: Tensor  # (runs, latent) float64
    mu: Tensor  # (runs,) float64
    sparco: Tensor  # (runs, 13) float64, in the order of `PARAMETERS`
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
    stages: tuple[Stage, ...]  # all that will run, so that a backend can decline, and allocate only what they need
    chained: bool = False  # `Batch.restart` will be called
    keep_optimiser: bool = False  # Adam's state lasts through `Batch.restart`
    precision: str = "auto"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))


def dropout_masks(discriminator: Discriminator, keys: Tensor, first: int, count: int) -> Tensor:
    """(runs, count, channels) fp32 factors for `count` steps, numbered from the start of each run."""
    steps = torch.arange(first, first + count, device=keys.device)
    uniform = rng.uniform(rng.derive(keys[:, None], rng.Stream.DROPOUT, steps), sum(discriminator.spec.widths))
    return discriminator.masks(uniform).float()


class Batch(ABC):
    """Runs in flight. Everything it returns is a fresh CPU tensor. A run that goes non-finite affects no other."""

    @abstractmethod
    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        """Take steps `start` to `start + count` of `stage`; Adam starts afresh where `start` is zero.

        Returns (runs, count, 2): fdata and frgl before each update. frgl is zero for a run whose `mu` is zero.
        """

    @abstractmethod
    def images(self, norm: str) -> Tensor:
        """(runs, n, n) flux in [0, 1], in generator orientation, with batch norm in the mode `norm`."""

    @abstractmethod
    def latents(self) -> Tensor:
        """(runs, latent) float64"""

    @abstractmethod
    def sparco(self) -> Tensor:
        """(runs, 13) float64. Values that no stage fitted are those given, exactly."""

    @abstractmethod
    def restart(self, runs: Runs) -> None:
        """Begin as many new runs, each from the generator weights that its predecessor left: a chain."""


class Backend(ABC):
    name: str
    precision: str  # of the convolutions, as recorded in results: "fp64", "fp32", "bf16" or "fp16"

    def __init__(self, job: Job) -> None:
        self.job = job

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

    @cached_property
    def plain(self) -> PlainLikelihood:
        dtype = torch.float64 if self.job.precision == "fp64" else torch.float32
        return PlainLikelihood(self.job.geometry, dtype).to(self.job.device)

    @torch.no_grad()
    def observables(self, flux: Tensor, sparco: Tensor) -> Tensor:
        """(count, points) V2 and closure phases of (count, n, n) images with their stars. All are CPU tensors."""
        plain = self.plain
        return plain.observables(plain.visibilities(flux.to(plain.value), plain.stars(sparco))).cpu()

    def terms(self, observables: Tensor) -> Tensor:
        """(count, points) each point's share of chi2, on the CPU."""
        return self.plain.residuals(observables.to(self.plain.value)).square().cpu()

    def fdata(self, flux: Tensor, sparco: Tensor, weights: Tensor) -> Tensor:
        """(count,) float64 means of the images' terms, under (count, points) weights."""
        return (self.terms(self.observables(flux, sparco)) * weights).sum(dim=1).double() / weights.sum(dim=1)
