"""Users' paths, and writing files so that each appears whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError, checks_flags

PathLike = str | os.PathLike[str]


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
@checks_flags
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it to `path` once the block has written it."""
    final = as_path(path)
    if not overwrite:
        refuse_existing([final])
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        with writing(final):
            yield partial
            partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
