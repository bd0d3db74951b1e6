"""Draw the pictures and the report of a saved result or bootstrap again, in another view."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from ..files import PathLike, as_path
from ..view import STRETCHES, View


def add_view(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("pictures").add_argument
    add("--stretch", choices=STRETCHES, default="linear", help="of the colour scale (default %(default)s)")
    add("--zoom", type=float, metavar="MAS", help="from the origin to the edge (default: all that is bright)")
    add("--log-v2", action=BooleanOptionalAction, help="a logarithmic V2 axis (default: for well resolved sources)")


def read_view(args: Namespace) -> dict[str, Any]:
    return vars(View(args.stretch, args.zoom, args.log_v2))


def name_report(folder: PathLike) -> None:
    from ..io.results.folder import REPORT

    print(f"Wrote {folder}; open {as_path(folder) / REPORT}")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="where a result or a bootstrap was saved")
    add_view(parser)


def run(args: Namespace) -> None:
    view = View(**read_view(args))

    from ..api.saved import redraw

    redraw(args.folder, view)
    name_report(args.folder)
