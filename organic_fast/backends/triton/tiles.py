"""Device functions that the convolutions share. Images are channels-last, and pointers are to one run's data.

A 4x4 kernel of stride 2, stored (coarse channel, row, column, fine channel), links coarse pixel i to the fine pixels
`2 i - PAD + (0, 1, 2, 3)`. Going down is a product over such 4x4 windows. Going up, the fine pixels
`2 j - PAD + (0, 1)` of a *cell* j all depend on the coarse pixels j - 1 and j, so one product gives the whole cell.

bf16 values are only loaded, stored, converted and passed to `tl.dot`; all other arithmetic is fp32.
"""

import triton
import triton.language as tl


@triton.jit
def tile_axes(COLUMNS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's run, the number of its block of rows, its rows and its columns."""
    ACROSS: tl.constexpr = (COLUMNS + BLOCK_N - 1) // BLOCK_N
    block = tl.program_id(0) // ACROSS
    columns = tl.program_id(0) % ACROSS * BLOCK_N + tl.arange(0, BLOCK_N)
    return tl.program_id(1).to(tl.int64), block, block * BLOCK_M + tl.arange(0, BLOCK_M), columns


@triton.jit
def windows(
    place: tl.tensor, k: tl.tensor, PLACES: tl.constexpr, SIDE: tl.constexpr, C: tl.constexpr,
    SPAN: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Offsets and mask, (place, k), of SPAN x SPAN x C windows at PLACES x PLACES places in a SIDE x SIDE image."""
    top = place // PLACES * STRIDE - PAD
    left = place % PLACES * STRIDE - PAD
    row, along = k // (SPAN * C), k % (SPAN * C)
    y = top[:, None] + row[None, :]
    x = left[:, None] + (k // C % SPAN)[None, :]  # as `along // C`, the compiler would not vectorise accesses
    exists = (place < PLACES * PLACES)[:, None] & (row < SPAN)[None, :]
    inside = exists & (y >= 0) & (y < SIDE) & (x >= 0) & (x < SIDE)
    return ((top * SIDE + left) * C)[:, None] + (row * (SIDE * C) + along)[None, :], inside


@triton.jit
def leak(value: tl.tensor, gate: tl.tensor, SLOPE: tl.constexpr) -> tl.tensor:
    """The leaky ReLU of `value` if that is also the `gate`; its adjoint if `value` is a gradient."""
    return tl.where(gate > 0, value, value * SLOPE)


@triton.jit
def normalise(y: tl.tensor, affine_ptr: tl.tensor, k: tl.tensor, C: tl.constexpr) -> tl.tensor:
    """Batch norm of a tile whose columns are the channels `k % C`."""
    return y.to(tl.float32) * tl.load(affine_ptr + k % C)[None, :] + tl.load(affine_ptr + C + k % C)[None, :]


@triton.jit
def activate(
    y: tl.tensor, inside: tl.tensor, affine_ptr: tl.tensor, k: tl.tensor, C: tl.constexpr, SLOPE: tl.constexpr
) -> tl.tensor:
    """Batch norm and the leaky ReLU, as an operand of `y`'s type. Padding stays zero."""
    z = normalise(y, affine_ptr, k, C)
    return tl.where(inside, leak(z, z, SLOPE), 0.0).to(y.dtype)


@triton.jit
def activate_adjoint(
    grad: tl.tensor, y: tl.tensor, affine_ptr: tl.tensor, k: tl.tensor, C: tl.constexpr, SLOPE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each pixel's gradient for `y` (with the statistics held fixed), for batch norm's scale and for its shift."""
    grad = leak(grad, normalise(y, affine_ptr, k, C), SLOPE)
    channel_ptr = affine_ptr + k % C
    standard = (y.to(tl.float32) - tl.load(channel_ptr + 2 * C)[None, :]) * tl.load(channel_ptr + 3 * C)[None, :]
    return grad * tl.load(channel_ptr)[None, :], grad * standard, grad


@triton.jit
def upsample(
    coarse_ptr: tl.tensor, affine_ptr: tl.tensor, w_ptr: tl.tensor, cell: tl.tensor, n: tl.tensor,
    SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, PAD: tl.constexpr, SLOPE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """(cell, 2 x 2 x FINE) values, with their offsets and mask in the fine image. `affine_ptr` may be None."""
    tl.static_assert(4 * COARSE % BLOCK_K == 0)
    w_ptr += (n // (2 * FINE) * (4 * FINE) + n % (2 * FINE))[None, :]
    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for start in range(0, 4 * COARSE, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        source, present = windows(cell, k, SIDE + PAD, SIDE, COARSE, 2, 1, 1)
        a = tl.load(coarse_ptr + source, present, 0.0)
        if affine_ptr is not None:
            a = activate(a, present, affine_ptr, k, COARSE, SLOPE)
        # Pixel j - 1 reaches the cell through the kernel's rows or columns 2 and 3, and pixel j through 0 and 1.
        tap = (1 - k // (2 * COARSE)) * 8 + (1 - k // COARSE % 2) * 2
        w = tl.load(w_ptr + ((k % COARSE * 16 + tap) * FINE)[:, None], (n < 4 * FINE)[None, :], 0.0)
        total = tl.dot(a, w, total, input_precision="ieee")
    at, inside = windows(cell, n, SIDE + PAD, 2 * SIDE, FINE, 2, 2, PAD)
    return total, at, inside


@triton.jit
def downsample(
    fine_ptr: tl.tensor, w_ptr: tl.tensor, pixel: tl.tensor, n: tl.tensor,
    SIDE: tl.constexpr, COARSE: tl.constexpr, FINE: tl.constexpr, PAD: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """(pixel, COARSE) values, with their offsets and mask in the coarse image."""
    tl.static_assert(16 * FINE % BLOCK_K == 0)
    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for start in range(0, 16 * FINE, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        source, present = windows(pixel, k, SIDE, 2 * SIDE, FINE, 4, 2, PAD)
        a = tl.load(fine_ptr + source, present, 0.0)
        if FINE == 1:  # the only one-channel image is the flux, which the discriminator takes in [-1, 1]
            a = tl.where(present, a * 2 - 1, 0.0)
        w = tl.load(w_ptr + k[:, None] + n[None, :] * (16 * FINE), (n < COARSE)[None, :], 0.0)
        total = tl.dot(a, w, total, input_precision="ieee")
    return total, pixel[:, None] * COARSE + n[None, :], (pixel < SIDE * SIDE)[:, None] & (n < COARSE)[None, :]
