"""Known sources to reconstruct: three like the paper's A, B and C, and random ones inside and outside the disc family.

None was trained on. Images are 128 x 128 pixels of 70/128 mas, in FITS orientation, without the star.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import organic_fast as of
from organic_fast.physics.units import Array, sky_offsets
from organic_fast.prior.sources import FAMILIES
from organic_fast.prior.sources.dust import DustDisc

if TYPE_CHECKING:
    from organic_fast.io.images import SkyImage

NPIX, PS = 128, 70 / 128
STAR = of.SPARCO(fstar=0.597, udstar=0.5, denv=0.42)
BLOB = (10.8, 8.4, 1.8)  # data set C's Gaussian: east, north and sigma in mas, at half the disc's peak
_FINE = 3  # samples along a pixel's side

_axis = (np.arange(NPIX * _FINE) - (_FINE - 1) / 2) / _FINE * PS
EAST, NORTH = (sky_offsets(NPIX, PS)[0][0] - _axis)[None], (sky_offsets(NPIX, PS)[1][0] + _axis)[:, None]


@dataclass(frozen=True)
class Case:
    name: str
    truth: Array
    data: of.Observations
    star: of.SPARCO = STAR
    ps: float = PS
    original: "SkyImage | None" = None  # the truth on its own pixels, where those are others


def pixels(fine: Array) -> Array:
    image = fine.reshape(NPIX, _FINE, NPIX, _FINE).sum(axis=(1, 3))
    return image / image.sum()


def _plane(inclination: float, pa: float, east: Array = EAST, north: Array = NORTH) -> tuple[Array, Array]:
    """Coordinates in an inclined plane: along its minor axis, deprojected, and along its major axis at `pa`."""
    sin, cos = math.sin(math.radians(pa)), math.cos(math.radians(pa))
    return (east * cos - north * sin) / math.cos(math.radians(inclination)), east * sin + north * cos


def gaussian(east: float, north: float, sigma: float) -> Array:
    return np.exp(-((EAST - east) ** 2 + (NORTH - north) ** 2) / (2 * sigma**2))


def traced(radius: float, rho_in: float, rho_out: float, inclination: float, wave: float, pa: float) -> Array:
    """A dust disc traced ray by ray on the fine grid, with none of the family's maps, rings or haloes."""
    given = {"cos_i": math.cos(math.radians(inclination)), "rho_in": rho_in, "rho_out": rho_out, "wave": wave}
    given |= {"aspect": 0.11, "flaring": 1.15, "rim_width": 0.06, "rounding": 0.3, "albedo": 0.4, "anisotropy": 0.3}
    typical = FAMILIES["disc"].dust(torch.zeros(1, len(FAMILIES["disc"].parameters)))
    disc: DustDisc = replace(typical, **{name: torch.full((1, 1, 1), value) for name, value in given.items()})
    near, across = (torch.tensor(axis / radius).float().view(1, -1, 1) for axis in _plane(inclination, pa))
    rays = [disc.trace(*part) for part in zip(near.split(4096, dim=1), across.split(4096, dim=1), strict=True)]
    return torch.cat(rays, dim=1).view(NPIX * _FINE, -1).double().numpy()


def paper_truth(name: str, blob: bool = True) -> Array:
    """The inner radii, slopes, inclinations and wavelengths of the paper's figures 4 to 6, at 1.22 kpc."""
    au, *rest = {
        "A": (7.5, -0.6, 1.0, 45.3, 1.5, 140.0),
        "B": (7.0, -2.4, 1.5, 63.7, 2.1, 65.0),
        "C": (9.0, -0.6, 0.5, 25.0, 1.5, 20.0),
    }[name]
    fine = traced(au / 1.22, *rest)
    if name == "C" and blob:
        fine = fine + 0.5 * pixels(fine).max() * fine.sum() / _FINE**2 * gaussian(*BLOB)
    return pixels(fine)


