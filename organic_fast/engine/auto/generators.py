"""The generators' part: each proposes outlines, by a search of its latent space."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.observations import Observations
from ...prior.outlines import FORMULAS, RING, SHARED, START, SURFACE, Body, Outline, Pictures
from ...prior.prior import Prior
from ..search import rounds
from ..settings import Settings
from ..task import Task
from .drawing import with_components
from .laplace import AMPLITUDES, chi2_under
from .problem import Problem
from .solution import Solution

_AMPLITUDE = AMPLITUDES[1]  # of the field, to begin with: so little that the latent values do the work
_PIXELS = 0.1, 0.95  # the range of a generator's pixel size, in lambda / 2B
_SAMPLES = 16  # images from which a prior's typical size is measured
_FLOORS = 0.3
# The generators race. After each round, one drops out if its misfit is more than so many times the leader's. The first
# two rounds score so many random images of 128 pixels, the third fits the best briefly, and the last fits them fully.
_LAGS, _GLANCES = (1.4, 1.15, 1.6, 4.0), (20, 64)
_RESEMBLES = {"disc": RING, "star": SURFACE}  # the formula that is most like a shipped prior's images
# A generator's image is not worth a pixel field if its misfit is this many times the survey's, or that of a close fit.
_HOPELESS, _CLOSE = 15.0, 0.1
# The search is brief where a formula already needs no stronger field than this. It is long for a generator with so few
# latent values that each moves the whole pattern, since most starts then end in a local minimum.
_WELL_OUTLINED, _FEW_LATENTS = 0.7, 12
_NEAR = 1.4  # the factor within which a user's pixel size also serves a generator
_CHEQUER = 0.025  # the most of a pixel's square root that is taken for a chequer, and not for an edge
_FADE = 0.1  # of a generator's field, over which its images fade out at each edge
_typical_radius: dict[str, float] = {}  # in pixels, for each prior's digest


def _task(settings: Settings, prior: Prior, **changes: object) -> Task:
    priors = (replace(prior, discriminator=None),)
    return Task(replace(settings, priors=priors, fit=(), progress=False, **changes))  # type: ignore[arg-type]


def _generated(task: Task, prior: Prior) -> Pictures:
    inward = torch.arange(prior.npix).minimum(torch.arange(prior.npix).flip(0))
    fade = torch.sin(math.pi / 2 * (inward / (_FADE * prior.npix)).clamp(max=1)) ** 2

    def make(latents: Tensor) -> Tensor:
        """Transposed convolutions leave a chequer of alternate pixels, which this filter removes, and a bright edge."""
        images = task.images(latents.double()).flip(-1).sqrt()
        for axis in (1, 2):
            near, far = (images.roll(step, axis) + images.roll(-step, axis) for step in (1, 2))
            images = images - ((6 * images - 4 * near + far) / 16).clamp(-_CHEQUER * images, _CHEQUER * images)
        return images.square() * fade * fade[:, None]

    if prior.digest not in _typical_radius:
        usual = task.varied(settings=replace(task.settings, seed=0)).random_latents(torch.arange(_SAMPLES))
        _typical_radius[prior.digest] = float(np.median([Frame(prior.npix, 1).radius(image) for image in make(usual)]))
    return Pictures(make, prior.generator.spec.latent, _typical_radius[prior.digest], movable=True)


def bodies(settings: Settings, data: Observations) -> dict[str, Body]:
    """For each kind of outline that the settings allow."""
    # Slopes are taken as differences of images, which 16-bit convolutions would drown.
    found, precision = dict(FORMULAS), "fp32" if settings.precision == "auto" else settings.precision
    for prior in settings.priors:
        task = _task(settings, prior, data=data, ps=data.resolution / 2, precision=precision)
        found[kind_of(prior)] = _generated(task, prior)
    if settings.start is not None:
        picture = torch.from_numpy(settings.start.pixels)[None]
        found[START] = Pictures(lambda _: picture, 0, Frame(len(picture[0]), 1).radius(picture[0]), movable=False)
    return found


def kind_of(prior: Prior) -> str:
    """A user's prior may have any name, and must not be taken for a formula."""
    return f"{prior.name} prior" if prior.name in (*FORMULAS, START) else prior.name


