"""Images that change, on random sources: their misplaced flux, their errors, and false alarms on still sources."""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import organic_fast as of
from organic_fast.analysis.metrics import misplaced
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.units import Array, sky_offsets

NPIX, PS, BR_GAMMA, LIGHT = 128, 0.4, 2.1661e-6, 299_792.458
BANDS = np.linspace(1.53e-6, 1.77e-6, 6), np.linspace(2.0e-6, 2.4e-6, 10), np.linspace(3.1e-6, 3.9e-6, 10)
CONFIGURATIONS = "small", "medium", "large"


@dataclass(frozen=True)
class Case:
    data: of.Observations
    star: of.SPARCO
    vary: tuple[str, ...]
    truths: list[tuple[float | None, float | None, Array]]  # each after its wavelength and date


class Disc:
    """A tilted plane about the star, with a ring in it that is brighter on one side."""

    def __init__(self, random: np.random.Generator) -> None:
        east, north = sky_offsets(NPIX, PS)
        turned = (east + 1j * north[:, None]) * np.exp(1j * random.uniform(0, 2 * math.pi))
        self.place = turned.real + 1j * turned.imag / math.cos(math.radians(random.uniform(15, 55)))
        self.r, self.radius, angle = abs(self.place), random.uniform(4, 7), np.angle(self.place)
        self.lopsided = 1 + random.uniform(0.1, 0.6) * np.cos(angle - random.uniform(0, 2 * math.pi))
        self.ring = unit(np.exp(-0.5 * ((self.r - self.radius) / random.uniform(0.6, 1.3)) ** 2) * self.lopsided)

    def clump(self, radius: float, angle: float, sigma: float) -> Array:
        return unit(np.exp(-0.5 * (abs(self.place - radius * np.exp(1j * angle)) / sigma) ** 2))


def unit(image: Array) -> Array:
    return image / image.sum()


def planck(wave: float, temperature: Array | float) -> Array:
    return wave**-5 / np.expm1(np.minimum(0.014388 / (wave * temperature), 500))


def coverage(random: np.random.Generator, nights: list[tuple[float, Array, int]]) -> of.Observations:
    """Each night has a date, channels, and a number of hour angles on each of three configurations."""
    dec, parts, first = random.uniform(-55, -20), [], 0
    for instrument, (mjd, channels, count) in enumerate(nights):
        own = tracks("vlti", CONFIGURATIONS, dec, np.sort(random.uniform(-3.2, 3.2, count)), channels)
        moved = (
            replace(
                x, mjd=mjd + x.mjd % 1 / 4, block=x.block + first, band=0 * x.band, instrument=x.instrument + instrument
            )
            for x in (own.v2, own.cp)
        )
        parts.append(tuple(moved))
        first += len(own.v2)
    kinds = np.unique([channels[0] for _, channels, _ in nights], return_inverse=True)[1].astype(np.int32)
    v2, cp = (
        replace(x := of.Measurements.joined(each), instrument=kinds[x.instrument]) for each in zip(*parts, strict=True)
    )
    return of.Observations(v2, cp, replace(own.provenance, instruments=tuple("ABC"[: kinds.max() + 1])))


def observed(
    random: np.random.Generator, like: of.Observations, cube: Array, star: of.SPARCO, **more: Any
) -> of.Observations:
    """V2 has errors of 3% and 0.002, and closure phases of 1 degree."""
    errors = {"v2_error": 0.002, "relative_error": {"v2": 0.03}, "cp_error": 1.0, "keep_bars": True}
    return of.simulate(cube, PS, star, like=like, seed=int(random.integers(1 << 30)), **errors, **more)


