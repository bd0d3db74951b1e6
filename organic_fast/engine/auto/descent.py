"""Fitting solutions to the data, several at once. Each minimises

chi2 / 2 + |field coefficients|^2 / 2 + |latent values|^2 / 2
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...backends.likelihood import BOTH_GRADIENTS, GRADIENT, Tables
from .lbfgs import Lbfgs
from .problem import Problem, mixed
from .solution import Solution
from .unknowns import Unknowns

_CHUNK = 24  # passes after which the mix table is worked out afresh
_WINDOW, _SETTLED = 10, 0.4  # a run has settled if so many passes lower its cost by less than this
_REACH = 3.0  # the longest step, in sigmas of the prior
# L-BFGS is quickest when no direction is much stiffer than the field's own. For each unit of the field's amplitude, a
# unit step changes the logarithm of the image, or else the visibilities, by at most this much in root mean square.
_LATENT_STEP, _UNKNOWN_STEP = 0.02, 0.006
_BRIGHTEST = 60.0  # the logarithm of a pixel, beyond which single precision would overflow


@dataclass(frozen=True, eq=False)
class Centres:
    """The means of the prior, which are zero except in a draw from the posterior."""

    waves: Tensor  # (runs, waves, waves)
    latents: Sequence[Tensor]


def descend(
    problem: Problem, solutions: Sequence[Solution], loss: Tensor, passes: int, centres: Centres | None = None
) -> list[Solution]:
    """Where at most `passes` of L-BFGS lead.

    `loss` is a (rows, points) table, or one for each run. Except for draws, the fit ends once all have settled.
    """
    batch = _Batch(problem, solutions, loss, centres)
    optimiser, costs = Lbfgs(batch.start, _REACH, passes), list[Tensor]()
    for number in range(passes):
        if number == 0 or (batch.unknown_count and number % _CHUNK == 0):
            batch.take(optimiser.x) if number else None
            batch.linearise()
            optimiser.begin(batch)
        costs.append(optimiser.step())
        if (
            not centres
            and number >= 2 * _WINDOW
            and number % _WINDOW == 0
            and (costs[-_WINDOW] - costs[-1]).max() < _SETTLED
        ):
            break
    if not costs:
        return batch.solutions
    batch.take(optimiser.x)
    histories = torch.stack(costs, dim=1).cpu().double().numpy()
    return [replace(solution, costs=own) for solution, own in zip(batch.solutions, histories, strict=True)]


class _Batch:
    """A run's vector holds the field's coefficients, the nudges, and the shifts of the unknowns."""

    def __init__(self, problem: Problem, solutions: Sequence[Solution], loss: Tensor, centres: Centres | None) -> None:
        self.problem, self.solutions, field = problem, list(solutions), problem.field
        self.amplitudes = torch.tensor([s.amplitude for s in solutions], dtype=torch.float64)
        self.loss, self.basis = self._put(loss.view(-1, *loss.shape[-2:])), self._put(field.basis)
        self.weights = self._put(field.weights * field.steps * self.amplitudes[:, None, None])
        self.unknown_count = max(len(s.free) + s.knots.size for s in solutions)

        logarithms, slopes = zip(*(problem.drawn(s.outline) for s in solutions), strict=True)
        images = torch.stack([problem.image(s) for s in solutions])
        self.seen = problem.transform(images) if self.unknown_count else None
        modes, shares = pad_sequence([part.flatten(1) for part in slopes], batch_first=True), images.flatten(1).float()
        spread = (modes.square() @ shares[..., None] - (modes @ shares[..., None]) ** 2)[..., 0].clamp(min=0).sqrt()
        self.scales = (1 + (spread / (_LATENT_STEP * self.amplitudes[:, None])) ** 2).rsqrt()
        self.modes, self.logarithms = self._put(modes), self._put(torch.stack(logarithms))
        reaches = torch.tensor([[problem.bodies[s.outline.kind].linear_reach] for s in solutions])
        limits = (reaches / (modes.abs() * (shares > 0.01 * shares.amax(1, True))[:, None]).amax(dim=2)).clamp(max=1e3)
        self.limits, self.rates = self._put(limits), self._put(self.scales / limits)

        def padded(rows: Sequence[np.ndarray | Tensor]) -> Tensor:
            return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)

        anchors, flat = padded([s.outline.latents for s in solutions]), np.zeros((field.waves,) * 2)
        waves = padded([(flat if s.waves is None else s.waves).ravel() / s.amplitude for s in solutions])
        nudges, shifts = (
            padded([s.latents for s in solutions]) - anchors,
            waves.new_zeros(len(waves), self.unknown_count),
        )
        self.sizes = [part.shape[1] for part in (waves, nudges, shifts)]
        self.start = self._put(
            torch.cat(
                [
                    waves / field.steps.flatten(),
                    (nudges / limits).clamp(-0.99, 0.99).atanh() * limits / self.scales,
                    shifts,
                ],
                dim=1,
            )
        )
        # The prior's term is half the square of `x * stretch + bias`, and of the nudged latent values less their means.
        means = (centres.waves.flatten(1), padded(centres.latents)) if centres else (0 * waves, 0 * anchors)
        self.stretch = self._put(torch.cat([field.steps.flatten().expand_as(waves), 0 * nudges, shifts], dim=1))
        self.bias, self.offsets = (
            self._put(torch.cat([-means[0], 0 * nudges, shifts], dim=1)),
            self._put(anchors - means[1]),
        )

    def _put(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.problem.likelihood.device, self.problem.likelihood.dtype).contiguous()

    def linearise(self) -> None:
        self.unknowns = [Unknowns(self.problem, s) for s in self.solutions]
        self.mix = self._put(torch.stack([each.mix for each in self.unknowns]))
        if self.seen is None:
            return
        slopes = pad_sequence([each.slopes for each in self.unknowns], batch_first=True)
        effect = mixed(self.seen[:, None], slopes).square().sum(dim=2).mean(dim=2).sqrt()
        self.steps = _UNKNOWN_STEP * self.amplitudes[:, None] / effect.clamp(min=1e-9)
        self.slopes = self._put(slopes.flatten(2) * self.steps[..., None])
        self.low, self.high = (
            self._put(pad_sequence([getattr(each, end) for each in self.unknowns], batch_first=True) / self.steps)
            for end in ("low", "high")
        )

    def take(self, x: Tensor) -> None:
        """Make solutions of `x`, whose shifts then start again from zero."""
        (waves, nudges, shifts), steps = x.cpu().double().split(self.sizes, dim=1), self.problem.field.steps
        nudges = (nudges * self.rates.cpu()).tanh() * self.limits.cpu()
        for run, each in enumerate(self.unknowns):
            moved = each.moved((shifts[run] * self.steps[run])[: len(each)]) if len(each) else each.solution
            self.solutions[run] = replace(
                moved,
                waves=(waves[run].view_as(steps) * steps).numpy() * moved.amplitude,
                nudges=nudges[run].numpy()[: len(moved.outline.latents)],
            )
        x[:, sum(self.sizes[:2]) :] = 0

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        waves, nudges, shifts = x.split(self.sizes, dim=1)
        bent = (nudges * self.rates).tanh_()
        nudges = bent * self.limits
        rows = self.basis @ (waves.view_as(self.weights) * self.weights)
        logarithm = torch.addmm(self.logarithms.flatten(0, 1), rows.flatten(0, 1), self.basis.T)
        logarithm = logarithm.view(len(x), 1, -1).baddbmm_(nudges[:, None], self.modes)
        images, mix = logarithm.clamp_(-_BRIGHTEST, _BRIGHTEST).exp_().view_as(self.logarithms), self.mix
        if self.unknown_count:
            within = shifts.clamp(self.low, self.high)
            mix = torch.baddbmm(mix.flatten(1)[:, None], within[:, None], self.slopes).view_as(mix)
        wanted = BOTH_GRADIENTS if self.unknown_count else GRADIENT
        chi2, of_images, of_mix = self.problem.likelihood("fdata", images, Tables(mix, self.loss), wanted)

        of_logarithm, prior = of_images.mul_(images), torch.addcmul(self.bias, x, self.stretch)
        gradient = prior * self.stretch
        of_waves, of_nudges, of_shifts = gradient.split(self.sizes, dim=1)
        of_waves.view_as(self.weights).addcmul_(self.basis.T @ (of_logarithm @ self.basis), self.weights)
        latents = nudges + self.offsets
        pull = torch.baddbmm(latents[:, None], of_logarithm.flatten(1)[:, None], self.modes.mT)[:, 0]
        of_nudges += pull * self.rates * (self.limits - nudges * bent)
        if self.unknown_count:
            slope = torch.bmm(of_mix.flatten(1)[:, None], self.slopes.mT)[:, 0]
            # A value on a limit feels no pull beyond it.
            of_shifts += slope * torch.where(slope > 0, shifts > self.low, shifts < self.high)
        return chi2 + 0.5 * (torch.linalg.vecdot(prior, prior) + torch.linalg.vecdot(latents, latents)), gradient
