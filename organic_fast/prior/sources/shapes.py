"""The shapes that the broad family mixes. Each draws one random member, of any brightness, on coordinates `x` and `y`
in which it reaches to a radius of about 1. `pixel` is a pixel's width in those units, and no detail is finer."""

import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray
from numpy.random import Generator

Shape = Callable[[ndarray, ndarray, float, Generator], ndarray]


def log_uniform(random: Generator, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def fade(depth: ndarray) -> ndarray:
    """exp(-depth), floored clear of denormal numbers, which are slow."""
    return np.exp(-np.minimum(depth, 25))


def blob(x: ndarray, y: ndarray, sigma: float) -> ndarray:
    return fade((x * x + y * y) * (0.5 / sigma**2))


def _ridge(offset: ndarray, sigma: ndarray | float) -> ndarray:
    return fade(0.5 * (offset / sigma) ** 2)


def _step(offset: ndarray, width: float) -> ndarray:
    """Rises smoothly from 0 to 1 where `offset` passes zero."""
    return 0.5 + 0.5 * np.tanh(offset / width)


def _radius(x: ndarray, y: ndarray) -> ndarray:
    return np.sqrt(x * x + y * y + 1e-8)


def _lopsided(x: ndarray, y: ndarray, radius: ndarray, spread: float, random: Generator) -> ndarray:
    return np.exp((random.normal(0, spread) * x + random.normal(0, spread) * y) / (radius + 0.2))


def shell(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """A hollow, transparent spheroid, brightest at its limb. A very lopsided one is a bow shock."""
    radius, inner = _radius(x, y / random.uniform(0.65, 1)), random.uniform(0.45, 0.92)

    def chord(edge: float) -> ndarray:
        inside = edge**2 - radius**2
        return np.sqrt(np.maximum(inside, 0) + pixel) * _step(edge - radius, 1.2 * pixel)

    return np.maximum(chord(1) - chord(inner), 0) * _lopsided(x, y, radius, log_uniform(random, 0.1, 1.5), random)


def lobes(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """Two unequal lobes, filled or hollow, on opposite sides of the centre."""
    image = np.zeros_like(x)
    reach, width, hollow = random.uniform(0.4, 0.7), random.uniform(0.2, 0.5), random.uniform(-1, 0.9)
    for side in (1, -1):
        centre = reach * random.uniform(0.85, 1.15)
        radius = _radius((side * x - centre) / (1.1 - reach), y / width)
        lobe = _ridge(radius, 0.6) if hollow < 0 else _step(1 - radius, 0.25) * (1 - hollow * _ridge(radius, 0.6))
        image += log_uniform(random, 0.25, 1) * lobe
    return image


def jet(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """A core and a bent, widening jet with knots, sometimes with a counter-jet."""
    bend, opening, length = random.normal(0, 0.13), random.uniform(0.02, 0.2), random.uniform(1, 1.4)
    base, distance = pixel * random.uniform(1.2, 2.5), np.abs(x)
    width = base + opening * distance
    along = fade(distance * random.uniform(0, 2)) * _step(length - distance, 0.2)
    for _ in range(random.integers(4)):
        along *= 1 + random.uniform(0.5, 3) * _ridge(distance - length * random.uniform(0.25, 1), 0.08)
    counter = random.uniform(0.15, 1) if random.random() < 0.45 else 0.0
    flow = _ridge(y - bend * x * distance, width) / width * along * (counter + (1 - counter) * _step(x, base))
    core = blob(x, y, base * random.uniform(1, 2))
    return flow / flow.sum() + log_uniform(random, 0.05, 1.5) * core / core.sum()


def edge_on(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """The two lit faces of a flared disc, with a dark lane between them."""
    flare = 1 + random.uniform(0, 1.5) * x * x
    lane, height = max(random.uniform(0.05, 0.2), 1.5 * pixel), random.uniform(0.12, 0.3)
    glow = _ridge(y, height * flare) * _ridge(x, random.uniform(0.35, 0.6)) / flare
    dark = fade(log_uniform(random, 1, 6) * _ridge(y, 0.6 * lane * flare))
    return glow * dark * (1 - random.uniform(0, 0.85) * _step(y, lane))


def spiral(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """One or two arms, from Archimedean to nearly logarithmic, on an inclined disc."""
    y = y / random.uniform(0.55, 1)
    radius, arms = _radius(x, y), int(random.integers(1, 3))
    winding = random.uniform(5, 11) * (radius + 0.05) ** random.uniform(0.5, 1)
    phase = arms * np.arctan2(y, x) - winding + random.uniform(0, 2 * math.pi)
    pattern = fade(random.uniform(1, 3.5) * (1 - np.cos(phase)) * _step(radius - 0.1, 0.08))
    hole = 1 - random.random() * _ridge(radius, 0.15)
    return (pattern + random.uniform(0, 0.2)) * hole * fade(radius * random.uniform(1, 3.5)) * _step(1.1 - radius, 0.25)


def rings(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """One to three inclined, lopsided rings."""
    y = y / random.uniform(0.35, 1) ** 0.8
    radius, image, size = _radius(x, y), np.zeros_like(x), 0.9
    for _ in range(random.choice((1, 2, 3), p=(0.5, 0.38, 0.12))):
        width = max(size * log_uniform(random, 0.06, 0.25), 1.3 * pixel)
        image += log_uniform(random, 0.3, 1) / (size * width) * _ridge(radius - size, width)
        size *= random.uniform(0.35, 0.62)
    return image * _lopsided(x, y, radius, 0.4, random)


def clumps(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    image, typical = np.zeros_like(x), log_uniform(random, 0.06, 0.22)
    for number in range(random.integers(2, 7)):
        spread = 0.5 if number else 0.15
        sigma = max(typical * log_uniform(random, 0.6, 1.6), 1.5 * pixel)
        along, across = np.clip(random.normal(0, spread, 2), -1.1, 1.1).tolist()
        image += log_uniform(random, 0.2, 1) / sigma * blob(x - along, y - across, sigma)
    return image


def filaments(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """One to three curved threads."""
    image = np.zeros_like(x)
    for _ in range(random.integers(1, 4)):
        along, across = turned(x, y, random)
        offset = across - random.normal(0, 0.25) - random.normal(0, 0.45) * along * along
        thread = _ridge(offset, max(log_uniform(random, 0.05, 0.15), 1.5 * pixel))
        image += log_uniform(random, 0.3, 1) * thread * _ridge(along - random.normal(0, 0.2), random.uniform(0.3, 0.55))
    return image


def star(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """A limb-darkened star, which may be elongated, spotted, or eclipsed by a companion or a dark disc."""
    radius = _radius(x, y / min(1, random.uniform(0.55, 1.4))) / 0.9
    mu = np.sqrt(np.maximum(1 - radius**2, 0))
    image = (1 - random.uniform(0, 0.9) * (1 - mu)) * _step(1 - radius, pixel * log_uniform(random, 0.9, 3))
    for _ in range(random.integers(4)):
        spot = blob(x - random.normal(0, 0.4), y - random.normal(0, 0.4), random.uniform(0.1, 0.3))
        image *= np.exp(random.normal(0, 0.6) * spot)
    if random.random() < 0.35:
        along, across = turned(x, y, random)
        size, stretch = random.uniform(0.25, 0.7), log_uniform(random, 1, 5)
        shadow = _radius((along - random.normal(0, 0.5)) / stretch, across - random.uniform(0.1, 0.9))
        image *= 1 - random.uniform(0.8, 1) * _step(size - shadow, 1.5 * pixel)
    return image


def halo(x: ndarray, y: ndarray, pixel: float, random: Generator) -> ndarray:
    """A Moffat profile, from nearly Gaussian to a core with wide wings."""
    y, power = y / random.uniform(0.5, 1) ** 0.7, log_uniform(random, 1, 4)
    squared, core = x * x + y * y, max(log_uniform(random, 0.15, 0.6), 2 * pixel)
    return fade(power * np.log(1 + squared / (power * core**2)) + 0.3 * squared)


def turned(x: ndarray, y: ndarray, random: Generator) -> tuple[ndarray, ndarray]:
    """The coordinates at a random position angle, mirrored half of the time."""
    angle, sense = random.uniform(0, 2 * math.pi), 1 if random.random() < 0.5 else -1
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * x + sin * y, sense * cos * y - sense * sin * x