def bands(random: np.random.Generator) -> Case:
    """A disc that cools outward, and a cold clump, in H, K and L."""
    disc, rim, slope = Disc(random), random.uniform(1200, 1600), random.uniform(0.45, 0.75)
    temperature = rim * np.maximum(disc.r / disc.radius, 1) ** -slope
    dust = disc.lopsided / (1 + np.exp((disc.radius - disc.r).clip(max=20) / 0.3)) * np.exp(-((disc.r / 20) ** 4))
    clump = disc.clump(random.uniform(10, 15), random.uniform(0, 2 * math.pi), random.uniform(1.2, 2.5))
    clump *= random.uniform(0.05, 0.15) * (dust * planck(3.5e-6, temperature)).sum() / planck(3.5e-6, 600)
    waves, star = np.concatenate(BANDS), of.SPARCO(fstar=round(random.uniform(0.35, 0.6), 2), udstar=0.3)

    def at(wave: float) -> Array:
        return dust * planck(wave, temperature) + clump * planck(wave, 600)

    like = coverage(
        random, [(59000.0 + n, band, count) for n, (band, count) in enumerate(zip(BANDS, (5, 3, 2), strict=True))]
    )
    data = observed(random, like, np.array([at(wave) for wave in waves]), star, wavelengths=waves)
    return Case(data, star, ("wavelength",), [(wave, None, at(wave)) for wave in (1.65e-6, 2.2e-6, 3.5e-6)])


def line(random: np.random.Generator) -> Case:
    """Gas in Keplerian rotation inside a ring, with a spectrum and differential phases."""
    disc, speeds = Disc(random), np.linspace(-800, 800, 41)
    waves, size = BR_GAMMA * (1 + speeds / LIGHT), random.uniform(1.5, 3)
    velocity = random.uniform(90, 160) * np.sqrt(size / (disc.r + 0.2)) * np.cos(np.angle(disc.place))
    gas = np.exp(-0.5 * ((disc.r - size) / (0.35 * size)) ** 2) * np.exp(
        -0.5 * ((velocity - speeds[:, None, None]) / 35) ** 2
    )
    cube = disc.ring + gas * random.uniform(0.4, 1.2) / gas.sum(axis=(1, 2)).max()
    like, star = coverage(random, [(59000.0, waves, 4)]), of.SPARCO(fstar=0.5, udstar=0.3, wave0=waves[0], denv=-4)
    count, spectrum = len(like.v2), like.v2[: 6 * len(waves)]
    phases = replace(like.v2, error=np.full(count, math.radians(0.7)), order=np.ones(count, np.int16))
    flux = replace(spectrum, uv=0 * spectrum.uv, error=0.01 * spectrum.value, order=0 * spectrum.order)
    data = observed(random, replace(like, visphi=phases, flux=flux), cube, star, wavelengths=waves)
    return Case(data, star, ("wavelength",), [(waves[n], None, cube[n]) for n in (2, 17, 20, 23)])


def orbit(random: np.random.Generator) -> Case:
    """A clump that goes round inside a ring, on six nights."""
    disc, mjds = Disc(random), 59000.0 + 10 * np.arange(6)
    radius, sigma, flux = disc.radius * random.uniform(0.45, 0.8), random.uniform(0.5, 1), random.uniform(0.06, 0.18)
    angles = random.uniform(0, 2 * math.pi) + random.choice([-1, 1]) * random.uniform(0.3, 0.9) * np.arange(6)
    cube = np.array([(1 - flux) * disc.ring + flux * disc.clump(radius, angle, sigma) for angle in angles])
    star = of.SPARCO(fstar=round(random.uniform(0.35, 0.6), 2), udstar=0.3)
    data = observed(random, coverage(random, [(mjd, BANDS[0], 2) for mjd in mjds]), cube, star, mjds=mjds)
    return Case(data, star, ("time",), [(None, mjds[n], cube[n]) for n in (0, 2, 5)])


