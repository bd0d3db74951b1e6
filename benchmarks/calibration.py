"""Whether the bootstrap's errors are true: how often they hold the truth, and how often they find a false asymmetry."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from folders import folder_cases
from report import RESULTS, print_table, store
from skies.observing import CAMPAIGNS, DIRT, FAIR, GOOD, observe
from truths import Case

import organic_fast as of
from organic_fast.analysis.symmetry import Ellipses
from organic_fast.physics.units import Array

_BRIGHT = 0.05  # of the brightest region: those that count as the source
_NPIX = 128


def deviations(errors: of.Errors, truth: Array, ps: float) -> Array:
    """(measured - true) / error for the flux in circles of radius lambda / 2B that tile the source."""
    radius, npix = errors.result.data.resolution, len(errors.image)
    truth = of.regrid(truth / truth.sum(), ps, npix, errors.ps)
    places = [2 * radius * i for i in range(-8, 9) if (2 * abs(i) + 1) * radius < errors.ps * (npix / 2 - 1)]
    masks = np.array([errors.circle(east, north, radius) for east in places for north in places])
    true, found = (np.einsum("kij,ij->k", masks, image) for image in (truth, errors.image))
    bright = np.maximum(true, found) > _BRIGHT * true.max()
    return (found - true)[bright] / [errors.flux(mask).error for mask in masks[bright]]


def shares(sigmas: Any) -> dict[str, Any]:
    sizes = np.abs(sigmas)
    return {"count": len(sizes), "within 1 sigma": float(np.mean(sizes < 1)), "past 3 sigma": float(np.mean(sizes > 3))}


def coverage(cases: list[Case], nboot: int) -> list[dict[str, Any]]:
    rows, everything = [], []
    for case in cases:
        errors = of.bootstrap(case.data, case.star, nboot=nboot, progress=False)
        everything += list(sigmas := deviations(errors, *case.original))
        rows.append({"case": case.name, **shares(sigmas)})
    return [*rows, {"case": "all", **shares(everything)}]


def found_stars(cases: list[Case], nboot: int) -> list[dict[str, Any]]:
    """With no star given: the error of the flux that was found, and each fitted value's distance from the truth."""
    rows = []
    for case in cases:
        errors = of.bootstrap(case.data, nboot=nboot, progress=False)
        true = {name: getattr(case.star, name) for name in errors.fitted}
        sigmas = {name: (each.value - true[name]) / each.error for name, each in errors.fitted.items()}
        rows.append({"case": case.name, "fstar off by": errors.result.sparco.fstar - case.star.fstar, **sigmas})
    return rows


def symmetric_source(number: int, nboot: int) -> dict[str, Any]:
    """Inclined rings around a star and limb-darkened surfaces by turns. Half of each have errors that no bar shows."""
    random, is_ring, dirty = np.random.default_rng([4, number]), number % 2 == 0, number % 4 > 1
    observed = CAMPAIGNS[(0, 1, 4, 2, 5)[number % 5]].coverage(random)
    unit, stretch = observed.resolution, random.normal(0, 0.3 if is_ring else 0.03, 2)
    radius, ps = unit * (random.uniform(3, 8) if is_ring else random.uniform(2, 4)), unit * (0.3 if is_ring else 0.1)
    r = Ellipses(0, 0, *stretch).radii(_NPIX, ps) / radius
    if is_ring:
        truth = np.exp(-0.5 * ((r - 1) / random.uniform(0.1, 0.3)) ** 2) + random.uniform(0, 0.08) * np.exp(-(r**2) / 2)
    else:
        truth = (1 - random.uniform(0, 0.6) * (1 - np.sqrt((1 - r**2).clip(0)))) * ((1 - r) * radius / ps + 0.5).clip(
            0, 1
        )
    star = of.SPARCO(fstar=random.uniform(0.2, 0.6), udstar=0.3 * unit, denv=1) if is_ring else of.SPARCO(fstar=0)
    data = observe(truth, ps, star, observed, FAIR if is_ring else GOOD, random)
    errors = of.bootstrap(DIRT.added(data, random) if dirty else data, star, nboot=nboot, progress=False)
    peak = {"peak": float(abs(errors.asymmetry).max()), "threshold": errors.asymmetry_threshold}
    return {"source": "ring" if is_ring else "surface", "dirty": dirty, **peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, nargs="*", default=[], metavar="FOLDER", help="as for suite.py")
    parser.add_argument("--found", type=int, default=0, metavar="N", help="cases to repeat with no star given")
    parser.add_argument("--symmetric", type=int, default=40, metavar="N", help="sources with no asymmetry")
    parser.add_argument("--nboot", type=int, default=48)
    parser.add_argument("--out", type=Path, default=RESULTS / "calibration.json")
    args = parser.parse_args()

    cases = [case for folder in args.cases for case in folder_cases(folder) if case.star.fstar]
    figures = {"regions": coverage(cases, args.nboot) if cases else []}
    figures["stars"] = found_stars(cases[: args.found], args.nboot)
    figures["symmetric"] = [symmetric_source(number, args.nboot) for number in range(args.symmetric)]
    for rows in filter(None, figures.values()):
        print_table(rows)
    alarms = sum(row["peak"] > row["threshold"] for row in figures["symmetric"])
    print(f"{alarms} of {args.symmetric} symmetric sources show an asymmetry.")
    store(args.out, {"nboot": args.nboot, **figures})


if __name__ == "__main__":
    main()
