"""The first stack: a grey solution, with every way of changing that the planes allow."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from ...physics.planes import interpolation
from ...physics.units import Array
from ...prior import outlines
from ...prior.outlines import HALO, Outline
from ..auto import solution as columns
from ..auto.problem import Problem
from ..auto.solution import Solution
from .layers import CONTINUUM, FIELD, FLUX, KNOT, LINE, MOVING, OUTLINE, PLACE, SHARED, Layer, Stack, Tie
from .model import Model, Renderer
from .variation import Variation

COLOUR, BEND, DRIFT, EPOCH, CHANNEL = "colour", "bend", "drift", "epoch", "channel"
# The amplitudes to begin with. That of colour is a spectral index, and that of a place is in lambda / 2B.
_AMPLITUDES = {
    FIELD: {COLOUR: 2.0, BEND: 0.3, DRIFT: 0.3, EPOCH: 0.5},
    FLUX: {COLOUR: 3.0, BEND: 0.3, EPOCH: 0.1},
    PLACE: {DRIFT: 0.5, EPOCH: 0.3},
}
_ADDED_FIELD, _ADDED_FLUX = 1.5, 1.5  # of a layer that is added to the continuum
_STEADY_FIELD, _MOVING_FIELD = 0.6, 3.0
_FAINTEST = 0.02  # of its peak: the level at which what moves begins, away from where it is seen
_LINE_FLUX = 0.1  # beside a continuum of 1
_LINE_RADIUS = 1.5  # lambda / 2B
# In the logarithm of wavelength: the span that earns each way of bending, and the least that earns the first.
_BEND_STEP, _LEAST_BEND = 0.3, 0.22
_DRIFTS = 3
_LINE_SMOOTHING = 0.08  # of a line's width


def first_stack(problem: Problem, variation: Variation, grey: Solution, wave: float) -> Stack:
    """`grey` is on the problem's frame, and holds at the wavelength `wave`."""
    axes, nodes = variation.axes, variation.continuum
    epochs, sizes = len(axes.mjds), {FIELD: problem.field.waves**2, FLUX: 1, PLACE: 2}
    spread = np.kron(np.eye(epochs), interpolation(nodes, axes.wavelengths).toarray().T)
    in_time, ones = _in_time(axes.mjds), np.ones((epochs * len(nodes), 1))
    patterns: dict[str, np.ndarray] = {
        name: np.kron(np.ones((epochs, 1)), x) for name, x in _in_wavelength(nodes, wave).items()
    }
    patterns |= {name: np.kron(x, np.ones((len(nodes), 1))) for name, x in in_time.items()}

    def changes(on: str, unit: float = 1) -> list[Tie]:
        wanted = (pair for pair in _AMPLITUDES[on].items() if pair[0] in patterns)
        return [_tie(name, on, patterns[name], amplitude * unit, sizes[on]) for name, amplitude in wanted]

    ties, level = _grey_ties(problem, grey, ones), math.log(max(grey.smooth_flux, 1e-4))
    layers = [Layer(CONTINUUM, spread, level, (*ties, *changes(FIELD), *changes(FLUX)), grey.outline)]
    for knot in grey.knots:
        own = _tie(SHARED, FLUX, ones, _ADDED_FLUX, 1), _tie(SHARED, PLACE, ones, problem.resolution, 2)
        own_changes = *changes(FLUX), *changes(PLACE, problem.resolution)
        layers.append(Layer(KNOT, spread, math.log(max(knot[columns.FLUX], 1e-5)), (*own, *own_changes), knot=knot))

    if grey.scene.shapes:
        star = max(grey.scene.shapes, key=lambda shape: shape["flux"])
        halo = _halo(problem, _LINE_RADIUS * problem.resolution, star["east"], star["north"])
    else:
        image = problem.image(grey)
        halo = _halo(problem, problem.frame.radius(image), *problem.frame.centroid(image))
    for line in variation.lines:
        own_spread = np.kron(np.eye(epochs), interpolation(line, axes.wavelengths).toarray().T[:, 1:-1])
        across: dict[str, np.ndarray] = (
            {CHANNEL: np.kron(np.ones((epochs, 1)), _across_line(len(line) - 2))} if len(line) > 3 else {}
        )
        if epochs > 1:
            across[EPOCH] = np.kron(in_time[EPOCH], np.ones((len(line) - 2, 1)))
        layers.append(_added(problem, LINE, own_spread, _LINE_FLUX, halo, across))
    return Stack(tuple(layers), grey.scene, grey.free)


def _grey_ties(problem: Problem, grey: Solution, pattern: Array) -> tuple[Tie, Tie]:
    """The first two of the continuum's, which hold its field and its outline."""
    waves = np.zeros(problem.field.waves**2) if grey.waves is None else grey.waves.ravel() / grey.amplitude
    field = Tie(SHARED, FIELD, pattern, grey.amplitude, waves[None])
    return field, Tie(SHARED, OUTLINE, pattern, 1.0, grey.latents[None])


def with_continuum(problem: Problem, stack: Stack, grey: Solution) -> Stack:
    """The stack with another grey image beneath all its changes."""
    first, *others = stack.layers
    ties = *_grey_ties(problem, grey, first.ties[0].pattern), *first.ties[2:]
    return replace(stack, layers=(replace(first, ties=ties, outline=grey.outline), *others))


def _tie(name: str, acts_on: str, pattern: Array, amplitude: float, size: int) -> Tie:
    return Tie(name, acts_on, pattern, amplitude, np.zeros((pattern.shape[1], size)))


