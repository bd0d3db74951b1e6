"""The options by which every command reads and prepares its data."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ..physics.observables import OBSERVABLES

if TYPE_CHECKING:
    from ..physics.observations import Observations


def add_data(
    parser: ArgumentParser, option: str | None = None, purpose: str = "OIFITS files, folders or globs"
) -> None:
    """The files, positional or behind `option`, and the selection within them."""
    group = parser.add_argument_group("data")
    if option is None:
        group.add_argument("files", nargs="+", metavar="FILE", help=purpose)
    else:
        group.add_argument(option, dest="files", nargs="+", metavar="FILE", help=purpose)
    group.add_argument("--target", metavar="NAME", help="the star to take, where the files hold several")
    group.add_argument(
        "--insname", action="append", metavar="NAME", help="an INSNAME to keep, or its beginning; may be repeated"
    )
    group.add_argument("--wavelength", nargs=2, type=float, metavar=("MIN", "MAX"), help="range to keep, in metres")
    group.add_argument("--use", nargs="+", choices=OBSERVABLES, help="the observables to fit (default: v2 cp)")


def read_data(args: Namespace) -> "Observations":
    from ..io.oifits import read_oifits

    return read_oifits(args.files, args.target, args.insname, args.wavelength).using(args.use)
