"""The generator's last convolution, to one channel, and the sigmoid that makes it a flux."""

import triton
import triton.language as tl
from torch import Tensor

from .adam import Adam, StepKind
from .convs import Weights
from .launch import Launch, Memory, cdiv
from .linear import sum_parts
from .norms import NormedLayer
from .settings import OUTPUT_PIXELS, tile
from .tiles import activate, activate_adjoint, tile_axes, windows


@triton.jit
def output_fwd(
    x_ptr: tl.tensor, affine_ptr: tl.tensor, w_ptr: tl.tensor, flux_ptr: tl.tensor,
    W_STRIDE: tl.constexpr, SIDE: tl.constexpr, C: tl.constexpr, KERNEL: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the end of `Generator.logits` and the sigmoid in the reference's `flux`.

    One channel would leave tensor cores idle, so the product's 16 columns are the pixels of a 4x4 cell.
    """
    CELLS: tl.constexpr = (SIDE + 3) // 4
    SPAN: tl.constexpr = KERNEL + 3
    run, _, cell, n = tile_axes(16, BLOCK_M, 16)
    x_ptr += run * (SIDE * SIDE * C)
    affine_ptr += run * (4 * C)
    w_ptr += run * W_STRIDE
    total = tl.full((BLOCK_M, 16), 0, tl.float32)
    for start in range(0, SPAN * SPAN * C, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        source, present = windows(cell, k, CELLS, SIDE, C, SPAN, 4, (KERNEL - 1) // 2)
        a = activate(tl.load(x_ptr + source, present, 0.0), present, affine_ptr, k, C, SLOPE)
        row = (k // (SPAN * C))[:, None] - (n // 4)[None, :]
        column = (k // C % SPAN)[:, None] - (n % 4)[None, :]
        reaches = (row >= 0) & (row < KERNEL) & (column >= 0) & (column < KERNEL)
        w = tl.load(w_ptr + (row * KERNEL + column) * C + (k % C)[:, None], reaches, 0.0)
        total = tl.dot(a, w, total, input_precision="ieee")
    at, inside = windows(cell, n, CELLS, SIDE, 1, 4, 4, 0)
    tl.store(flux_ptr + run * (SIDE * SIDE) + at, tl.sigmoid(total * 2), inside)


@triton.jit
def sigmoid_bwd(
    flux_ptr: tl.tensor, data_ptr: tl.tensor, critic_ptr: tl.tensor, out_ptr: tl.tensor, size: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd from the flux, with its gradients from both terms of the loss, to the convolution's result."""
    pixel = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    at, inside = tl.program_id(1).to(tl.int64) * size + pixel, pixel < size
    flux, grad = tl.load(flux_ptr + at, inside, 0.0), tl.load(data_ptr + at, inside, 0.0)
    if critic_ptr is not None:
        grad += tl.load(critic_ptr + at, inside, 0.0)
    tl.store(out_ptr + at, grad * flux * (1 - flux) * 2, inside)


@triton.jit
def output_bwd(
    dy_ptr: tl.tensor, w_ptr: tl.tensor, x_ptr: tl.tensor, affine_ptr: tl.tensor, dx_ptr: tl.tensor,
    norm_parts_ptr: tl.tensor, w_parts_ptr: tl.tensor,
    W_STRIDE: tl.constexpr, SIDE: tl.constexpr, C: tl.constexpr, KERNEL: tl.constexpr, SLOPE: tl.constexpr,
    TAPS: tl.constexpr, PIXELS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through `conv2d(leaky_relu(norm(x)))`: to x, to the norm and to the weights."""
    run, block, _, n = tile_axes(C, BLOCK_M, BLOCK_N)
    dy_ptr += run * (SIDE * SIDE)
    x_ptr += run * (SIDE * SIDE * C)
    dx_ptr += run * (SIDE * SIDE * C)
    affine_ptr += run * (4 * C)
    tap = tl.arange(0, TAPS)
    w_at = (KERNEL * KERNEL - 1 - tap)[:, None] * C + n[None, :]  # the adjoint's kernel is reversed
    w_inside = (tap < KERNEL * KERNEL)[:, None] & (n < C)[None, :]
    w = tl.load(w_ptr + run * W_STRIDE + w_at, w_inside, 0.0)
    dw = tl.full((TAPS, BLOCK_N), 0, tl.float32)
    dscales = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    dshifts = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for start in range(0, PIXELS, BLOCK_M):
        pixel = block * PIXELS + start + tl.arange(0, BLOCK_M)
        source, present = windows(pixel, tap, SIDE, SIDE, 1, KERNEL, 1, KERNEL // 2)
        dy = tl.load(dy_ptr + source, present, 0.0).to(w.dtype)
        at, inside = pixel[:, None] * C + n[None, :], (pixel < SIDE * SIDE)[:, None] & (n < C)[None, :]
        x = tl.load(x_ptr + at, inside, 0.0)
        dx, dscale, dshift = activate_adjoint(tl.dot(dy, w, input_precision="ieee"), x, affine_ptr, n, C, SLOPE)
        tl.store(dx_ptr + at, dx.to(x.dtype), inside)
        dscales += dscale
        dshifts += dshift
        if w_parts_ptr is not None:
            dw = tl.dot(tl.trans(dy), activate(x, inside, affine_ptr, n, C, SLOPE), dw, input_precision="ieee")
    part = run * ((SIDE * SIDE + PIXELS - 1) // PIXELS) + block
    if norm_parts_ptr is not None:
        tl.store(norm_parts_ptr + part * (2 * C) + n, tl.sum(dscales, 0), n < C)
        tl.store(norm_parts_ptr + part * (2 * C) + C + n, tl.sum(dshifts, 0), n < C)
    if w_parts_ptr is not None:
        tl.store(w_parts_ptr + part * (KERNEL * KERNEL * C) + w_at, dw, w_inside)


class Output:
    def __init__(
        self, memory: Memory, adam: Adam, weight: Tensor, below: NormedLayer, flux: Tensor, slope: float
    ) -> None:
        self.adam, self.below, self.flux = adam, below, flux
        size, side, channels, self.kernel = below.size, below.side, below.channels, weight.shape[-1]
        self.weights = Weights(memory, adam, "output", weight[0].permute(1, 2, 0), size, below.y.dtype)
        self.shape = {"W_STRIDE": self.weights.stride, "SIDE": side, "C": channels, "KERNEL": self.kernel}
        self.slope, self.back = slope, tile("output_bwd", below.y.dtype, n=channels)
        self.pixels = cdiv(min(OUTPUT_PIXELS, side**2), self.back.m) * self.back.m
        parts = cdiv(side**2, self.pixels)
        self.grad, self.norm_parts = memory.empty(size, side, side), memory.empty(size, parts, 2, channels)
        self.w_grad, self.w_parts = memory.empty(size, weight.numel()), memory.empty(size, parts, weight.numel())

    def forward(self) -> Launch:
        below, t = self.below, tile("output_fwd", self.below.y.dtype)
        return Launch(
            output_fwd, (cdiv(cdiv(below.side, 4) ** 2, t.m), below.size), below.y, below.affine,
            self.weights.operand, self.flux, **self.shape, SLOPE=self.slope, **t.options,
        )  # fmt: skip

    def backward(self, kind: StepKind, data_grad: Tensor, critic_grad: Tensor | None) -> list[Launch]:
        below, weights, tuned = self.below, self.weights, "output" in kind.groups
        flat, size = tile("elementwise"), below.side**2
        grid = self.w_parts.shape[1] * cdiv(below.channels, self.back.n), below.size
        launches = [
            Launch(
                sigmoid_bwd, (cdiv(size, flat.m), below.size), self.flux, data_grad, critic_grad, self.grad, size,
                **flat.options,
            ),
            Launch(
                output_bwd, grid, self.grad, weights.operand, below.y, below.affine, below.grad,
                self.norm_parts if below.needs_sums(kind) else None, self.w_parts if tuned else None, **self.shape,
                SLOPE=self.slope, TAPS=16 if self.kernel <= 4 else 32, PIXELS=self.pixels, **self.back.options,
            ),
        ]  # fmt: skip
        if tuned:
            launches.append(sum_parts(self.w_parts, self.w_grad))
            launches.append(self.adam.update(kind, "output", weights.master, self.w_grad, weights.copy))
        return launches + below.backward(kind, self.norm_parts)
