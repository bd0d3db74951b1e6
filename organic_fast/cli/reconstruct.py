"""Image OIFITS data, and write FITS files and plots."""

from argparse import ArgumentParser, Namespace

from .data import add_data, read_data, show_data
from .options import add_changing, add_imaging, add_output, add_sparco, read_imaging, read_star
from .plot import add_view, name_report, read_view


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    add_sparco(parser)
    add_imaging(parser)
    add_changing(parser)
    add_output(parser)
    add_view(parser)


def run(args: Namespace) -> None:
    star, view = read_star(args), read_view(args)

    from ..io.results import check_free

    check_free(args.out, args.overwrite)
    data = read_data(args)
    show_data(data)

    from ..api.reconstruct import reconstruct

    result = reconstruct(data, star, **read_imaging(args))
    print(result, flush=True)
    result.save(args.out, overwrite=args.overwrite, plots=args.plots, **view)
    name_report(args.out)
