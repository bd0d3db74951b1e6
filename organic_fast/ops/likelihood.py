"""The likelihood of an image as a PyTorch module, and as a NumPy function."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError, checks_flags
from ..physics.likelihood import Geometry
from ..physics.observations import Observations, check_data
from ..physics.sparco import PARAMETERS, SPARCO, check_star
from .checks import check_tensor, normalised_weights
from .cpu import CpuEvaluator
from .interface import Problem
from .library import call
from .misfit import Misfit
from .plan import Plan


class Likelihood(torch.nn.Module):
    """(..., npix, npix) flux in FITS orientation -> fdata, the weighted mean of the points' chi2 terms.

    Images have pixels of `ps` mas, and any total above zero. `weights` has a number for each V2, then for each closure
    phase. The backend "auto" follows the images: C++ for float32 on the CPU, Triton for float32 on a CUDA card, and
    plain PyTorch otherwise.

    `sparco`, where given, takes the place of `star`: (..., 13) values in the order of `SPARCO.values`, broadcast with
    the images' batch. They are not checked, and all but `wave0` and `udstar` have gradients.
    """

    @checks_flags
    def __init__(
        self,
        data: Observations,
        star: SPARCO | None,
        npix: int = 128,
        ps: float = 0.55,
        fourier: str = "exact",
        *,
        use_low_cp_approx: bool = False,
        weights: ArrayLike | Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_data(data)
        star = check_star(star)
        geometry = Geometry(data, npix, ps, fourier, use_low_cp_approx)
        self.data, self.star, self.npix, self.ps, self.fourier = data, star, int(npix), float(ps), fourier
        self.plan = Plan(Problem(geometry, star, normalised_weights(weights, data)), backend)
        self.misfit = Misfit.sharing(self.plan)

    def extra_repr(self) -> str:
        return f"{self.data!r}, npix={self.npix}, ps={self.ps:g}, fourier={self.fourier!r}"

    def backend_for(self, images: Tensor) -> str:
        """The backend that runs on such images: "cpu", "triton" or "reference"."""
        return self.plan.evaluators.choose(images.device, images.dtype)

    def forward(self, images: Tensor, sparco: Tensor | None = None) -> Tensor:
        return call("fdata", *self._checked(images, sparco), self.plan.handle)

    def visibilities(self, images: Tensor, sparco: Tensor | None = None) -> Tensor:
        """(..., samples) complex visibilities of image and stars together, at the samples of `data.sampling`."""
        pairs = call("visibilities", *self._checked(images, sparco), self.plan.handle, self.misfit.samples)
        return torch.view_as_complex(pairs)

    def observables(self, images: Tensor, sparco: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(..., n_v2) squared visibilities, and (..., n_cp) closure phases in radians, from -pi to pi."""
        return self.misfit.observables(self.visibilities(images, sparco))

    def value_and_gradient(self, image: ArrayLike) -> tuple[float, np.ndarray]:
        """fdata and its gradient without autograd, as `scipy.optimize.minimize(..., jac=True)` wants them.

        `image` is (npix, npix) or flat, and the gradient has its shape and dtype. Whatever that dtype, the kernels
        compute in float32, and the reference backend in float64.
        """
        flux, n, evaluators = np.asarray(image), self.npix, self.plan.evaluators
        if flux.dtype.char not in "fd" or flux.shape not in ((n, n), (n * n,)):
            raise InputError(
                f"image must be float32 or float64, of shape ({n}, {n}) or ({n * n},), "
                f"not {flux.dtype} of shape {flux.shape}."
            )
        evaluator = evaluators.on(evaluators.device, evaluators.dtype)
        if isinstance(evaluator, CpuEvaluator):
            value, gradient, _ = evaluator.on_arrays("fdata", flux.reshape(n, n), None, None, True)
        else:
            x = torch.from_numpy(flux.reshape(n, n).astype(np.float64)).to(evaluators.device, evaluators.dtype)
            value, gradient, _ = (found.numpy(force=True) for found in evaluator("fdata", x, None, None, True))
        return float(value), gradient.reshape(flux.shape).astype(flux.dtype.char, copy=False)

    def _checked(self, images: Tensor, sparco: Tensor | None) -> tuple[Tensor, Tensor | None]:
        check_tensor("images", images, (self.npix, self.npix))
        if sparco is None:
            return images, None
        check_tensor("sparco", sparco, (len(PARAMETERS),))
        batches = tuple(images.shape[:-2]), tuple(sparco.shape[:-1])
        if any(a != b and 1 not in (a, b) for a, b in zip(batches[0][::-1], batches[1][::-1], strict=False)):
            raise InputError(f"The batch shapes of images and sparco, {batches[0]} and {batches[1]}, do not broadcast.")
        batch = torch.broadcast_shapes(*batches)
        return images.expand(*batch, -1, -1), sparco.to(images).expand(*batch, -1)
