"""The discriminator's term of the loss, and its gradient for the flux.

A 3x3 convolution of stride 2 that pads right and bottom is a 4x4 one whose last row and column are zero.
"""

from itertools import accumulate
from typing import cast

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ...prior.networks import Discriminator
from .launch import Launch, Memory, cdiv
from .settings import tile
from .tiles import downsample, leak, tile_axes, upsample


@triton.jit
def critic_conv_fwd(
    x_ptr: tl.tensor, w_ptr: tl.tensor, bias_ptr: tl.tensor, mask_ptr: tl.tensor, y_ptr: tl.tensor,
    MASKS: tl.constexpr, SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of one layer of `Discriminator.forward`: convolution, leaky ReLU and dropout."""
    run, _, pixel, n = tile_axes(COARSE, BLOCK_M, BLOCK_N)
    total, at, inside = downsample(
        x_ptr + run * (4 * SIDE * SIDE * FINE), w_ptr, pixel, n, SIDE, COARSE, FINE, 0, BLOCK_M, BLOCK_N, BLOCK_K
    )
    total += tl.load(bias_ptr + n % COARSE)[None, :]
    y = leak(total, total, SLOPE) * tl.load(mask_ptr + run * MASKS + n % COARSE)[None, :]
    tl.store(y_ptr + run * (SIDE * SIDE * COARSE) + at, y.to(y_ptr.dtype.element_ty), inside)


@triton.jit
def critic_head_fwd_bwd(
    x_ptr: tl.tensor, w_ptr: tl.tensor, bias_ptr: tl.tensor, mask_ptr: tl.tensor, mu_ptr: tl.tensor,
    frgl_ptr: tl.tensor, dx_ptr: tl.tensor,
    MASKS: tl.constexpr, FEATURES: tl.constexpr, C: tl.constexpr, SLOPE: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `softplus(-Discriminator.dense(x))`, and of autograd from `mu` times that to the last convolution."""
    run = tl.program_id(0).to(tl.int64)
    x_ptr += run * FEATURES
    dx_ptr += run * FEATURES
    total = tl.full((BLOCK_M,), 0, tl.float32)
    for start in range(0, FEATURES, BLOCK_M):
        i = start + tl.arange(0, BLOCK_M)
        total += tl.load(x_ptr + i, i < FEATURES, 0.0).to(tl.float32) * tl.load(w_ptr + i, i < FEATURES, 0.0)
    logit = tl.sum(total, 0) + tl.load(bias_ptr)
    mu, small = tl.load(mu_ptr + run), tl.exp(-tl.abs(logit))
    log1p = tl.where(small < 1e-2, small * (1 - small * (0.5 - small / 3)), tl.log(1 + small))
    tl.store(frgl_ptr + run, tl.where(mu == 0, 0.0, tl.where(logit > 0, 0.0, -logit) + log1p))
    dlogit = -mu * tl.where(logit > 0, small, 1.0) / (1 + small)
    for start in range(0, FEATURES, BLOCK_M):
        i = start + tl.arange(0, BLOCK_M)
        grad = dlogit * tl.load(w_ptr + i, i < FEATURES, 0.0) * tl.load(mask_ptr + run * MASKS + i % C)
        grad = leak(grad, tl.load(x_ptr + i, i < FEATURES, 0.0).to(tl.float32), SLOPE)
        tl.store(dx_ptr + i, grad.to(dx_ptr.dtype.element_ty), i < FEATURES)


@triton.jit
def critic_conv_bwd(
    dy_ptr: tl.tensor, w_ptr: tl.tensor, x_ptr: tl.tensor, mask_ptr: tl.tensor, dx_ptr: tl.tensor,
    MASKS: tl.constexpr, SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd from one of `Discriminator.convs` to the one before it, or to the flux."""
    run, _, cell, n = tile_axes(4 * FINE, BLOCK_M, BLOCK_N)
    grad, at, inside = upsample(
        dy_ptr + run * (SIDE * SIDE * COARSE), None, w_ptr, cell, n,
        SIDE, COARSE, FINE, 0, SLOPE, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    first = run * (4 * SIDE * SIDE * FINE)
    if FINE == 1:
        grad *= 2
    else:
        grad *= tl.load(mask_ptr + run * MASKS + n % FINE)[None, :]
        grad = leak(grad, tl.load(x_ptr + first + at, inside, 0.0).to(tl.float32), SLOPE)
    tl.store(dx_ptr + first + at, grad.to(dx_ptr.dtype.element_ty), inside)


class FusedDiscriminator:
    """From `flux`, `mu` and (runs, channels) dropout factors: `forward` fills `frgl`, and `backward` `flux_grad`."""

    def __init__(self, memory: Memory, network: Discriminator, flux: Tensor, mask: Tensor, dtype: torch.dtype) -> None:
        spec, size = network.spec, len(flux)
        self.mu, self.frgl, self.flux_grad = memory.empty(size), memory.empty(size), memory.empty(*flux.shape)
        self.forward: list[Launch] = []
        self.backward: list[Launch] = []
        shared = {"MASKS": mask.shape[1], "SLOPE": float(spec.slope)}
        masks = [mask[:, first:] for first in accumulate(spec.widths[:-1], initial=0)]
        x, dx = flux[..., None], self.flux_grad
        for layer, (conv, coarse) in enumerate(zip(network.convs, spec.widths, strict=True)):
            side, fine = x.shape[1] // 2, x.shape[-1]
            y, dy = (memory.empty(size, side, side, coarse, dtype=dtype) for _ in range(2))
            kernel = F.pad(cast(Tensor, conv.weight), (0, 1, 0, 1)).permute(0, 2, 3, 1)
            w, bias = memory.constant(kernel, dtype), memory.constant(cast(Tensor, conv.bias))
            shape = shared | {"SIDE": side, "COARSE": coarse, "FINE": fine}
            # The first layer reads the flux in fp32: near -1, bf16 would round faint emission away.
            t = tile("downsample", x.dtype, n=coarse, k=16 * fine)
            grid = cdiv(side**2, t.m) * cdiv(coarse, t.n), size
            operands = x, w if layer else memory.constant(kernel), bias, masks[layer], y
            self.forward.append(Launch(critic_conv_fwd, grid, *operands, **shape, **t.options))
            t = tile("upsample", dtype, n=4 * fine)
            grid = cdiv(side**2, t.m) * cdiv(4 * fine, t.n), size
            gates = (x, masks[layer - 1]) if layer else (None, None)
            self.backward.insert(0, Launch(critic_conv_bwd, grid, dy, w, *gates, dx, **shape, **t.options))
            x, dx = y, dy
        w = memory.constant(network.dense.weight)
        bias = memory.constant(network.dense.bias if spec.bias else torch.zeros(1))
        self.forward.append(
            Launch(
                critic_head_fwd_bwd, (size,), x, w, bias, masks[-1], self.mu, self.frgl, dx,
                FEATURES=spec.features, C=spec.widths[-1], **shared, **tile("head").options,
            )
        )  # fmt: skip
