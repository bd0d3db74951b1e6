"""Writing files so that each appears whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]


def refuse_existing(paths: Iterable[Path]) -> None:
    """Raise if any of `paths` is taken. Call it before long work, with everything that the work will write."""
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists. Choose another place, or pass overwrite=True (--overwrite).")


@contextmanager
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it to `path` once the block has written it."""
    final = Path(path)
    if not overwrite:
        refuse_existing([final])
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        yield partial
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
