"""Users' paths, and writing files so that each appears whole or not at all."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError, checks_flags

PathLike = str | os.PathLike[str]

_PARTIAL = re.compile(r"(\.partial-\w{8,12})(\..+)?")


def as_path(path: PathLike) -> Path:
    """A user's path, in which a leading ~ is the home folder."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, not {path!r:.80}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's method raises for a name like ~draft)


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Failures name `place`, not the temporary file that stands in for it."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # NumPy and astropy tell only how many bytes they wrote
            raise OSError(f"Cannot write {place}. Is the disk full? ({error})") from error
        raise OSError(error.errno, error.strerror, str(place)) from error


def refuse_existing(paths: Iterable[Path]) -> None:
    """Raise if any of `paths` is taken. Call it before long work, with everything that the work will write."""
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists. Choose another place, or pass overwrite=True (--overwrite).")


@contextmanager
def scratch(folder: Path, purpose: str, suffix: str = "") -> Iterator[Path]:
    """Yield a hidden name in `folder` for a file or folder, which is removed afterwards.

    Threads and processes that have the same `purpose` there take turns. What killed ones left behind is removed first.
    """
    stem = f".partial-{hashlib.sha256(os.fsencode(purpose)).hexdigest()[:12]}"
    for other in {match[1] for name in os.listdir(folder) if (match := _PARTIAL.fullmatch(name))}:  # noqa: PTH208
        with suppress(OSError), _turn(folder, other, wait=0):  # the lock's Timeout says that its writer is alive
            _remove(*folder.glob(f"{other}*"))
    with _turn(folder, stem, wait=-1):
        _remove(path := folder / f"{stem}{suffix}")
        try:
            yield path
        finally:
            _remove(path)


@contextmanager
def _turn(folder: Path, stem: str, wait: float) -> Iterator[None]:
    """The system frees the lock when its holder ends, however it ends."""
    path = folder / f"{stem}.turn-lock"
    with FileLock(path, timeout=wait):
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()  # filelock notices that a lock it waited for is gone, and makes a new one


@contextmanager
def sole_use(folder: Path, job: str) -> Iterator[None]:
    """Refuse at once if another process is doing a long `job` in `folder`, which is made if it is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is {job} in {folder}.") from None
    with lock:
        yield


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.suffix != ".turn-lock":
            path.unlink(missing_ok=True)


@contextmanager
@checks_flags
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it to `path` once the block has written it."""
    final = as_path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    with writing(final), scratch(final.parent, final.name, final.suffix) as partial:
        if not overwrite:
            refuse_existing([final])
        yield partial
        partial.replace(final)
