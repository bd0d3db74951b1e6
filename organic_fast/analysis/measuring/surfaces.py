"""The stellar disc that best matches an image."""

import math

import numpy as np
import torch

from ...engine.result import Reconstruction
from ...errors import InputError
from ...physics.bessel import bessel
from ...physics.convolution import of_shapes
from ...physics.units import Array
from .correction import measurement
from .fitting import LEAST_FLUX, Fitted, Fitter, orientations, shifted, starting_values, unstretched
from .points import Apertures
from .quantities import Measurement, near

_LIMB = 1.5  # a disc's radius, in the root mean square radius of its bright part
_MOST_MISSED = 0.4  # of the visibilities
_UNITS = {"diameter": "mas", "darkening": "", "uniform": "mas", "oblateness": "", "pa": "deg"}


def _disc_patterns(values: Array, u: Array, v: Array) -> np.ndarray:
    """The flat and the domed part of a `LimbDarkenedDisc`."""
    along, across, diameter = values.T[2:, :, None]
    x = torch.from_numpy(math.pi * diameter * np.hypot(*unstretched(along, across, u, v)))
    return np.stack([bessel(1, x).numpy(), bessel(1.5, x).numpy()], axis=1) * shifted(values, u, v)


def _darkening(strengths: Array) -> Array:
    flat, domed = strengths.T
    return 3 * domed / (2 * flat + 3 * domed)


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

    def is_star(fitted: Fitted) -> np.ndarray:
        spans_image, strengths = abs(abs(fitted.values[:, 4]) / (2 * reach) - 1.1) < 0.5, fitted.strengths
        return spans_image & (strengths.sum(axis=1) > LEAST_FLUX) & (abs(_darkening(strengths) - 0.4) < 1)

    starts = starting_values(result, image, np.geomspace(0.5 * unit, max(result.frame.width, unit), 24))
    best, missed = fitter.search(starts, targets(result.image[None], scene.vector().numpy()[None]), is_star)
    if missed > _MOST_MISSED or not is_star(best)[0]:
        raise InputError("The image is no filled disc, so it has no diameter. See its profile(), ring() or points().")
    found_pa = orientations(best.values)[1][0]

    def columns(values: Array, strengths: Array) -> Array:
        (inclination, pa), diameter, dark = orientations(values), abs(values[:, 4]), _darkening(strengths)
        # The uniform disc whose first lobe is the same (Hanbury Brown et al. 1974).
        uniform = diameter * np.sqrt(abs((1 - 7 * dark / 15) / (1 - dark / 3)))
        return np.column_stack([diameter, dark, uniform, 1 - np.cos(np.radians(inclination)), near(pa, found_pa, 180)])

    return measurement(result, fitter, best, targets, columns, _UNITS)
