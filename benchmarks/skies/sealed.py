"""The sources of the sealed sets. They test an imager only while nobody has tuned it on them, so whoever works on a
prior or a default should not read this file, and should develop on familiar.py.
"""

import math

import numpy as np

from organic_fast.physics.units import Array

from .canvas import Canvas, Family, bell, mix


def _traced(c: Canvas, x: Array, y: Array, weight: Array, sigma: float) -> Array:
    """Points of the given fluxes, each spread into a Gaussian."""
    turn = np.linalg.inv([[a[0, 1] - a[0, 0], a[1, 0] - a[0, 0]] for a in (c.x, c.y)])
    column, row = turn @ np.stack([np.ravel(x) - c.x[0, 0], np.ravel(y) - c.y[0, 0]])
    edges = np.arange(len(c.x) + 1) - 0.5
    return c.blur(np.histogram2d(row, column, (edges, edges), weights=np.ravel(weight))[0], sigma)


def _circles(count: int = 300) -> tuple[Array, Array]:
    """A number from 0 to 1 along the first axis, and an azimuth along the second."""
    return np.meshgrid(np.linspace(0, 1, count), np.linspace(0, 2 * math.pi, 400, endpoint=False), indexing="ij")


def bow_shock(c: Canvas) -> Array:
    """The thin surface where a moving star's wind meets the gas around it (Wilkin 1996), heated by the star."""
    share, around = _circles()
    theta, tilt = 0.02 + 2.2 * share, math.radians(c.uniform(55, 90))
    r = c.uniform(2, 4) * np.sqrt(3 * (1 - theta / np.tan(theta))) / np.sin(theta)
    x = r * (np.cos(theta) * math.sin(tilt) + np.sin(theta) * np.cos(around) * math.cos(tilt))
    weight = np.sin(theta) * r ** -c.uniform(0.3, 1.3) * (1 - share**4)
    return _traced(c, x, r * np.sin(theta) * np.sin(around), weight, 0.35) * np.exp(0.25 * c.noise(5, 6))


def shadowed_disc(c: Canvas) -> Array:
    """A tilted inner disc throws two dark lanes across the outer one."""
    (r, azimuth), wall, lane = c.polar(c.uniform(15, 55)), c.uniform(4, 7), c.angle()
    outer = bell(np.log(r / wall), np.where(r < wall, 0.13, c.uniform(0.2, 0.33))) * (1 + 0.4 * np.sin(azimuth))
    for middle in (lane, lane + math.pi + c.uniform(-0.6, 0.6)):
        outer = outer * (1 - 0.95 * bell(np.angle(np.exp(1j * (azimuth - middle))), c.uniform(0.2, 0.5)))
    along, across = c.x * math.cos(lane) + c.y * math.sin(lane), c.y * math.cos(lane) - c.x * math.sin(lane)
    return mix(outer, (c.uniform(0.1, 0.3), bell(np.hypot(along, 2.5 * across), c.uniform(0.7, 1.2))))


def warped_disc(c: Canvas) -> Array:
    """Each orbit is tilted and twisted a little more than the one inside it."""
    share, around = _circles()
    r = c.uniform(1.5, 2.5) + c.uniform(7, 11) * share
    tilt, twist = np.radians(c.uniform(45, 60) + c.uniform(15, 30) * share), c.uniform(0.8, 1.8) * share
    place = r * (np.cos(around) + 1j * np.sin(around) * np.cos(tilt)) * np.exp(1j * twist)
    weight = r ** -c.uniform(0.3, 1) * (1 - share**3) * (1 + 0.7 * np.cos(around - c.angle() - 2 * twist))
    return _traced(c, place.real, place.imag, weight, 0.3)


def turbulent_cloud(c: Canvas) -> Array:
    r = c.polar(c.uniform(0, 50), *c.place(0, 2.5))[0]
    return np.exp(c.uniform(0.7, 1.1) * c.noise(c.uniform(8, 14), 3.7)) * bell(r, c.uniform(3, 4.5))


def wind_collision(c: Canvas) -> Array:
    """Dust forms in patches on the cone between two winds, which the orbit bends."""
    share, around = _circles()
    along, opening = c.uniform(1, 2.5) + c.uniform(9, 13) * share, c.uniform(0.35, 0.7)
    spread = opening * along * np.sqrt(share)
    place = (along + 0.4 * spread * np.cos(around) + 1j * spread * np.sin(around)) * np.exp(
        1j * c.uniform(0.3, 1) * share
    )
    weight = np.sqrt(share) * np.exp(-c.uniform(2, 3.5) * share) * (1 - share**2) * (1 + 0.6 * np.sin(around))
    return _traced(c, place.real, place.imag, weight, 0.35) * np.exp(0.4 * c.noise(5, 5))


