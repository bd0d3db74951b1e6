"""Print the measurements of a saved result or, with their errors, of a bootstrap."""

from argparse import ArgumentParser, Namespace

from ..errors import InputError, check_choice
from ..files import as_path, atomic


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", help="where a result or a bootstrap was saved")
    add("kinds", nargs="*", metavar="KIND", help="fitted, ring, diameter or points (default: all that suit the image)")
    add("--out", metavar="FILE", help="also write the table, as .csv, .ecsv, .tex or .fits")
    add("--overwrite", action="store_true", help="replace that file")


def run(args: Namespace) -> None:
    from ..api.saved import load_either

    if args.out:
        check_choice(f"The suffix of {args.out}", as_path(args.out).suffix, (".csv", ".ecsv", ".tex", ".fits"))
    table = load_either(args.folder).table(*args.kinds)
    if not len(table):
        raise InputError(f"There is nothing to measure in {args.folder}. In Python, profile() suits any image.")
    print(*table.pformat(max_lines=-1, max_width=-1, align=["<", *">" * (len(table.columns) - 2), "<"]), sep="\n")
    if args.out:
        with atomic(args.out, overwrite=args.overwrite) as partial:
            table.write(partial)
