"""Matrix products in true fp32, and sums in a fixed order."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, cdiv
from .settings import tile


@triton.jit(do_not_specialize=["rows"])
def matmul_fwd(
    a_ptr: tl.tensor, b_ptr: tl.tensor, plus_ptr: tl.tensor, out_ptr: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    a_batch: tl.tensor, a_row: tl.tensor, b_batch: tl.tensor, b_row: tl.tensor,
    out_batch: tl.tensor, out_row: tl.tensor,
    DEPTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `torch.baddbmm` with TF32 off: `Generator.dense`, the transform in `Fourier`, and their adjoints."""
    batch = tl.program_id(1).to(tl.int64)
    across = (columns + BLOCK_N - 1) // BLOCK_N
    m = (tl.program_id(0) // across * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    n = (tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    a_ptr += batch * a_batch + m * a_row
    b_ptr += batch * b_batch + n
    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    for start in range(0, DEPTH, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + k[None, :], (m < rows) & (k < DEPTH)[None, :], 0.0)
        b = tl.load(b_ptr + k.to(tl.int64)[:, None] * b_row, (k < DEPTH)[:, None] & (n < columns), 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    at, inside = batch * out_batch + m * out_row + n, (m < rows) & (n < columns)
    if plus_ptr is not None:
        total += tl.load(plus_ptr + at, inside, 0.0)
    tl.store(out_ptr + at, total.to(out_ptr.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["parts"])
def sum_parts_fwd(
    parts_ptr: tl.tensor, out_ptr: tl.tensor, parts: tl.tensor, width: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `Tensor.sum(dim=1)`."""
    run = tl.program_id(1).to(tl.int64)
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float32)
    start = 0
    while start < parts:
        m = (start + tl.arange(0, BLOCK_M))[:, None]
        total += tl.load(parts_ptr + (run * parts + m) * width + n[None, :], (m < parts) & (n < width)[None, :], 0.0)
        start += BLOCK_M
    tl.store(out_ptr + run * width + n, tl.sum(total, 0), n < width)


def matmul(a: Tensor, b: Tensor, out: Tensor, plus: Tensor | None = None, block_rows: int = 0) -> Launch:
    """`out = a @ b + plus`, with at most one batch axis. Rows are contiguous, and `plus` is laid out as `out` is."""
    (rows, columns), depth = out.shape[-2:], a.shape[-1]
    t = tile("matmul", m=block_rows or rows, n=columns)
    grid = cdiv(rows, t.m) * cdiv(columns, t.n), len(out) if out.ndim == 3 else 1
    strides = [stride for x in (a, b, out) for stride in (x.stride(0) if x.ndim == 3 else 0, x.stride(-2))]
    return Launch(matmul_fwd, grid, a, b, plus, out, rows, columns, *strides, DEPTH=depth, **t.options)


def sum_parts(parts: Tensor, out: Tensor) -> Launch:
    """(runs, parts, ...) -> (runs, ...). Programs leave partial sums to this, since atomics would not repeat."""
    width = out[0].numel()
    t = tile("sum_parts", n=width)
    return Launch(sum_parts_fwd, (cdiv(width, t.n), len(out)), parts, out, parts.shape[1], width, **t.options)
