"""The ring, and the stellar disc, that best match an image."""

import math
from itertools import product

import numpy as np
import torch
from scipy import special

from ...engine.result import Reconstruction
from ...errors import InputError
from ...physics.beam import FWHM_PER_SIGMA
from ...physics.bessel import bessel
from ...physics.convolution import of_shapes
from ...physics.units import Array
from ..symmetry import Ellipses
from .fitting import Fitted, Fitter, shifted, unstretched
from .points import Apertures
from .profiles import Plane, annuli
from .quantities import Measurement, near

_DRAW_STEPS = 4  # each draw starts from the fit to the image delivered
_STRETCHES = ((0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5))
_HALO = 4.0  # its FWHM, in the ring's radii
_LIMB = 1.5  # a disc's radius, in the root mean square radius of its bright part
_HOLLOW = 0.8  # a ring is less than this bright at 0.4 of its radius
_LEAST_FLUX = 0.15  # of the image's, in a ring or a stellar disc
_MOST_MISSED = {"ring": 0.6, "disc": 0.4}  # of the visibilities
_RING_UNITS = dict.fromkeys(("radius", "width", "east", "north"), "mas") | dict.fromkeys(("inclination", "pa"), "deg")
_RING_UNITS |= {"flux": "", "lopsidedness": "", "brightest": "deg"}
_DISC_UNITS = {"diameter": "mas", "darkening": "", "uniform": "mas", "oblateness": "", "pa": "deg"}


def _gaussian(fwhm_squared: Array, frequency_squared: Array) -> Array:
    return np.exp(np.minimum(-2 * (math.pi / FWHM_PER_SIGMA) ** 2 * fwhm_squared * frequency_squared, 3))


def _ring_patterns(values: Array, u: Array, v: Array) -> np.ndarray:
    """A `Ring`, its two lowest modulations in azimuth (Lazareff et al. 2017), a halo, and a point at its centre.

    The width enters as its square, so that a fit passes smoothly through a ring of no width.
    """
    along, across, radius, width_squared = values.T[2:, :, None]
    east, north = unstretched(along, across, u, v)
    rho = np.hypot(east, north) + 1e-12
    x, blur = 2 * math.pi * (abs(radius) + 1e-9) * rho, _gaussian(width_squared, rho**2)
    even, odd, sin, cos = special.j0(x) * blur, special.j1(x) * blur, east / rho, north / rho
    second = 2 * odd / x - even
    patterns = [even, -1j * odd * sin, -1j * odd * cos, second * (cos**2 - sin**2), second * sin * cos]
    patterns.append(_gaussian((_HALO * radius) ** 2, rho**2))
    return np.stack([*patterns, np.ones_like(x)], 1) * shifted(values, u, v)


def _disc_patterns(values: Array, u: Array, v: Array) -> np.ndarray:
    """The flat and the domed part of a `LimbDarkenedDisc`."""
    along, across, diameter = values.T[2:, :, None]
    x = torch.from_numpy(math.pi * diameter * np.hypot(*unstretched(along, across, u, v)))
    return np.stack([bessel(1, x).numpy(), bessel(1.5, x).numpy()], axis=1) * shifted(values, u, v)


def _starts(result: Reconstruction, image: Array, sizes: Array) -> Array:
    """Rows of east, north, two stretches and a size."""
    pixels = torch.from_numpy(image)
    centres = ((0, 0), result.frame.centroid(pixels), result.frame.centroid(pixels.square()))
    return np.array([(*centre, *stretch, size) for centre, stretch, size in product(centres, _STRETCHES, sizes)])


def _orientations(values: Array) -> tuple[Array, Array]:
    """The inclination and the position angle of each row."""
    ellipses = [Ellipses(*row[:4]) for row in values]
    return np.array([each.inclination for each in ellipses]), np.array([each.pa for each in ellipses])


def _ring_columns(fitted: Fitted) -> Array:
    (east, north, along, across, radius, width_squared), (flux, eastward, northward, *_) = (x.T for x in fitted[:2])
    inclination, pa = _orientations(fitted.values)
    major = np.cos(np.radians(inclination)) ** -0.5  # from the circle of the same area to the major axis
    brightest = np.degrees(np.arctan2(*unstretched(along, across, eastward, northward))) % 360
    sizes = abs(radius) * major, np.sqrt(width_squared.clip(0)) * major
    return np.column_stack(
        [*sizes, east, north, inclination, pa, flux, np.hypot(eastward, northward) / flux, brightest]
    )


