"""Summarise OIFITS files: the points kept and dropped, the beam, and a pixel size and field that suit them."""

import math
from argparse import ArgumentParser, Namespace

from .data import add_data, read_data


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)


def run(args: Namespace) -> None:
    from ..io.oifits import SeveralTargets

    try:
        data = read_data(args)
    except SeveralTargets as several:
        print(f"The data hold {len(several.choices)} targets. Choose one with --target.\n")
        print(f"{'V2':>9} {'Closure phases':>15}  Target")
        for target, n_v2, n_cp in several.choices:
            print(f"{n_v2:9} {n_cp:15}  {target}")
        return

    from ..physics.beam import fit_beam

    print(data)
    if math.isfinite(data.resolution):
        beam = fit_beam(data)
        rows = {
            "Beam": f"{beam.major:.3g} x {beam.minor:.3g} mas, major axis {beam.pa:.0f} degrees east of north",
            "Pixel size": f"{data.resolution / 4:.3g} to {data.resolution / 2:.3g} mas suggested",
            "Field": f"{data.largest_scale:.3g} to {2 * data.largest_scale:.3g} mas suggested",
        }
        print("\n".join(f"{name + ':':16}{text}" for name, text in rows.items()))
