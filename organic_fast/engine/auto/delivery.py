"""From the finalists to the image that is delivered, and to the other images that the data allow.

Solutions that differ only in detail are one mode, and are averaged. Different modes are never blended.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from ...physics.beam import FWHM_PER_SIGMA
from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.scene import Scene
from ...physics.units import Array
from ..combine import best_match, half_turn_is_free, half_turned, mean_scene, origin_is_free
from .drawing import drawn, reach, with_components
from .ensemble import Member
from .laplace import chi2_under
from .problem import Problem
from .ranking import Entry
from .solution import Solution

# The evidence is only as good as the priors and the linear model, so a difference in its logarithm counts for less.
_TEMPERING = 12.0
_LEAST_WEIGHT = 0.02
_DISTINCT = 0.15  # the share of the flux that lies elsewhere in another mode, at the data's resolution
_DIVISIONS, _MOST_NPIX = (1, 2, 3, 4, 6, 8, 12), 768
_COST = 0.02, 10.0  # the rise in chi2 that drawing or averaging may cause: as a share, or else in all


@dataclass(frozen=True, eq=False)
class Canvas:
    """Where members are drawn. With `knots_apart`, the knots are components instead."""

    problem: Problem
    frame: Frame
    knots_apart: bool = False

    def __call__(self, member: Member) -> tuple[Array, Scene]:
        solution = member.solution
        if self.knots_apart and len(solution.knots):
            solution = with_components(solution, np.ones(len(solution.knots), bool))
        image = drawn(self.problem, solution, self.frame, (member.east, member.north))
        return half_turned(image).copy() if member.turned else image, solution.scene


@dataclass(frozen=True, eq=False)
class Group:
    """The members of one mode, best first, and its image."""

    numbers: list[int]
    weight: float
    image: Array
    scene: Scene


def chi2_of(problem: Problem, bars: Bars, image: Array, scene: Scene) -> float:
    """Of an image on the problem's frame."""
    residuals = problem.residuals(problem.transform(torch.from_numpy(image)[None])[0], problem.geometry.mix(scene))
    return chi2_under(bars, problem.data, residuals)


def _affordable(chi2: float, least: float) -> bool:
    return chi2 < least + max(_COST[0] * least, _COST[1])


def choose_canvas(problem: Problem, best: Solution, bars: Bars) -> Canvas:
    """The coarsest pixels that hold the knots and still fit the data. Pixels that the user gave are kept."""
    frame, settings = problem.frame, problem.settings
    if not len(best.knots):
        return Canvas(problem, frame)
    width = max(frame.width, 2 * (reach(best.knots).max() + 2 * problem.resolution))
    frames = [Frame(16 * math.ceil(width * n / frame.ps / 16 - 1e-6), frame.ps / n) for n in _DIVISIONS]
    if settings.ps or settings.npix:
        frames = [frame] if reach(best.knots).max() < frame.width / 2 - frame.ps else []
    apart = Canvas(problem, frame, knots_apart=True)
    least, chi2 = chi2_of(problem, bars, *apart(Member(best, 1))), math.inf
    for canvas in (Canvas(problem, each) for each in frames if each.npix <= _MOST_NPIX):
        chi2 = chi2_of(replace(problem, frame=canvas.frame), bars, *canvas(Member(best, 1)))
        if _affordable(chi2, least):
            break
    return canvas if chi2 < 1.25 * least + _COST[1] else apart


class Overlay:
    """Lays solutions over the first of those given, as far as the data leave that free."""

    def __init__(self, problem: Problem, solutions: Sequence[Solution]) -> None:
        frame, self.problem, self.first = problem.frame, problem, solutions[0]
        needed = 2 * int(max(reach(each.knots).max(initial=0) for each in solutions) / frame.ps) + 8
        self.canvas = Canvas(problem, replace(frame, npix=max(frame.npix, min(needed, _MOST_NPIX))))
        self.reference = self.view(Member(self.first, 1))

    def view(self, member: Member) -> Array:
        """At the data's resolution."""
        sigma = self.problem.resolution / self.canvas.frame.ps / FWHM_PER_SIGMA
        return ndimage.gaussian_filter(self.canvas(member)[0], sigma)

    def __call__(self, member: Member) -> Member:
        data, scene, free = self.problem.data, member.solution.scene, self.problem.settings.support is None
        shift, turn = free and origin_is_free(data, scene), free and half_turn_is_free(data, scene)
        if member.solution is self.first or not (shift or turn):
            return member
        turned, (rows, columns) = best_match(self.view(member), self.reference, shift, turn)
        step = self.canvas.frame.ps * (-1 if turned else 1)
        return replace(member, east=float(columns * step), north=float(-rows * step), turned=turned)


def members_of(problem: Problem, entries: Sequence[Entry]) -> tuple[list[Member], list[Array]]:
    """Each finalist with its weight, and its image at the data's resolution."""
    weights = np.exp([(each.evidence - entries[0].evidence) / _TEMPERING for each in entries])
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)
    overlay = Overlay(problem, [each.solution for each in entries])
    members = [
        overlay(Member(each.solution, float(w))) for each, w in zip(entries, weights / weights.sum(), strict=True)
    ]
    return members, [overlay.view(member) for member in members]


def distance(first: Array, second: Array) -> float:
    return float(abs(first - second).sum() / 2)


def modes_of(canvas: Canvas, members: Sequence[Member], views: Sequence[Array], bars: Bars) -> list[Group]:
    """The distinct solutions, best first."""

    def alike(a: int, b: int) -> bool:
        same_stars = members[a].solution.free == members[b].solution.free
        same_knots = not canvas.knots_apart or not (len(members[a].solution.knots) or len(members[b].solution.knots))
        return same_stars and same_knots and distance(views[a], views[b]) < _DISTINCT

    groups: list[list[int]] = []
    for number in (n for n, member in enumerate(members) if member.weight):
        group = next((group for group in groups if alike(group[0], number)), None)
        group.append(number) if group else groups.append([number])

    judge, modes = replace(canvas.problem, frame=canvas.frame), []
    for numbers in groups:
        images, scenes = zip(*(canvas(members[number]) for number in numbers), strict=True)
        weights, mode = np.array([members[number].weight for number in numbers]), (images[0], scenes[0])
        if len(numbers) > 1:
            mean = np.average(images, axis=0, weights=weights * [scene.image_flux for scene in scenes])
            averaged = mean, mean_scene(scenes[0], np.array([scene.vector().numpy() for scene in scenes]), weights)
            if _affordable(chi2_of(judge, bars, *averaged), chi2_of(judge, bars, *mode)):
                mode = averaged
        modes.append(Group(numbers, float(weights.sum()), *mode))
    return modes
