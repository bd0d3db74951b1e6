"""The data on a grid of pixels, and the tables by which every backend's likelihood knows them.

image --taps--> nodes --smear, mix--> samples --links--> points --loss--> one number
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, check_choice, check_integer
from .fourier import MODES, check_pixels
from .gridding import Gridding, plan_gridding
from .links import Links, link
from .observations import Observations
from .pixels import MAX_NPIX
from .scene import Scene
from .smearing import node_count, smearing_nodes
from .units import Array

_ERROR_RANGE = 1e-18, 1e14  # within which a point's share of 1 / error^2 is a number in single precision


@dataclass(frozen=True, eq=False)
class Geometry:
    """What all the runs of a batch share on the data's side."""

    data: Observations
    npix: int
    ps: float  # mas
    fourier: str = "exact"
    use_low_cp_approx: bool = False  # a phase's term is d^2 (the paper's eq. 9) in place of 2 (1 - cos d)
    smearing: bool = False
    # (points,) one sigma of an error that all the points of a block share, in the unit of their values
    common: Array | None = None

    def __post_init__(self) -> None:
        check_choice("fourier", self.fourier, MODES)
        check_integer("npix", self.npix, 2, MAX_NPIX)
        check_pixels(self.data.sampling, self.ps)

    def nodes(self) -> tuple[Array, Array]:
        """(nodes * samples, 2) frequencies in cycles per pixel, and the (nodes,) weights that average them."""
        corner = self.ps * (self.npix // 2) * math.sqrt(2)
        sampling = self.data.sampling
        frequency, weights = smearing_nodes(sampling, node_count(sampling, corner * self.smearing))
        return frequency.reshape(-1, 2) * self.ps, weights

    def gridding(self) -> tuple[Gridding, Array]:
        """The taps of every node, and the nodes' weights."""
        frequency, weights = self.nodes()
        return plan_gridding(frequency, self.npix, self.fourier), weights

    @cached_property
    def links(self) -> tuple[Links, ...]:
        return link(self.data)

    def mix(self, scene: Scene, vector: Tensor | None = None) -> Tensor:
        return scene.mix(scene.vector() if vector is None else vector, self.data.sampling, self.smearing)

    @cached_property
    def _measured(self) -> tuple[Tensor, Tensor]:
        for name, points in self.data.used.items():
            if points.error.min() < _ERROR_RANGE[0] or np.median(points.error) > _ERROR_RANGE[1]:
                raise InputError(
                    f"The errors of {name} run from {points.error.min():.3g} to {points.error.max():.3g}, beyond what "
                    "single precision can weigh. Give fluxes in a unit in which they are nearer to 1."
                )
        return torch.from_numpy(self.data.column("value")), torch.from_numpy(self.data.column("error") ** -2.0)

    def loss(self, weights: Tensor | None = None) -> Tensor:
        """The (..., rows, points) float64 table under which the loss is the reduced chi2, weighted by (..., points).

        Its rows are the measured value, a factor q and, where blocks share errors, their size c. With residuals r,

            loss = sum q r^2 - sum over blocks of (sum q c r)^2 / (1 + sum q c^2)
        """
        value, precision = self._measured
        weights = torch.ones_like(value) if weights is None else weights
        if weights.ndim == 2 and weights.stride(0) == 0:  # one row that stands for all
            weights = weights[:1]
        weights = weights.double()
        shares = weights / weights.sum(dim=-1, keepdim=True)
        rows = [value.expand_as(shares), shares * precision]
        if self.common is not None:
            rows.append(torch.from_numpy(self.common) * shares.rsqrt().nan_to_num(posinf=0))
        return torch.stack(rows, dim=-2)
