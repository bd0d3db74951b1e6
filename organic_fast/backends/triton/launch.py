"""Work is planned once, as a list of launches on buffers that never move, so that a CUDA graph can replay it."""

import gc
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

MAX_RUNS = 65_535  # runs lie along the grid's second axis, which CUDA limits to this
_CAPTURING = threading.Lock()  # torch allows one capture at a time in a process
_thread = threading.local()  # for each device, the stream and the graph of this thread's last capture that allocated


def on_card(device: torch.device) -> bool:
    """Whether kernels are compiled for `device`, not interpreted."""
    return device.type == "cuda" and not triton.knobs.runtime.interpret


def using(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whichever one its arguments are on."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


class Memory:
    """Allocates contiguous buffers on one device, and lists them.

    Given the lists of another that served the same code, it hands those out again in place of new ones: the same
    `constants`, and the leading rows of the `buffers`. So a buffer that grows with a batch has its runs first.
    """

    def __init__(self, device: torch.device, constants: Iterable[Tensor] = (), buffers: Iterable[Tensor] = ()) -> None:
        pinned = device.type == "cuda" and device.index is None
        self.device = torch.device("cuda", torch.cuda.current_device()) if pinned else device
        self._lent_constants, self._lent_buffers = iter(constants), iter(buffers)
        self.constants: list[Tensor] = []
        self.buffers: list[Tensor] = []

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        lent = next(self._lent_buffers, None)
        buffer = torch.empty(shape, dtype=dtype, device=self.device) if lent is None else lent[: shape[0]]
        assert buffer.shape == shape and buffer.dtype == dtype
        self.buffers.append(buffer)
        return buffer

    def constant(self, values: Tensor | np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        """A copy that all runs share."""
        copy = next(self._lent_constants, None)
        if copy is None:
            source = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
            copy = torch.empty(source.shape, dtype=dtype, device=self.device).copy_(source)
        self.constants.append(copy)
        return copy


class Launch:
    """A kernel with its grid and arguments, which it keeps alive."""

    def __init__(self, kernel: Any, grid: tuple[int, ...], *args: Tensor | int | None, **options: Any) -> None:
        if max(grid[1:], default=1) > MAX_RUNS:
            raise ValueError(f"A batch holds at most {MAX_RUNS:,} runs, not {max(grid[1:]):,}.")
        self.kernel, self.grid, self.args, self.options = kernel, grid, args, options

    def __call__(self) -> None:
        self.kernel[self.grid](*self.args, **self.options)


def run(launches: Iterable[Callable[[], object]], device: torch.device) -> None:
    with using(device):
        for launch in launches:
            launch()


class Replay:
    """Launches that are repeated many times: on a card, as a CUDA graph.

    Work that `allocates` may keep nothing in that memory, since all such graphs of a thread share it.
    """

    def __init__(self, launches: Sequence[Callable[[], object]], device: torch.device, allocates: bool = False) -> None:
        self.launches, self.device, self.allocates, self.has_run = launches, device, allocates, False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, times: int) -> None:
        with using(self.device):
            for _ in range(times):
                # The first pass compiles and loads the kernels, which a capture forbids. Capturing runs nothing.
                if self.graph is None and self.has_run and on_card(self.device):
                    with _CAPTURING:
                        self.graph = self._capture()
                if self.graph is None:
                    run(self.launches, self.device)
                    self.has_run = True
                else:
                    self.graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would wait for the card and free its cached memory."""
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        # PyTorch reuses a graph's memory only for a capture on the same stream that names its pool.
        kept = vars(_thread) if self.allocates else {}
        stream, last = kept.get(str(self.device)) or (torch.cuda.Stream(self.device), None)
        gc.disable()  # collecting an old graph would call CUDA and spoil this capture
        try:
            with torch.cuda.stream(stream):  # the default stream cannot be captured
                graph.capture_begin(pool=None if last is None else last.pool(), capture_error_mode="thread_local")
                try:
                    run(self.launches, self.device)
                finally:
                    graph.capture_end()
        finally:
            if collecting:
                gc.enable()
        kept[str(self.device)] = stream, graph
        return graph