def fed_cavity(c: Canvas) -> Array:
    """An eccentric cavity around a binary, crossed by streams that feed a small disc around the secondary."""
    (r, azimuth), size, periastron = c.polar(c.uniform(10, 45)), c.uniform(5, 7.5), c.angle()
    wall = size / (1 + c.uniform(0.15, 0.35) * np.cos(azimuth - periastron))
    edge = bell(r - wall, c.uniform(0.6, 1)) * np.exp(
        c.uniform(0.4, 1) * np.cos(azimuth - periastron - c.uniform(-1, 1))
    )
    phase = azimuth - periastron - c.uniform(1.2, 2) * (r / size) ** 2
    streams = np.exp(5 * (np.cos(2 * phase) - 1)) * (1 + 0.5 * np.cos(phase)) * (r < wall) * (r > 1.5)
    return mix(
        edge, (c.uniform(0.2, 0.35), c.blur(streams, 0.3)), (c.uniform(0.05, 0.15), c.spot(*c.place(1.5, 2.5), 0.4))
    )


def flyby(c: Canvas) -> Array:
    """A passing star has truncated a disc, and drawn out a bridge and a tail."""
    t, radius, distance = np.linspace(0, 1, 600), c.uniform(1.8, 3), c.uniform(8, 13)
    bridge = (radius + (distance - radius) * t**1.5) * np.exp(1j * c.uniform(1, 1.8) * (t - 1))
    tail = -(radius + c.uniform(4, 7) * t) * np.exp(1j * (c.uniform(1.2, 2) * t - 1.2))
    arms = [_traced(c, arm.real, arm.imag, 1.1 - t, c.uniform(0.5, 0.9)) for arm in (bridge, tail)]
    disc, intruder = np.exp(-((c.polar(c.uniform(10, 55))[0] / radius) ** 4)), c.spot(distance, 0, c.uniform(0.4, 0.9))
    return mix(disc, (c.uniform(0.15, 0.3), arms[0]), (c.uniform(0.1, 0.2), arms[1]), (c.uniform(0.05, 0.2), intruder))


def red_rectangle(c: Canvas) -> Array:
    """The lit walls of a double cone make an X, with rungs across it and a dark waist."""
    height, slope = np.abs(c.y), c.uniform(0.6, 1.1)
    inside = np.abs(c.x) / (slope * height + 0.6)
    walls = (inside < 1) / np.sqrt(np.clip(1.06 - inside**2, 0.06, None))
    rungs = 1 + 0.5 * np.cos(2 * math.pi * height / c.uniform(2.5, 4))
    sides = np.where(c.y > 0, 1, c.uniform(0.35, 0.9)) * (1 - bell(c.y, 0.7))
    return c.blur(walls * rungs * sides * np.exp(-c.r / c.uniform(2, 3)) * bell(c.r, 10), 0.3)


def obscured_nucleus(c: Canvas) -> Array:
    """The hot middle of an active galaxy and its polar wind, behind a patchy band of cold dust."""
    wind = bell(np.arctan2(np.abs(c.x), np.abs(c.y) + 1), 0.55) * np.exp(-c.r / c.uniform(1.8, 2.8)) * bell(c.r, 9)
    hot = bell(c.polar(c.uniform(55, 72))[0], c.uniform(1.2, 2.2))
    depth = c.uniform(1, 2.5) * bell(c.y + c.uniform(0.3, 1), 0.9) * np.exp(0.6 * c.noise(4, 5)) + 0.8 * (c.y < 0)
    return c.blur(mix(hot, (c.uniform(0.4, 0.65), wind)) * np.exp(-depth), 0.2)


def fireball(c: Canvas) -> Array:
    """A young nova: an opaque, flattened core whose edge has broken into fingers."""
    (r, azimuth), size = c.polar(c.uniform(20, 50)), c.uniform(2.2, 3.4)
    ripples = sum(c.random.normal() * np.cos(m * azimuth - c.angle()) for m in range(3, 10)) / 2
    fingers = np.exp(-r / (size * 0.5 * np.exp(0.35 * ripples))) * (r > 0.8 * size) * bell(r, 3 * size)
    core = np.exp(-((r / size) ** 6) + 0.3 * c.noise(4, 6))
    return c.blur(mix(core, (c.uniform(0.25, 0.5), fingers)), 0.2)


def _roche(c: Canvas, separation: float, ratio: float) -> tuple[Array, float, float]:
    """Minus the Roche potential in the orbit's plane, its value at the inner Lagrange point, and that point's x."""

    def depth(x: Array, y: Array | float) -> Array:
        pull = 1 / np.hypot(x, y) + ratio / np.hypot(x - 1, y)
        return pull + (1 + ratio) / 2 * ((x - ratio / (1 + ratio)) ** 2 + y**2)

    line = np.linspace(0.05, 0.95, 901)
    saddle = depth(line, 0.0)
    return depth(c.x / separation + 0.5, c.y / separation), saddle.min(), (line[saddle.argmin()] - 0.5) * separation


