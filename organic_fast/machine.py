"""The memory and cores that this process can really have, which a batch job or a container may cap."""

import ctypes
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

from .errors import InputError

MAX_RESULT_BYTES = 8 << 30
_WORKING_BYTES = 512 << 20  # for the backend's buffers, the plots and the libraries that are yet to load
_ROOT = Path("/")


def check_memory(what: str, size: int) -> None:
    """Refuse results of `size` bytes that are past our limit, or that this process could not hold."""
    needs = f"{what} would take {size / 2**30:.3g} GB"
    if size > MAX_RESULT_BYTES:
        raise InputError(f"{needs}, past the limit of {MAX_RESULT_BYTES >> 30} GB.")
    if not _can_have(size + min(size, _WORKING_BYTES)):
        raise InputError(f"{needs}, which this process cannot have. Ask for fewer, or give the job more memory.")


def spare_memory() -> int:
    """The bytes by which this process may still grow."""
    limits = [*_cgroup_limits("memory", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    limit = min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)])
    return limit - psutil.Process().memory_info().rss


def _can_have(size: int) -> bool:
    try:
        mmap.mmap(-1, size).close()  # this touches no memory, but fails under a `ulimit -v` that is too low
    except OSError:
        return False
    return size <= spare_memory()


@cache
def cpu_quota() -> int | None:
    """How many threads Linux lets run without pausing them; None if there is no quota."""
    limits = [*_cgroup_limits("cpu", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((max(1, math.floor(int(quota) / int(period))) for quota, period in limits), default=None)


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[str]]:
    """The numbers in `files`, for each control group of Linux that holds this process and sets that limit."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for level in (Path(group), *Path(group).parents):
                folder = _ROOT / "sys/fs/cgroup" / controllers / level.relative_to("/")
                with suppress(OSError):
                    words = [word for name in files for word in (folder / name).read_text().split()]
                    if words[0].isdigit():  # not "max" or -1
                        yield words


def _openmp_libraries() -> list[ctypes.CDLL]:
    """PyTorch and scikit-learn each bring their own."""
    return [each.dynlib for each in ThreadpoolController().select(prefix="libgomp").lib_controllers]


@cache
def _openmp_cores() -> frozenset[int]:
    """The cores among which OpenMP pins threads; none unless OMP_PROC_BIND or its like asks for that."""
    cores: set[int] = set()
    for library in _openmp_libraries():
        for place in range(library.omp_get_num_places()):
            ids = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, ids)
            cores.update(ids)
    return frozenset(cores)


@contextmanager
def unpinned() -> Iterator[None]:
    """This thread, and those that it starts, may use all of the job's cores.

    Under OMP_PROC_BIND, importing PyTorch pins the thread to one core, and every new thread would inherit that.
    """
    if not _openmp_cores():
        yield
        return
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, pinned | _openmp_cores())
    try:
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def _end_openmp_threads() -> None:
    """A forked child has none of GNU OpenMP's threads, and would wait for them for ever. Both sides start new ones."""
    for library in _openmp_libraries():
        if hasattr(library, "omp_pause_resource_all"):  # from GCC 9
            library.omp_pause_resource_all(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_openmp_threads)
