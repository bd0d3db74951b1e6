"""What a user asked for, checked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backends.choice import BACKENDS, choose_device
from ..backends.interface import PRECISIONS
from ..errors import InputError, check_choice, check_flag, check_integer, check_wavelength, checks_flags
from ..files import PathLike
from ..machine import check_memory
from ..physics.components import Component
from ..physics.fitting import check_fit
from ..physics.fourier import MODES, check_pixels
from ..physics.observations import Observations, Use, check_data
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..prior.prior import Prior
from ..rng import MAX_SEED
from .recipes import Recipe, choose_recipe

_COARSEST = 2e4  # mas: lambda / 2B for a baseline of 5,000 wavelengths


@dataclass(frozen=True, eq=False)
class Settings:
    """`reconstruct` describes each of them."""

    data: Observations
    scene: Scene
    prior: Prior
    recipe: Recipe
    ps: float | None
    fit: tuple[str, ...]
    fourier: str
    use_low_cp_approx: bool
    smearing: bool
    seed: int
    latents: Tensor | None
    progress: bool
    backend: str
    device: str | None  # None leaves the choice to each worker of a cluster
    precision: str

    @property
    def result_bytes(self) -> int:
        """Each restart's image and losses in fp32, and the median and best images with their models in fp64."""
        pixels, recipe = self.prior.npix**2, self.recipe
        return 4 * recipe.nrestart * (pixels + 2 * recipe.steps) + 16 * (pixels + len(self.data))


@checks_flags
def check_settings(
    data: Observations,
    star: SPARCO | None,
    *,
    components: Iterable[Component] | Component = (),
    use: Use = None,
    prior: Prior | PathLike = "disc",
    ps: float | None = None,
    recipe: str | Recipe = "fast",
    nrestart: int | None = None,
    epochs: int | None = None,
    mu: float | None = None,
    fourier: str = "exact",
    use_low_cp_approx: bool = False,
    smearing: bool | None = None,
    fit: Iterable[str] | None = None,
    seed: int = 0,
    latents: ArrayLike | None = None,
    progress: bool = True,
    backend: str = "auto",
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> Settings:
    check_data(data)
    data = data.using(use)
    _check_coverage(data)
    scene, loaded = Scene.of(star, components, data.sampling.wave), Prior.load(prior)
    starts = None if latents is None else _checked_latents(latents, loaded, nrestart)
    chosen = choose_recipe(recipe, nrestart if starts is None else len(starts), epochs, mu)
    if chosen.mu and loaded.discriminator is None:
        raise InputError(f"The prior {loaded.name!r} has no discriminator, so mu must be 0.")
    fitted = check_fit(fit, scene, data)
    if fitted and not all(stage.rates.sparco for stage in chosen.all_stages):
        raise InputError("To fit values, every stage of the recipe needs a `sparco` rate above zero.")
    if ps is not None:
        check_pixels(data.sampling, ps)
    check_choice("fourier", fourier, MODES)
    check_choice("backend", backend, ("auto", *BACKENDS))
    check_choice("precision", precision, PRECISIONS)
    choose_device(device, backend)
    settings = Settings(
        data=data,
        scene=scene,
        prior=loaded,
        recipe=chosen,
        ps=None if ps is None else float(ps),
        fit=fitted,
        fourier=fourier,
        use_low_cp_approx=use_low_cp_approx,
        smearing=not chosen.as_published if smearing is None else check_flag("smearing", smearing),
        seed=check_integer("seed", seed, 0, MAX_SEED),
        latents=starts,
        progress=progress,
        backend=backend,
        device=None if device is None else str(device),
        precision=precision,
    )
    check_memory(f"{chosen.nrestart:,} restarts of {chosen.steps:,} steps", settings.result_bytes)
    return settings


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