def entrants(settings: Settings, like: Solution, kinds: Collection[str]) -> dict[Prior, bool]:
    """The generators that race, and whether each stays in to the end. `kinds` are the survey's contending outlines."""
    smallest = min(settings.priors, key=lambda prior: prior.npix, default=None)  # which costs little
    stays = {prior: prior is smallest or _RESEMBLES.get(prior.name) in kinds for prior in settings.priors}
    if like.scene.shapes and like.outline.kind != SURFACE:  # around a star, stellar surfaces are of no use
        return {x: own for x, own in stays.items() if x is smallest or _RESEMBLES.get(x.name) != SURFACE}
    return stays


def proposals(problem: Problem, like: Solution, bars: Bars, priors: Mapping[Prior, bool], count: int) -> list[Solution]:
    """At most `count` solutions with the stars and knots of `like` and outlines from the `entrants`, best first."""
    soft = bars.softened(problem.data, _FLOORS)
    racing = {prior: _search(problem, like, soft, prior, max(1, count // len(priors))) for prior in priors}
    for lag in _LAGS:
        reached = {prior: next(search) for prior, search in racing.items()}
        least = min(found[0][0] for found in reached.values())
        racing = {x: racing[x] for x, found in reached.items() if priors[x] or found[0][0] <= lag * least}
    most = _LAGS[-1] * least if len(priors) > 1 else math.inf
    if problem.settings.formulas:
        surveyed = chi2_under(soft, problem.data, problem.residuals_of(like)) / len(problem.data)
        most = min(most, _HOPELESS * max(surveyed, _CLOSE))
    found = sorted((pair for pairs in reached.values() for pair in pairs), key=lambda pair: pair[0])
    return [solution for misfit, solution in found[:count] if misfit < most]


def _search(
    problem: Problem, like: Solution, bars: Bars, prior: Prior, count: int
) -> Iterator[list[tuple[float, Solution]]]:
    """After each round, the best solutions with their misfits."""
    settings, data, kind = problem.settings, problem.data, kind_of(prior)
    assert settings.recipe.search is not None
    ps = problem.frame.radius(problem.image(like)) / problem.bodies[kind].radius
    if settings.ps and abs(math.log(max(ps, 1e-9) / settings.ps)) < math.log(_NEAR):
        ps = settings.ps  # so that nothing is lost in resampling
    ps = float(data.resolution * np.clip(ps / data.resolution, *_PIXELS))
    search = settings.recipe.search
    if like.amplitude < _WELL_OUTLINED and settings.formulas:
        search = replace(search, contenders=math.ceil(search.contenders / 2))
    elif prior.generator.spec.latent <= _FEW_LATENTS:
        search = replace(search, contenders=2 * search.contenders, candidates=3 * search.candidates)
    weights = torch.from_numpy(data.column("error") ** 2 / (bars.own**2 + bars.common**2))
    scene = with_components(like, np.ones(len(like.knots), bool)).scene
    task = replace(_task(settings, prior, data=data, ps=ps, scene=scene), weights=weights)
    glances = [math.ceil(glance * (128 / prior.npix) ** 2) for glance in _GLANCES]
    for starts, fdata in rounds(task, search, count, count * search.contenders, glances):
        outlines = (Outline(kind, ps, np.append(np.zeros(SHARED), latents)) for latents in starts.latents.numpy())
        solutions = (replace(like, outline=each, amplitude=_AMPLITUDE, nudges=None, waves=None) for each in outlines)
        yield list(zip((fdata * weights.mean()).tolist(), solutions, strict=True))
