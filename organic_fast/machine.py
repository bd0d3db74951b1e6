"""The memory and cores that this process can really have, which a batch job or a container may cap."""

import math
import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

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


def _can_have(size: int) -> bool:
    limits = [*_cgroup_limits("memory", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    limit = min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)])
    try:
        mmap.mmap(-1, size).close()  # this touches no memory, but fails under a `ulimit -v` that is too low
    except OSError:
        return False
    return psutil.Process().memory_info().rss + size <= limit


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
