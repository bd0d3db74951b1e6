"""Fitting stacks to the data. Each minimises chi2 / 2 + |values of the ties|^2 / 2."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...backends.lbfgs import Lbfgs
from ...backends.likelihood import GRADIENT, Tables
from ...physics.planes import blended
from ...torch_state import exact_products, recording
from .layers import FIELD, FLUX, OUTLINE, Stack
from .model import Model, Renderer

_WINDOW, _SETTLED = 10, 0.4  # a run has settled if so many passes lower its cost by less than this
_REACH = 3.0  # the longest step, in sigmas of the prior, for each field
_REMEMBERED = 16_000_000  # numbers of the past steps that L-BFGS keeps for each run
_FEWEST_REMEMBERED = 24
# L-BFGS is quickest when a unit step changes chi2 alike in every direction. So each value is scaled until such a step
# changes by at most this much the logarithm of an image, that of a flux, a place in lambda / 2B, or the visibilities.
_LATENT_STEP, _FLUX_STEP, _PLACE_STEP, _UNKNOWN_STEP = 0.02, 0.03, 0.01, 0.006


def descend(
    model: Model, stacks: Sequence[Stack], loss: Tensor, passes: int, centres: Sequence[Tensor] | None = None
) -> list[Stack]:
    """Where at most `passes` of L-BFGS lead. The stacks may differ in their ties' values alone.

    `loss` is a (rows, points) table, or one for each run. `centres` are the means of the prior, as `Renderer.values`.
    """
    objective = _Objective(model, stacks, loss, centres)
    fields = sum(len(tie.values) for tie in stacks[0].ties if tie.acts_on == FIELD)
    memory = min(passes or 1, max(_REMEMBERED // (2 * objective.start.shape[1]), _FEWEST_REMEMBERED))
    optimiser, costs = Lbfgs(objective.start, _REACH * fields**0.5, memory), list[Tensor]()
    with exact_products(model.device):
        optimiser.begin(objective)
        for number in range(passes):
            costs.append(optimiser.step())
            is_due = not centres and number >= 2 * _WINDOW and number % _WINDOW == 0
            if is_due and (costs[-_WINDOW] - costs[-1]).max() < _SETTLED:
                break
    histories = torch.stack(costs or [optimiser.value], dim=1).cpu().double().numpy()
    return [replace(stack, costs=own) for stack, own in zip(objective.stacks(optimiser.x), histories, strict=True)]


class _Objective:
    """A run's vector holds the values of each tie, and then the shifts of the scene's free values."""

    def __init__(self, model: Model, stacks: Sequence[Stack], loss: Tensor, centres: Sequence[Tensor] | None) -> None:
        self.model, self.stack, put = model, stacks[0], model.put
        self.renderer, self.unknowns = Renderer(model, self.stack), model.unknowns(self.stack)
        self.mix, self.loss = put(self.unknowns.mix[None]), put(loss.view(-1, *loss.shape[-2:]))
        values = self.renderer.values(stacks)
        self.shapes = [part.shape[1:] for part in values]
        self.slopes, self.low, self.high = (
            put(x) for x in (self.unknowns.slopes, self.unknowns.low, self.unknowns.high)
        )
        effect = self.slopes[:, 1:].square().sum(dim=1).mean(dim=1).sqrt() + self.slopes[:, 0].abs().mean(dim=1) / 4
        steps = [*self._steps(values), _UNKNOWN_STEP / effect.clamp(min=1e-9)]
        self.sizes, self.steps = [len(part) for part in steps], torch.cat(steps)
        shifts = self.steps.new_zeros(len(stacks), len(self.unknowns))
        self.start = torch.cat([*(part.flatten(1) for part in values), shifts], dim=1) / self.steps
        self.centres = torch.cat([put(part).flatten(1) for part in centres], dim=1) if centres else 0

    def _steps(self, values: Sequence[Tensor]) -> list[Tensor]:
        problem, found = self.model.problem, []
        lights = self.renderer.light([part[:1] for part in values])
        for layer, light, fixed in zip(self.stack.layers, lights, self.renderer.fixed, strict=True):
            shares = light.flux[0].clamp(max=1)
            for tie in layer.ties:
                effect = (
                    (self.model.put(tie.pattern * tie.amplitude) * shares[:, None]).square().mean(0).sqrt()[:, None]
                )
                if tie.acts_on == FIELD:
                    steps = self.model.put(problem.field.steps.flatten()) / effect.clamp(min=1)
                elif tie.acts_on == OUTLINE:
                    image = light.images[0].flatten(1).mean(dim=0)
                    moments = torch.stack([fixed[1], fixed[1].square()]) @ (image / image.sum())
                    steps = (1 + effect**2 * (moments[1] - moments[0] ** 2).clamp(min=0) / _LATENT_STEP**2).rsqrt()
                else:
                    unit = _FLUX_STEP if tie.acts_on == FLUX else _PLACE_STEP * problem.resolution
                    steps = (1 + (effect / unit) ** 2).rsqrt()
                found.append(steps.expand(tie.values.shape).flatten())
        return found

    def _split(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        *parts, shifts = x.split(self.sizes, dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)], shifts

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with recording():
            leaf = (x * self.steps).requires_grad_()
            (values, shifts), mix = self._split(leaf), self.mix
            if len(self.unknowns):
                mix = mix + torch.tensordot(shifts.clamp(self.low, self.high), self.slopes, 1)
            lights = self.renderer.light(values)
            total = blended(mix, self.model.normalised, self.renderer.sums(lights, self.renderer.visibilities(lights)))
            chi2, slopes, _ = self.model.problem.likelihood(
                "misfit", total.detach().contiguous(), Tables(self.mix, self.loss), GRADIENT
            )
            (gradient,) = torch.autograd.grad(total, leaf, slopes)
        prior = leaf.detach()[:, : sum(self.sizes[:-1])] - self.centres
        gradient[:, : prior.shape[1]] += prior
        return chi2 + 0.5 * torch.linalg.vecdot(prior, prior), gradient.mul_(self.steps)

    def stacks(self, x: Tensor) -> list[Stack]:
        (values, shifts), found = self._split((x * self.steps).cpu().double()), []
        for run, shift in enumerate(shifts):
            ties = [replace(tie, values=part[run].numpy()) for tie, part in zip(self.stack.ties, values, strict=True)]
            scene = self.unknowns.moved(shift).scene if len(shift) else self.stack.scene
            found.append(replace(self.stack.with_ties(ties), scene=scene))
        return found
