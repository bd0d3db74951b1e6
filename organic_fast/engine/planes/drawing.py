"""From a stack to its planes, and how those fit the data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...backends.planes import CubeModel
from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.planes import Axes
from ...physics.scene import Scene
from ...physics.units import Array
from ..auto.drawing import reach, with_knots_drawn
from ..auto.laplace import chi2_under
from ..auto.problem import Problem
from ..auto.solution import EAST, FLUX, NORTH
from .layers import Stack
from .model import Light, Model, Renderer

_DIVISIONS, _MOST_NPIX, _MOST_PIXELS = (1, 2, 3, 4, 6, 8), 768, 20_000_000  # the last is of all the planes
_COST = 0.02, 10.0  # the rise in chi2 that drawing the knots may cause: as a share, or else in all


def drawn(model: Model, stack: Stack, frame: Frame) -> np.ndarray:
    """(epochs, wavelengths, n, n), each plane summing to its gain."""
    return next(all_drawn(model, [stack], frame))


def all_drawn(model: Model, stacks: Sequence[Stack], frame: Frame) -> Iterator[np.ndarray]:
    """The same for stacks that differ in their ties' values alone, with one trip to the device."""
    renderer = Renderer(model, stacks[0])
    lights = [Light(each.flux.cpu(), each.images.cpu()) for each in renderer.light(renderer.values(stacks))]
    return (_planes(model, stack, lights, run, frame) for run, stack in enumerate(stacks))


def _planes(model: Model, stack: Stack, lights: Sequence[Light], run: int, frame: Frame) -> np.ndarray:
    problem = model.problem
    smooth, knots = np.zeros((len(model.axes), problem.frame.npix**2)), np.empty((len(model.axes), 0, 4))
    for layer, light in zip(stack.layers, lights, strict=True):
        images, weights = light.images[run].double().numpy(), layer.spread * light.flux[run].numpy()
        if layer.knot is None:
            smooth += weights @ (images / images.sum(axis=(1, 2), keepdims=True)).reshape(len(images), -1)
        else:
            own = np.tile(layer.knot, (len(smooth), 1))
            own[:, FLUX], own[:, [EAST, NORTH]] = weights.sum(axis=1), own[:, [EAST, NORTH]] + layer.spread @ images
            knots = np.concatenate([knots, own[:, None]], axis=1)
    gains = smooth.sum(axis=1) + knots[..., FLUX].sum(axis=1)
    planes = np.empty((len(gains), frame.npix, frame.npix), np.float32)
    for plane, gain, image, own in zip(planes, gains, smooth, knots, strict=True):
        plane[:] = gain * with_knots_drawn(problem, image.reshape(problem.frame.npix, -1), own / [gain, 1, 1, 1], frame)
    return planes.reshape(*model.axes.shape, frame.npix, frame.npix)


def observables(problem: Problem, axes: Axes, planes: np.ndarray, scene: Scene) -> torch.Tensor:
    """(points,) for planes on the problem's frame."""
    likelihood = problem.likelihood
    cube = CubeModel(problem.geometry, axes, likelihood.name, likelihood.device, likelihood.dtype)
    images = torch.from_numpy(planes).to(likelihood.device, likelihood.dtype).flatten(0, 1)[None]
    seen = cube(images, images.sum(dim=(2, 3)), problem.geometry.mix(scene).to(images))[0]
    return problem.misfit.observables(torch.complex(*seen.cpu().double().T))


def chi2_of(problem: Problem, bars: Bars, model: torch.Tensor) -> float:
    return chi2_under(bars, problem.data, problem.misfit.residuals(model, problem.measured))


def choose_frame(model: Model, stack: Stack, bars: Bars) -> Frame:
    """The coarsest pixels that hold the knots and still fit the data. Pixels that the user gave are kept."""
    problem, frame = model.problem, model.problem.frame
    knots: Array = np.array([layer.knot for layer in stack.layers if layer.knot is not None])
    if not len(knots) or problem.settings.ps or problem.settings.npix:
        return frame
    width = max(frame.width, 2 * (reach(knots).max() + 3 * problem.resolution))
    frames = [Frame(16 * math.ceil(width * n / frame.ps / 16 - 1e-6), frame.ps / n) for n in _DIVISIONS]
    most, least = min(_MOST_NPIX, math.isqrt(_MOST_PIXELS // len(model.axes))), 2 * (stack.costs[-1] - stack.cost)
    for frame in (each for each in frames if each.npix <= max(most, frames[0].npix)):
        seen = observables(replace(problem, frame=frame), model.axes, drawn(model, stack, frame), stack.scene)
        if chi2_of(problem, bars, seen) < least + max(_COST[0] * least, _COST[1]):
            break
    return frame
