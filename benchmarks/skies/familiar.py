"""The sources of the development set: kinds that interferometers often image."""

import math

import numpy as np

from organic_fast.physics.units import Array

from .canvas import Canvas, Family, bell, mix


def cluster(c: Canvas) -> Array:
    reach = c.uniform(7, 14)
    members = [
        (c.uniform(0.15, 1), c.spot(*c.place(1, reach), c.uniform(0.12, 0.6))) for _ in range(c.random.integers(4, 9))
    ]
    return np.sum([flux * member / member.sum() for flux, member in members], axis=0)


def disc(c: Canvas) -> Array:
    """A rim that is brighter on its far side, and the disc behind it."""
    (r, azimuth), rim = c.polar(c.uniform(10, 65)), c.uniform(2.5, 7)
    profile = np.where(r < rim, bell(r - rim, rim * c.uniform(0.08, 0.2)), np.maximum(r / rim, 1) ** -c.uniform(3.5, 7))
    uneven = 1 + c.uniform(0.1, 0.7) * np.sin(azimuth) + c.uniform(0, 0.25) * np.cos(2 * azimuth - c.angle())
    return profile * uneven * bell(r, 12)


def edge_on(c: Canvas) -> Array:
    """The two lit faces of a flared disc, with a dark lane between them."""
    length, height, flaring = c.uniform(2, 4.2), c.uniform(0.9, 1.8), c.uniform(0.01, 0.05)
    face, thickness = height + flaring * c.x**2, c.uniform(0.45, 0.9)
    return bell(c.x, length) * (bell(c.y - face, thickness) + c.uniform(0.2, 0.8) * bell(c.y + face, thickness))


def far_companion(c: Canvas) -> Array:
    (r, azimuth), radius = c.polar(c.uniform(0, 55)), c.uniform(2.5, 5)
    ring = bell(r - radius, c.uniform(0.4, 0.9)) * (1 + c.uniform(0, 0.5) * np.cos(azimuth - c.angle()))
    return mix(ring, (c.uniform(0.06, 0.3), c.spot(*c.place(14, 30), 0.2)))


def jet(c: Canvas) -> Array:
    length, bend, opening = c.uniform(10, 20), c.uniform(-0.015, 0.015), c.uniform(0.04, 0.12)
    along = c.x.clip(0)
    width = 0.35 + opening * along
    knots = 1 + sum(c.uniform(1, 4) * bell(c.x - c.uniform(0.2, 0.9) * length, c.uniform(0.5, 1)) for _ in range(3))
    flow = (c.x > 0) * bell(c.y - bend * along**2, width) / width * knots * np.exp(-((along / length) ** 4))
    core = bell(c.polar(c.uniform(0, 60))[0], c.uniform(0.4, 1.6))
    return mix(core, (c.uniform(0.3, 0.65), flow))


def pinwheel(c: Canvas) -> Array:
    """Dust that streams outward from an orbiting source, along an Archimedean spiral."""
    (r, azimuth), step = c.polar(c.uniform(0, 40)), c.uniform(5, 9)
    arm = np.exp(c.uniform(2.5, 6) * (np.cos(azimuth - 2 * math.pi * r / step) - 1))
    return arm * (1 - bell(r, c.uniform(0.8, 1.6))) * np.exp(-r / (step * c.uniform(0.3, 0.5))) * bell(r, 11)


def spiral(c: Canvas) -> Array:
    (r, azimuth), rim = c.polar(c.uniform(0, 50)), c.uniform(2, 3.5)
    arms = np.exp(c.uniform(1.5, 3) * (np.cos(2 * (azimuth - c.uniform(1.8, 3.5) * np.log(r))) - 1))
    arms = (0.1 + arms) * (1 + c.uniform(0, 0.5) * np.cos(azimuth)) * (r > rim) * np.exp(-r / c.uniform(3, 5))
    return mix(c.blur(arms * bell(r, 11), 0.3), (c.uniform(0.1, 0.35), bell(r - rim, 0.4)))


def spotted(c: Canvas) -> Array:
    radius = c.uniform(2.5, 5.5)
    star = c.surface(radius, c.uniform(0.15, 0.6))
    for _ in range(c.random.integers(2, 6)):
        contrast = c.uniform(0.3, 0.8) * c.random.choice([-1, -1, 1])
        star = star * (1 + contrast * c.spot(*c.place(0.1 * radius, 0.8 * radius), c.uniform(0.08, 0.2) * radius))
    return star


def eclipse(c: Canvas) -> Array:
    """A star behind a long, opaque disc."""
    radius = c.uniform(2.3, 5)
    along, across = c.x / radius - c.uniform(0, 2), c.y / radius - c.uniform(0.1, 0.6)
    shadow = np.hypot(along / c.uniform(2, 3), across / c.uniform(0.25, 0.5)) < 1
    return c.surface(radius, c.uniform(0.15, 0.5)) * (1 - 0.97 * c.blur(shadow, 0.12))


def convective(c: Canvas) -> Array:
    radius = c.uniform(3, 6)
    edge = radius * (1 + 0.03 * c.noise(2 * radius, 8))
    star = np.clip(1 - (c.r / edge) ** 2, 0, None) ** c.uniform(0.2, 0.5)
    return c.blur(star * np.exp(c.uniform(0.15, 0.35) * c.noise(c.uniform(2.5, 5), 7)), 0.12)


def binary(c: Canvas) -> Array:
    """A resolved star and a smaller one."""
    radius, place = c.uniform(0.7, 2), c.place(4, 12)
    return mix(c.surface(radius, 0.3), (c.uniform(0.08, 0.45), c.surface(c.uniform(0.2, 0.7), 0.3, *place)))


def halo(c: Canvas) -> Array:
    """A small ring within a wide, smooth envelope."""
    r, wide = c.polar(c.uniform(0, 55))[0], c.polar(c.uniform(0, 45), *c.place(0, 1.5))[0]
    envelope = (1 + (wide / c.uniform(4, 7)) ** 2) ** -c.uniform(1.5, 2.5) * bell(wide, 14)
    return mix(bell(r - c.uniform(1.2, 3), c.uniform(0.4, 0.7)), (c.uniform(0.3, 0.65), envelope))


# Each case's family, and whether a SPARCO star shines beside the image.
CASES = [
    (family, bool(star))
    for family, stars in [
        (Family(cluster), (0, 0)),
        (Family(disc), (1, 1, 1, 0, 0)),
        (Family(edge_on), (1, 1, 0)),
        (Family(far_companion, 68), (1, 1, 1)),
        (Family(jet, 60), (0, 0, 0)),
        (Family(pinwheel), (1, 1)),
        (Family(spiral), (1, 1)),
        (Family(spotted, 20), (0, 0)),
        (Family(eclipse, 20), (0, 0)),
        (Family(convective, 20), (0, 0)),
        (Family(binary, 32), (0, 0)),
        (Family(halo, 64), (1, 1)),
    ]
    for star in stars
]
