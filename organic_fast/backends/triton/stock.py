"""Buffers that are allocated once, and then serve one batch after another, whatever its size."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

import torch

from ..memory import MEMORY_SHARE, free_bytes
from .launch import Memory
from .settings import KEPT_SIZES, MAX_BATCH

Work = TypeVar("Work")


class Buffers(Generic[Work]):
    """Room for `size` runs. `for_batch(count)` is the work for that many, on the leading rows of the same buffers."""

    def __init__(self, build: Callable[[int, Memory], Work], size: int, memory: Memory) -> None:
        self.size, full = size, build(size, memory)

        @lru_cache(KEPT_SIZES)
        def for_batch(count: int) -> Work:
            return full if count == size else build(count, Memory(memory.device, memory.constants, memory.buffers))

        self.for_batch = for_batch


class Stock(Generic[Work]):
    """Lends `Buffers` to one user at a time, and keeps the last that came back. All share one copy of the constants.

    Threads need no lock, since each operation on a deque is atomic. A lock could hang: the garbage collector may give
    buffers back at any moment, even in a thread that is taking some.
    """

    def __init__(self, build: Callable[[int, Memory], Work], device: torch.device) -> None:
        memory = Memory(device)
        self._spare = deque([Buffers(build, 1, memory)], maxlen=1)
        self._build, self._device, self._constants = build, memory.device, memory.constants
        self.run_bytes = sum(buffer.nbytes for buffer in memory.buffers)
        self.capacity = max(1, min(MAX_BATCH, int(MEMORY_SHARE * free_bytes(device) / self.run_bytes)))

    def take(self, size: int) -> Buffers[Work]:
        return self._take_spare(size) or Buffers(self._build, size, Memory(self._device, self._constants))

    def _take_spare(self, size: int) -> Buffers[Work] | None:
        """A spare that is too small is dropped, which makes room for its successor."""
        try:
            spare = self._spare.pop()
        except IndexError:
            return None
        return spare if spare.size >= size else None

    def give_back(self, buffers: Buffers[Work]) -> None:
        self._spare.append(buffers)
