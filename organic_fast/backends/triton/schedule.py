"""What changes from step to step, kept in device memory so that one graph serves every step of every chunk."""

from dataclasses import fields

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..interface import Rates, Stage
from .launch import Launch, Memory
from .settings import tile

CHUNK = 64  # steps that the tables hold

# A step's row: Adam's constants, then each group's rate times `Stage.scale`.
GAIN1, BETA2, GAIN2, EPS, PENALTY = (tl.constexpr(slot) for slot in range(5))
RATE = {group.name: slot for slot, group in enumerate(fields(Rates), 5)}
ROW = tl.constexpr(16)


@triton.jit
def begin_step_fwd(
    clock_ptr: tl.tensor, rows_ptr: tl.tensor, now_ptr: tl.tensor, masks_ptr: tl.tensor, mask_ptr: tl.tensor,
    STEPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the calls of `Stage.scale` and `dropout_masks` in the reference's `advance`."""
    run = tl.program_id(0).to(tl.int64)
    step = tl.load(clock_ptr + run)
    if run == 0:
        tl.store(now_ptr + tl.arange(0, ROW), tl.load(rows_ptr + step * ROW + tl.arange(0, ROW)))
    for start in tl.static_range(0, CHANNELS, BLOCK_M):
        channel = start + tl.arange(0, BLOCK_M)
        factor = tl.load(masks_ptr + (run * STEPS + step) * CHANNELS + channel, channel < CHANNELS, 0.0)
        tl.store(mask_ptr + run * CHANNELS + channel, factor, channel < CHANNELS)


@triton.jit
def end_step_fwd(
    clock_ptr: tl.tensor, fdata_ptr: tl.tensor, frgl_ptr: tl.tensor, losses_ptr: tl.tensor, STEPS: tl.constexpr
) -> None:
    """Twin of the record of losses in the reference's `advance`."""
    run = tl.program_id(0).to(tl.int64)
    step = tl.load(clock_ptr + run)
    losses_ptr += (run * STEPS + step) * 2
    tl.store(losses_ptr, tl.load(fdata_ptr + run))
    if frgl_ptr is None:
        tl.store(losses_ptr + 1, 0.0)
    else:
        tl.store(losses_ptr + 1, tl.load(frgl_ptr + run))
    tl.debug_barrier()
    tl.store(clock_ptr + run, step + 1)


def step_rows(stage: Stage, device: torch.device) -> Tensor:
    """(steps, ROW) for a whole stage, so that the host sends nothing while it runs."""
    constants = [1 - stage.beta1, stage.beta2, 1 - stage.beta2, stage.eps, stage.latent_penalty]
    rows = np.zeros((stage.steps, ROW.value), np.float32)
    rows[:, : len(constants)] = constants
    scales = np.array([stage.scale(step) for step in range(stage.steps)])
    for group, slot in RATE.items():
        rows[:, slot] = getattr(stage.rates, group) * scales
    return torch.from_numpy(rows).to(device)


class Schedule:
    """Each run has its own step counter, so that no program reads what another writes."""

    def __init__(self, memory: Memory, size: int, channels: int) -> None:
        self.clock = memory.empty(size, dtype=torch.int32)
        self.rows, self.now = memory.empty(CHUNK, ROW.value), memory.empty(ROW.value)
        self.masks, self.mask = memory.empty(size, CHUNK, channels), memory.empty(size, channels)
        self.losses = memory.empty(size, CHUNK, 2)

    def load(self, rows: Tensor, masks: Tensor | None) -> None:
        """Set up some of the steps of `step_rows`. `masks` is (runs, steps, channels)."""
        self.rows[: len(rows)].copy_(rows)
        if masks is not None:
            self.masks[:, : len(rows)].copy_(masks)
        self.clock.zero_()

    def begin(self, dropout: bool) -> Launch:
        masks = (self.masks, self.mask) if dropout else (None, None)
        return Launch(
            begin_step_fwd, (len(self.clock),), self.clock, self.rows, self.now, *masks,
            STEPS=CHUNK, CHANNELS=self.mask.shape[1] if dropout else 0, **tile("channels").options,
        )  # fmt: skip

    def end(self, fdata: Tensor, frgl: Tensor | None) -> Launch:
        return Launch(end_step_fwd, (len(self.clock),), self.clock, fdata, frgl, self.losses, STEPS=CHUNK, num_warps=1)
