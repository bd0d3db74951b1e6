"""The grey solutions from which planes begin, and the frame that they share."""

import math
from dataclasses import replace

import numpy as np

from ...physics.fitting import spans_wavelengths
from ...physics.frame import Frame
from ...physics.observations import Observations
from ...physics.planes import bands
from ...physics.selecting import with_points
from ..auto.drawing import with_components
from ..auto.ensemble import Member
from ..auto.problem import Problem
from ..auto.reconstruction import reconstruction
from ..auto.solution import Solution
from ..result import Reconstruction
from ..settings import Settings
from .building import first_stack
from .layers import Stack
from .variation import TIME, WAVELENGTH, continuum_of

_FEWEST_POINTS = 200  # for a band or an epoch to be imaged alone
_POOR_FIT = 2.0  # reduced chi2
_MOST_NPIX, _COARSEST = 160, 0.6  # the second in lambda / 2B
_FLOOR = 0.01  # of an error, below which a point tells no more of the source's shape


def grey_settings(settings: Settings) -> Settings:
    assert settings.vary is not None
    return replace(settings, data=continuum_of(settings.data, settings.vary), vary=None)


def grey_results(settings: Settings) -> list[Reconstruction]:
    """Of all the continuum. A poor fit may have false structure, so then the best band or epoch is imaged too."""
    grey = grey_settings(settings)
    whole = reconstruction(grey)
    if whole.fdata < _POOR_FIT or (best := _best_measured(settings, grey.data)) is None:
        return [whole]
    fit = [name for name in grey.fit if spans_wavelengths(best) or not grey.scene.kinds[name].spectral]
    return [whole, reconstruction(replace(grey, data=best, fit=tuple(fit)))]


def _best_measured(settings: Settings, data: Observations) -> Observations | None:
    """The band and epoch with the most rows, where each counts by its precision and the length of its baselines."""
    assert settings.vary is not None
    ends = [high for _, high in bands(data.sampling.wave)] if WAVELENGTH in settings.vary.along else [math.inf]
    axes = settings.vary.axes

    def group(mjd: np.ndarray, wave: np.ndarray) -> np.ndarray:
        return axes.epochs(mjd) * len(ends) + np.searchsorted(ends, wave)

    groups = group(data.column("mjd"), data.column("wave"))
    reach = np.concatenate([abs(points.uv).reshape(len(points), -1).max(axis=1) for points in data.used.values()])
    worth = reach**2 / np.hypot(data.column("error"), _FLOOR) ** 0.5 / np.bincount(data.blocks)[data.blocks]
    best = int((np.bincount(groups, worth) * (np.bincount(groups) >= _FEWEST_POINTS)).argmax())
    if not _FEWEST_POINTS <= (groups == best).sum() < len(data):
        return None
    return with_points(data, {name: x[group(x.mjd, x.wave) == best] for name, x in data.held.items()}, data.provenance)


def common_frame(settings: Settings, results: list[Reconstruction]) -> Frame:
    """As wide as any of theirs, and as fine."""
    frames = [result.ensemble.frame for result in results if result.ensemble]
    finest, width = min(frame.ps for frame in frames), max(frame.width for frame in frames)
    if settings.ps or settings.npix or len(frames) == 1:
        return frames[0]
    ps = float(f"{max(finest, min(width / _MOST_NPIX, _COARSEST * settings.data.resolution)):.2g}")
    return Frame(min(16 * math.ceil(width / ps / 16 - 1e-6), _MOST_NPIX), ps)


def _carried(problem: Problem, grey: Reconstruction, member: Member) -> Solution:
    """One of a grey result's solutions, on the problem's frame."""
    assert grey.ensemble is not None
    frame, origin = grey.ensemble.frame, (member.east, member.north)
    if frame == problem.frame and grey.data.resolution == problem.resolution and not any(origin):
        return member.solution
    old = Problem(replace(problem.settings, data=grey.data), grey.data, frame, problem.bodies)
    return problem.carried(member.solution, old, origin)


def other_outlines(problem: Problem, grey: Reconstruction, stack: Stack) -> list[Member]:
    """The grey result's other solutions with the same stars and knots, each weighted against a best one of 1.

    Their fields get the change that fitting the planes made to the best one's.
    """
    assert grey.ensemble is not None
    (first, *others), fitted, found = grey.ensemble.members, stack.ties[0], []
    best = _carried(problem, grey, first)
    for member in others:
        own = _carried(problem, grey, member)
        is_alike = own.free == best.free and len(own.knots) == len(best.knots) and not member.turned
        if is_alike and own.waves is not None and best.waves is not None:
            waves = own.waves - best.waves + fitted.amplitude * fitted.values.reshape(best.waves.shape)
            own = replace(own, waves=waves, amplitude=own.amplitude * fitted.amplitude / best.amplitude)
            found.append(Member(own, member.weight / first.weight))
    return found


def first_stacks(problem: Problem, grey: Reconstruction) -> list[Stack]:
    """From a grey result's best solution, and in time also without its knots, which may be traces of what moved."""
    variation = problem.settings.vary
    assert grey.ensemble is not None and variation is not None
    solution = _carried(problem, grey, grey.ensemble.members[0])
    solutions = [solution]
    if grey.ensemble.knots_apart:  # since the user's pixels cannot hold them
        solutions = [with_components(solution, np.ones(len(solution.knots), bool))]
    if TIME in variation.along and len(solution.knots):
        solutions.append(replace(solution, knots=solution.knots[:0]))
    wave = float(np.exp(np.log(grey.data.sampling.wave).mean()))
    return [first_stack(problem, variation, each, wave) for each in solutions]