def paper_case(name: str, seed: int = 0) -> Case:
    """B has a sparser coverage than A and C, as in the paper."""
    truth = paper_truth(name)
    coverage = {"hour_angles": [-2.5, -1.0, 0.5, 2.0], "dec": -13.0} if name == "B" else {}
    return Case(name, truth, of.simulate(truth, PS, STAR, seed=seed, **coverage))


def inside_truth(number: int) -> Array:
    """A random member of the disc family whose ring is 9 to 25 mas across, which the VLTI resolves."""
    family, random = FAMILIES["disc"], torch.Generator().manual_seed(10**6 + number)
    latents = family.draw(1, random)
    latents[0, family.parameters.index("radius")] = 1.4 * torch.rand((), generator=random) - 0.5
    image = family.render(latents, NPIX)[0].flip(-1).double().numpy()
    return image / image.sum()


OUTSIDE = ("soft ring", "ring and clumps", "two rings", "spiral arms", "crescent", "flat annulus", "power law", "cloud")


def outside_truth(number: int) -> Array:
    """A random geometric source of a kind that the family does not hold, by turns from `OUTSIDE`."""
    kind, uniform = OUTSIDE[number % len(OUTSIDE)], np.random.default_rng(number).uniform
    size, width, turn = uniform(5, 11), uniform(0.12, 0.28), uniform(0, 2 * math.pi, 4)
    x, y = _plane(uniform(0, 60), uniform(0, 180), EAST - uniform(-0.5, 0.5), NORTH - uniform(-0.5, 0.5))
    r, angle = np.hypot(x, y) / size, np.arctan2(y, x)

    def ring(radius: float, sigma: float) -> Array:
        return np.exp(-((r - radius) ** 2) / (2 * sigma**2))

    def blurred(image: Array, mas: float) -> Array:
        return gaussian_filter(image, mas / PS * _FINE)

    def clump(height: float, near: float, far: float, sigma: float) -> Array:
        distance, direction = size * uniform(near, far), uniform(0, 2 * math.pi)
        return height * gaussian(distance * math.sin(direction), distance * math.cos(direction), sigma)

    lopsided = 1 + uniform(0, 0.6) * np.cos(angle - turn[0])
    if kind == "soft ring":
        wavy = lopsided + uniform(0, 0.2) * np.cos(2 * angle - turn[1]) + uniform(0, 0.2) * np.cos(3 * angle - turn[2])
        image = blurred(ring(1, 0.03) * wavy, size * width * 0.8)
    elif kind == "ring and clumps":
        image = ring(1, width) * lopsided + sum(clump(uniform(0.3, 0.9), 1.0, 1.9, uniform(1.2, 2.2)) for _ in range(2))
    elif kind == "two rings":
        image = ring(0.7, 0.6 * width) * lopsided + uniform(0.15, 0.5) * ring(uniform(1.3, 1.7), width)
    elif kind == "spiral arms":
        arms = np.exp(2 * (np.cos(2 * (angle - 2.5 * np.log(r + 0.01)) - turn[1]) - 1))
        image = ring(0.8, 0.8 * width) * lopsided + uniform(0.4, 0.8) * arms * ring(1.3, 0.4)
    elif kind == "crescent":
        image = ring(1, width) * np.exp(uniform(1, 3) * np.cos(angle - turn[0]))
    elif kind == "flat annulus":
        image = blurred((np.abs(r - 1) < 2 * width) * lopsided, 0.6)
    elif kind == "power law":
        image = blurred((r > 0.8) * np.maximum(r, 0.8) ** -uniform(2.5, 5) * lopsided, uniform(0.4, 0.9))
    else:
        image = ring(0, 0.7) * lopsided ** np.minimum(r, 1) + clump(uniform(0.3, 0.7), 0.4, 1.0, uniform(1.2, 2.2))
    return pixels(image)


def random_case(number: int, inside: bool, like: of.Observations | None = None) -> Case:
    truth = inside_truth(number) if inside else outside_truth(number)
    name = f"{'member' if inside else OUTSIDE[number % len(OUTSIDE)]} {number}"
    return Case(name, truth, of.simulate(truth, PS, STAR, like=like, seed=number))
