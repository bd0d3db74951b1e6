"""The visibilities of several planes, each at its own samples, so that the cost grows no faster than their number."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..physics.geometry import Geometry
from ..physics.measurements import Measurements
from ..physics.observations import Observations
from ..physics.planes import Axes, ByEpoch, blended
from .choice import make_likelihood
from .likelihood import GRADIENT, Evaluator, Tables
from .sums import grouped_sums


class Entries:
    """The pairs of a plane and a sample that sees it, in order of plane. `weights` is (planes, samples)."""

    def __init__(self, weights: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> None:
        counts = np.diff(weights.indptr)
        self.planes, self.samples = weights.shape
        self.seen = np.flatnonzero(counts).tolist()  # the planes that have any
        self.counts = counts[counts > 0].tolist()
        self.plane = torch.from_numpy(np.repeat(np.arange(self.planes), counts)).to(device)
        self.sample = torch.from_numpy(weights.indices.astype(np.int64)).to(device)
        self.weight = torch.from_numpy(weights.data).to(device, dtype)

    def sums(self, flux: Tensor, visibilities: Tensor) -> Tensor:
        """(count, planes) and (count, entries, 2) -> the (count, samples, 3) sums that `blended` takes."""
        parts = torch.nn.functional.pad(visibilities, (1, 0), value=1) * (flux[:, self.plane] * self.weight)[..., None]
        return grouped_sums(parts, self.sample, self.samples, dim=1)


class PlaneTransform:
    """(count, planes, n, n) images in FITS orientation -> (count, entries, 2) visibilities, with gradients."""

    def __init__(self, geometry: Geometry, entries: Entries, backend: str) -> None:
        sampling, device, dtype = geometry.data.sampling, entries.weight.device, entries.weight.dtype
        self.entries, self.parts = entries, list[tuple[Evaluator, Tables]]()
        places, signs, first = [np.empty(0, np.int64)], [np.empty(0)], 0
        for own in (part.numpy() for part in entries.sample.cpu().split(entries.counts)):
            points = Measurements.of(
                np.ones(len(own)), 1.0, sampling.uv[own], sampling.wave[own], band=sampling.band[own]
            )
            alone = replace(geometry, data=Observations(points), common=None)
            count = len(alone.data.sampling)
            mix = torch.zeros(1, 3, count).index_fill(1, torch.tensor(0), 1)
            tables = Tables(mix.to(device, dtype), alone.loss()[None].to(device, dtype))
            self.parts.append((make_likelihood(alone, backend, device, dtype), tables))
            places.append(first + alone.data.sampling.v2_index)
            signs.append(alone.data.sampling.sign["v2"][0])
            first += count
        self.place, sign = torch.from_numpy(np.concatenate(places)).to(device), np.concatenate(signs)
        self.sign = torch.from_numpy(np.stack([abs(sign), sign], axis=1)).to(device, dtype)

    def __call__(self, images: Tensor) -> Tensor:
        if not self.parts:
            return images.new_zeros(len(images), 0, 2)
        return _Transform.apply(images, self)[:, self.place] * self.sign


class CubeModel:
    """Planes at every place of `axes`, with the scene beside them. `geometry` holds data from `axes.apart`."""

    def __init__(self, geometry: Geometry, axes: Axes, backend: str, device: torch.device, dtype: torch.dtype) -> None:
        assert isinstance(geometry.data, ByEpoch)
        self.entries = Entries(axes.weights(geometry.data), device, dtype)
        self.transform = PlaneTransform(geometry, self.entries, backend)
        self.normalised = torch.from_numpy(geometry.data.sampling.normalised).to(device, dtype)

    def __call__(self, images: Tensor, gains: Tensor, mix: Tensor) -> Tensor:
        """(count, planes, n, n), their (count, planes) totals g, and a mix table -> (count, samples, 2)."""
        return blended(mix, self.normalised, self.entries.sums(gains, self.transform(images)))


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, transform: PlaneTransform) -> Tensor:
        ctx.save_for_backward(images)
        ctx.transform = transform
        pairs = zip(transform.entries.seen, transform.parts, strict=True)
        return torch.cat(
            [run("visibilities", images[:, p].contiguous(), tables).value for p, (run, tables) in pairs], 1
        )

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        (images,), transform = ctx.saved_tensors, ctx.transform
        gradient, parts = torch.zeros_like(images), slopes.split([run.samples for run, _ in transform.parts], dim=1)
        for p, (run, tables), part in zip(transform.entries.seen, transform.parts, parts, strict=True):
            gradient[:, p] = run(
                "visibilities", images[:, p].contiguous(), tables, GRADIENT, part.contiguous()
            ).of_input
        return gradient, None
