"""The generator's transposed convolutions."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .adam import Adam, StepKind, descend
from .launch import Launch, Memory, cdiv
from .norms import Layer, NormedLayer
from .schedule import RATE
from .settings import tile
from .tiles import activate, activate_adjoint, downsample, tile_axes, upsample, windows


@triton.jit
def conv_fwd(
    x_ptr: tl.tensor, affine_ptr: tl.tensor, w_ptr: tl.tensor, y_ptr: tl.tensor,
    centre_ptr: tl.tensor, parts_ptr: tl.tensor,
    W_STRIDE: tl.constexpr, SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `conv(leaky_relu(norm(x)))` in `Generator.logits`, with the sums that the next norm needs."""
    run, block, cell, n = tile_axes(4 * FINE, BLOCK_M, BLOCK_N)
    total, at, inside = upsample(
        x_ptr + run * (SIDE * SIDE * COARSE), affine_ptr + run * (4 * COARSE), w_ptr + run * W_STRIDE, cell, n,
        SIDE, COARSE, FINE, 1, SLOPE, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    y = total.to(y_ptr.dtype.element_ty)
    tl.store(y_ptr + run * (4 * SIDE * SIDE * FINE) + at, y, inside)
    if parts_ptr is not None:
        # Moments about the prior's mean, so that a variance is not a small difference of large sums.
        centred = tl.where(inside, y.to(tl.float32) - tl.load(centre_ptr + n % FINE)[None, :], 0.0)
        BLOCKS: tl.constexpr = ((SIDE + 1) * (SIDE + 1) + BLOCK_M - 1) // BLOCK_M
        parts_ptr += ((run * BLOCKS + block) * 4 + n // FINE) * (2 * FINE) + n % FINE
        tl.store(parts_ptr, tl.sum(centred, 0), n < 4 * FINE)
        tl.store(parts_ptr + FINE, tl.sum(centred * centred, 0), n < 4 * FINE)


@triton.jit
def conv_bwd_data(
    dy_ptr: tl.tensor, w_ptr: tl.tensor, x_ptr: tl.tensor, affine_ptr: tl.tensor, dx_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    W_STRIDE: tl.constexpr, SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through `conv(leaky_relu(norm(x)))`, to x and to the norm's scales and shifts."""
    run, block, pixel, n = tile_axes(COARSE, BLOCK_M, BLOCK_N)
    total, at, inside = downsample(
        dy_ptr + run * (4 * SIDE * SIDE * FINE), w_ptr + run * W_STRIDE, pixel, n,
        SIDE, COARSE, FINE, 1, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    first = run * (SIDE * SIDE * COARSE)
    x = tl.load(x_ptr + first + at, inside, 0.0)
    dx, dscale, dshift = activate_adjoint(total, x, affine_ptr + run * (4 * COARSE), n, COARSE, SLOPE)
    tl.store(dx_ptr + first + at, dx.to(dx_ptr.dtype.element_ty), inside)
    if parts_ptr is not None:
        BLOCKS: tl.constexpr = (SIDE * SIDE + BLOCK_M - 1) // BLOCK_M
        parts_ptr += (run * BLOCKS + block) * (2 * COARSE) + n
        tl.store(parts_ptr, tl.sum(dscale, 0), n < COARSE)
        tl.store(parts_ptr + COARSE, tl.sum(dshift, 0), n < COARSE)


@triton.jit
def conv_bwd_weights(
    dy_ptr: tl.tensor, x_ptr: tl.tensor, affine_ptr: tl.tensor, w_ptr: tl.tensor, operand_ptr: tl.tensor,
    m_ptr: tl.tensor, v_ptr: tl.tensor, peak_ptr: tl.tensor, now_ptr: tl.tensor,
    SLOT: tl.constexpr, SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd to a convolution's weights, and of the reference's `_update` for them."""
    run, _, channel, n = tile_axes(16 * FINE, BLOCK_M, BLOCK_N)
    x_ptr += run * (SIDE * SIDE * COARSE)
    dy_ptr += run * (4 * SIDE * SIDE * FINE)
    affine_ptr += run * (4 * COARSE)
    grad = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for start in range(0, SIDE * SIDE, BLOCK_K):
        pixel = start + tl.arange(0, BLOCK_K)
        exists = (pixel < SIDE * SIDE)[:, None] & (channel < COARSE)[None, :]
        x = tl.load(x_ptr + pixel[:, None] * COARSE + channel[None, :], exists, 0.0)
        source, present = windows(pixel, n, SIDE, 2 * SIDE, FINE, 4, 2, 1)
        a = tl.trans(activate(x, exists, affine_ptr, channel, COARSE, SLOPE))
        grad = tl.dot(a, tl.load(dy_ptr + source, present, 0.0), grad, input_precision="ieee")
    at = run * (16 * COARSE * FINE) + (channel[:, None] * (16 * FINE) + n[None, :])
    inside = (channel < COARSE)[:, None] & (n < 16 * FINE)[None, :]
    w = tl.load(w_ptr + at, inside, 0.0)
    w = descend(w, grad, tl.load(now_ptr + SLOT), at, inside, m_ptr, v_ptr, peak_ptr, now_ptr)
    tl.store(w_ptr + at, w, inside)
    if operand_ptr is not None:
        tl.store(operand_ptr + at, w.to(operand_ptr.dtype.element_ty), inside)


class Weights:
    """A kernel as the convolutions read it. If some stage tunes it, each run has its own, with an fp32 master."""

    def __init__(self, memory: Memory, adam: Adam, group: str, initial: Tensor, size: int, dtype: torch.dtype) -> None:
        self.tuned = adam.tunes(group)
        self.stride = initial.numel() if self.tuned else 0
        self.initial = self.master = self.operand = memory.constant(initial, torch.float32 if self.tuned else dtype)
        self.copy: Tensor | None = None  # `operand`, where that is not the master itself
        if self.tuned:
            self.master = self.operand = adam.track(group, memory.empty(size, *initial.shape))
            if dtype != torch.float32:
                self.copy = self.operand = memory.empty(size, *initial.shape, dtype=dtype)

    def reset(self) -> None:
        if self.tuned:
            self.master.copy_(self.initial)
        if self.copy is not None:
            self.copy.copy_(self.initial)


class Convolution:
    def __init__(
        self, memory: Memory, adam: Adam, weight: Tensor, below: Layer, above: NormedLayer, slope: float
    ) -> None:
        self.adam, self.below, self.above = adam, below, above
        size, side, coarse, fine, dtype = below.size, below.side, below.channels, above.channels, above.y.dtype
        self.weights = Weights(memory, adam, "convs", weight.permute(0, 2, 3, 1), size, dtype)
        self.shape = {"SIDE": side, "COARSE": coarse, "FINE": fine, "SLOPE": slope}
        self.up, self.down = tile("upsample", dtype, n=4 * fine), tile("downsample", dtype, n=coarse)
        self.fwd_parts = memory.empty(size, 4 * cdiv((side + 1) ** 2, self.up.m), 2, fine)
        self.bwd_parts = memory.empty(size, cdiv(side**2, self.down.m), 2, coarse)

    def forward(self, norm: str) -> list[Launch]:
        below, above, t = self.below, self.above, self.up
        parts = self.fwd_parts if norm == "image" else None
        grid = cdiv((below.side + 1) ** 2, t.m) * cdiv(4 * above.channels, t.n), below.size
        convolve = Launch(
            conv_fwd, grid, below.y, below.affine, self.weights.operand, above.y, above.prior, parts,
            W_STRIDE=self.weights.stride, **self.shape, **t.options,
        )  # fmt: skip
        return [convolve, *above.forward(parts)]

    def backward_data(self, kind: StepKind) -> list[Launch]:
        below, t = self.below, self.down
        normed = isinstance(below, NormedLayer)
        grid = cdiv(below.side**2, t.m) * cdiv(below.channels, t.n), below.size
        convolve = Launch(
            conv_bwd_data, grid, self.above.grad, self.weights.operand, below.y, below.affine, below.grad,
            self.bwd_parts if normed and NormedLayer.needs_sums(kind) else None,
            W_STRIDE=self.weights.stride, **self.shape, **t.options,
        )  # fmt: skip
        return [convolve, *(below.backward(kind, self.bwd_parts) if isinstance(below, NormedLayer) else [])]

    def update(self, kind: StepKind) -> Launch:
        """This overwrites the weights, so it follows `backward_data`."""
        below, above, weights = self.below, self.above, self.weights
        t = tile("weight_gradient", above.y.dtype, m=below.channels)
        grid = cdiv(below.channels, t.m) * cdiv(16 * above.channels, t.n), below.size
        return Launch(
            conv_bwd_weights, grid, above.grad, below.y, below.affine, weights.master, weights.copy,
            *self.adam.state(weights.master, kind), SLOT=RATE["convs"], **self.shape, **t.options,
        )  # fmt: skip
