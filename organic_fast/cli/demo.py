"""Simulate a VLTI observation of a disc with a clump beside it, image it, and write FITS files and plots."""

from argparse import ArgumentParser, Namespace

from ..files import as_path
from .options import add_imaging, add_output, read_imaging
from .plot import name_report

_PS = 0.55


def add_arguments(parser: ArgumentParser) -> None:
    add_imaging(parser)
    add_output(parser, default="demo")


def run(args: Namespace) -> None:
    import numpy as np
    import torch

    from ..analysis.metrics import misplaced, ncc
    from ..analysis.simulation import simulate
    from ..api.reconstruct import reconstruct
    from ..engine.recipes import choose_recipe
    from ..files import refuse_existing
    from ..io.images import write_image
    from ..io.oifits import write_oifits
    from ..io.results import check_free
    from ..physics.pixels import regrid
    from ..physics.sparco import SPARCO
    from ..physics.units import sky_offsets
    from ..prior.sources import FAMILIES

    out = as_path(args.out)
    check_free(out, args.overwrite)
    refuse_existing([] if args.overwrite else [out / "truth.fits", out / "observation.oifits"])

    family = FAMILIES["disc"]
    chosen = {"tilt_east": 0.6, "tilt_north": -0.5, "aspect": 0.8, "rim": 0.7, "radius": 0.2, "smooth_share": -1.0}
    disc = family.render(torch.tensor([[chosen.get(name, 0.0) for name in family.parameters]]), 128)[0].flip(-1).numpy()
    east, north = sky_offsets(128, _PS)
    truth = disc + 0.3 * np.exp(-((east - 11) ** 2 + (north[:, None] - 9) ** 2) / (2 * 1.8**2))
    star = SPARCO(fstar=0.6, udstar=0.5, denv=0.4)
    data = simulate(truth, _PS, star, name="Demo disc")
    print(data, flush=True)

    options = read_imaging(args)
    if choose_recipe(options.get("recipe"), None, None, options.get("mu")).is_auto and "fit" not in options:
        result = reconstruct(data, **options)
    else:
        result = reconstruct(data, star, **{"ps": _PS} | options)
    print(result)
    likeness = ncc(regrid(result.image, result.ps, len(truth), _PS), truth)
    astray = misplaced(result.image, truth, result.ps, data.resolution, truth_ps=_PS)
    print(f"{'Truth:':16}fstar = {star.fstar}, udstar = {star.udstar} mas, denv = {star.denv}")
    print(f"{'Against it:':16}{astray:.1%} of the flux misplaced, normalised cross-correlation {likeness:.4f}")
    result.save(out, overwrite=args.overwrite, plots=args.plots)
    write_image(truth / truth.sum(), _PS, out / "truth.fits", overwrite=args.overwrite)
    write_oifits(data, out / "observation.oifits", overwrite=args.overwrite)
    name_report(out)
