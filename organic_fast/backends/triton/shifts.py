"""The fitted values of the stars and components, as shifts in which the mix table is linear."""

import triton
import triton.language as tl
from torch import Tensor

from .adam import Adam, StepKind
from .launch import Launch, Memory, cdiv
from .linear import sum_parts
from .settings import tile


@triton.jit(do_not_specialize=["size"])
def shift_mix_fwd(
    tables_ptr: tl.tensor, shifts_ptr: tl.tensor, mix_ptr: tl.tensor, size: tl.tensor,
    FREE: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the sum over shifts in the reference's `advance`."""
    run = tl.program_id(1).to(tl.int64)
    at = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    tables_ptr += run * (1 + FREE) * size + at
    total = tl.load(tables_ptr, at < size, 0.0)
    for k in range(FREE):
        tables_ptr += size
        total += tl.load(shifts_ptr + run * FREE + k) * tl.load(tables_ptr, at < size, 0.0)
    tl.store(mix_ptr + run * size + at, total, at < size)


@triton.jit(do_not_specialize=["size"])
def shift_mix_bwd(
    tables_ptr: tl.tensor, grad_ptr: tl.tensor, parts_ptr: tl.tensor, size: tl.tensor,
    FREE: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through that sum, in parts."""
    run = tl.program_id(1).to(tl.int64)
    at = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    tables_ptr += run * (1 + FREE) * size + at
    grad = tl.load(grad_ptr + run * size + at, at < size, 0.0)
    for k in range(FREE):
        tables_ptr += size
        part = tl.sum(grad * tl.load(tables_ptr, at < size, 0.0), 0)
        tl.store(parts_ptr + (run * tl.num_programs(0) + tl.program_id(0)) * FREE + k, part)


class Shifts:
    """Keeps `mix`, (runs, 3, samples), equal to the tables at the present shifts."""

    def __init__(self, memory: Memory, adam: Adam, mix: Tensor, free: int) -> None:
        size, self.adam, self.mix = len(mix), adam, mix
        self.values, self.grad = adam.track("sparco", memory.empty(size, free)), memory.empty(size, free)
        self.tables, self.limits = memory.empty(size, 1 + free, *mix.shape[1:]), memory.empty(size, 2, free)
        self.parts = memory.empty(size, cdiv(mix[0].numel(), tile("elementwise").m), free)

    def load(self, tables: Tensor, limits: Tensor) -> None:
        self.tables.copy_(tables), self.limits.copy_(limits), self.values.zero_()

    def _launch(self, kernel: object, source: Tensor, target: Tensor) -> Launch:
        size, programs, free = self.parts.shape
        options = tile("elementwise").options
        return Launch(kernel, (programs, size), self.tables, source, target, self.mix[0].numel(), FREE=free, **options)

    def forward(self) -> Launch:
        return self._launch(shift_mix_fwd, self.values, self.mix)

    def update(self, kind: StepKind, mix_grad: Tensor) -> list[Launch]:
        return [
            self._launch(shift_mix_bwd, mix_grad, self.parts),
            sum_parts(self.parts, self.grad),
            self.adam.update(kind, "sparco", self.values, self.grad, limits=self.limits),
        ]
