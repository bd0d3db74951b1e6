"""Sharing the cores among whole tasks, in place of within each of PyTorch's operations.

PyTorch's threads meet after every operation. For small arrays that gains little, and if another program wants a core
they wait for each other so long that a job takes six times as long.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

from .machine import cpu_quota
from .torch_state import default_torch_state

Item = TypeVar("Item")
Value = TypeVar("Value")

_own = threading.local()  # `threads`: how many cores this thread's task may use
_lock, _before = threading.Lock(), list[int]()  # PyTorch's count, once for each job that has set it aside


def usable_threads() -> int:
    """PyTorch's count, within any quota. A team's threads spin while they wait, which would use the quota up."""
    return getattr(_own, "threads", 0) or min(torch.get_num_threads(), cpu_quota() or torch.get_num_threads())


@contextmanager
def by_tasks() -> Iterator[None]:
    """PyTorch works on this thread alone, and leaves the other cores to `side_by_side` and the C++ kernels."""
    if getattr(_own, "threads", 0):
        yield
        return
    with _lock:  # a thread that began during another's job has inherited a count of 1
        _before.append(count := max([torch.get_num_threads(), *_before]))
        _own.threads = min(count, cpu_quota() or count)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _own.threads = 0
            _before.remove(count)
            torch.set_num_threads(count)


def side_by_side(work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """`work` on each item, with no gradients recorded. The items share the cores."""
    with by_tasks(), torch.no_grad():
        if (count := min(len(items), cores := usable_threads())) <= 1:
            return list(map(work, items))

        def on_its_share(item: Item) -> Value:
            _own.threads = cores // count
            with default_torch_state(), torch.no_grad():
                return work(item)

        with ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,)) as executor:
            return list(executor.map(on_its_share, items))
