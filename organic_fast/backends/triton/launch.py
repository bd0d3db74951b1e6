"""Work is planned once, as a list of launches on buffers that never move, so that a CUDA graph can replay it."""

import gc
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

MAX_RUNS = 65_535  # runs lie along the grid's second axis, which CUDA limits to this


def on_card(device: torch.device) -> bool:
    """Whether kernels are compiled for `device`, not interpreted."""
    return device.type == "cuda" and not triton.knobs.runtime.interpret


def using(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whichever one its arguments are on."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


class Memory:
    """Allocates contiguous buffers on one device, and counts the bytes of those that grow with a batch."""

    def __init__(self, device: torch.device) -> None:
        pinned = device.type == "cuda" and device.index is None
        self.device = torch.device("cuda", torch.cuda.current_device()) if pinned else device
        self.used = 0

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        buffer = torch.empty(shape, dtype=dtype, device=self.device)
        self.used += buffer.nbytes
        return buffer

    def constant(self, values: Tensor | np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        """A copy that all runs share."""
        source = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return torch.empty(source.shape, dtype=dtype, device=self.device).copy_(source)


class Launch:
    """A kernel with its grid and arguments, which it keeps alive."""

    def __init__(self, kernel: Any, grid: tuple[int, ...], *args: Tensor | int | None, **options: Any) -> None:
        if max(grid[1:], default=1) > MAX_RUNS:
            raise ValueError(f"A batch holds at most {MAX_RUNS:,} runs, not {max(grid[1:]):,}.")
        self.kernel, self.grid, self.args, self.options = kernel, grid, args, options

    def __call__(self) -> None:
        self.kernel[self.grid](*self.args, **self.options)


def run(launches: Iterable[Launch], device: torch.device) -> None:
    with using(device):
        for launch in launches:
            launch()


class Replay:
    """Launches that are repeated many times: on a card, as a CUDA graph."""

    def __init__(self, launches: list[Launch], device: torch.device) -> None:
        self.launches, self.device = launches, device
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, times: int) -> None:
        with using(self.device):
            for _ in range(times):
                if self.graph is not None:
                    self.graph.replay()
                    continue
                # The first pass compiles and loads the kernels, which a capture forbids. Capturing runs nothing.
                run(self.launches, self.device)
                if on_card(self.device):
                    self.graph = self._capture()

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # collecting an old graph would call CUDA and spoil this capture
        try:
            # torch's own capture stream belongs to the first device that it was used on.
            with torch.cuda.graph(graph, stream=torch.cuda.Stream(self.device), capture_error_mode="thread_local"):
                run(self.launches, self.device)
        finally:
            if collecting:
                gc.enable()
        return graph
