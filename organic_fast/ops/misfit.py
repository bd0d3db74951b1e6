"""From any model's visibilities to V2, closure phases and chi2."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import checks_flags
from ..physics.likelihood import Geometry
from ..physics.observations import Observations, check_data
from ..physics.sparco import NO_STAR
from .checks import COMPLEX, check_tensor, normalised_weights
from .interface import Problem
from .library import call
from .plan import Plan


class Misfit(torch.nn.Module):
    """(..., samples) complex visibilities -> fdata, the weighted mean of the points' chi2 terms.

    The samples are the distinct frequencies and wavelengths of `data.sampling`, whose indices say which of them each
    V2 and each triangle uses. `weights` has a number for each V2, then for each closure phase.
    """

    @checks_flags
    def __init__(
        self,
        data: Observations,
        *,
        use_low_cp_approx: bool = False,
        weights: ArrayLike | Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_data(data)
        # The kernels are set up for an image, of which the smallest will do.
        geometry = Geometry(data, 2, min(data.resolution / 2, 1), "bilinear", use_low_cp_approx)
        self._use(Plan(Problem(geometry, NO_STAR, normalised_weights(weights, data)), backend))

    @classmethod
    def sharing(cls, plan: Plan) -> "Misfit":
        """The misfit on a likelihood's own kernels."""
        misfit = cls.__new__(cls)
        torch.nn.Module.__init__(misfit)
        misfit._use(plan)
        return misfit

    def _use(self, plan: Plan) -> None:
        self.plan, self.data = plan, plan.evaluators.problem.geometry.data
        self.samples, self._counts = len(self.data.sampling), (self.data.n_v2, self.data.n_cp)

    def forward(self, visibilities: Tensor) -> Tensor:
        return call("misfit", self._pairs(visibilities), None, self.plan.handle)

    def observables(self, visibilities: Tensor) -> tuple[Tensor, Tensor]:
        """(..., n_v2) squared visibilities, and (..., n_cp) closure phases in radians, from -pi to pi."""
        points = call("observables", self._pairs(visibilities), None, self.plan.handle, sum(self._counts))
        v2, phase = points.split(self._counts, dim=-1)
        return v2, phase

    def _pairs(self, visibilities: Tensor) -> Tensor:
        check_tensor("visibilities", visibilities, (self.samples,), COMPLEX)
        return torch.view_as_real(visibilities.resolve_conj())
