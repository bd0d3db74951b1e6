"""Drawing a solution's smooth image and its knots together, on pixels that may be finer and reach further."""

import math
from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from ...physics.components import UniformDisc
from ...physics.frame import Frame
from ...physics.scene import Scene
from ...physics.spectra import PowerLaw
from ...physics.units import Array
from .problem import Problem
from .solution import DIAMETER, EAST, FLUX, NORTH, Solution

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def reach(knots: Array) -> Array:
    """How far each knot extends from the origin along either axis, in mas."""
    return abs(knots[:, [EAST, NORTH]]).max(axis=1) + knots[:, DIAMETER] / 2


def with_components(solution: Solution, which: np.ndarray) -> Solution:
    """With these knots taken out of the image, and made components of its scene. They keep the image's colour."""
    scene = solution.scene
    spectrum = scene.parts[0][0].spectrum if "denv" not in scene.parts[0][1].values() else PowerLaw(scene.star.denv)
    shares = solution.knots[which, FLUX] * (1 - 1e-6)
    discs = (
        UniformDisc(share * scene.image_flux, diameter=size, spectrum=spectrum, name=f"found{number}", east=e, north=n)
        for number, (share, (_, e, n, size)) in enumerate(zip(shares, solution.knots[which], strict=True), 1)
    )
    others = solution.knots[~which] / [1 - shares.sum(), 1, 1, 1]
    return replace(solution, scene=Scene(scene.star, (*scene.components, *discs)), knots=others)


def drawn(problem: Problem, solution: Solution, frame: Frame, origin: tuple[float, float] = (0, 0)) -> Array:
    """The whole image, summing to 1, with the point `origin` of the solution at the frame's origin."""
    return with_knots_drawn(problem, problem.image(solution).numpy(), solution.knots, frame, origin)


def with_knots_drawn(
    problem: Problem, image: Array, knots: Array, frame: Frame, origin: tuple[float, float] = (0, 0)
) -> Array:
    """The same, for a smooth image on the problem's frame."""
    allowed = problem.allows(*(axis + shift for axis, shift in zip(frame.axes, origin, strict=True))).numpy()
    if frame != problem.frame or any(origin):
        columns, rows = (
            _interpolation(old.numpy(), new.numpy() + shift)
            for old, new, shift in zip(problem.frame.axes, frame.axes, origin, strict=True)
        )
        image = (rows @ image @ columns.T).clip(0) * allowed
    image = image * (max(1 - knots[:, FLUX].sum(), 0) / max(image.sum(), 1e-300))
    for knot in knots - [0, *origin, 0]:
        _add_knot(image, frame, *knot)
    image *= allowed  # a knot may reach over the support's edge
    return image / image.sum()


def _interpolation(old: Array, new: Array) -> Array:
    """(new, old). A quintic spline changes no visibility within the observed band by more than 0.1%."""
    step = old[1] - old[0]
    places, count = (new - old[0]) / step, len(old)
    weights = make_interp_spline(np.arange(count), np.eye(count), k=5)(places.clip(0, count - 1))
    return weights * (abs(places - (count - 1) / 2) <= count / 2)[:, None]


def _add_knot(image: Array, frame: Frame, flux: float, east: float, north: float, diameter: float) -> None:
    """A sunflower of points, each shared among its four nearest pixels. That widens the disc, so it is first shrunk."""
    centre = np.array([[north], [-east]]) / frame.ps + [[frame.npix // 2], [(frame.npix - 1) // 2]]
    between = centre % 1 * (1 - centre % 1)
    radius = diameter / frame.ps / 2
    radius = math.sqrt(max(0, radius**2 - 4 * (between.mean() if radius < 0.5 else 1 / 6)))
    numbers = np.arange(math.ceil(60 * radius**2) + 20) + 0.5
    places = np.sqrt(numbers / len(numbers)) * [np.sin(numbers * _GOLDEN_ANGLE), np.cos(numbers * _GOLDEN_ANGLE)]
    places = (centre + radius * (places - places.mean(axis=1, keepdims=True))).clip(0, frame.npix - 1.000001)
    (row, column), (up, right) = places.astype(int), places % 1
    for rows, across in ((row, 1 - up), (row + 1, up)):
        for columns, along in ((column, 1 - right), (column + 1, right)):
            np.add.at(image, (rows, columns), flux / len(numbers) * across * along)
