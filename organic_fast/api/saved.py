"""A folder that holds either a result or a bootstrap."""

import re

from ..analysis.bootstrap.store import PLAN_FILE
from ..files import PathLike, as_path
from ..io.results.folder import DIAGNOSTICS, OUTPUTS, REPORT, staged
from ..view import View
from .bootstrap import load_bootstrap
from .errors import Errors, present_errors
from .result import Result, load, present

_SHOWN = re.compile(
    rf"""{re.escape(REPORT)} | bootstrap_(image|maps)\.png
    | (?=.*\.(png|gif)$) (?!{DIAGNOSTICS.pattern}) ({OUTPUTS.pattern})""",
    re.VERBOSE,
)


def load_either(folder: PathLike) -> Result | Errors:
    return load_bootstrap(folder) if (as_path(folder) / PLAN_FILE).exists() else load(folder)


def redraw(folder: PathLike, view: View) -> None:
    """Replace the pictures and the report, and leave all else."""
    saved = load_either(folder)
    names = _SHOWN if isinstance(saved, Errors) else re.compile(rf"(?!bootstrap_)({_SHOWN.pattern})", re.VERBOSE)
    with staged(folder, True, names) as stage:
        if isinstance(saved, Errors):
            present_errors(saved, stage, view, present(saved.result, stage, view))
        else:
            present(saved, stage, view)
