"""The fused likelihood: the twin of `PlainLikelihood`, with its adjoint. It needs no generator."""

import numpy as np
import torch
from torch import Tensor

from ...physics.likelihood import uniform_disc
from ...physics.sparco import NO_STAR, PARAMETERS
from .launch import Launch, Memory, cdiv, run
from .linear import matmul, sum_parts
from .settings import tile
from .tables import Tables
from .terms import terms_fwd
from .visibilities import SUMS, TOTAL_FLUX, grid_bwd, visibilities_bwd, visibilities_fwd


class FusedLikelihood:
    """fp32 buffers and launches for `size` images at once. Any number of these can share one `Tables`.

    Call `load`, then `evaluate` and `gradients`. Their results are buffers that the next call overwrites.
    """

    def __init__(self, tables: Tables, size: int, memory: Memory | None = None) -> None:
        memory = memory or Memory(tables.device)
        self.tables, self.size = tables, size
        n, samples, points = tables.geometry.npix, tables.samples, tables.points
        self.flux, self.flux_grad = memory.empty(size, n, n), memory.empty(size, n, n)
        self.sparco = memory.empty(size, len(PARAMETERS), dtype=torch.float64)
        self.disc = memory.empty(size, samples)
        self.weights, self.observables, self.slopes = (memory.empty(size, points) for _ in range(3))
        self.image, self.visibilities, self.sample_grad = (memory.empty(size, samples, 2) for _ in range(3))
        self.half = memory.empty(size, n, 2 * tables.columns)  # transformed along u alone; then that stage's gradient
        self.grid, self.grid_grad = (memory.empty(size, 2 * tables.rows, tables.columns) for _ in range(2))
        self.fdata, self.fdata_parts = memory.empty(size), memory.empty(size, cdiv(points, tile("points").m))
        self.sums = memory.empty(size, SUMS.value)
        self.sample_parts = memory.empty(size, cdiv(samples, tile("samples").m), SUMS.value).zero_()
        self.sparco_grad = self.sums[:, : len(PARAMETERS)]

    def load(self, sparco: Tensor, weights: Tensor | None = None) -> None:
        """Set SPARCO values, (size, 13) or (13,), and the points' weights, (size, points) or (points,)."""
        sparco = sparco.detach().expand_as(self.sparco)
        self.sparco.copy_(sparco)
        diameters, which = np.unique(sparco[:, PARAMETERS.index("udstar")].numpy(force=True), return_inverse=True)
        discs = torch.from_numpy(uniform_disc(self.tables.geometry.data.sampling, diameters.astype(np.float64)))
        self.disc.copy_(discs.to(self.disc)[torch.from_numpy(which)])
        self.weights.copy_(torch.ones(()) if weights is None else weights.detach())
        self.weights /= self.weights.sum(dim=1, keepdim=True)

    def evaluate(self, flux: Tensor) -> Tensor:
        """fdata, (size,), of (size, n, n) flux in generator orientation. This also fills `observables`."""
        self.flux.copy_(flux.detach())
        run(self.forward(), self.tables.device)
        return self.fdata

    def gradients(self, cotangent: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The gradients for the last flux and for the SPARCO values: of fdata, or of `sum(cotangent * observables)`."""
        run(self.backward_to_samples(slopes=self._slopes(cotangent)) + self.backward_to_flux(), self.tables.device)
        return self.flux_grad, self.sparco_grad

    def transform(self, flux: Tensor) -> Tensor:
        """The first half of `evaluate`: (size, samples, 2) visibilities. `image` has those without the stars."""
        self.flux.copy_(flux.detach())
        run(self._to_visibilities(), self.tables.device)
        return self.visibilities

    def transform_adjoint(self, cotangent: Tensor) -> Tensor:
        """The gradient of `sum(cotangent * image)` for the last flux."""
        torch.div(cotangent, self._total_flux[:, None, None], out=self.sample_grad)
        self.sums[:, TOTAL_FLUX.value] = -(self.sample_grad * self.image).sum(dim=(1, 2))
        run(self.backward_to_flux(), self.tables.device)
        return self.flux_grad

    def compare(self, visibilities: Tensor) -> Tensor:
        """The second half of `evaluate`, from given visibilities. It needs only the `weights` to be loaded."""
        self.visibilities.copy_(visibilities.detach())
        run(self._to_fdata(), self.tables.device)
        return self.fdata

    def compare_adjoint(self, cotangent: Tensor | None = None) -> Tensor:
        """As `gradients`, for the last visibilities given to `compare`. It overwrites the SPARCO values."""
        # With no star and a total flux of one, the image's samples are the visibilities themselves.
        self.sparco.copy_(torch.tensor(NO_STAR.values()))
        self.disc.zero_(), self.image.zero_(), self._total_flux.fill_(1)
        run(self.backward_to_samples(slopes=self._slopes(cotangent))[:1], self.tables.device)
        return self.sample_grad

    @property
    def _total_flux(self) -> Tensor:
        return self.grid[:, self.tables.rows - 1, -1]

    def _slopes(self, cotangent: Tensor | None) -> Tensor | None:
        return None if cotangent is None else Memory(self.tables.device).constant(cotangent.expand_as(self.slopes))

    def _stars(self) -> tuple[Tensor, ...]:
        return self.sparco, self.disc, self.tables.uv, self.tables.wave, self.image, self.visibilities

    def forward(self) -> list[Launch]:
        """From `flux` to `observables`, `fdata` and its `slopes`."""
        return self._to_visibilities() + self._to_fdata()

    def _to_visibilities(self) -> list[Launch]:
        t, size = self.tables, self.size
        return [
            matmul(self.flux, t.along_u, self.half),
            matmul(t.along_v, self.half.view(size, -1, t.columns), self.grid),
            Launch(
                visibilities_fwd, (self.sample_parts.shape[1], size), self.grid, t.corner, t.taps, *self._stars(),
                t.samples, t.columns, t.rows * t.columns, WIDTH=t.width, **tile("samples").options,
            ),
        ]  # fmt: skip

    def _to_fdata(self) -> list[Launch]:
        t, size = self.tables, self.size
        return [
            Launch(
                terms_fwd, (self.fdata_parts.shape[1], size), self.visibilities, t.legs, t.signs, t.value, t.error,
                self.weights, self.observables, self.slopes, self.fdata_parts, t.samples, t.points,
                LOW_CP=bool(t.geometry.use_low_cp_approx), **tile("points").options,
            ),
            sum_parts(self.fdata_parts, self.fdata),
        ]  # fmt: skip

    def backward_to_samples(self, log_data: bool = False, slopes: Tensor | None = None) -> list[Launch]:
        """From the `slopes` of fdata or of its logarithm, as far as `sparco_grad`."""
        t = self.tables
        return [
            Launch(
                visibilities_bwd, (self.sample_parts.shape[1], self.size), self.slopes if slopes is None else slopes,
                self.fdata if log_data else None, t.use_starts, t.use_points, t.use_signs, *self._stars(), self.grid,
                self.sample_grad, self.sample_parts, t.samples, t.points, t.rows * t.columns, **tile("samples").options,
            ),
            sum_parts(self.sample_parts, self.sums),
        ]  # fmt: skip

    def backward_to_flux(self) -> list[Launch]:
        """The rest of the way, to `flux_grad`."""
        t, size = self.tables, self.size
        return [
            Launch(
                grid_bwd, (t.patches, size), self.sample_grad, self.sums, t.corner, t.taps, t.patch_starts,
                t.patch_samples, self.grid_grad, t.samples, t.columns, t.rows * t.columns,
                WIDTH=t.width, **tile("spread").options,
            ),
            matmul(t.along_v_adjoint, self.grid_grad, self.half.view(size, -1, t.columns)),
            matmul(self.half, t.along_u_adjoint, self.flux_grad),
        ]  # fmt: skip
