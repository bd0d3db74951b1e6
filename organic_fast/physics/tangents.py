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
        parts = zip(geometry.links, geometry.data.split(model.numpy()).values(), strict=True)
        factors = zip(*(_factors(links, visibilities.numpy(), values) for links, values in parts), strict=True)
        sums, basis, dual, outer = factors
        self._sums, self._outer = sparse.vstack(sums, "csr"), np.concatenate(outer)[:, None]
        self._basis, self._dual = sparse.block_diag(basis, "csr"), sparse.block_diag(dual, "csr")

    def __call__(self, changes: Tensor) -> Tensor:
        """(2 samples, count) -> (points, count) float64"""
        sums = self._sums @ changes.numpy()
        if self._basis.nnz:
            sums -= self._basis @ (self._dual.T @ sums)
        sums *= self._outer
        return torch.from_numpy(sums)

    def transposed(self, slopes: Tensor) -> Tensor:
        """(points,) -> (2, samples)"""
        sums = slopes.numpy() * self._outer[:, 0]
        return torch.from_numpy(self._sums.T @ (sums - self._dual @ (self._basis.T @ sums))).view(2, -1)


def _factors(links: Links, visibilities: np.ndarray, model: np.ndarray) -> tuple:
    """The change of each point's sum, the two halves of the trend that it loses, and the point's slope with its sum."""
    legs, count = visibilities[links.index], len(links)
    if links.summed == Summed.POWER:
        slope = 2 * legs
    else:
        slope = links.factors * legs / (abs(legs) ** 2 + _FAINTEST) * (1j if links.summed == Summed.PHASE else 2)
    rows = np.broadcast_to(np.arange(count), (2, *legs.shape)).ravel()
    columns = np.stack([links.index, links.index + len(visibilities)]).ravel()
    sums = sparse.csr_array(
        (np.stack([slope.real, slope.imag]).ravel(), (rows, columns)), (count, 2 * len(visibilities))
    )
    basis = dual = sparse.csr_array((count, 1))
    if trends := links.trends:
        places = trends.members.repeat(RANK), (RANK * group_numbers(trends.starts)[:, None] + np.arange(RANK)).ravel()
        shape = count, RANK * (len(trends.starts) - 1)
        basis, dual = (sparse.csr_array((half.ravel(), places), shape) for half in (trends.basis, trends.dual))
    return sums, basis, dual, model if links.summed == Summed.LOG_POWER else np.ones(count)