def still(random: np.random.Generator, **hidden: Any) -> Case:
    """A grey ring and a clump, on four nights in H and K. It is let vary with wavelength, time or both."""
    disc, star = Disc(random), of.SPARCO(fstar=round(random.uniform(0.35, 0.6), 2), udstar=0.3)
    image = 0.9 * disc.ring + 0.1 * disc.clump(random.uniform(2, 10), random.uniform(0, 2 * math.pi), 1.0)
    like = coverage(random, [(59000.0 + 20 * n, BANDS[n % 2][:: 1 + n % 2], 2) for n in range(4)])
    vary = [("wavelength",), ("time",), ("wavelength", "time")][random.integers(3)]
    return Case(
        observed(random, like, image, star, **hidden), star, vary, [(1.65e-6, 59000.0, image), (2.2e-6, 59060.0, image)]
    )


def dirty(random: np.random.Generator) -> Case:
    """The same, with errors that the bars do not show."""
    return still(random, row_error={"v2": 0.05, "cp": 1.0}, night_error={"v2": 0.04}, wild_rows=0.02)


KINDS: dict[str, Callable[[np.random.Generator], Case]] = {f.__name__: f for f in (bands, line, orbit, still, dirty)}


def case_of(kind: str, seed: int) -> Case:
    return KINDS[kind](np.random.default_rng([list(KINDS).index(kind), seed]))


def score(result: of.Result, case: Case) -> float:
    """The mean misplaced flux. Each plane is blurred to lambda / 2B at its own wavelength."""
    finest, unit = case.data.sampling.wave.min(), case.data.resolution
    return float(
        np.mean(
            [
                misplaced(result.at(wave, mjd), truth, result.ps, unit * (wave or finest) / finest, truth_ps=PS)
                for wave, mjd, truth in case.truths
            ]
        )
    )


def deviations(errors: of.Errors, case: Case) -> tuple[Array, Array]:
    """(measured - true) / error for the flux in bright apertures: in each plane, and in its change from the first.

    The apertures are Gaussians as wide as lambda / B, which do not depend on the pixels.
    """
    (first, *others), width, found = case.truths, 2 * case.data.resolution, []
    grids = sky_offsets(NPIX, PS), sky_offsets(len(errors.image), errors.ps)
    for plane in others:
        change = errors.change(wavelength=(first[0], plane[0]), mjd=(first[1], plane[1]))
        for x, y in width * (np.indices((11, 11)).reshape(2, -1).T - 5):
            true, mask = (16 ** -(((u - x) ** 2 + (v[:, None] - y) ** 2) / width**2) for u, v in grids)
            before, after = ((unit(truth) * true).sum() for _, _, truth in (first, plane))
            if after > 0.005:
                flux, step = change.after.flux(mask), change.measure(lambda image, mask=mask: (image * mask).sum())
                found.append(((flux.value - after) / flux.error, (step.value - after + before) / step.error))
    return tuple(np.transpose(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 104))
    parser.add_argument("--grey", action="store_true", help="also image each case without vary")
    parser.add_argument("--nboot", type=int, help="also judge the errors, from so many draws")
    args = parser.parse_args()
    for kind in args.kinds:
        for seed in args.seeds:
            case, start = case_of(kind, seed), time.process_time()
            options = {"vary": case.vary, "progress": False}
            errors = args.nboot and of.bootstrap(case.data, case.star, nboot=args.nboot, **options)
            result = errors.result if errors else of.reconstruct(case.data, case.star, **options)
            told = f"{kind} {seed} {'+'.join(case.vary)}: misplaced {score(result, case):.1%}, chi2 {result.fdata:.2f}"
            told += f", change {result.choices['change'].value:.0f}, {time.process_time() - start:.0f} CPU s"
            if errors and result.planes.stack:
                for name, found in zip(("plane", "change"), deviations(errors, case), strict=True):
                    within, past = (abs(found) < 1).sum(), (abs(found) > 3).sum()
                    told += f"; {name}: of {len(found)}, {within} within 1 sigma and {past} past 3"
            if args.grey:
                grey = of.reconstruct(case.data, case.star, progress=False)
                told += f"; grey {score(grey, case):.1%} {[note.split()[-1] for note in grey.notes if 'vary=' in note]}"
            print(told, flush=True)


if __name__ == "__main__":
    main()
