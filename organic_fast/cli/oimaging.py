"""Answer an input file of JMMC's OImaging protocol, as MiRA, BSMEM and SPARCO do.

Options with one dash, such as -verb=1, are another program's, and are recorded as not used.
"""

import re
import shlex
import sys
from argparse import ArgumentParser, Namespace

from ..errors import InputError
from ..files import as_path
from ..physics.observables import OBSERVABLES
from .options import add_imaging, read_imaging

_FOREIGN = re.compile(r"-(?!(h|overwrite)$)[A-Za-z]")


def add_arguments(parser: ArgumentParser) -> None:
    own = type(parser)(prog=parser.prog, description=parser.description)
    own.add_argument("input", metavar="IN.fits", help="OIFITS with IMAGE-OI INPUT PARAM and a start image")
    own.add_argument("output", metavar="OUT.fits", help="written whole, or not at all")
    own.add_argument("--overwrite", "-overwrite", action="store_true", help="replace the output file")
    own.add_argument("--use", nargs="+", choices=OBSERVABLES, help="the observables to fit, in place of the USE keys")
    add_imaging(own)
    # Callers pack options into one argument and pass some that are not ours, so `run` sorts the words before parsing.
    parser.add_argument("words", nargs="*")
    parser.prefix_chars = "\0"
    parser.set_defaults(own=own)


def run(args: Namespace) -> int:
    try:
        words = [part for word in args.words for part in (shlex.split(word) if _is_options(word) else [word])]
    except ValueError as error:
        raise InputError(f"The options cannot be split into words: {error}.") from None
    if not words:
        args.own.print_usage()
        return 1
    ignored = [word for word in words if _FOREIGN.match(word)]
    args = args.own.parse_args(_files_apart([word for word in words if word not in ignored]))

    from ..api.oimaging import oimaging

    try:
        options = read_imaging(args) | {"use": args.use}
        answer = oimaging(args.input, args.output, overwrite=args.overwrite, ignored=ignored, **options)
    except InputError as error:
        if not sys.stdout.isatty():
            print(f"Failed: {error}")  # standard output is the caller's log
        raise
    print(answer.result.data, answer.result, sep="\n")
    for note in answer.notes[len(answer.result.notes) :]:
        print(f"{'Note:':16}{note}")
    print(f"Wrote {args.output}, with CHISQ = {answer.chisq:.3f}")
    return 0


def _files_apart(words: list[str]) -> list[str]:
    """The protocol puts the two files last, where an option that takes a list would swallow them."""
    last = next((word for word in reversed(words) if word.startswith("-")), None)
    swallowed = last in ("--fit", "--use") and last not in words[-3:] and as_path(words[-2]).is_file()
    return [*words[:-2], "--", *words[-2:]] if swallowed else words


def _is_options(word: str) -> bool:
    return word.strip()[:1] in ("-", "")


def main() -> int:
    """`organic-fast-oimaging`, which takes the protocol's arguments directly, under whatever name links to it."""
    from . import main as organic_fast
    from . import own_process

    own_process()
    return organic_fast(["oimaging", *sys.argv[1:]])
