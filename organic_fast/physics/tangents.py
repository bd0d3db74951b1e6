"""How the points' observables change when the complex visibilities change a little: a sparse matrix."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .geometry import Geometry
from .links import RANK, Links, Summed, group_numbers

_FAINTEST = 1e-12  # of a squared modulus that is divided by


class Tangents:
    """Changes of visibility are the samples' real parts, then their imaginary parts. All are CPU tensors."""

    def __init__(self, geometry: Geometry, visibilities: Tensor, model: Tensor) -> None:
        """At these (samples,) complex visibilities, which give the (points,) `model`."""
        links, samples = geometry.links, len(visibilities)
        entries = [_slopes(each, visibilities.numpy()).T.ravel() for each in links]
        columns = [np.concatenate([each.index, each.index + samples]).T.ravel() for each in links]
        starts = np.concatenate([[0], *(np.full(len(each), 2 * len(each.index)) for each in links)]).cumsum()
        self._sums = sparse.csr_array((np.hstack(entries), np.hstack(columns), starts), (len(model), 2 * samples))
        is_logarithm = np.concatenate([np.full(len(each), each.summed == Summed.LOG_POWER) for each in links])
        self._outer = np.where(is_logarithm, model.numpy(), 1)[:, None]  # each point's slope with its sum
        self._trends = None
        if any(each.trends for each in links):
            self._trends = [sparse.block_diag(half, "csr") for half in zip(*map(_trend, links), strict=True)]

    def __call__(self, changes: Tensor) -> Tensor:
        """(2 samples, count) -> (points, count) float64"""
        sums = self._sums.astype(changes.numpy().dtype, copy=False) @ changes.numpy()
        if self._trends:
            basis, dual = self._trends
            sums = sums - basis @ (dual.T @ sums)
        return torch.from_numpy(sums * self._outer)

    def transposed(self, slopes: Tensor) -> Tensor:
        """(points,) -> (2, samples)"""
        sums = slopes.numpy() * self._outer[:, 0]
        if self._trends:
            basis, dual = self._trends
            sums -= dual @ (basis.T @ sums)
        return torch.from_numpy(self._sums.T @ sums).view(2, -1)


def _slopes(links: Links, visibilities: np.ndarray) -> np.ndarray:
    """(2 legs, points) of each point's sum: with the real part of each of its samples, then with the imaginary part."""
    legs = visibilities[links.index]
    if links.summed == Summed.POWER:
        slope = 2 * legs
    else:
        slope = links.factors * legs / (abs(legs) ** 2 + _FAINTEST) * (1j if links.summed == Summed.PHASE else 2)
    return np.concatenate([slope.real, slope.imag])


def _trend(links: Links) -> list[sparse.csr_array]:
    """The two halves of the trend that the sums lose."""
    if not (trends := links.trends):
        return [sparse.csr_array((len(links), 1))] * 2
    places = trends.members.repeat(RANK), (RANK * group_numbers(trends.starts)[:, None] + np.arange(RANK)).ravel()
    shape = len(links), RANK * (len(trends.starts) - 1)
    return [sparse.csr_array((half.ravel(), places), shape) for half in (trends.basis, trends.dual)]
