"""`reconstruct`."""

from typing import Any

from ..engine.reconstruction import reconstruction
from ..engine.settings import AUTO, Star, check_settings
from ..physics.observations import Observations
from ..torch_state import default_torch_state
from .calls import with_call
from .given_images import with_given_images
from .result import Result


@default_torch_state()
def reconstruct(data: Observations, star: Star = AUTO, **options: Any) -> Result:
    """Image `data`, beside the stars that the SPARCO `star` describes. Left out, a star is looked for; None is no star.

    components: further sources of a known shape, such as `Point` or `Gaussian`.
    use: the observables to fit: "v2", "cp", "t3amp", "visamp", "visphi" and "flux".
    prior: "auto" (the default), "broad", "disc", "pinwheel", "star", "none", a weights file or a `Prior`.
    ps, npix: the pixel size in mas, and the width in pixels. They follow from the source; with `ps` alone, it is 128.
    start, support: an image to begin from, and a mask outside which there is no flux. Each is a FITS file, a result,
        a pair (image, ps), or an array with pixels of `ps`.
    noise: "auto" (the default) learns the true errors from the data. "quoted" believes the error bars.
    vary: "wavelength", "time" or both, for an image that changes. `result.at` and `result.planes` then give it.
    lines: (min, max) in metres, or a list of them, in place of the lines that are found. epoch_length: the most days
        that one epoch lasts.
    recipe: "auto" (the default), "fast", "paper", "upstream" or a `Recipe`. `nrestart` and `epochs` override it.
        `mu` and `latents`, the (restarts, latent) vectors to begin at, are for the others, and make "fast" the default.
    fourier: "exact" (the default), or "bilinear", which with `use_low_cp_approx=True` is the paper's likelihood.
    smearing: whether each channel averages over its width. It does by default, except in the published recipes.
    fit: names of values of the stars and components to fit with the image, starting from those given.
    seed: fixes every random number.
    backend: "auto", "reference", "cpu" or "triton". device: "cpu", "cuda" or "cuda:N".
    precision: "auto" (16-bit convolutions where the hardware has them), "fp32" or "fp64".
    """
    result = reconstruction(check_settings(data, star, **with_given_images(options)))
    return Result.of(with_call(result, star, options))