def _halo(problem: Problem, radius: float, east: float, north: float) -> Outline:
    return Outline(HALO, radius, np.zeros(outlines.SHARED + problem.bodies[HALO].latent), east, north)


def _added(problem: Problem, kind: str, spread: Array, flux: float, halo: Outline, patterns: dict[str, Array]) -> Layer:
    patterns = {SHARED: np.ones((spread.shape[1], 1))} | patterns
    ties = [_tie(name, FIELD, x, _ADDED_FIELD, problem.field.waves**2) for name, x in patterns.items()]
    ties += [_tie(name, FLUX, x, _ADDED_FLUX, 1) for name, x in patterns.items()]
    ties.append(_tie(SHARED, OUTLINE, patterns[SHARED], 1.0, len(halo.latents)))
    return Layer(kind, spread, math.log(flux), tuple(ties), halo)


def with_moving_layer(model: Model, stack: Stack) -> Stack:
    """A stack whose continuum changes in time, made into a steady continuum and a layer of what moves.

    The steady image begins as the geometric mean of the epochs, and the new layer as what each has beyond that.
    """
    problem, (first, *others), renderer = model.problem, stack.layers, Renderer(model, stack)
    images = renderer.light(renderer.values([stack]))[0].images[0].cpu().double()
    images = images / images.sum(dim=(1, 2), keepdim=True)
    images = images.unflatten(0, (len(model.axes.mjds), -1)).mean(dim=1).numpy()  # one for each epoch
    in_time = [tie for tie in first.ties if tie.acts_on == FIELD and tie.name in (EPOCH, DRIFT)]
    shared, *kept = (tie for tie in first.ties if tie not in in_time)
    mean = sum(tie.amplitude * tie.pattern.mean(axis=0) @ tie.values for tie in in_time)
    shared = replace(shared, values=shared.values + mean / shared.amplitude).with_amplitude(_STEADY_FIELD)

    sigma, steady = np.array([0, 0.5, 0.5]) * problem.resolution / problem.frame.ps, np.exp(np.log(images).mean(axis=0))
    excess = ndimage.gaussian_filter(images - steady, sigma).clip(1e-12) ** 2
    every = torch.from_numpy(excess.sum(axis=0) ** 0.5)
    halo = _halo(problem, problem.frame.radius(every), *problem.frame.centroid(every**2))
    patterns = {tie.name: tie.pattern for tie in first.ties if tie.acts_on == FIELD and tie.name in (EPOCH, COLOUR)}
    flux = float(np.clip(1 - steady.sum(), 0.01, 0.9))
    moving = _added(problem, MOVING, first.spread, flux * math.exp(first.level), halo, patterns)
    contrast = ndimage.gaussian_filter(np.log1p(excess / excess.max(axis=(1, 2), keepdims=True) / _FAINTEST), sigma)
    waves = problem.field.coefficients(torch.from_numpy(contrast)).flatten(1).numpy() / _MOVING_FIELD
    ties = (
        replace(x, amplitude=_MOVING_FIELD, values=waves) if (x.name, x.acts_on) == (EPOCH, FIELD) else x
        for x in moving.ties
    )
    first = replace(first, level=first.level + math.log(1 - flux), ties=(shared, *kept))
    return replace(stack, layers=(first, *others, replace(moving, ties=tuple(ties))))


def _in_wavelength(nodes: Array, wave: float) -> dict[str, Array]:
    """A power law at each place, and smooth bends away from it. All are zero at `wave`."""
    if len(nodes) < 2:
        return {}
    x, patterns = np.log(np.append(nodes, wave) / nodes[0]), {}
    patterns[COLOUR] = x[:, None]
    if (span := x[-2]) > _LEAST_BEND and len(nodes) > 2:
        order = np.arange(1, 1 + min(round(span / _BEND_STEP), len(nodes) - 2))
        patterns[BEND] = np.sin(math.pi * order * x[:, None] / span) / order**1.5
    return {name: pattern[:-1] - pattern[-1] for name, pattern in patterns.items()}


def _in_time(mjds: Array) -> dict[str, Array]:
    """A change of each epoch's own, and slow changes that neighbouring epochs share."""
    if len(mjds) < 2:
        return {}
    order = np.arange(1, 1 + min(_DRIFTS, len(mjds) // 3))
    drift = np.cos(math.pi * order * (mjds[:, None] - mjds[0]) / np.ptp(mjds)) / order
    return {EPOCH: np.eye(len(mjds))} | ({DRIFT: drift} if len(order) else {})


def _across_line(count: int) -> Array:
    """Overlapping bells, so that neighbouring channels are alike."""
    apart = (np.arange(count)[:, None] - np.arange(count)) / max(_LINE_SMOOTHING * count, 0.7)
    bells = np.exp(-0.5 * apart**2) * (abs(apart) < 3)
    return bells / np.linalg.norm(bells, axis=1, keepdims=True)


def redrawn(stack: Stack) -> Stack:
    """With the outlines of the added layers drawn afresh at their latent values."""

    def anew(layer: Layer) -> Layer:
        if layer.kind not in (LINE, MOVING) or layer.outline is None:
            return layer
        latents = next(tie.values[0] for tie in layer.ties if (tie.name, tie.acts_on) == (SHARED, OUTLINE))
        return replace(layer, outline=replace(layer.outline, latents=latents))

    return replace(stack, layers=tuple(map(anew, stack.layers)))
