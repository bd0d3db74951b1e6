"""First guesses, with no pixel field: a halo, a ring or a surface, with or without a star, and any obvious knots."""

from dataclasses import replace

import numpy as np
import torch

from ...physics.noise import Bars
from ...prior.outlines import FORMULAS, HALO, RING, SHARED, START, SURFACE, Outline, log_images
from ...threads import side_by_side
from . import knots
from .laplace import AMPLITUDES, Linear, Posterior, chi2_under
from .problem import Problem
from .solution import EAST, NORTH, Solution
from .stars import as_knot, has_found_star, with_star
from .unknowns import LARGEST

# Trial radii in lambda / 2B. A surface's are close together, since its visibility has nulls that a fit cannot cross.
_RADII = {HALO: np.geomspace(0.3, 14, 12), RING: np.geomspace(1, 18, 32), SURFACE: np.geomspace(0.8, 26, 72)}
FIRST_AMPLITUDES = {HALO: AMPLITUDES[6], RING: AMPLITUDES[5], SURFACE: AMPLITUDES[3], START: AMPLITUDES[4]}
_STAR_FLUXES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.995)
_OUT_OF_REACH, _IN_THE_RUNNING = 6.0, 2.0  # times the lowest cost: after the first fit, and after the last
_POOR = 2.0  # the cost for each point, under floors, of a sketch that has missed the source
_POINT = 0.42  # lambda / 2B, in radius. Four of the survey's pixels have 0.4.
_AS_GOOD, _LEFT_OVER = 1.3, 0.02  # a disc's cost over that of the outline it replaces, and the flux it leaves a halo
_FORESEEN = 0.2  # the least share of a knot's gain that the linear model foresees
_KNOT_GAIN = 0.75, 15.0  # a knot must cut the cost to this share, and by this much


def cost(problem: Problem, solution: Solution, bars: Bars) -> float:
    """What a fit minimises, for a solution with no field."""
    frame, outline = problem.frame, solution.outline
    latents = torch.from_numpy(outline.latents)[None]
    images = (
        log_images(problem.bodies[outline.kind], outline, latents, frame, problem.resolution) + problem.barred
    ).exp()
    residuals = problem.residuals(problem.transform(images)[0], problem.mix(solution))
    chi2 = chi2_under(bars, problem.data, residuals)
    return (chi2 + float(latents.square().sum())) / 2 if np.isfinite(chi2) else np.inf


def refined(problem: Problem, solution: Solution, bars: Bars, steps: int = 8) -> tuple[Solution, float]:
    """Levenberg and Marquardt's method on the latent values and the unknowns. Also returns the cost."""
    now, damping, count = cost(problem, solution, bars), 0.01, len(solution.latents)
    for _ in range(steps):
        linear = Linear(problem, solution, with_field=False)
        posterior, unknowns = Posterior(linear, bars), linear.unknowns
        start = torch.cat([torch.from_numpy(solution.latents), torch.zeros(len(unknowns))])
        curvature = posterior.curvature + torch.eye(len(start))
        downhill, spread = posterior.pull - curvature @ start, torch.from_numpy(unknowns.spread)
        stuck = torch.where(downhill[count:] > 0, unknowns.high, -unknowns.low) <= 1e-9 * spread
        held = torch.cat([torch.zeros(count), 1e12 * stuck])
        for _ in range(5):
            step = torch.linalg.solve(curvature + torch.diag(curvature.diagonal() * (damping + held)), downhill)
            step /= max(1, float(step[:count].abs().max()))
            trial = replace(unknowns.moved(step[count:] * spread), nudges=step[:count].numpy()).redrawn()
            if (reached := cost(problem, trial, bars)) < now:
                break
            damping *= 8
        else:
            break
        solution, now, gain, damping = trial, reached, now - reached, damping / 5
        if gain < 0.01 * now:
            break
    return solution, now


def _or_turned(problem: Problem, solution: Solution, now: float, bars: Bars) -> tuple[Solution, float]:
    """Amplitudes cannot tell on which side of the stars an outline lies, and no fit can take it across to the other."""
    latents = solution.latents.copy()
    latents[1:3] *= -1  # its place east and north
    turned = replace(solution, outline=replace(solution.outline, latents=latents), nudges=None)
    return refined(problem, turned, bars, 5) if cost(problem, turned, bars) < now - 1 else (solution, now)


def _best_size(problem: Problem, kind: str, scenes: list[Solution], bars: Bars) -> Solution:
    """The round outline, beside whichever of these stars, that fits best."""
    body, unit = problem.bodies[kind], problem.resolution
    outline, radii = Outline(kind, unit, np.zeros(SHARED + body.latent)), _RADII[kind]
    latents = torch.from_numpy(outline.latents).float().repeat(len(radii), 1)
    latents[:, 0] = torch.from_numpy(np.log(radii)) / body.zoom
    seen = problem.transform((log_images(body, outline, latents, problem.frame, unit) + problem.barred).exp())
    own = torch.from_numpy(bars.own)
    chi2 = torch.stack([(problem.residuals(seen, problem.mix(each)) / own).square().sum(dim=1) for each in scenes])
    scene, size = divmod(int(chi2.nan_to_num(torch.inf).argmin()), len(radii))
    return replace(scenes[scene], outline=replace(outline, size=radii[size] * unit), amplitude=FIRST_AMPLITUDES[kind])


