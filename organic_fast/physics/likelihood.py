"""The likelihood in plain PyTorch: the twin of the fused C++ and Triton kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from .fourier import Fourier
from .geometry import Geometry
from .links import FAINTEST, Links, Summed, Trends, group_numbers


def wrapped(phase: Tensor) -> Tensor:
    return phase - 2 * math.pi * torch.round(phase / (2 * math.pi))


def _sums(values: Tensor, group: Tensor, count: int) -> Tensor:
    """(..., members) -> (..., count)"""
    return values.new_zeros(*values.shape[:-1], count).index_add(-1, group, values)


class _Tables(torch.nn.Module):
    def hold(self, dtype: torch.dtype, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            tensor = torch.tensor(array)
            self.register_buffer(name, tensor.to(dtype) if tensor.is_floating_point() else tensor, persistent=False)


class _Detrend(_Tables):
    members: Tensor
    group: Tensor
    basis: Tensor
    dual: Tensor
    target: Tensor
    followed: Tensor
    previous: Tensor
    first: Tensor

    def __init__(self, trends: Trends, is_phase: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.is_phase, self.count, group = is_phase, len(trends.starts) - 1, group_numbers(trends.starts)
        last = np.maximum.accumulate(np.where(trends.followed, np.arange(len(group)), 0))
        self.hold(dtype, members=trends.members, group=group, basis=trends.basis.T, dual=trends.dual.T)
        self.hold(dtype, target=trends.target, followed=trends.followed)
        self.hold(dtype, previous=np.append(0, last[:-1]), first=trends.starts[group])

    def forward(self, sums: Tensor) -> Tensor:
        d = sums[..., self.members] - self.target
        if self.is_phase:
            steps = torch.round((d - d[..., self.previous]) / (2 * math.pi))
            turns = (steps * self.followed).cumsum(dim=-1)[..., self.previous] + steps
            d = d - 2 * math.pi * (turns - turns[..., self.first])
        trend = _sums(self.dual * d[..., None, :], self.group, self.count)[..., self.group]
        return sums.index_copy(-1, self.members, self.target + d - (self.basis * trend).sum(dim=-2))


class _Observe(_Tables):
    """Complex samples -> the points of one observable."""

    index: Tensor
    factors: Tensor

    def __init__(self, links: Links, dtype: torch.dtype) -> None:
        super().__init__()
        self.summed, is_phase = links.summed, links.summed == Summed.PHASE
        self.hold(dtype, index=links.index, factors=links.factors)
        self.detrend = _Detrend(links.trends, is_phase, dtype) if links.trends else torch.nn.Identity()

    def forward(self, visibilities: Tensor) -> Tensor:
        legs = visibilities[..., self.index]
        if self.summed == Summed.PHASE:
            return wrapped(self.detrend((self.factors * legs.angle()).sum(dim=-2)))
        power = legs.real**2 + legs.imag**2
        if self.summed == Summed.POWER:
            return power[..., 0, :]
        return self.detrend((self.factors * power.clamp(min=FAINTEST).log()).sum(dim=-2)).exp()


class PlainMisfit(_Tables):
    """(..., samples) complex visibilities and a loss table of `Geometry.loss` -> the loss."""

    is_phase: Tensor
    block: Tensor

    def __init__(self, geometry: Geometry, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        links, self.use_low_cp_approx = geometry.links, geometry.use_low_cp_approx
        self.observers = torch.nn.ModuleList(_Observe(table, dtype) for table in links)
        self.blocks = sum(len(table.blocks) - 1 for table in links)
        self.hold(dtype, block=geometry.data.blocks)
        self.hold(
            dtype, is_phase=np.concatenate([np.full(len(table), table.summed == Summed.PHASE) for table in links])
        )

    def observables(self, visibilities: Tensor) -> Tensor:
        """(..., points), with phases in radians."""
        return torch.cat([observe(visibilities) for observe in self.observers], dim=-1)

    def residuals(self, observables: Tensor, measured: Tensor) -> Tensor:
        difference = observables - measured
        phase = wrapped(difference)
        # The chord's square is 2 (1 - cos d), without that form's cancellation at small d.
        return torch.where(self.is_phase, phase if self.use_low_cp_approx else 2 * torch.sin(phase / 2), difference)

    def forward(self, visibilities: Tensor, loss: Tensor) -> Tensor:
        measured, q, *common = loss.unbind(-2)
        r = self.residuals(self.observables(visibilities), measured)
        if not common:
            return (q * r**2).sum(dim=-1)
        # Each block's common error takes its most likely size, in sigma.
        c = common[0]
        size = _sums(q * c * r, self.block, self.blocks) / (1 + _sums(q * c**2, self.block, self.blocks))
        return (q * (r - c * size[..., self.block]) ** 2).sum(dim=-1) + (size**2).sum(dim=-1)


class PlainLikelihood(_Tables):
    """Images are (..., n, n) flux in generator orientation. `mix` and `loss` are the tables of a `Geometry`."""

    node_weights: Tensor

    def __init__(self, geometry: Geometry, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        frequency, weights = geometry.nodes()
        self.fourier = Fourier(frequency, geometry.npix, geometry.fourier, dtype)
        self.misfit = PlainMisfit(geometry, dtype)
        self.hold(dtype, node_weights=weights[:, None])

    def visibilities(self, flux: Tensor, mix: Tensor) -> Tensor:
        """(..., samples) complex visibilities of the image and the components together."""
        image = (self.fourier(flux).unflatten(-1, (len(self.node_weights), -1)) * self.node_weights).sum(dim=-2)
        share, real, imaginary = mix.to(self.node_weights).unbind(-2)
        return share * image + torch.complex(real, imaginary)

    def observables(self, flux: Tensor, mix: Tensor) -> Tensor:
        return self.misfit.observables(self.visibilities(flux, mix))

    def forward(self, flux: Tensor, mix: Tensor, loss: Tensor) -> Tensor:
        return self.misfit(self.visibilities(flux, mix), loss.to(self.node_weights))
