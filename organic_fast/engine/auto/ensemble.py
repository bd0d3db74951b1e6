"""The solutions that the data support, with all that is needed to draw from their posterior."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ... import rng
from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.observations import Observations
from ...physics.units import Array
from .solution import Solution


@dataclass(frozen=True, eq=False)
class Member:
    solution: Solution
    weight: float  # its share of the posterior
    east: float = 0.0  # the place in it, in mas, that lies at the delivered image's origin
    north: float = 0.0
    turned: bool = False  # by 180 degrees, where the data cannot tell


@dataclass(frozen=True, eq=False)
class Ensemble:
    frame: Frame  # on which the solutions were fitted
    members: tuple[Member, ...]
    bars: Bars  # of the points that were fitted, which for large data are binned
    doubt: Array | None  # (points, count): the bars' offsets are uncertain by this times a standard normal vector
    knots_apart: bool = False  # whether the knots are components, in place of being drawn in the image

    def perturbed(self, data: Observations, keys: Tensor, counts: Tensor | None) -> tuple[Tensor, Tensor]:
        """For each draw, the (points,) noise that it adds and its loss table. A resample's `counts` replace that."""
        bars, blocks = self.bars, data.blocks
        noise = rng.normal(rng.derive(keys, 0), len(blocks)) * torch.from_numpy(bars.own)
        noise += rng.normal(rng.derive(keys, 1), int(blocks.max()) + 1)[:, blocks] * torch.from_numpy(bars.common)
        if self.doubt is not None:
            noise += rng.normal(rng.derive(keys, 2), self.doubt.shape[1]) @ torch.from_numpy(self.doubt).T
        noise, loss = noise * (counts is None), bars.loss(data).repeat(len(keys), 1, 1)
        loss[:, 0] += noise
        if counts is not None:
            loss[:, 1] *= counts
            loss[:, 2:] *= counts.rsqrt().nan_to_num(posinf=0)[:, None]
        return noise, loss
