"""A layer's output and its batch norm. The convolutions on either side apply the norm and gather its sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from .adam import Adam, StepKind
from .launch import Launch, Memory, cdiv
from .linear import sum_parts
from .settings import tile


@triton.jit
def norm_fwd(
    norm_ptr: tl.tensor, prior_ptr: tl.tensor, sums_ptr: tl.tensor, affine_ptr: tl.tensor,
    pixels: tl.tensor, channels: tl.tensor, EPS: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `BatchNorm2d`, as far as its factor and offset for each channel."""
    run = tl.program_id(1).to(tl.int64)
    channel = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    at, inside = run * 2 * channels + channel, channel < channels
    mean = tl.load(prior_ptr + channel, inside, 0.0)
    if sums_ptr is None:
        variance = tl.load(prior_ptr + channels + channel, inside, 0.0)
    else:
        drift = tl.load(sums_ptr + at, inside, 0.0) / pixels
        variance = tl.maximum(tl.load(sums_ptr + at + channels, inside, 0.0) / pixels - drift * drift, 0.0)
        mean += drift
    inverse = 1 / tl.sqrt(variance + EPS)
    factor = tl.load(norm_ptr + at, inside, 0.0) * inverse
    affine_ptr += run * 4 * channels + channel
    tl.store(affine_ptr, factor, inside)
    tl.store(affine_ptr + channels, tl.load(norm_ptr + at + channels, inside, 0.0) - mean * factor, inside)
    tl.store(affine_ptr + 2 * channels, mean, inside)
    tl.store(affine_ptr + 3 * channels, inverse, inside)


@triton.jit
def norm_bwd(
    grad_ptr: tl.tensor, y_ptr: tl.tensor, affine_ptr: tl.tensor, sums_ptr: tl.tensor,
    PIXELS: tl.constexpr, C: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the part of `BatchNorm2d`'s backward pass that goes through the image's own statistics; in place."""
    run = tl.program_id(1).to(tl.int64)
    i = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    at, inside = run * (PIXELS * C) + i, i < PIXELS * C
    affine_ptr += run * (4 * C) + i % C
    sums_ptr += run * (2 * C) + i % C
    y = tl.load(y_ptr + at, inside, 0.0).to(tl.float32)
    standard = (y - tl.load(affine_ptr + 2 * C)) * tl.load(affine_ptr + 3 * C)
    grad = tl.load(grad_ptr + at, inside, 0.0).to(tl.float32)
    grad -= (standard * tl.load(sums_ptr) + tl.load(sums_ptr + C)) * tl.load(affine_ptr) * (1 / PIXELS)
    tl.store(grad_ptr + at, grad.to(grad_ptr.dtype.element_ty), inside)


class Layer:
    """(runs, side, side, channels) values before their activation, and the gradient for them."""

    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: torch.dtype, grad_dtype: torch.dtype) -> None:
        self.size, self.side, _, self.channels = shape
        self.y, self.grad = memory.empty(*shape, dtype=dtype), memory.empty(*shape, dtype=grad_dtype)
        self.affine = memory.empty(self.size, 4, self.channels).zero_()  # factor, offset, mean, 1 / deviation
        self.affine[:, 0].fill_(1)


class NormedLayer(Layer):
    def __init__(
        self, memory: Memory, adam: Adam, norm: nn.BatchNorm2d, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        super().__init__(memory, shape, dtype, dtype)
        assert norm.running_mean is not None and norm.running_var is not None
        self.adam, self.eps = adam, float(norm.eps)
        self.prior = memory.constant(torch.stack([norm.running_mean, norm.running_var]))
        self.initial = memory.constant(torch.stack([norm.weight, norm.bias]))
        self.norm = adam.track("norms", memory.empty(self.size, 2, self.channels))
        self.sums = memory.empty(self.size, 2, self.channels)  # forward, the moments of y; backward, `norm`'s gradient

    def reset(self) -> None:
        self.norm.copy_(self.initial)

    def forward(self, parts: Tensor | None) -> list[Launch]:
        """`parts` sum to the first two moments of y about the prior's mean. Without them the norm is frozen."""
        t = tile("channels")
        affine = Launch(
            norm_fwd, (cdiv(self.channels, t.m), self.size), self.norm, self.prior,
            None if parts is None else self.sums, self.affine, self.side**2, self.channels, EPS=self.eps, **t.options,
        )  # fmt: skip
        return [affine] if parts is None else [sum_parts(parts, self.sums), affine]

    @staticmethod
    def needs_sums(kind: StepKind) -> bool:
        return kind.norm == "image" or "norms" in kind.groups

    def backward(self, kind: StepKind, parts: Tensor) -> list[Launch]:
        """`parts` sum to the gradient of the norm's scales and shifts."""
        launches = [sum_parts(parts, self.sums)] if self.needs_sums(kind) else []
        if kind.norm == "image":
            t = tile("elementwise")
            grid = cdiv(self.y[0].numel(), t.m), self.size
            shape = {"PIXELS": self.side**2, "C": self.channels}
            launches.append(Launch(norm_bwd, grid, self.grad, self.y, self.affine, self.sums, **shape, **t.options))
        if "norms" in kind.groups:
            launches.append(self.adam.update(kind, "norms", self.norm, self.sums))
        return launches