def roche_overflow(c: Canvas) -> Array:
    """A giant fills its Roche lobe, and pours gas onto the disc around its companion."""
    separation = c.uniform(6, 9)
    depth, critical, nozzle = _roche(c, separation, c.uniform(0.8, 3))
    near = c.polar(0, -separation / 2)[0] < nozzle + separation / 2
    donor = near * np.clip(1 - critical / depth, 0, None) ** 0.2
    size, t = c.uniform(0.2, 0.28) * separation, np.linspace(0, 1, 200)
    disc = np.exp(-((c.polar(c.uniform(30, 70), separation / 2)[0] / size) ** 3))
    stream = _traced(c, nozzle + (separation / 2 - 0.6 * size - nozzle) * t, 0.6 * size * t**2, 0.3 + t**4, 0.25)
    return mix(donor, (c.uniform(0.25, 0.5), disc), (c.uniform(0.04, 0.1), stream))


def contact_binary(c: Canvas) -> Array:
    """Two stars in one envelope, darker at the neck."""
    separation = c.uniform(4.5, 7)
    depth, critical, neck = _roche(c, separation, c.uniform(0.3, 0.9))
    near = (
        np.minimum(*(c.polar(0, side * separation / 2)[0] / (separation / 2 + side * -neck) for side in (-1, 1))) < 1.08
    )
    envelope = near * np.clip(1 - critical * c.uniform(0.95, 0.98) / depth, 0, None) ** 0.2
    return envelope * (1 - 0.4 * bell(c.x - neck, 0.6)) * (1 + c.uniform(-0.25, 0.25) * np.tanh(c.x - neck))


def microlensed(c: Canvas) -> Array:
    """The arcs into which a lens and its light companion bend a giant star behind them."""
    sky, einstein = c.x + 1j * c.y, c.uniform(3, 6)
    companion = complex(*c.place(0.8 * einstein, 1.5 * einstein))
    source = sky - einstein**2 * (1 / sky.conj() + c.uniform(0.02, 0.1) / (sky - companion).conj())
    r = np.abs(source - einstein * c.uniform(0.2, 0.45)) / (einstein * c.uniform(0.12, 0.2))
    return c.blur(np.clip(1 - r**2, 0, None) ** 0.25, 0.12)


def plumed_giant(c: Canvas) -> Array:
    """A pulsating giant inside patchy molecular layers, with a plume on one side."""
    radius = c.uniform(2, 3.2)
    layers = np.exp(0.5 * c.noise(5, 6)) * np.exp(-((c.r / (c.uniform(1.6, 2.1) * radius)) ** 6))
    plume = bell(c.x - c.uniform(1.7, 2.6) * radius, 0.6 * radius) * bell(c.y - 0.04 * c.x**2, 0.35 * radius)
    star = c.surface(radius, 0.7) * np.exp(0.15 * c.noise(4, 7))
    return mix(star, (c.uniform(0.2, 0.35), layers), (c.uniform(0.07, 0.18), plume))


def decretion_disc(c: Canvas) -> Array:
    """A resolved Be star, cut by the near side of a disc that carries a one-armed density wave."""
    radius, (r, azimuth) = c.uniform(1, 1.7), c.polar(c.uniform(50, 75))
    wave = 1 + c.uniform(0.5, 0.85) * np.cos(azimuth - c.angle() - 1.5 * np.log(r))
    depth = (
        c.uniform(2, 5) * wave * (r > 1.2 * radius) * (r / (1.2 * radius)) ** -c.uniform(2.3, 3) * bell(r, 6 * radius)
    )
    star = np.clip(1 - (c.x / (1.2 * radius)) ** 2 - (c.y / radius) ** 2, 0, None) ** 0.15
    gas = c.uniform(0.25, 0.5) * -np.expm1(-depth)
    return c.blur(np.where(c.y < 0, star * np.exp(-depth) + gas, np.where(star > 0, star, gas)), 0.1)


def lit_body(c: Canvas) -> Array:
    """An irregular, cratered body lit from the side."""
    (r, azimuth), phase = c.polar(c.uniform(20, 50)), math.radians(c.uniform(35, 75))
    edge = c.uniform(3.5, 5.5) * (
        1 + sum(c.uniform(0, 0.22 / m) * np.cos(m * azimuth - c.angle()) for m in (2, 3, 4, 5))
    )
    facing = np.sqrt(np.clip(1 - (r / edge) ** 2, 0, None))
    lit = np.clip(facing * math.cos(phase) + r / edge * np.cos(azimuth - c.angle()) * math.sin(phase), 0, None)
    return (r < edge) * lit / (lit + facing + 0.1) * np.exp(0.25 * c.noise(3, 5))


_AROUND_STARS = [
    Family(draw)
    for draw in (
        bow_shock,
        shadowed_disc,
        warped_disc,
        turbulent_cloud,
        wind_collision,
        fed_cavity,
        flyby,
        red_rectangle,
    )
]
_EITHER = [Family(obscured_nucleus), Family(fireball, 36)]
_ALONE = [Family(draw, 24) for draw in (roche_overflow, contact_binary, microlensed, plumed_giant, lit_body)]

# Each case's family, and whether a SPARCO star shines beside the image.
CASES = [(family, True) for family in _AROUND_STARS for _ in range(2)]
CASES += [(family, False) for family in (*_EITHER, *_ALONE, Family(decretion_disc, 40)) for _ in range(2)]
CASES_WITH_STARS = [(family, True) for family in (*_AROUND_STARS, *_EITHER) for _ in range(2)]
