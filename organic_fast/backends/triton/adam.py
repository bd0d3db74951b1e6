"""Keras' Adam, for each group of parameters."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from ..interface import Job, Stage
from .launch import Launch, Memory, cdiv
from .schedule import BETA2, EPS, GAIN1, GAIN2, PENALTY, RATE
from .settings import tile


@triton.jit
def advance_moments(
    grad: tl.tensor, at: tl.tensor, inside: tl.tensor,
    m_ptr: tl.tensor, v_ptr: tl.tensor, peak_ptr: tl.tensor, now_ptr: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Update the moments in place, and return m and sqrt(v). Load any other value to be overwritten before this."""
    m = tl.load(m_ptr + at, inside, 0.0)
    m += (grad - m) * tl.load(now_ptr + GAIN1)
    v = tl.load(v_ptr + at, inside, 0.0) * tl.load(now_ptr + BETA2) + grad * grad * tl.load(now_ptr + GAIN2)
    peak = v
    if peak_ptr is not None:
        peak = tl.maximum(tl.load(peak_ptr + at, inside, 0.0), v)
    tl.debug_barrier()  # several warps may hold one element, and all must read it before any writes it
    tl.store(m_ptr + at, m, inside)
    tl.store(v_ptr + at, v, inside)
    if peak_ptr is not None:
        tl.store(peak_ptr + at, peak, inside)
    return m, tl.sqrt(peak)


@triton.jit
def descend(
    w: tl.tensor, grad: tl.tensor, rate: tl.tensor, at: tl.tensor, inside: tl.tensor,
    m_ptr: tl.tensor, v_ptr: tl.tensor, peak_ptr: tl.tensor, now_ptr: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """`w` after one step."""
    m, root = advance_moments(grad, at, inside, m_ptr, v_ptr, peak_ptr, now_ptr)
    return w - rate * (m / (root + tl.load(now_ptr + EPS)))


@triton.jit(do_not_specialize=["slot"])
def adam_bwd(
    grad_ptr: tl.tensor, w_ptr: tl.tensor, plus_ptr: tl.tensor, operand_ptr: tl.tensor, limits_ptr: tl.tensor,
    m_ptr: tl.tensor, v_ptr: tl.tensor, peak_ptr: tl.tensor, now_ptr: tl.tensor, slot: tl.tensor, size: tl.tensor,
    PENALISED: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the reference's `_update`."""
    run, i = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    at, inside = run * size + i, i < size
    w, grad = tl.load(w_ptr + at, inside, 0.0), tl.load(grad_ptr + at, inside, 0.0)
    if PENALISED:
        grad += w * tl.load(now_ptr + PENALTY)
    w = descend(w, grad, tl.load(now_ptr + slot), at, inside, m_ptr, v_ptr, peak_ptr, now_ptr)
    if limits_ptr is not None:
        limits_ptr += run * 2 * size + i
        low, high = tl.load(limits_ptr, inside, 0.0), tl.load(limits_ptr + size, inside, 0.0)
        w = tl.where(w < low, low, tl.where(w > high, high, w))
    tl.store(w_ptr + at, w, inside)
    if plus_ptr is not None:
        w += tl.load(plus_ptr + at, inside, 0.0)
    if operand_ptr is not None:
        tl.store(operand_ptr + at, w.to(operand_ptr.dtype.element_ty), inside)


@dataclass(frozen=True)
class StepKind:
    """All that decides which launches make a step. Numbers reach the kernels through the `Schedule`."""

    groups: frozenset[str]
    norm: str
    log_data: bool
    amsgrad: bool
    critic: bool  # some run's mu is above zero

    @classmethod
    def of(cls, job: Job, stage: Stage, critic: bool) -> "StepKind":
        return cls(frozenset(job.rates(stage)), stage.norm, stage.log_data, stage.amsgrad, critic)


class Adam:
    """Holds moments for just the groups that some stage tunes."""

    def __init__(self, memory: Memory, job: Job, now: Tensor) -> None:
        self.memory, self.now = memory, now
        self.moments: dict[int, list[Tensor]] = {}  # by the `id` of the parameters
        self.counts: dict[str, int] = {}  # how many moments each tuned group has
        for stage in job.stages:
            for group in job.rates(stage):
                self.counts[group] = max(self.counts.get(group, 0), 3 if stage.amsgrad else 2)

    def tunes(self, group: str) -> bool:
        return group in self.counts

    def covers(self, kind: StepKind) -> bool:
        return all(self.counts.get(group, 0) >= (3 if kind.amsgrad else 2) for group in kind.groups)

    def track(self, group: str, values: Tensor) -> Tensor:
        """Make room for the moments of `values`, and return `values`."""
        self.moments[id(values)] = [self.memory.empty(*values.shape) for _ in range(self.counts.get(group, 0))]
        return values

    def reset(self) -> None:
        for moments in self.moments.values():
            for moment in moments:
                moment.zero_()

    def state(self, values: Tensor, kind: StepKind) -> tuple[Tensor | None, ...]:
        """A kernel's `m_ptr, v_ptr, peak_ptr, now_ptr`."""
        m, v, *peak = self.moments[id(values)]
        return m, v, peak[0] if kind.amsgrad else None, self.now

    def update(
        self, kind: StepKind, group: str, values: Tensor, grad: Tensor, operand: Tensor | None = None,
        plus: Tensor | None = None, limits: Tensor | None = None,
    ) -> Launch:  # fmt: skip
        """One step of `values`, after which `operand` is `values + plus` in the convolutions' precision.

        `limits` holds each run's lowest values, then its highest.
        """
        t, size = tile("elementwise"), values[0].numel()
        return Launch(
            adam_bwd, (cdiv(size, t.m), len(values)), grad, values, plus, operand, limits, *self.state(values, kind),
            RATE[group], size, PENALISED=group == "latent", **t.options,
        )  # fmt: skip
