"""The fused likelihood: the twin of `PlainLikelihood`, with its adjoint. It needs no generator."""

from torch import Tensor

from ...physics.links import Summed
from .launch import Launch, Memory, cdiv
from .layout import Layout
from .linear import matmul, sum_parts
from .settings import tile
from .terms import common_errors_fwd, sums_bwd, sums_fwd, terms_fwd, trends_fwd
from .visibilities import grid_bwd, taps_bwd, visibilities_bwd, visibilities_fwd


class FusedLikelihood:
    """fp32 buffers for `size` images at once, and the launches that lead from each buffer to the next.

    The loss tables have `rows` rows. Any number of these can share one `Layout`.
    """

    def __init__(self, layout: Layout, size: int, rows: int, memory: Memory) -> None:
        self.layout, self.size = layout, size
        n, samples, points = layout.geometry.npix, layout.samples, layout.points
        self.flux, self.flux_grad = memory.empty(size, n, n), memory.empty(size, n, n)
        self.half = memory.empty(size, n, 2 * layout.columns)  # transformed along u alone; then that stage's gradient
        self.grid, self.grid_grad = (memory.empty(size, 2 * layout.rows, layout.columns) for _ in range(2))
        self.patch_parts = memory.empty(size, layout.pieces, 2 * tile("spread").m ** 2)
        self.mix, self.mix_grad = (memory.empty(size, 3, samples) for _ in range(2))
        self.image, self.image_grad, self.visibilities, self.visibility_grad = (
            memory.empty(size, samples, 2) for _ in range(4)
        )
        self.loss = memory.empty(size, rows, points)
        self.sums, self.observables, self.residuals, self.rises, self.slopes = (
            memory.empty(size, points) for _ in range(5)
        )
        terms = points if rows == 2 else len(layout.blocks) - 1
        self.fdata, self.fdata_parts = memory.empty(size), memory.empty(size, cdiv(terms, tile("points").m))
        self.total_grad, self.total_parts = memory.empty(size), memory.empty(size, cdiv(samples, tile("samples").m))

    def _along(self, axis: str, count: int, kernel: object, *args: Tensor | int | None, **options: object) -> Launch:
        return Launch(kernel, (cdiv(count, tile(axis).m), self.size), *args, **options, **tile(axis).options)

    def to_visibilities(self) -> list[Launch]:
        """From `flux` and `mix`."""
        t = self.layout
        return [
            matmul(self.flux, t.along_u, self.half),
            matmul(t.along_v, self.half.view(self.size, -1, t.columns), self.grid),
            self._along(
                "samples", t.samples, visibilities_fwd, self.grid, t.corner, t.taps, t.node_weights, self.mix,
                self.image, self.visibilities, t.samples, len(t.node_weights), t.columns, t.rows * t.columns,
                WIDTH=t.width,
            ),
        ]  # fmt: skip

    def _trends(self, transposed: bool) -> list[Launch]:
        launches = []
        for table in self.layout.tables:
            if table.trends:
                starts, members, basis, dual, target, followed = table.trends
                forward = self.sums, dual, basis, target, followed if table.summed == Summed.PHASE else None
                x, *tables = (self.slopes, basis, dual, None, None) if transposed else forward
                arguments = x, starts, members, *tables, self.layout.points, table.first, len(starts) - 1
                launches.append(self._along("samples", len(starts) - 1, trends_fwd, *arguments))
        return launches

    def to_observables(self, with_loss: bool = False) -> list[Launch]:
        """From `visibilities` to `observables` and their `rises`."""
        t = self.layout
        sums = [
            self._along(
                "points", table.count, sums_fwd, self.visibilities, table.index, table.factors, self.sums,
                t.samples, t.points, table.first, table.count, SUMMED=table.summed.value, LEGS=len(table.index),
            )
            for table in t.tables
        ]  # fmt: skip
        terms = self._along(
            "points", t.points, terms_fwd, self.sums, t.summed, self.loss if with_loss else None, self.observables,
            self.residuals, self.rises, self.slopes, self.fdata_parts, t.points,
            ROWS=self.loss.shape[1], LOW_CP=t.geometry.use_low_cp_approx,
        )  # fmt: skip
        return [*sums, *self._trends(transposed=False), terms]

    def to_loss(self) -> list[Launch]:
        """From `visibilities` and `loss` to `fdata`, and the `slopes` of the points' sums."""
        t, launches = self.layout, self.to_observables(with_loss=True)
        if self.loss.shape[1] == 3:
            buffers = t.blocks, t.by_block, self.loss, self.residuals, self.rises, self.slopes, self.fdata_parts
            blocks = len(t.blocks) - 1
            launches.append(self._along("points", blocks, common_errors_fwd, *buffers, t.points, blocks))
        return [*launches, sum_parts(self.fdata_parts, self.fdata)]

    def back_to_visibilities(self, log_data: bool = False) -> list[Launch]:
        """From `slopes`, which with `log_data` are divided by `fdata`, to `visibility_grad`."""
        t = self.layout
        gather = self._along(
            "samples", t.samples, sums_bwd, self.slopes, self.fdata if log_data else None, t.use_starts, t.use_points,
            t.use_factors, t.summed, self.visibilities, self.visibility_grad, t.samples, t.points,
        )  # fmt: skip
        return [*self._trends(transposed=True), gather]

    def back_through_mix(self, to_table: bool) -> Launch:
        """From `visibility_grad` to `image_grad`, and with `to_table` to `mix_grad`."""
        t = self.layout
        return self._along(
            "samples", t.samples, visibilities_bwd, self.visibility_grad, self.mix, self.image, self.grid,
            self.image_grad, self.mix_grad if to_table else None, self.total_parts, t.samples, t.rows * t.columns,
        )  # fmt: skip

    def back_to_flux(self) -> list[Launch]:
        """The rest of the way, to `flux_grad`."""
        t, size, spread = self.layout, self.size, tile("spread")
        return [
            sum_parts(self.total_parts, self.total_grad),
            Launch(
                taps_bwd, (t.pieces, size), self.image_grad, t.corner, t.taps, t.node_weights, t.piece_patches,
                t.piece_starts, t.patch_nodes, self.patch_parts, t.samples, t.columns, WIDTH=t.width, **spread.options,
            ),
            Launch(
                grid_bwd, (t.patches, size), self.patch_parts, self.total_grad, t.first_pieces, self.grid_grad,
                t.pieces, t.columns, t.rows * t.columns, BLOCK_M=spread.m, num_warps=spread.warps,
            ),
            matmul(t.along_v_adjoint, self.grid_grad, self.half.view(size, -1, t.columns)),
            matmul(self.half, t.along_u_adjoint, self.flux_grad),
        ]  # fmt: skip
