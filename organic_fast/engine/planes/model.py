"""From a stack of layers to its images, and to the visibilities that the data would show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ...backends.planes import Entries, PlaneTransform
from ...physics.planes import Axes, ByEpoch, blended
from ...physics.units import MAS
from ..auto.problem import Problem
from ..auto.solution import Solution
from ..auto.unknowns import Unknowns
from .layers import FIELD, FLUX, LINE, OUTLINE, PLACE, Layer, Stack

_BRIGHTEST = 60.0  # the logarithm of a pixel or a flux, beyond which single precision would overflow


@dataclass(frozen=True, eq=False)
class Light:
    """One layer, for a batch of runs."""

    flux: Tensor  # (runs, images)
    images: Tensor  # (runs, images, n, n) of any total, or a knot's (runs, images, 2) shifts


class Model:
    """The planes of one data set on one frame. It keeps the kernels that each layer needs."""

    def __init__(self, problem: Problem, axes: Axes) -> None:
        self.problem, self.axes, likelihood = problem, axes, problem.likelihood
        assert isinstance(problem.data, ByEpoch)
        self.weights, self.device, self.dtype = axes.weights(problem.data), likelihood.device, likelihood.dtype
        self.normalised = self.put(problem.data.sampling.normalised)
        self._entries: dict[bytes, Entries] = {}
        self._transforms: dict[Entries, PlaneTransform] = {}

    def put(self, values: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(values).to(self.device, self.dtype).contiguous()

    @cached_property
    def turning(self) -> Tensor:
        """(samples, 2) the change of phase for a step of one mas east and north."""
        return self.put(-2 * np.pi * MAS * self.problem.data.sampling.uv)

    def entries(self, layer: Layer) -> Entries:
        if (key := layer.spread.tobytes()) not in self._entries:
            weights = sparse.csr_array(layer.spread.T) @ self.weights
            self._entries[key] = Entries(weights.sorted_indices(), self.device, self.dtype)
        return self._entries[key]

    def transform(self, entries: Entries) -> PlaneTransform:
        if entries not in self._transforms:
            self._transforms[entries] = PlaneTransform(self.problem.geometry, entries, self.problem.likelihood.name)
        return self._transforms[entries]

    def unknowns(self, stack: Stack) -> Unknowns:
        outline = stack.layers[0].outline
        assert outline is not None
        return Unknowns(self.problem, Solution(outline, stack.scene, stack.free, 1.0))


class Renderer:
    """Draws stacks that differ only in their ties' values, which it takes as a (runs, count, size) tensor for each."""

    def __init__(self, model: Model, stack: Stack) -> None:
        self.model, self.stack, problem, put = model, stack, model.problem, model.put
        self.basis, self.weights = put(problem.field.basis), put(problem.field.weights)
        self.patterns = [put(tie.pattern * tie.amplitude) for tie in stack.ties]
        self.entries = [model.entries(layer) for layer in stack.layers]
        # The scene gives the flux of all but the lines at `wave0`, in the mean over the epochs.
        reference = model.axes.mean_at(stack.scene.star.wave0)
        self.reference = [put(reference @ layer.spread * (layer.kind != LINE)) for layer in stack.layers]
        self.fixed: list[tuple[Tensor, ...]] = []
        for layer, entries in zip(stack.layers, self.entries, strict=True):
            if layer.outline:
                logarithm, slopes = problem.drawn(layer.outline)
                self.fixed.append((put(logarithm.flatten()), put(slopes.flatten(1)), put(layer.outline.latents)))
            else:
                assert layer.knot is not None
                self.fixed.append((put(problem.knot_visibilities(layer.knot[None])[0].T)[entries.sample],))

    def values(self, stacks: Sequence[Stack]) -> list[Tensor]:
        by_tie = zip(*(stack.ties for stack in stacks), strict=True)
        return [self.model.put(np.stack([tie.values for tie in ties])) for ties in by_tie]

    def light(self, values: Sequence[Tensor]) -> list[Light]:
        given, runs, found = zip(self.patterns, values, strict=True), len(values[0]), []
        for layer, fixed in zip(self.stack.layers, self.fixed, strict=True):
            count, terms = layer.spread.shape[1], [(tie.acts_on, *next(given)) for tie in layer.ties]
            flux = sum((pattern @ x for on, pattern, x in terms if on == FLUX), values[0].new_zeros(runs, count, 1))
            if layer.outline:
                images = self._images(terms, *fixed)
            else:
                images = sum((pattern @ x for on, pattern, x in terms if on == PLACE), flux.new_zeros(runs, count, 2))
            found.append(Light((flux[..., 0] + layer.level).clamp(-_BRIGHTEST / 2, _BRIGHTEST / 2).exp(), images))
        total = sum(each.flux @ weights for each, weights in zip(found, self.reference, strict=True))
        return [
            each if layer.kind == LINE else Light(each.flux / total[:, None], each.images)  # type: ignore[index]
            for layer, each in zip(self.stack.layers, found, strict=True)
        ]

    def _images(
        self, terms: list[tuple[str, Tensor, Tensor]], logarithm: Tensor, slopes: Tensor, latents: Tensor
    ) -> Tensor:
        """Each row of values is drawn once, and the patterns then mix those pictures."""
        waves, nudges = (torch.cat([x for on, _, x in terms if on == wanted], dim=1) for wanted in (FIELD, OUTLINE))
        patterns = torch.cat(
            [pattern for wanted in (FIELD, OUTLINE) for on, pattern, _ in terms if on == wanted], dim=1
        )
        fields = self.basis @ (waves.unflatten(-1, self.weights.shape) * self.weights) @ self.basis.T
        pictures = torch.cat([fields.flatten(2), nudges @ slopes], dim=1)
        logarithms = patterns @ pictures + (logarithm - latents @ slopes)
        logarithms = logarithms - logarithms.detach().amax(dim=2, keepdim=True)
        return logarithms.clamp(min=-_BRIGHTEST).exp().unflatten(-1, (len(self.basis),) * 2)

    def visibilities(self, lights: Sequence[Light]) -> list[Tensor]:
        """(runs, entries, 2) for each layer."""
        found = []
        for layer, light, entries, fixed in zip(self.stack.layers, lights, self.entries, self.fixed, strict=True):
            if layer.outline:
                found.append(self.model.transform(entries)(light.images))
                continue
            phase = (light.images[:, entries.plane] * self.model.turning[entries.sample]).sum(dim=-1)
            (real, imaginary), cos, sin = fixed[0].T, phase.cos(), phase.sin()
            found.append(torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1))
        return found

    def sums(self, lights: Sequence[Light], visibilities: Sequence[Tensor]) -> Tensor:
        parts = zip(self.entries, lights, visibilities, strict=True)
        return torch.stack([entries.sums(light.flux, seen) for entries, light, seen in parts]).sum(dim=0)


def all_visibilities(model: Model, stacks: Sequence[Stack]) -> Tensor:
    """(stacks, 2, samples) of all the light. The stacks may differ in the values of their ties and scenes alone."""
    renderer, mix = Renderer(model, stacks[0]), torch.stack([model.problem.geometry.mix(each.scene) for each in stacks])
    lights = renderer.light(renderer.values(stacks))
    sums = renderer.sums(lights, renderer.visibilities(lights))
    return blended(model.put(mix), model.normalised, sums).cpu().double().mT


def all_residuals(model: Model, stacks: Sequence[Stack]) -> Tensor:
    """(stacks, points) model less data."""
    misfit, seen = model.problem.misfit, torch.complex(*all_visibilities(model, stacks).unbind(1))
    return misfit.residuals(misfit.observables(seen), model.problem.measured)


def visibilities(model: Model, stack: Stack) -> Tensor:
    return all_visibilities(model, [stack])[0]


def residuals(model: Model, stack: Stack) -> np.ndarray:
    return all_residuals(model, [stack])[0].numpy()
