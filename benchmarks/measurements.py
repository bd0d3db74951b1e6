"""Whether the measurements' errors hold the truth, on simulated rings, stellar surfaces and binaries.

Each source has random values, is observed with the VLTI, and is imaged with the defaults.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from report import RESULTS, print_table, store

import organic_fast as of
from organic_fast.physics.beam import Beam
from organic_fast.physics.convolution import Convolution
from organic_fast.physics.scene import Scene

Miss = tuple[str, float, float]  # a quantity, its value less the truth, and its error
LEFT = 1e-6  # of the flux, for the image, since the components are the whole source
# For a resolved star, whose phases get noisier as its fringes fade toward a null.
FADING: dict[str, Any] = {"v2_error": 1e-4, "visibility_error": 0.004, "relative_error": {"v2": 0.02}}
HOT = of.PowerLaw(-4)


def observed(components: list[Any], seed: int, nboot: int, star: of.SPARCO | None = None, **bars: Any) -> of.Errors:
    data = of.simulate(np.ones((4, 4)), 0.1, star, components=components, seed=seed, **bars)
    errors = of.bootstrap(data, nboot=nboot, seed=seed, progress=False)
    print(seed, errors.result, file=sys.stderr)
    if errors.result.fdata > 2:
        raise of.InputError(f"its image has a reduced chi2 of {errors.result.fdata:.3g}")
    return errors


def misses(kind: str, found: Any, **truths: float) -> Iterator[Miss]:
    for name, truth in truths.items():
        miss, period = found[name].value - truth, 180 if kind == "ring" else 360
        yield f"{kind}.{name}", (miss + period / 2) % period - period / 2 if name == "pa" else miss, found[name].error


def ring(seed: int, nboot: int) -> Iterator[Miss]:
    """Beside a star. Every other one has a halo of any size and a clump."""
    draw, more = np.random.default_rng(seed).uniform, []
    radius, plane = draw(3.5, 9), {"inclination": draw(20, 65), "pa": draw(0, 180)}
    centre, width = {"east": draw(-0.5, 0.5), "north": draw(-0.5, 0.5)}, radius * draw(0.25, 0.6)
    if seed % 2:
        angle = draw(0, 2 * np.pi)
        clump = {"east": 1.6 * radius * np.sin(angle), "north": 1.6 * radius * np.cos(angle)}
        more = [of.Gaussian(0.08, draw(2, 5) * radius, **plane), of.Gaussian(0.02, 2.5, **clump)]
    parts = [of.Ring(0.5 - LEFT - sum(each.flux for each in more), 2 * radius, width, **plane, **centre), *more]
    errors = observed(parts, seed, nboot, star := of.SPARCO(fstar=0.5, udstar=0.5, denv=-4))
    yield from misses("ring", errors.ring(), radius=radius, width=width, **plane, **centre)

    frame, alone = errors.result.frame, Scene.of(None, [replace(each, flux=2 * each.flux) for each in parts])
    truth = Convolution(Beam(1e-3, 1e-3, 0), frame, frame)(np.zeros((1, frame.npix, frame.npix)), [alone])[0]
    perfect, given = replace(errors.result, image=truth), {"centre": tuple(centre.values()), **plane}
    for kind, radii in (("radial", None), ("azimuthal", (radius - width / 2, radius + width / 2))):
        found, true = (each.profile(kind, radii=radii, **given) for each in (errors, perfect))
        for i in np.flatnonzero(true.value > 0.05 * true.value.max()):
            yield f"profile.{kind}", found.value[i] - true.value[i], found.error[i]
    if seed % 3 == 0:
        change = errors.difference(observed(parts, seed + 1000, nboot, star))
        yield "difference: peak / threshold", abs(change.significance).max(), change.threshold


def two_rings(seed: int, nboot: int) -> Iterator[Miss]:
    """In one plane, beside a star."""
    draw = np.random.default_rng(seed).uniform
    inner, plane, share = draw(3, 5), {"inclination": draw(20, 55), "pa": draw(0, 180)}, draw(0.15, 0.35)
    sizes = [(inner, draw(1, 2)), (inner * draw(2.2, 3), draw(1.5, 3))]
    fluxes = share, 0.5 - LEFT - share
    parts = [of.Ring(flux, 2 * radius, width, **plane) for flux, (radius, width) in zip(fluxes, sizes, strict=True)]
    found = observed(parts, seed, nboot, of.SPARCO(fstar=0.5, udstar=0.5, denv=-4)).rings()
    if len(found) != 2:
        raise LookupError(f"{len(found)} rings were found")
    for each, (radius, width) in zip(sorted(found, key=lambda each: each.radius.value), sizes, strict=True):
        yield from misses("rings", each, radius=radius, width=width)


def surface(seed: int, nboot: int) -> Iterator[Miss]:
    """Every other one has two bright spots."""
    draw = np.random.default_rng(seed).uniform
    diameter, darkening = draw(6, 12), draw(0.2, 0.7)
    places = [
        {"east": draw(-0.25, 0.25) * diameter, "north": draw(-0.25, 0.25) * diameter} for _ in range(seed % 2 * 2)
    ]
    spots = [of.Gaussian(0.025, 0.2 * diameter, **place) for place in places]
    errors = observed(
        [of.LimbDarkenedDisc(1 - LEFT - 0.025 * len(spots), diameter, darkening), *spots], seed, nboot, **FADING
    )
    yield from misses("star", errors.diameter(), diameter=diameter, darkening=darkening)


def binary(seed: int, nboot: int) -> Iterator[Miss]:
    """Every other one has a disc around the primary."""
    draw = np.random.default_rng(seed).uniform
    ratio, separation, pa, disc = 10 ** draw(-1.5, -0.2), draw(6, 20), draw(0, 360), 0.25 * (seed % 2)
    place = {"east": separation * np.sin(np.radians(pa)), "north": separation * np.cos(np.radians(pa))}
    first = (1 - LEFT - disc) / (1 + ratio)
    parts = [of.UniformDisc(first, 0.5, spectrum=HOT), of.Point(first * ratio, spectrum=HOT, **place)]
    errors = observed([*parts, of.Gaussian(disc, 4, 40, 30, spectrum=HOT)], seed, nboot)
    yield from misses("companion", errors.points()[1], ratio=ratio, separation=separation, pa=pa)


SOURCES: dict[str, Any] = {"ring": ring, "rings": two_rings, "surface": surface, "binary": binary}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=16, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--first", type=int, default=100, help="seed")
    parser.add_argument("--nboot", type=int, default=24)
    parser.add_argument("--out", type=Path, default=RESULTS / "measurements.json")
    args = parser.parse_args()

    found, refused = defaultdict(list), []
    for source in map(SOURCES.get, args.kinds):
        for seed in range(args.first, args.first + args.sources):
            try:
                for name, miss, error in source(seed, args.nboot):
                    found[name].append((seed, float(miss), float(error)))
            except (of.InputError, LookupError) as error:
                refused.append(f"{source.__name__} {seed}: {error}")
    rows = []
    for name, values in found.items():
        _, miss, error = np.array(values).T
        sigmas = abs(miss) / error
        shares = {"within 1 sigma": float((sigmas < 1).mean()), "within 2": float((sigmas < 2).mean())}
        sizes = {"worst": float(sigmas.max()), "median error": float(np.median(error))}
        rows.append({"quantity": name, "count": len(miss), **shares, **sizes})
    print_table(rows)
    print(*(f"Not measured: {text}" for text in refused), sep="\n")
    store(args.out, {"nboot": args.nboot, "summary": rows, "not measured": refused})


if __name__ == "__main__":
    main()
