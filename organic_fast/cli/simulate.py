"""Observe a FITS image and its stars, on the coverage of real files or on VLTI or CHARA tracks, and write OIFITS."""

from argparse import ArgumentParser, Namespace
from typing import Any

from ..errors import InputError
from ..files import as_path, refuse_existing
from .components import add_components, read_components
from .data import BY_OBSERVABLE, add_data, read_data, refuse_data_options
from .options import add_sparco, read_sparco

_PASSED_ON = (
    "array",
    "stations",
    "dec",
    "hour_angles",
    "channels",
    "v2_error",
    "cp_error",
    "visibility_error",
    "keep_bars",
    "normalisation",
    "wild_rows",
    "seed",
    "noise",
    "smearing",
    "name",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", help="FITS image of the environment")
    parser.add_argument("--out", type=as_path, required=True, metavar="FILE", help="OIFITS file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--ps", type=float, metavar="MAS", help="pixel size (default: from the image's header)")
    parser.add_argument("--plane", type=int, metavar="N", help="the plane of a cube, counted from 0")
    planes: dict[str, Any] = {"nargs": "+", "type": float}
    parser.add_argument("--plane-wavelengths", **planes, metavar="METRES", help="observe a whole cube: each plane's")
    parser.add_argument("--plane-mjds", **planes, metavar="MJD", help="likewise; with both, wavelengths run fastest")
    parser.add_argument("--name", default="simulated", help="target name to write (default %(default)s)")
    parser.add_argument("--no-smearing", dest="smearing", action="store_false", help="take channels as having no width")
    add_components(parser)
    add_sparco(parser, required=True)
    add_data(parser, "--like", "OIFITS files whose coverage and error bars to use, in place of tracks")

    tracks = parser.add_argument_group("tracks")
    tracks.add_argument("--array", metavar="NAME", help="vlti (default) or chara")
    tracks.add_argument("--stations", nargs="+", metavar="CONFIG", help="such as: small medium A0-G1-J2-K0")
    tracks.add_argument("--dec", type=float, metavar="DEG", help="declination of the target")
    tracks.add_argument(
        "--hour-angles", nargs="+", type=float, metavar="HOURS", help="when each configuration observes"
    )
    tracks.add_argument("--channels", nargs="+", type=float, metavar="METRES", help="wavelengths (default: H band)")

    noise = parser.add_argument_group("noise")
    noise.add_argument("--v2-error", type=float, metavar="X", help="error bar of every V2")
    noise.add_argument("--cp-error", type=float, metavar="DEG", help="error bar of every closure phase")
    add = noise.add_argument
    add("--visibility-error", type=float, default=0.0, metavar="X", help="add the noise of each complex visibility")
    add("--relative-error", help="add a share of each amplitude to its bar, as in v2=0.02", **BY_OBSERVABLE)
    add("--keep-bars", action="store_true", help="do not raise --like's bars on phases where the fringes are faint")
    noise.add_argument("--seed", type=int, default=0, metavar="N", help="seed of the noise (default %(default)s)")
    noise.add_argument("--no-noise", dest="noise", action="store_false", help="leave out the noise that the bars show")

    add = parser.add_argument_group("errors that the bars do not show").add_argument
    add("--row-error", help="a gain or degrees common to each row, as in v2=0.05 cp=1", **BY_OBSERVABLE)
    add("--night-error", help="likewise for each night", **BY_OBSERVABLE)
    add("--normalisation", type=float, default=1.0, metavar="X", help="multiply every V2")
    add("--wild-rows", type=float, default=0.0, metavar="SHARE", help="rows to halve, or to turn by 25 degrees")


def run(args: Namespace) -> None:
    star = read_sparco(args)
    if not args.overwrite:
        refuse_existing([args.out])
    if args.files is None:
        refuse_data_options(args, "such options select within --like. For tracks, see --stations and --channels.")

    from ..io.images import read_cube, read_image
    from ..io.oifits import write_oifits

    shape = [len(axis) for axis in (args.plane_mjds, args.plane_wavelengths) if axis]
    if shape and args.plane is not None:
        raise InputError("--plane takes one plane of a cube, so leave out --plane-wavelengths and --plane-mjds.")
    image = read_cube(args.image, shape) if shape else read_image(args.image, args.plane)
    ps = image.ps if args.ps is None else args.ps
    if ps is None:
        raise InputError(f"The header of {args.image} gives no pixel size. Pass --ps, in mas.")
    like = None if args.files is None else read_data(args)

    from ..analysis.simulation import simulate

    options = {name: getattr(args, name) for name in _PASSED_ON}
    options |= {name: dict(getattr(args, name) or ()) for name in ("relative_error", "row_error", "night_error")}
    options |= {"wavelengths": args.plane_wavelengths, "mjds": args.plane_mjds}
    data = simulate(image.pixels, ps, star, components=read_components(args.component), like=like, **options)
    write_oifits(data, args.out, args.overwrite)
    print(f"{data}\nWrote {args.out}")
