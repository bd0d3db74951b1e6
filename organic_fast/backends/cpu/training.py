"""Training gradients on the C++ kernels, delivered through autograd. Each class names its twin in `training/`."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...prior.networks import Discriminator, Generator
from ...prior.prior import Prior
from ...threads import usable_threads
from ..collapsed import unsuited_networks
from . import kernels, layout
from .layout import floats
from .pool import LARGEST_TEAM, Pool

_SMALLEST = 1e-12  # flux, below which the reported loss stops growing; the gradient is exact


def suits(device: torch.device, generator: Generator, discriminator: Discriminator | None = None) -> bool:
    return device.type == "cpu" and bool(kernels.available()) and not unsuited_networks(Prior(generator, discriminator))


def _arrays(tensors: tuple[Tensor, ...]) -> tuple[layout.Floats, ...]:
    return tuple(map(floats, tensors))


class FusedRegression:
    """The twin of `emulation.plain_regression`."""

    def __init__(self, generator: Generator) -> None:
        module = kernels.load(kernels.choose("auto"))
        self.generator = generator
        self.pool = Pool(lambda: module.Generator(generator.spec, 1))

    def __call__(self, features: Tensor, targets: Tensor, importance: Tensor, own_statistics: Tensor) -> Tensor:
        weights = tuple(layout.generator_weights(self.generator).values())
        values, statistics, wanted = _arrays(weights), layout.statistics(self.generator), floats(targets)
        gradient, flux = floats(features).copy(), np.empty_like(wanted)
        own, shares = own_statistics.tolist(), min(self.pool.threads, len(features))
        totals = [torch.zeros(shares, len(weight)) for weight in weights]

        def work(worker: Any, _: int, share: int) -> None:
            sums, used = tuple(total[share].numpy() for total in totals), np.empty_like(statistics)
            for i in range(share, len(features), shares):
                one = slice(i, i + 1)
                worker.forward(1, values, None if own[i] else statistics, gradient[one], flux[one], used)
                worker.backward(1, values, float(importance[i]) * (flux[one] - wanted[one]), sums, gradient[one])

        self.pool.map(work, shares, teams=False)
        gradients = [torch.from_numpy(gradient), *(total.sum(dim=0) for total in totals)]
        torch.autograd.backward([features, *weights], [g / wanted.size for g in gradients])
        images = torch.from_numpy(flux)
        bright, dark = images.clamp(min=_SMALLEST).log_(), (1 - images).clamp_(min=_SMALLEST).log_()
        return -dark.lerp_(bright, targets).mean(dim=(1, 2))


class _Generate(torch.autograd.Function):
    """The worker keeps the activations, so only its latest forward pass can be differentiated."""

    @staticmethod
    def forward(ctx: Any, worker: Any, flux: Tensor, used: Tensor, features: Tensor, *weights: Tensor) -> Tensor:
        ctx.worker, ctx.threads = worker, min(usable_threads(), LARGEST_TEAM)
        worker.forward(ctx.threads, _arrays(weights), None, floats(features), flux.numpy(), used.numpy())
        ctx.mark_dirty(flux)
        ctx.save_for_backward(flux, features, *weights)
        return flux

    @staticmethod
    def backward(ctx: Any, of_flux: Tensor) -> tuple[Tensor | None, ...]:
        flux, features, *weights = ctx.saved_tensors
        totals, of_features = tuple(map(torch.zeros_like, weights)), torch.empty_like(features)
        of_logits = floats(of_flux * flux * (1 - flux))
        ctx.worker.backward(ctx.threads, _arrays(tuple(weights)), of_logits, _arrays(totals), of_features.numpy())
        return None, None, None, of_features, *totals


class FusedNetworks:
    """The twin of `adversarial.PlainNetworks`, for batches of one size."""

    def __init__(self, generator: Generator, discriminator: Discriminator, batch: int) -> None:
        self.module = kernels.load(kernels.choose("auto"))
        self.generator, self.discriminator = generator, discriminator
        self.worker, self.pool = self.module.Generator(generator.spec, batch), Pool(lambda: None)

    def generate(self, latents: Tensor) -> Tensor:
        generator, spec = self.generator, self.generator.spec
        flux, used = torch.empty(len(latents), spec.npix, spec.npix), torch.empty(2 * sum(spec.widths[1:]))
        weights = layout.generator_weights(generator).values()
        flux = _Generate.apply(self.worker, flux, used, generator.dense(latents), *weights)
        for level, (norm, pair) in enumerate(
            zip(generator.norms, used.split([2 * w for w in spec.widths[1:]]), strict=True), 1
        ):
            assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
            (mean, variance), count = pair.chunk(2), len(latents) * (spec.base << level) ** 2
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        return flux

    def judge(self, flux: Tensor, masks: Tensor, label: float) -> Tensor:
        network, count = self.discriminator, len(flux)
        weights = layout.discriminator_weights(network)
        critic, images, factors = layout.discriminator(network, weights), floats(flux), floats(masks)
        tuned, shares = weights if weights[0].requires_grad else [], min(self.pool.threads, count)
        totals, logits = [weight.new_zeros(shares, *weight.shape) for weight in tuned], torch.empty(count)
        of_flux = torch.zeros_like(flux) if flux.requires_grad else None

        def work(_: None, __: int, share: int) -> None:
            rows = slice(count * share // shares, count * (share + 1) // shares)
            sums = tuple(total[share].numpy() for total in totals) or None
            wanted = None if of_flux is None else of_flux[rows].numpy()
            self.module.judge(critic, images[rows], factors[rows], label, logits[rows].numpy(), sums, wanted)

        self.pool.map(work, shares, teams=False)
        pairs = [(weight, total.sum(dim=0)) for weight, total in zip(tuned, totals, strict=True)]
        if tuned and network.spec.bias:
            pairs.append((network.dense.bias, (logits.sigmoid() - label).sum()[None]))
        if of_flux is not None:
            pairs.append((flux, of_flux))
        torch.autograd.backward([tensor for tensor, _ in pairs], [gradient / count for _, gradient in pairs])
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))
