"""`reconstruct`, and the checks that turn a user's options into a task."""

import math
from collections.abc import Iterable
from typing import TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backends.choice import choose_device
from ..engine.pixel_size import choose_pixel_size
from ..engine.recipes import Recipe, choose_recipe
from ..engine.reconstruction import execute, plan
from ..engine.result import Result
from ..engine.task import Task
from ..errors import InputError, check_integer, check_positive, check_wavelength, checks_flags
from ..files import PathLike
from ..machine import check_memory
from ..modes import usual_modes
from ..physics.likelihood import Geometry
from ..physics.observations import Observations, check_data
from ..physics.sparco import SPARCO, check_fit, check_fit_matters, check_star
from ..prior.prior import Prior
from ..rng import MAX_SEED

_COARSEST = 2e4  # mas: lambda / 2B for a baseline of 5,000 wavelengths


class Options(TypedDict, total=False):
    """The options that `bootstrap` and `grid` share with `reconstruct`."""

    prior: Prior | PathLike
    ps: float | None
    recipe: str | Recipe
    nrestart: int | None
    epochs: int | None
    mu: float | None
    fourier: str
    use_low_cp_approx: bool
    fit: Iterable[str] | None
    seed: int
    latents: ArrayLike | None
    progress: bool
    backend: str
    device: str | torch.device | None
    precision: str


@usual_modes()
def reconstruct(data: Observations, star: SPARCO | None, **options: Unpack[Options]) -> Result:
    """Image `data`, beside the stars that `star` describes; None means no star.

    prior: "disc" (the default), "pinwheel", "star", a weights file or a `Prior`.
    ps: the pixel size in mas. By default it follows from the coverage and the source's fitted size.
    recipe: "fast" (the default), "paper", "upstream" or a `Recipe`. `nrestart`, `epochs` and `mu` override it.
    fourier: "exact" (the default), or "bilinear", which with `use_low_cp_approx=True` is the paper's likelihood.
    fit: names of SPARCO values to fit with the image, starting from those in `star`.
    seed: fixes every random number. latents: (restarts, latent) vectors for the restarts to begin at.
    backend: "auto", "reference", "cpu" or "triton". device: "cpu", "cuda" or "cuda:N".
    precision: "auto" (16-bit convolutions where the hardware has them), "fp32" or "fp64".
    """
    task, latents = prepare(data, star, **options)
    return execute(task, plan(task, latents))


def prepare(data: Observations, star: SPARCO | None, **options: Unpack[Options]) -> tuple[Task, Tensor | None]:
    """Check everything, then choose the pixel size if it was not given."""
    task, latents = check(data, star, **options)
    check_fit_matters(task.fit, task.star)
    return task if options.get("ps") is not None else task.with_pixels(choose_pixel_size(task)), latents


@checks_flags
def check(
    data: Observations,
    star: SPARCO | None,
    *,
    prior: Prior | PathLike = "disc",
    ps: float | None = None,
    recipe: str | Recipe = "fast",
    nrestart: int | None = None,
    epochs: int | None = None,
    mu: float | None = None,
    fourier: str = "exact",
    use_low_cp_approx: bool = False,
    fit: Iterable[str] | None = None,
    seed: int = 0,
    latents: ArrayLike | None = None,
    progress: bool = True,
    backend: str = "auto",
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> tuple[Task, Tensor | None]:
    """The task and the latent vectors given. Without `ps`, the task's pixel size is a placeholder."""
    check_data(data)
    star = check_star(star)
    _check_coverage(data)
    loaded = Prior.load(prior)
    starts = None if latents is None else _checked_latents(latents, loaded, nrestart)
    chosen = choose_recipe(recipe, nrestart if starts is None else len(starts), epochs, mu)
    check_memory(f"{chosen.nrestart:,} restarts of {chosen.steps:,} steps", result_bytes(data, loaded, chosen))
    size = data.resolution / 2 if ps is None else check_positive("ps", ps)
    task = Task(
        Geometry(data, loaded.npix, size, fourier, use_low_cp_approx),
        star,
        loaded,
        chosen,
        check_fit(fit),
        check_integer("seed", seed, 0, MAX_SEED),
        backend,
        choose_device(device, backend),
        precision,
        progress,
    )
    return task, starts


def result_bytes(data: Observations, prior: Prior, recipe: Recipe) -> int:
    """Each restart's image and losses in fp32, and the median and best images with their models in fp64."""
    return 4 * recipe.nrestart * (prior.npix**2 + 2 * recipe.steps) + 16 * (prior.npix**2 + len(data))


def _check_coverage(data: Observations) -> None:
    if not math.isfinite(data.resolution):
        raise InputError("Every baseline has zero length, so the data say nothing about the image.")
    check_wavelength(data.sampling.wave.max())
    if data.resolution > _COARSEST:
        raise InputError(
            f"The data's resolution is {data.resolution:.3g} mas, which is no interferometer's. "
            "uv must be baseline over wavelength, not metres."
        )


def _checked_latents(latents: ArrayLike, prior: Prior, nrestart: int | None) -> Tensor:
    try:
        array, length = np.array(latents, dtype=np.float64, ndmin=2, order="C"), prior.generator.spec.latent
    except (TypeError, ValueError):
        raise InputError(f"latents must be an array of numbers, not {latents!r:.80}.") from None
    if array.ndim != 2 or array.shape[1] != length or nrestart not in (None, len(array)):
        raise InputError(f"latents must have shape ({nrestart or 'restarts'}, {length}), not {array.shape}.")
    return torch.from_numpy(array)
