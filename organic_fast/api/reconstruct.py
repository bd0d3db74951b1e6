"""`reconstruct`."""

from typing import Any

from ..engine.reconstruction import reconstruction
from ..engine.settings import check_settings
from ..physics.observations import Observations
from ..physics.sparco import SPARCO
from ..torch_state import default_torch_state
from .result import Result


@default_torch_state()
def reconstruct(data: Observations, star: SPARCO | None, **options: Any) -> Result:
    """Image `data`, beside the stars that `star` describes; None means no star.

    components: further sources of a known shape, such as `Point` or `Gaussian`.
    use: the observables to fit: "v2", "cp", "t3amp", "visamp", "visphi" and "flux".
    prior: "disc" (the default), "pinwheel", "star", a weights file or a `Prior`.
    ps: the pixel size in mas. By default it follows from the coverage and the source's fitted size.
    recipe: "fast" (the default), "paper", "upstream" or a `Recipe`. `nrestart`, `epochs` and `mu` override it.
    fourier: "exact" (the default), or "bilinear", which with `use_low_cp_approx=True` is the paper's likelihood.
    smearing: whether each channel averages over its width. It does by default, except in the published recipes.
    fit: names of values of the stars and components to fit with the image, starting from those given.
    seed: fixes every random number. latents: (restarts, latent) vectors for the restarts to begin at.
    backend: "auto", "reference", "cpu" or "triton". device: "cpu", "cuda" or "cuda:N".
    precision: "auto" (16-bit convolutions where the hardware has them), "fp32" or "fp64".
    """
    return Result.of(reconstruction(check_settings(data, star, **options)))
