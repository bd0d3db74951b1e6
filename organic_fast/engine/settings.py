"""What a user asked for, checked."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Final, Literal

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
from ..physics.frame import Picture
from ..physics.observations import Observations, Use, check_data
from ..physics.scene import Scene
from ..physics.selecting import Ranges
from ..physics.sparco import SPARCO
from ..prior.prior import Prior, shipped_priors
from ..rng import MAX_SEED
from .planes.variation import Variation, check_variation
from .recipes import Recipe, choose_recipe

AUTO: Final = "auto"
NONE = "none"
FOUND = ("fstar", "udstar", "denv")  # the values that are fitted for a star that was found
Star = SPARCO | Literal["auto"] | None

_NPIX = 16, 512
_COARSEST = 2e4  # mas: lambda / 2B for a baseline of 5,000 wavelengths


@dataclass(frozen=True, eq=False)
class Settings:
    """`reconstruct` describes each of them."""

    data: Observations
    scene: Scene
    priors: tuple[Prior, ...]  # the generators to try; every recipe but "auto" has one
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
    find_star: bool = False  # whether to look for a star, which `scene` then lacks
    formulas: bool = False  # whether a halo or a stellar surface may take a generator's place
    learn_noise: bool = False
    npix: int | None = None
    start: Picture | None = None
    support: Picture | None = None
    vary: Variation | None = None

    @property
    def prior(self) -> Prior:
        return self.priors[0]

    @property
    def prior_name(self) -> str:
        """As the user gave it."""
        return (AUTO if self.priors else NONE) if self.formulas else self.prior.name

    @property
    def prior_digest(self) -> str:
        return "+".join(prior.digest for prior in self.priors)

    @property
    def pixels(self) -> int:
        """In an image, or in a typical one where the recipe has yet to choose."""
        return (self.npix or 128 if self.recipe.is_auto else self.prior.npix) ** 2

    @property
    def result_bytes(self) -> int:
        """Each restart's image and losses in fp32, and the median and best images with their models in fp64."""
        pixels, recipe = self.pixels, self.recipe
        return 4 * recipe.nrestart * (pixels + 2 * recipe.steps) + 16 * (pixels + len(self.data))


@checks_flags
def check_settings(
    data: Observations,
    star: Star = AUTO,
    *,
    components: Iterable[Component] | Component = (),
    use: Use = None,
    prior: Prior | PathLike = AUTO,
    ps: float | None = None,
    npix: int | None = None,
    start: Picture | None = None,
    support: Picture | None = None,
    noise: str = AUTO,
    vary: str | Iterable[str] | None = None,
    lines: Ranges = None,
    epoch_length: float | None = None,
    recipe: str | Recipe | None = None,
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
    data, variation = check_variation(
        data, vary, lines, epoch_length, star is not None and getattr(star, "fstar", 1) != 0
    )
    if recipe is None and latents is not None:
        recipe = "fast"
    chosen, find_star = choose_recipe(recipe, nrestart, epochs, mu), is_word(star, AUTO)
    check_choice("noise", noise, (AUTO, "quoted"))
    if chosen.is_auto:
        _refuse({"mu": chosen.mu, "latents": latents is not None}, "the recipe 'fast', 'paper' or 'upstream'")
    else:
        given = {"npix": npix, "start": start, "support": support, "prior='none'": is_word(prior, NONE)}
        _refuse(given | {"vary": variation}, f"the recipe 'auto', not {chosen.name!r}")
        if find_star:
            raise InputError(f"The recipe {chosen.name!r} cannot find the star. Give star (--fstar), or use 'auto'.")
    formulas = chosen.is_auto and (is_word(prior, AUTO) or is_word(prior, NONE))
    every = () if is_word(prior, NONE) else shipped_priors()
    priors = tuple(map(Prior.load, every if formulas else ["disc" if is_word(prior, AUTO) else prior]))
    scene = Scene.of(None if find_star else star, components, data.sampling.wave)
    if (starts := None if latents is None else _checked_latents(latents, priors[0], nrestart)) is not None:
        chosen = replace(chosen, nrestart=len(starts))
    if chosen.mu and priors[0].discriminator is None:
        raise InputError(f"The prior {priors[0].name!r} has no discriminator, so mu must be 0.")
    names = [fit] if isinstance(fit, str) else () if fit is None else fit
    fitted = check_fit([name for name in names if not (find_star and name in FOUND)], scene, data)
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
        priors=priors,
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
        find_star=find_star,
        formulas=formulas,
        learn_noise=chosen.is_auto and noise == AUTO,
        npix=None if npix is None else check_integer("npix", npix, *_NPIX),
        start=start,
        support=support,
        vary=variation,
    )
    check_memory(f"{chosen.nrestart:,} restarts of {chosen.steps:,} steps", settings.result_bytes)
    return settings


def is_word(given: object, word: str) -> bool:
    return isinstance(given, str) and given == word


def _refuse(given: Mapping[str, object], needed: str) -> None:
    for what, is_given in given.items():
        if is_given:
            raise InputError(f"{what} needs {needed}.")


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
