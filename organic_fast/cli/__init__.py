"""The `organic-fast` command.

Each command is a module with `add_arguments(parser)` and `run(args)`. It imports NumPy, torch and astropy only inside
`run`, so that `--help` answers at once.
"""

import argparse
import atexit
import gc
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from ..errors import InputError
from ..invocation import COMMAND
from ..version import __version__

PROGRAM = "organic-fast"
COMMANDS = {
    "demo": "simulate an observation and image it; needs no data",
    "info": "summarise OIFITS files, and suggest a pixel size and field",
    "reconstruct": "image OIFITS data",
    "bootstrap": "image OIFITS data, with error maps",
    "grid": "image OIFITS data over lists of mu, pixel size and SPARCO values",
    "measure": "print the ring, the diameter or the point sources of a saved result or bootstrap",
    "plot": "draw a saved result's pictures and report again, with another stretch or zoom",
    "simulate": "write the OIFITS file that an image and its stars would give",
    "train": "train a prior on a built-in family of models, or on your own images",
    "check": "compare the fast backends with the reference on this machine",
    "oimaging": "answer an input file of JMMC's OImaging protocol",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # Before Python 3.14, argparse takes -4e-1 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=PROGRAM, description="Image optical-interferometry data with a generative prior.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f".{name}", __name__)
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 1 for bad input or a failing file, 2 for bad usage, 130 for Ctrl-C, else what `run` returns."""
    if argv is None:
        own_process()
    running = COMMAND.set(shlex.join([PROGRAM, *(sys.argv[1:] if argv is None else argv)]))
    try:
        args = build_parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            return args.run(args) or 0
    except SystemExit as stop:
        return int(stop.code or 0)
    except (InputError, OSError) as error:
        _report("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        COMMAND.reset(running)


def own_process() -> None:
    """Spare a command most of a second, in which Python would search the modules of PyTorch for garbage."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def _report(kind: str, message: object) -> None:
    print(f"{PROGRAM}: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
