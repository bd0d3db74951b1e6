"""The names in a result's folder, and replacing a set of files all together or not at all."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...errors import InputError, checks_flags
from ...files import PathLike, as_path, refuse_existing, scratch, writing
from ...physics.observables import OBSERVABLES

CUBE, MODEL, REPORT = "cube.fits", "model.oifits", "report.html"
REPORT_MARK = "<!-- organic-fast report -->"  # its second line
DIAGNOSTICS = re.compile(r"(image|lossevol)_restart\d+\.png")
UPSTREAMS = {"v2": "visibilities", "cp": "closure_phases"}
STEMS = {name: name for name in OBSERVABLES} | UPSTREAMS  # of each observable's files
LOSS_STEMS = STEMS | {"v2": "visibility", "cp": "closure_phase"}
OUTPUTS = re.compile(
    rf"""cube\.fits | uv_plane\.png | lossevol\.png | residuals\.png | {DIAGNOSTICS.pattern}
    | convolved_image\.fits | model\.oifits | mode\d+\.fits | modes\.png | report\.html
    | planes\.(fits|png|gif) | planes_spectra\.png | (colour|line\d+)\.(fits|png)
    | (median|best)_image (
        \.fits | \.png | _({"|".join(LOSS_STEMS.values())})_loss\.npy
        | _({"|".join(STEMS.values())}) (\.png | (_observed(_err)? | _(wave|[uv][123]?coord)_observed)?\.npy)
    )""",
    re.VERBOSE,
)


@checks_flags
def check_free(folder: PathLike, overwrite: bool = False, *, names: re.Pattern[str] = OUTPUTS) -> None:
    """Raise unless files of these `names` can be written in `folder`. It leaves nothing behind."""
    place = as_path(folder).resolve()
    try:
        parent = next(path for path in (place, *place.parents) if path.exists())
        if not parent.is_dir():
            raise InputError(f"Cannot write to the folder {folder}: {parent} is a file.")
        with scratch(parent, uuid.uuid4().hex) as trial:
            Path(trial, place.relative_to(parent)).mkdir(parents=True, exist_ok=True)
        if parent == place:
            _replaceable(as_path(folder), names, overwrite)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error


@contextmanager
def staged(folder: PathLike, overwrite: bool, names: re.Pattern[str] = OUTPUTS) -> Iterator[Path]:
    """Yield an empty folder. What the block writes there then takes the place of all files of `names` in `folder`.

    Threads and processes that save to one folder take turns.
    """
    check_free(folder, overwrite, names=names)
    place = as_path(folder).resolve()
    place.mkdir(parents=True, exist_ok=True)
    with writing(place), scratch(place, "/") as new:
        new.mkdir()
        _replaceable(place, names, overwrite)  # another save may have come first
        yield new
        _swap(place, _replaceable(place, names, overwrite), list(new.iterdir()))
        for aside in place.glob(".previous-*"):  # this save's, and any of a killed one that it supersedes
            if all(names.fullmatch(path.name) for path in aside.iterdir()):
                shutil.rmtree(aside)


def discard(folder: Path, names: re.Pattern[str] = OUTPUTS) -> None:
    """Remove our files from `folder`, and the folder too if it holds nothing else."""
    if folder.is_dir():
        with staged(folder, True, names):
            pass
        with suppress(OSError):
            folder.rmdir()


def _replaceable(folder: Path, names: re.Pattern[str], overwrite: bool) -> list[Path]:
    taken = sorted((path for path in folder.iterdir() if names.fullmatch(path.name)), key=_cube_first)
    for path in taken:
        if path.is_dir():
            raise InputError(f"{path} is a folder, but an output file needs that name. Move it or write elsewhere.")
    if not overwrite:
        refuse_existing(path for path in taken if not _is_our_report(path))
    return taken


def _is_our_report(path: Path) -> bool:
    """A result and its errors can be saved to one folder in turn, and each writes the report."""
    if path.name != REPORT or not path.is_file():
        return False
    with path.open("rb") as file:
        return REPORT_MARK.encode() in file.read(100)


def _cube_first(path: Path) -> tuple[bool, str]:
    return path.name != CUBE, path.name


def _swap(folder: Path, old: list[Path], new: list[Path]) -> None:
    # All the old files leave before a new one comes, the cube first out and last in. So even a killed process leaves
    # no mix of two runs, and a folder that has its cube is whole.
    aside = Path(tempfile.mkdtemp(prefix=".previous-", dir=folder))
    moves = [(path, aside / path.name) for path in old]
    moves += [(path, folder / path.name) for path in sorted(new, key=_cube_first, reverse=True)]
    begun = []
    try:
        for source, target in moves:
            refuse_existing([target])  # a name that differs only in case
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            with suppress(FileNotFoundError):  # the move that failed
                target.replace(source)
        aside.rmdir()
        raise
