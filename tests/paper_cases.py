"""Sources whose measurements are known, drawn without any of the code that measures them."""

from dataclasses import replace

import numpy as np
from result_cases import blob
from scipy import ndimage
from scipy.special import ive

import organic_fast as of
from organic_fast.analysis.bootstrap.draws import Draws
from organic_fast.engine.result import Mode
from organic_fast.physics.units import sky_offsets

GREY = of.PowerLaw(-4)
STAR = of.SPARCO(fstar=0.5, denv=-4)
RING = of.Ring(0.42 - 1e-6, 12, 3, 40, 60, east=0.5, north=-0.3, spectrum=GREY)
COMPANION = of.Point(0.08, east=-11, north=9, spectrum=GREY)


def in_plane(npix, ps, east=0.0, north=0.0, inclination=0.0, pa=0.0):
    """Each pixel's radius in an inclined plane, and its azimuth there from the major axis, toward larger pa."""
    x, y = sky_offsets(npix, ps)
    x, y, pa = x - east, y[:, None] - north, np.radians(pa)
    major, minor = x * np.sin(pa) + y * np.cos(pa), (x * np.cos(pa) - y * np.sin(pa)) / np.cos(np.radians(inclination))
    return np.hypot(major, minor), np.arctan2(minor, major)


def ring_image(radius=7.0, width=3.0, lopsidedness=0.0, npix=96, ps=0.4, **plane):
    """A thin ring blurred by a Gaussian, which is brightest on its major axis."""
    (r, azimuth), variance = in_plane(npix, ps, **plane), (width / 2.35482) ** 2
    x = r * radius / variance
    image = np.exp(-((r - radius) ** 2) / (2 * variance)) * (ive(0, x) + lopsidedness * ive(1, x) * np.cos(azimuth))
    return image / image.sum()


def star_image(diameter=9.0, darkening=0.5, npix=64, ps=0.25, **plane):
    mu = np.sqrt((1 - (2 * in_plane(5 * npix + 4, ps / 5, **plane)[0] / diameter) ** 2).clip(0))
    fine = ndimage.uniform_filter(np.where(mu > 0, 1 - darkening * (1 - mu), 0), 5)
    image = fine[2 : 5 * npix : 5, 6::5]
    return image / image.sum()


def drawn(result, images):
    """Errors whose draws, of the posterior and of the noise, are these images."""
    count, cube = len(images), np.array(images, np.float32)
    columns = np.arange(1, count + 1), cube, np.ones(count), np.tile(result.fit.scene.vector().numpy(), (count, 1))
    return of.Errors(result, *columns, count, "noise", False, Draws(*columns))


def with_rival(result):
    """Its image transposed, beside a fainter star."""
    fit = replace(result.fit, scene=result.fit.scene.changed(fstar=0.25))
    return replace(result, modes=(Mode(result.image.T if result.ensemble else blob().T, fit, "none", 0.3, 0.4),))
