"""From a path, a glob, a folder or a list of them to the files meant."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..files import PathLike, as_path
from ..lists import several

Source = PathLike | Iterable[PathLike]

_FITS_NAME = re.compile(r"[^.].*\.(oi)?(fits?|fts)2?(\.gz)?", re.IGNORECASE)


def find_files(source: Source) -> dict[Path, bool]:
    """Each file once, in order, with whether it was named outright and not found by a glob or in a folder."""
    first_spelling: dict[Path, Path] = {}
    files: dict[Path, bool] = {}
    for entry in several(source):
        if not isinstance(entry, str | os.PathLike) or not os.fspath(entry):
            raise InputError(f"Expected a path, a glob, a folder or a list of them, not {entry!r:.80}.")
        path = as_path(entry)
        for file in _expand(path):
            known = first_spelling.setdefault(file.resolve(), file)
            files[known] = files.get(known, False) or file == path
    if not files:
        raise InputError("No files were given.")
    return files


def _expand(path: Path) -> list[Path]:
    matches = [path] if path.exists() else _glob(path)
    if not matches:
        raise InputError(f"No file matches {path}.")
    files = [file for match in matches for file in (_fits_files(match) if match.is_dir() else [match])]
    if not files:
        raise InputError(f"{path} holds no FITS files (.fits, .oifits, .fit or .fts, with or without .gz).")
    return files


def _glob(pattern: Path) -> list[Path]:
    # The part that exists is taken literally, so that a folder named `night[1]` can be searched.
    root = next(parent for parent in pattern.parents if parent.exists())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207 (skips dot files)
    return sorted(root / name for name in names)


def _fits_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _FITS_NAME.fullmatch(file.name) and not file.is_dir())
