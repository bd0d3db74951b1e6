"""Image OIFITS data at every combination of the values listed for --mu, --ps and the SPARCO options."""

from argparse import ArgumentParser, Namespace

from .data import add_data, read_data, show_data
from .options import add_imaging, add_output, add_sparco, read_imaging, read_star


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    add_sparco(parser, lists=True)
    add_imaging(parser, lists=True)
    add_output(parser)


def run(args: Namespace) -> None:
    vars(args).update({name: value[0] for name, value in vars(args).items() if _one_number(value)})
    star, data = read_star(args), read_data(args)
    show_data(data)

    from ..api.grid import grid

    print(grid(data, star, out=args.out, overwrite=args.overwrite, plots=args.plots, **read_imaging(args)))
    print(f"Wrote {args.out}")


def _one_number(value: object) -> bool:
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], float)
