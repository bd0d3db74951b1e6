"""Groups of options that several commands share."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING

from ..physics.sparco import PARAMETERS, SPARCO

if TYPE_CHECKING:
    from ..physics.observations import Observations

_SPARCO_HELP = {
    "wave0": "wavelength in metres at which the flux fractions hold",
    "fstar": "flux fraction of the primary star; 0 for none",
    "dstar": "spectral index of the primary",
    "xstar": "offset of the primary toward the east, in mas",
    "ystar": "offset of the primary toward the north, in mas",
    "denv": "spectral index of the image",
    "udstar": "uniform-disc diameter of the primary, in mas",
    "fsec": "flux fraction of the secondary star",
    "dsec": "spectral index of the secondary",
    "xsec": "offset of the secondary toward the east, in mas",
    "ysec": "offset of the secondary toward the north, in mas",
    "fbkg": "flux fraction of the over-resolved background",
    "dbkg": "spectral index of the background",
}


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


def read_data(args: Namespace) -> "Observations":
    from ..io.oifits import read_oifits

    return read_oifits(args.files, args.target, args.insname, args.wavelength)


def add_sparco(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("stars and background (SPARCO)")
    for field in fields(SPARCO):
        required = field.name == "fstar"  # its default suits no star in particular
        text = f"{_SPARCO_HELP[field.name]} ({'required' if required else 'default %(default)g'})"
        group.add_argument(
            f"--{field.name}", type=float, default=field.default, required=required, metavar="X", help=text
        )


def read_sparco(args: Namespace) -> SPARCO:
    return SPARCO(**{name: getattr(args, name) for name in PARAMETERS})
