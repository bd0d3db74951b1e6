"""From any model's visibilities to observables and chi2."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import checks_flags
from ..physics.geometry import Geometry
from ..physics.observations import Observations, Use, check_data
from ..physics.scene import Scene
from .checks import COMPLEX, check_tensor, check_weights
from .handle import Handle
from .library import call


class Misfit(torch.nn.Module):
    """(..., samples) complex visibilities -> fdata, the weighted mean of the points' chi2 terms.

    The samples are the distinct frequencies and wavelengths of `data.sampling`, whose indices say which of them each
    point uses. `weights` has a number for each point, in the order of `data.used`.
    """

    @checks_flags
    def __init__(
        self,
        data: Observations,
        *,
        use: Use = None,
        use_low_cp_approx: bool = False,
        weights: ArrayLike | Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_data(data)
        data = data.using(use)
        # The kernels are set up for an image, of which the smallest will do.
        geometry = Geometry(data, 2, min(data.resolution / 2, 1), "bilinear", use_low_cp_approx)
        self._use(Handle(geometry, Scene.of(None), check_weights(weights, data), backend))

    @classmethod
    def sharing(cls, handle: Handle) -> "Misfit":
        """The misfit on a likelihood's own kernels."""
        misfit = cls.__new__(cls)
        torch.nn.Module.__init__(misfit)
        misfit._use(handle)
        return misfit

    def _use(self, handle: Handle) -> None:
        self.handle, self.data = handle, handle.placements.geometry.data
        self.samples = len(self.data.sampling)
        self._counts = [len(self.data.used.get(name, ())) for name in dict.fromkeys(("v2", "cp", *self.data.used))]

    def forward(self, visibilities: Tensor) -> Tensor:
        return call("misfit", self._pairs(visibilities), None, self.handle.key)

    def observables(self, visibilities: Tensor) -> tuple[Tensor, ...]:
        """(..., n_v2) V2 and (..., n_cp) closure phases, then any other observables in use. Phases are in radians."""
        points = call("observables", self._pairs(visibilities), None, self.handle.key, sum(self._counts))
        return points.split(self._counts, dim=-1)

    def _pairs(self, visibilities: Tensor) -> Tensor:
        check_tensor("visibilities", visibilities, (self.samples,), COMPLEX)
        return torch.view_as_real(visibilities.resolve_conj())
