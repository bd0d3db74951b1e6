"""Sharing the cores among independent pieces of work."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from ...machine import unpinned
from ...threads import usable_threads

Worker = TypeVar("Worker")
Value = TypeVar("Value")

LARGEST_TEAM = 8  # a step's phases are too short to keep more threads busy


class Pool(Generic[Worker]):
    """C++ workers, each made when first needed and used by one thread at a time."""

    def __init__(self, make: Callable[[], Worker], most: int | None = None) -> None:
        self._make, self._most = make, most
        self._idle: SimpleQueue[Worker] = SimpleQueue()

    @property
    def threads(self) -> int:
        return 1 if self._most == 1 else min(usable := usable_threads(), self._most or usable)

    def map(self, work: Callable[[Worker, int, int], Value], count: int, *, teams: bool = True) -> list[Value]:
        """What `work(worker, threads, i)` gives for each i below `count`.

        Each core takes items of its own, which is the most efficient. With `teams`, the items that are left over once
        they no longer fill the cores share the cores out among them.
        """
        if self.threads == 1:  # sharing out the work would take a tenth of a small likelihood's time
            worker = self._take()
            try:
                return [work(worker, 1, item) for item in range(count)]
            finally:
                self._idle.put(worker)
        alone = count - count % self.threads if teams else count
        values: list[Any] = [None] * count
        self._run(work, range(alone), 1, values)
        if alone < count:
            self._run(work, range(alone, count), min(self.threads // (count - alone), LARGEST_TEAM), values)
        return values

    def _take(self) -> Worker:
        try:
            return self._idle.get_nowait()
        except Empty:
            return self._make()

    @unpinned()
    def _run(self, work: Callable[[Worker, int, int], object], items: range, team: int, values: list[Any]) -> None:
        remaining = iter(items)

        def serve() -> None:
            worker = self._take()
            try:
                for item in remaining:
                    values[item] = work(worker, team, item)
            finally:
                self._idle.put(worker)

        helpers = min(len(items), self.threads) - 1
        if helpers <= 0:
            return serve() if items else None
        with ThreadPoolExecutor(helpers) as executor:
            others = [executor.submit(serve) for _ in range(helpers)]
            serve()
        for other in wait(others).done:
            other.result()
