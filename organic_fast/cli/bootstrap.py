"""Image OIFITS data, and write error maps from many draws. The same command resumes or extends a run."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

from ..errors import InputError, check_number, check_positive
from ..view import USUAL, View
from .data import add_data, read_data, show_data
from .options import add_changing, add_imaging, add_sparco, read_imaging, read_star
from .plot import add_view, name_report, read_view


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    add_sparco(parser)
    add_imaging(parser)
    add_changing(parser)
    add = parser.add_argument_group("bootstrap").add_argument
    add("--out", required=True, metavar="FOLDER", help="for the draws, as they are finished, and the maps")
    add("--nboot", type=int, default=1000, metavar="N", help="draws (default %(default)s)")
    add("--resample", choices=("noise", "blocks", "points"), help="default noise; blocks with any recipe but auto")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers then make the draws")
    circle: dict[str, Any] = {"nargs": 3, "type": float, "metavar": ("EAST", "NORTH", "RADIUS")}
    add("--region", action="append", default=[], help="print the flux in a circle, in mas; may be repeated", **circle)
    add("--no-plots", dest="plots", action="store_false", help="write no PNG files")
    add_view(parser)


def run(args: Namespace) -> None:
    for east, north, radius in args.region:
        check_number("A region's position", east + north), check_positive("A region's radius", radius)
    view, star, data = View(**read_view(args)), read_star(args), read_data(args)
    show_data(data)

    from ..api.bootstrap import bootstrap
    from ..api.saved import redraw

    with _client(args.scheduler) if args.scheduler else nullcontext() as client:
        options = {"nboot": args.nboot, "out": args.out, "resample": args.resample, "plots": args.plots}
        errors = bootstrap(data, star, executor=client, **options, **read_imaging(args))
    if args.plots and view != USUAL:
        redraw(args.out, view)
    print(errors)
    for east, north, radius in args.region:
        print(f"Flux within {radius:g} mas of ({east:g}, {north:g}): {errors.flux(errors.circle(east, north, radius))}")
    name_report(args.out)


def _client(address: str) -> Any:
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. Install organic_fast with its extra: pip install '.[cluster]'.")
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address!r} is not a Dask scheduler's address ({error}).") from None
