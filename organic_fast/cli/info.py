"""Summarise OIFITS files: points, nights, bands, the beam, a pixel size and field that suit them, and any trouble."""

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
        for cause in several.causes:
            print(f"\n{cause}")
        return

    from ..physics.beam import fit_beam
    from ..physics.summary import aligned, band_table, night_table

    print(data)
    if math.isfinite(data.resolution):
        rows = {
            "Beam": str(fit_beam(data)),
            "Pixel size": f"{data.resolution / 4:.3g} to {data.resolution / 2:.3g} mas suggested",
            "Field": f"{data.largest_scale:.3g} to {2 * data.largest_scale:.3g} mas suggested",
        }
        print(aligned(rows))
    print(f"\n{night_table(data)}\n\n{band_table(data)}")
    for note in data.notes:
        print(f"\nNote: {note}")
