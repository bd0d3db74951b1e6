"""Whether the source has a star: a compact part with a colour of its own, which sets the origin."""

import math
from dataclasses import replace

import numpy as np
import torch

from ...physics.fitting import spans_wavelengths
from ..settings import FOUND
from .problem import Problem
from .solution import EAST, FLUX, NORTH, Solution

_RESOLVED = 2.2  # lambda / 2B: a larger star is a surface, and belongs in the image
_NEAR = 1.3  # lambda / 2B: the radius within which a star must hold more flux than the image, unless its colour differs
_OUTSHINES = 0.95  # the share of the flux above which a star stays one, whatever is beside it
_FAINTEST = 0.015  # the least share of the flux that a star has


def has_found_star(problem: Problem, solution: Solution) -> bool:
    return problem.settings.find_star and "fstar" in solution.free


def with_star(problem: Problem, solution: Solution, flux: float, diameter: float) -> Solution:
    """With this share of the image's flux in a star at the origin. Its values are fitted, and it begins grey."""
    scene = solution.scene
    coloured = spans_wavelengths(problem.data) and "denv" in scene.parts[0][1].values()
    values = {"fstar": flux * scene.image_flux, "udstar": diameter, "denv": scene.star.dstar}
    return replace(solution, scene=scene.changed(**values), free=(*FOUND[: 2 + coloured], *problem.settings.fit))


def as_knot(problem: Problem, solution: Solution) -> Solution:
    """With the star that was found put into the image."""
    scene, star = solution.scene, solution.scene.star
    solution = solution.with_knots(np.array([[star.fstar / (star.fstar + scene.image_flux), 0, 0, star.udstar]]))
    given = {name: problem.settings.scene.named[name] for name in FOUND}
    return replace(solution, scene=scene.changed(**given), free=problem.settings.fit)


def promoted(problem: Problem, solution: Solution) -> Solution | None:
    """With its brightest knot as the star; None if it has a brighter star, or no knot that could be one."""
    settings, scene = problem.settings, solution.scene
    if not settings.find_star or not len(solution.knots) or settings.scene.shapes or settings.start or settings.support:
        return None
    brightest = int(solution.knots[:, FLUX].argmax())
    if solution.knots[brightest, FLUX] * scene.image_flux < max(scene.star.fstar, _FAINTEST):
        return None
    solution = as_knot(problem, solution) if has_found_star(problem, solution) else solution
    flux, east, north, diameter = solution.knots[brightest]
    others = np.delete(solution.knots, brightest, axis=0) / [max(1 - flux, 1e-9), 1, 1, 1]
    solution = problem.carried(replace(solution, knots=others), problem, (east, north))
    return with_star(problem, solution, min(flux, 0.999), diameter)


def is_no_star(problem: Problem, solution: Solution) -> bool:
    """Whether what was found as a star is too large or too faint to be one."""
    star = solution.scene.star
    return has_found_star(problem, solution) and (
        star.udstar > _RESOLVED * problem.resolution or star.fstar < _FAINTEST
    )


def blends_in(problem: Problem, solution: Solution) -> bool:
    """Whether what was found as a star hardly outshines the image around it, as a patch of a stellar surface would."""
    if not has_found_star(problem, solution):
        return False
    (east, north), scene = problem.frame.axes, solution.scene
    near = problem.image(solution)[torch.hypot(east, north[:, None]) < _NEAR * problem.resolution].sum()
    return scene.star.fstar < float(near) * solution.smooth_flux * scene.image_flux


def has_core(problem: Problem, solution: Solution, flux: float) -> bool:
    """Whether a knot of about this flux or more lies within the smooth image, as a star would in its envelope."""
    image, knots = problem.image(solution), solution.knots
    distances = np.hypot(*(knots[:, [EAST, NORTH]] - problem.frame.centroid(image.square())).T)
    return bool(((knots[:, FLUX] > 0.7 * flux) & (distances < problem.frame.radius(image))).any())


def is_one_of_several(problem: Problem, solution: Solution) -> bool:
    """Whether the star lies in a group of stars, and not in an envelope. They are best seen together in the image."""
    if not has_found_star(problem, solution) or solution.scene.star.fstar > _OUTSHINES:
        return False
    image, frame = problem.image(solution), problem.frame
    outside = math.hypot(*frame.centroid(image.square())) > 3 * frame.radius(image) + problem.resolution
    return outside or solution.knots[:, FLUX].sum() > solution.smooth_flux
