"""The likelihood of an image as a PyTorch module, and as a NumPy function."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backends.cpu.likelihood import CpuEvaluator
from ..backends.likelihood import GRADIENT
from ..errors import InputError, checks_flags
from ..physics.components import Component
from ..physics.geometry import Geometry
from ..physics.observations import Observations, Use, check_data
from ..physics.planes import Axes, given_shape
from ..physics.scene import Scene
from ..physics.sparco import H_BAND, SPARCO, NotGiven
from ..torch_state import recording
from .checks import check_tensor, check_weights
from .handle import Handle
from .library import call
from .misfit import Misfit
from .planes import cube_visibilities


class Likelihood(torch.nn.Module):
    """(..., npix, npix) flux in FITS orientation -> fdata, the weighted mean of the points' chi2 terms.

    Images have pixels of `ps` mas, and any total above zero. `weights` has a number for each point, in the
    order of `data.used`. The backend "auto" follows the images: C++ for float32 on the CPU, Triton for float32 on a
    CUDA card, and plain PyTorch otherwise.

    `sparco`, where given, takes the place of `values()`, and is broadcast with the images' batch. Its values are not
    checked, and all but `wave0` have gradients.

    With `mjds`, `wavelengths` or both, images have those axes before their rows, as the cubes of `simulate` have.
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
        components: Iterable[Component] | Component = (),
        wavelengths: ArrayLike | None = None,
        mjds: ArrayLike | None = None,
        use: Use = None,
        smearing: bool = True,
        use_low_cp_approx: bool = False,
        weights: ArrayLike | Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_data(data)
        data, planes = data.using(use), given_shape(wavelengths, mjds)
        self.axes = Axes.of(wavelengths, mjds) if planes else None
        if self.axes is not None:
            self.axes.check_covers(data.sampling.wave)
            data = self.axes.apart(data)
        self.data = data
        geometry = Geometry(data, npix, ps, fourier, use_low_cp_approx, smearing)
        self.scene = scene = Scene.of(star, components, data.sampling.wave)
        self.star, self.npix, self.ps, self.fourier = scene.star, int(npix), float(ps), fourier
        self.shape = (*planes, self.npix, self.npix)  # of one image, or of one cube
        self.handle = Handle(geometry, scene, check_weights(weights, data), backend)
        self.misfit, self._count = Misfit.sharing(self.handle), len(scene.named)
        # The star's own `values` hold the default wave0, which stands for the one that the data then settled.
        settled = star is not None and isinstance(star.wave0, NotGiven) and scene.star.wave0 != H_BAND
        self._wave0 = scene.star.wave0 if settled else None

    def values(self) -> Tensor:
        """SPARCO's 13 values, then each component's: `list(like.scene.named)` names them."""
        return self.scene.vector()

    def extra_repr(self) -> str:
        return f"{self.data!r}, npix={self.npix}, ps={self.ps:g}, fourier={self.fourier!r}"

    def backend_for(self, images: Tensor) -> str:
        """The backend that runs on such images: "cpu", "triton" or "reference"."""
        return self.handle.placements.on(images.device, images.dtype).evaluator.name

    def forward(self, images: Tensor, sparco: Tensor | None = None) -> Tensor:
        if self.axes is not None:
            return self.misfit(self.visibilities(images, sparco))
        return call("fdata", *self._checked(images, sparco), self.handle.key)

    def visibilities(self, images: Tensor, sparco: Tensor | None = None) -> Tensor:
        """(..., samples) complex visibilities of image and stars together, at the samples of `data.sampling`."""
        if self.axes is not None:
            return cube_visibilities(self.handle, self.axes, len(self.shape), *self._checked(images, sparco))
        pairs = call("visibilities", *self._checked(images, sparco), self.handle.key, self.misfit.samples)
        return torch.view_as_complex(pairs)

    def observables(self, images: Tensor, sparco: Tensor | None = None) -> tuple[Tensor, ...]:
        """As `Misfit.observables`."""
        return self.misfit.observables(self.visibilities(images, sparco))

    def value_and_gradient(self, image: ArrayLike) -> tuple[float, np.ndarray]:
        """fdata and its gradient without autograd, as `scipy.optimize.minimize(..., jac=True)` wants them.

        `image` has `self.shape` or is flat, and the gradient has its shape and dtype. Whatever that dtype, the kernels
        compute in float32, and the reference backend in float64.
        """
        flux, n, placements, size = np.asarray(image), self.npix, self.handle.placements, math.prod(self.shape)
        if flux.dtype.char not in "fd" or flux.shape not in (self.shape, (size,)):
            raise InputError(
                f"image must be float32 or float64, of shape {self.shape} or ({size},), "
                f"not {flux.dtype} of shape {flux.shape}."
            )
        placed = placements.on(placements.device, placements.dtype)
        if self.axes is not None:
            with recording():
                x = torch.tensor(flux.reshape(self.shape)).to(placements.device, placements.dtype).requires_grad_()
                fdata = self(x)[None]
                value, gradient = fdata.numpy(force=True), torch.autograd.grad(fdata, x)[0].numpy(force=True)
        elif isinstance(placed.evaluator, CpuEvaluator):
            value, gradient, _ = placed.evaluator.on_arrays(
                "fdata", GRADIENT, flux.reshape(1, n, n), *placed.arrays, None
            )
        else:
            x = torch.from_numpy(flux.reshape(1, n, n).astype(np.float64)).to(placements.device, placements.dtype)
            value, gradient, _ = (found.numpy(force=True) for found in placed("fdata", x, None, None, True))
        return float(value[0]), gradient.reshape(flux.shape).astype(flux.dtype.char, copy=False)

    def _checked(self, images: Tensor, sparco: Tensor | None) -> tuple[Tensor, Tensor | None]:
        check_tensor("images", images, self.shape)
        if sparco is None:
            return images, None
        check_tensor("sparco", sparco, (self._count,))
        batches = tuple(images.shape[: -len(self.shape)]), tuple(sparco.shape[:-1])
        if any(a != b and 1 not in (a, b) for a, b in zip(batches[0][::-1], batches[1][::-1], strict=False)):
            raise InputError(f"The batch shapes of images and sparco, {batches[0]} and {batches[1]}, do not broadcast.")
        batch = torch.broadcast_shapes(*batches)
        if self._wave0 is not None:
            is_default = (sparco - float(H_BAND)).abs() < 1e-12
            sparco = torch.where(
                is_default & (torch.arange(self._count, device=sparco.device) == 0), self._wave0, sparco
            )
        return images.expand(*batch, *self.shape), sparco.to(images.device, torch.float64).expand(*batch, -1)
