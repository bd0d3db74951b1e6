"""A whole reconstruction with `vary`: grey images first, then rival stacks of planes, and the best of those."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ...physics.frame import Frame
from ...physics.noise import Noise
from ...physics.sampling import Sampling
from ...physics.scene import Scene
from ...threads import by_tasks, side_by_side
from ..auto import reduction
from ..auto.ensemble import Ensemble, Member
from ..auto.generators import bodies
from ..auto.hints import HINT
from ..auto.problem import Problem
from ..notes import notes
from ..result import GIVEN, KEPT, Choice, Fit, Reconstruction, Restarts
from ..runner import progress_bar
from ..scoring import fit_of
from ..settings import Settings
from .choices import choices
from .drawing import chi2_of, choose_frame, drawn, observables
from .evidence import parts_of
from .fitting import CHANGE_NEEDED, Fitted, best_of, from_still, rivals_of, unchanging
from .layers import Stack
from .model import Model
from .result import Planes
from .starts import common_frame, first_stacks, grey_results, other_outlines

_CONTENDING = 150.0  # a start is given up if its log evidence, after the first fit, is this far below the best


def model_of(settings: Settings, frame: Frame) -> Model:
    """Of the data as they are fitted: large ones are binned, but for the channels of lines."""
    variation = settings.vary
    assert variation is not None
    wave = np.unique(settings.data.sampling.wave)
    data = variation.axes.apart(reduction.reduced(settings, wave[variation.in_lines(wave)].tolist()))
    return Model(Problem(settings, data, frame, bodies(settings, data)), variation.axes)


@torch.no_grad()
@by_tasks()
def reconstruction(settings: Settings) -> Reconstruction:
    variation = settings.vary
    assert variation is not None
    greys = grey_results(settings)
    model = model_of(settings, common_frame(settings, greys))
    parts, firsts = parts_of(model, variation), [first_stacks(model.problem, grey) for grey in greys]
    if not firsts[0][0].varies:
        return _still(settings, greys[0], 0.0)
    with progress_bar("planes", 2, settings.progress, "stages") as bar:
        rivals = side_by_side(partial(rivals_of, model, parts), firsts)
        bar.update()
        lead = max(own[0].evidence for own in rivals)
        going_on = [n for n, own in enumerate(rivals) if own[0].evidence > lead - _CONTENDING]
        finished = side_by_side(lambda n: best_of(model, parts, rivals[n]), going_on)
        number, best = max(zip(going_on, finished, strict=True), key=lambda pair: pair[1].evidence)
        if not variation.lines and best.gain > CHANGE_NEEDED:
            # Errors of calibration can explain what a change does, so the still image gets errors of its own.
            still = unchanging(model, parts, firsts[0][0])
            if best.evidence < still.evidence + CHANGE_NEEDED:
                number, best = 0, from_still(model, parts, firsts[0][0], still)
            else:
                best = replace(best, gain=min(best.gain, best.evidence - still.evidence))
    if not variation.lines and best.gain <= CHANGE_NEEDED:
        return _still(settings, greys[0], best.gain)
    return _changing(model, greys[number], best, number == 0)


def _planes(settings: Settings, light: np.ndarray, ps: float, scene: Scene, stack: Stack | None) -> Planes:
    variation = settings.vary
    assert variation is not None
    sampling, gains = settings.data.sampling, light.sum(axis=(2, 3), dtype=np.float64)
    waves = variation.axes.wavelengths.clip(sampling.wave.min(), sampling.wave.max())
    spectrum = scene.mix(scene.vector(), Sampling.of_spectrum(waves), smearing=False)[0].numpy()
    longest = np.hypot(*sampling.uv.T).argmax()
    resolution = settings.data.resolution * (waves / sampling.wave[longest]).clip(min=1)
    images = (light / gains[..., None, None]).astype(np.float32)
    return Planes(variation.axes, images, gains, spectrum, scene.star.wave0, ps, resolution, variation.lines, stack)


def _whole_problem(settings: Settings, frame: Frame) -> Problem:
    assert settings.vary is not None
    return Problem(settings, settings.vary.axes.apart(settings.data), frame, {})


def _fit(whole: Problem, light: np.ndarray, scene: Scene) -> Fit:
    assert whole.settings.vary is not None
    model = observables(whole, whole.settings.vary.axes, light, scene)
    return fit_of(whole.likelihood, model, scene, np.full(1, np.nan), 0)


def _still(settings: Settings, grey: Reconstruction, gain: float) -> Reconstruction:
    """The grey result, in every plane."""
    assert settings.vary is not None
    whole, shape = _whole_problem(settings, Frame(len(grey.image), grey.ps)), (*settings.vary.axes.shape, 1, 1)
    fit, best_fit = (
        _fit(whole, np.tile(image, shape), each.scene)
        for image, each in ((grey.image, grey.fit), (grey.best_image, grey.best_fit))
    )
    planes = _planes(settings, np.tile(grey.image, shape), grey.ps, fit.scene, None)
    modes = tuple(replace(mode, fit=_fit(whole, np.tile(mode.image, shape), mode.fit.scene)) for mode in grey.modes)
    made = {**grey.choices, **choices(settings.vary, None, gain)}
    tried = tuple(HINT.format(axis) for axis in settings.vary.along)
    grey = replace(grey, notes=tuple(note for note in grey.notes if not note.endswith(tried)))
    return replace(grey, data=settings.data, fit=fit, best_fit=best_fit, choices=made, modes=modes, planes=planes)


def _changing(model: Model, grey: Reconstruction, best: Fitted, from_whole: bool) -> Reconstruction:
    problem, stack, learned = model.problem, best.stack, best.learned
    settings, frame = problem.settings, choose_frame(model, stack, learned.bars)
    assert settings.vary is not None and grey.ensemble is not None
    light, whole = drawn(model, stack, frame), _whole_problem(settings, frame)
    planes, fit = _planes(settings, light, frame.ps, stack.scene, stack), _fit(whole, light, stack.scene)
    image, fdata = planes.at(), np.array([fit.fdata])
    costs = 2 * stack.costs[None] / len(problem.data)
    losses = np.stack([costs, np.zeros_like(costs)], axis=-1).astype(np.float32)
    solution = replace(model.unknowns(stack).solution, amplitude=stack.ties[0].amplitude)
    members = Member(solution, 1.0), *other_outlines(problem, grey, stack)
    members = tuple(replace(each, weight=each.weight / sum(x.weight for x in members)) for each in members)
    values = stack.scene.vector().numpy()[None]
    seen = observables(replace(problem, frame=frame), model.axes, light, stack.scene)
    stages = ({**grey.settings.stages[0], "steps": costs.size},)
    result = Reconstruction(
        settings.data,
        frame.ps,
        image,
        image[None].astype(np.float32),
        fit,
        fit,
        Restarts((KEPT,), fdata, fdata * np.nan, fdata, solution.latents[None], values, losses),
        replace(grey.settings, nrestart=1, stages=stages, fit=stack.free),
        choices=_kept(grey.choices, problem, frame, from_whole) | choices(settings.vary, stack, best.gain),
        noise=Noise(learned.levels, learned.distrusted, chi2_of(problem, learned.bars, seen) / len(problem.data)),
        ensemble=Ensemble(problem.frame, members, learned.bars, learned.doubt),
        planes=planes,
    )
    return replace(
        result, notes=tuple(notes(whole.likelihood, result, tuple(x for x in settings.fit if x in stack.free)))
    )


def _kept(grey: Mapping[str, Choice], problem: Problem, frame: Frame, from_whole: bool) -> dict[str, Choice]:
    """Those of the grey image's choices that still hold."""
    settings, made = problem.settings, {name: grey[name] for name in ("star", "prior")}
    if made["star"].reason != GIVEN:
        made["star"] = replace(made["star"], reason="In the grey image: " + made["star"].reason)
    source = "all the continuum" if from_whole else "the best measured band or epoch"
    made["start"] = Choice(source, f"The planes began from a grey image of {source}.")
    made["ps"] = Choice(frame.ps, GIVEN if settings.ps else "As fine as the grey images needed.")
    made["npix"] = Choice(frame.npix, GIVEN if settings.npix else f"{frame.width:.3g} mas hold the grey images.")
    if len(problem.data) != len(settings.data):
        count = len(problem.data)
        made["data"] = Choice(count, f"So many points stood for the {len(settings.data):,} in the fit.")
    return made