def _is_a_point(problem: Problem, solution: Solution) -> bool:
    image, frame = problem.image(solution), problem.frame
    offset = np.hypot(*frame.centroid(image.square())) if solution.scene.shapes else 0
    return max(frame.radius(image), offset) < _POINT * problem.resolution and solution.outline.kind != START


def _with_knots(problem: Problem, wide: Problem, solution: Solution, now: float, bars: Bars) -> tuple[Solution, float]:
    """With each knot that cuts the cost by much. A first that gains less is kept too, for the evidence to judge."""
    while len(solution.knots) < knots.MOST_KNOTS:
        new, sigmas = knots.in_residuals(wide, Posterior(Linear(problem, solution, with_field=False), bars))
        needed = max(0.1 * now, _KNOT_GAIN[1])
        new = new[sigmas**2 / 2 > _FORESEEN * needed]
        tried = [refined(problem, solution.with_knots(knot[None]), bars, 3) for knot in new[:2]]
        if not tried or (best := min(tried, key=lambda pair: pair[1]))[1] > now - needed:
            break
        trial, reached = refined(problem, best[0], bars)
        is_plain, is_first = reached <= _KNOT_GAIN[0] * now, not len(solution.knots)
        if is_plain or is_first:
            solution, now = trial, reached
        if not is_plain:
            break
    return solution, now


def _as_disc(problem: Problem, solution: Solution) -> Solution | None:
    """With a knot in place of an outline so small that the pixels draw it poorly, as a star of a binary is."""
    image, frame = problem.image(solution), problem.frame
    diameter, largest = 8**0.5 * frame.radius(image), LARGEST * problem.resolution
    if diameter > 1.2 * largest or solution.outline.kind == START or len(solution.knots) == knots.MOST_KNOTS:
        return None
    east, north = frame.centroid(image.square())
    if has_found_star(problem, solution) and np.hypot(east, north) < diameter / 2:  # it was only the disc's middle
        solution = replace(merged := as_knot(problem, solution), knots=merged.knots[:-1])
    disc = [(1 - _LEFT_OVER) * solution.smooth_flux, east, north, min(diameter, largest)]
    halo = Outline(HALO, largest, np.zeros(SHARED + problem.bodies[HALO].latent), east, north)
    return replace(solution, outline=halo, amplitude=FIRST_AMPLITUDES[HALO], knots=np.vstack([solution.knots, disc]))


def sketches(problem: Problem, wide: Problem, bars: Bars) -> list[Solution]:
    """One for each way of explaining the data that is worth a pixel field."""
    settings, unit = problem.settings, problem.resolution
    given = Solution(Outline(HALO, unit, np.empty(0)), settings.scene, settings.fit, 1.0)
    stars = [given]
    if "fstar" in settings.fit:
        shared = settings.scene.image_flux + settings.scene.star.fstar
        stars += [replace(given, scene=settings.scene.changed(fstar=flux * shared)) for flux in _STAR_FLUXES]
    trials = [(kind, stars) for kind in FORMULAS]
    if settings.find_star:
        trials += [
            (kind, [with_star(problem, given, flux, 0.3 * unit) for flux in _STAR_FLUXES]) for kind in (HALO, RING)
        ]
    elif not settings.scene.shapes:
        trials.append((HALO, [given.with_knots(np.array([[flux, 0, 0, 0.3 * unit]])) for flux in _STAR_FLUXES]))
    wide_floors, floors = bars.softened(problem.data, 1), bars.softened(problem.data, 0.3)
    starts = [_best_size(problem, kind, scenes, wide_floors) for kind, scenes in trials]
    if settings.start is not None:
        outline = Outline(START, settings.start.ps, np.zeros(SHARED))
        starts.append(replace(given, outline=outline, amplitude=FIRST_AMPLITUDES[START]))
    found = side_by_side(lambda start: refined(problem, start, wide_floors, 4), starts)
    most = _OUT_OF_REACH * min(reached for _, reached in found) + _POOR / 10 * len(problem.data)
    going_on = [each for each, reached in found if each.outline.kind in (HALO, START) or reached < most]
    found = side_by_side(lambda each: _or_turned(problem, *refined(problem, each, floors, 5), floors), going_on)

    if settings.find_star or "fstar" in settings.fit:  # an outline that has shrunk onto the origin is the star's flux
        found = [pair for pair in found if not _is_a_point(problem, pair[0])] or found
    solution, now = min(found, key=lambda pair: pair[1])
    if settings.scene.shapes and now > _POOR * len(problem.data):  # the source may lie well away from the stars
        peaks, _ = knots.in_residuals(wide, Posterior(Linear(problem, solution, with_field=False), floors))
        for _, east, north, _ in peaks[abs(peaks[:, [EAST, NORTH]]).max(axis=1) < problem.frame.width / 3][:2]:
            moved = replace(starts[0], outline=replace(starts[0].outline, size=1.5 * unit, east=east, north=north))
            if (pair := refined(problem, refined(problem, moved, wide_floors, 4)[0], floors))[1] < now / 2:
                found.append(pair)
                solution, now = pair
    pointed, now = _with_knots(problem, wide, solution, now, floors)
    grown = [pointed] * (pointed is not solution)
    if discs := _as_disc(problem, pointed):
        discs, reached = _with_knots(problem, wide, *refined(problem, discs, floors), floors)
        grown += [discs] * (reached < _AS_GOOD * now)
    # A halo can become anything, so it always goes on. The stiffer outlines must already be in the running.
    least = min(reached for _, reached in found)
    kept = [each for each, reached in found if each.outline.kind in (HALO, START) or reached < _IN_THE_RUNNING * least]
    return kept + grown