def ring(result: Reconstruction) -> Measurement:
    """Compact sources that were found are first taken out."""
    unit, apertures = result.data.resolution, Apertures(result, result.knots[:, 1:])
    image = apertures.without(result.image[None])[0]
    starts = _starts(result, image, np.geomspace(0.7 * unit, max(result.frame.width / 2.5, unit), 16))
    fitter = Fitter(result, _ring_patterns, [unit, unit, 0.3, 0.3, unit, unit**2])
    starts = np.column_stack([starts, (0.4 * starts[:, 4]) ** 2])
    best, missed = fitter.search(
        starts, fitter.visibilities(image[None]), lambda fitted: fitted.strengths[:, 0] > _LEAST_FLUX
    )
    found = dict(zip(_RING_UNITS, _ring_columns(best)[0], strict=True))
    plane, radius = Plane(*(found[name] for name in ("east", "north", "inclination", "pa"))), found["radius"]
    fits = missed < _MOST_MISSED["ring"] and found["flux"] > _LEAST_FLUX and radius < result.frame.width / 2
    inside, on = (
        (annuli(result.frame, plane, radius * np.array([0.3, 0.5, 0.9, 1.1])) @ image.ravel())[::2] if fits else (1, 0)
    )
    if not inside < _HOLLOW * on:
        raise InputError("The image shows no ring with a hole. See its profile(), or fit a Ring component to the data.")

    def measure(images: np.ndarray, _: Array) -> Array:
        columns = _ring_columns(
            fitter.refined(best.values, fitter.visibilities(apertures.without(images)), _DRAW_STEPS)
        )
        columns[:, 5], columns[:, 8] = (
            near(columns[:, 5], found["pa"], 180),
            near(columns[:, 8], found["brightest"], 360),
        )
        return columns

    return Measurement(_RING_UNITS, measure)


def stellar_disc(result: Reconstruction) -> Measurement:
    """Diameters are those of the circle of the same area.

    A spot may have been found as a compact source or as a star. Any that lie on the disc are therefore part of it, and
    only those beside it are left out.
    """
    if result.knots[:, 0].sum() > 0.5:
        raise InputError("The image is mostly compact sources, and no stellar surface. points() measures those.")
    unit, scene, frame = result.data.resolution, result.fit.scene, result.frame
    image = Apertures(result, result.knots[:, 1:]).without(result.image[None])[0]
    centre, reach = frame.centroid(torch.from_numpy(image).square()), _LIMB * frame.radius(torch.from_numpy(image))

    def on_disc(east: float, north: float) -> bool:
        return math.dist((east, north), centre) < reach

    beside = Apertures(result, result.knots[[not on_disc(*knot[1:3]) for knot in result.knots], 1:])
    fitter = Fitter(result, _disc_patterns, [unit, unit, 0.3, 0.3, unit])

    def targets(images: np.ndarray, values: Array) -> Array:
        shapes = [of_shapes(each, fitter.u, fitter.v, on_disc) / each.image_flux for each in map(scene.at, values)]
        return fitter.visibilities(beside.without(images)) + np.array(shapes).view(np.float64)

    def darkening(fitted: Fitted) -> Array:
        flat, domed = fitted.strengths.T
        return 3 * domed / (2 * flat + 3 * domed)

    def is_star(fitted: Fitted) -> np.ndarray:
        spans_image = abs(abs(fitted.values[:, 4]) / (2 * reach) - 1.1) < 0.5
        return spans_image & (fitted.strengths.sum(axis=1) > _LEAST_FLUX) & (abs(darkening(fitted) - 0.4) < 1)

    starts = _starts(result, image, np.geomspace(0.5 * unit, max(result.frame.width, unit), 24))
    best, missed = fitter.search(starts, targets(result.image[None], scene.vector().numpy()[None]), is_star)
    if missed > _MOST_MISSED["disc"] or not is_star(best)[0]:
        raise InputError("The image is no filled disc, so it has no diameter. See its profile(), ring() or points().")
    found_pa = _orientations(best.values)[1][0]

    def measure(images: np.ndarray, values: Array) -> Array:
        fitted = fitter.refined(best.values, targets(images, values), _DRAW_STEPS)
        (inclination, pa), diameter, dark = _orientations(fitted.values), abs(fitted.values[:, 4]), darkening(fitted)
        # The uniform disc whose first lobe is the same (Hanbury Brown et al. 1974).
        uniform = diameter * np.sqrt(abs((1 - 7 * dark / 15) / (1 - dark / 3)))
        return np.column_stack([diameter, dark, uniform, 1 - np.cos(np.radians(inclination)), near(pa, found_pa, 180)])

    return Measurement(_DISC_UNITS, measure)
