"""The emulator route: the generator learns, by regression, to draw the model that a latent vector describes.

A family knows its latent vectors. For plain images an encoder learns them alongside, as in a variational autoencoder.
Either way they are standard normal, and nearby vectors give similar images, so the latent space can be searched.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backends.cpu.training import FusedRegression, suits
from ..prior.architecture import GeneratorSpec
from ..prior.networks import Generator
from .examples import Batches, Examples
from .muon import Muon
from .phase import Phase, mixed_precision

# Chosen on the disc family. Muon on the transposed convolutions gave 0.7 of Adam's error in the same time.
_DENSE_RATE, _SMALL_RATE, _MUON_RATE, _ENCODER_RATE, _DECAY = 0.03, 0.005, 0.015, 5e-4, 0.01
_WARMUP = 50
# Weights grow in training. The paper's and upstream's recipes have fixed rates, which suit features of this size.
_FINAL_SPREAD = 0.07
_TYPICAL_FILLING = 0.05  # an image's mean over its peak
# One image in this many is normalised by its own statistics, so that the paper's recipe also starts from a true member.
_OWN_STATISTICS = 8


def plain_regression(
    generator: Generator, features: Tensor, targets: Tensor, importance: Tensor, own_statistics: Tensor
) -> Tensor:
    """Each image's binary cross-entropy. Their mean, weighted by `importance`, is back-propagated.

    `own_statistics` is a mask over the batch, on the CPU.
    """
    losses = features.new_zeros(len(features))
    for own in own_statistics.unique().tolist():
        rows = (own_statistics == own).nonzero()[:, 0].to(features.device, non_blocking=True)
        with mixed_precision(features.device):
            logits = generator.logits(features[rows], own)
        losses[rows] = F.binary_cross_entropy_with_logits(logits.float(), targets[rows], reduction="none").mean((1, 2))
    (importance * losses).mean().backward()
    return losses.detach()


@torch.no_grad()
def calibrate_norms(generator: Generator, random: torch.Generator, *, keep_function: bool) -> None:
    """Store the true statistics in each batch norm. With `keep_function`, scales and shifts make up for the change."""

    def measure(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        if keep_function:
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            norm.bias.add_(gain * (mean - norm.running_mean))
            norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean), norm.running_var.copy_(variance)

    hooks = [norm.register_forward_pre_hook(measure) for norm in generator.norms]
    generator.eval()(torch.randn(96, generator.spec.latent, generator=random, device=random.device))
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def rescale(generator: Generator, spread: float) -> None:
    """Give the features this spread, and batch norm scales near 1. The images stay as they were, because leaky ReLU
    passes a factor through and the next batch norm removes it."""
    factor = spread / generator.feature_spread()
    for weight in generator.dense.parameters():
        weight.mul_(factor)
    for norm in generator.norms:
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt() / factor
        norm.running_mean.mul_(factor), norm.running_var.mul_(factor**2)
        norm.weight.copy_(gain * (norm.running_var + norm.eps).sqrt())
        factor = float(norm.weight.square().mean().rsqrt())
        norm.weight.mul_(factor), norm.bias.mul_(factor)
    generator.output.weight.div_(factor)


def blank_emulator(spec: GeneratorSpec) -> Generator:
    """A generator whose features and activations start at the sizes that the rates above suit."""
    generator = Generator(spec)
    for weight, spread in zip(generator.dense.parameters(), (0.1, 0.5), strict=False):
        nn.init.normal_(weight, std=spread)
    calibrate_norms(generator, torch.default_generator, keep_function=False)
    return generator


def _encoder(latent: int) -> nn.Module:
    layers = [layer for a, b in pairwise((1, 16, 32, 64, 64)) for layer in (nn.Conv2d(a, b, 3, 2, 1), nn.SiLU())]
    head = (nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(64 * 64, 256), nn.SiLU(), nn.Linear(256, 2 * latent))
    return nn.Sequential(*layers, *head)


def _dense_encoder(npix: int, latent: int) -> nn.Module:
    """Far quicker than convolutions, but with so many weights that it needs examples which never repeat."""
    shrink = max(1, npix // 64)
    sizes = ((npix // shrink) ** 2, 384, 384, 384)
    layers = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.LayerNorm(b), nn.SiLU())]
    return nn.Sequential(nn.AvgPool2d(shrink), nn.Flatten(), *layers, nn.Linear(sizes[-1], 2 * latent))


class Emulation(Phase):
    name = "emulation"
    losses = ("cross-entropy above its floor",)

    def __init__(
        self, generator: Generator, examples: Examples, steps: int, batch: int, seed: int, device: torch.device
    ) -> None:
        super().__init__(seed, device)
        self.generator, self.steps, self.batches = generator, steps, Batches(examples, batch, self.random)
        self.regress: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] = (
            FusedRegression(generator) if suits(device, generator) else partial(plain_regression, generator)
        )
        if examples.latent is None:
            latent = generator.spec.latent
            encoder = _dense_encoder(examples.npix, latent) if examples.endless else _encoder(latent)
            self.helpers.append(encoder.to(device))
        self.kernels = list(generator.convs.parameters())
        self.matrices = [nn.Parameter(kernel.data.view(len(kernel), -1)) for kernel in self.kernels]  # the same memory
        groups: list[dict[str, Any]] = [
            {"params": generator.dense.parameters(), "rate": _DENSE_RATE, "weight_decay": _DECAY},
            {"params": [w for name, w in generator.named_parameters() if name.startswith(("norms", "output"))]}
            | {"rate": _SMALL_RATE},
            {"params": self.helpers.parameters(), "rate": _ENCODER_RATE},
        ]
        self.optimisers = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-10, weight_decay=0, fused=True),
            Muon([{"params": self.matrices, "rate": _MUON_RATE}], momentum=0.9, weight_decay=_DECAY),
        ]

    def step(self, number: int) -> Tensor:
        generator = self.generator.eval().requires_grad_(True)
        if number == 0 and generator.feature_spread() < 2 * _FINAL_SPREAD:
            rescale(generator, 1)  # a finished prior, on which the rates above would be too large
        # Batch norm stays frozen, which spares the batch's noise. Its statistics follow the weights now and then.
        if number % 1000 == 0 or number in (30, 100, 300):
            calibrate_norms(generator, self.random(number), keep_function=True)

        latents, images = self.batches[number]
        generator.zero_grad()
        self.helpers.zero_grad()
        if latents is None:
            with mixed_precision(self.device):
                encoded = self.helpers[0](images.sqrt()[:, None].to(memory_format=torch.channels_last))
            mean, log_spread = encoded.float().chunk(2, dim=1)
            noise = torch.randn(mean.shape, generator=self.random(number), device=self.device)
            latents = mean + (log_spread - 1).exp() * noise
            divergence = (mean**2 + (2 * log_spread - 2).exp() - 2 * log_spread).sum() / 2  # from N(0, 1), + a constant
            (self.batches.examples.divergence_weight * divergence / images.numel()).backward(retain_graph=True)
        own = torch.arange(len(images)) % _OWN_STATISTICS == _OWN_STATISTICS - 1
        # A thin ring has few bright pixels, and would count for little beside a broad source.
        importance = (_TYPICAL_FILLING / images.mean(dim=(1, 2))) ** 0.75
        losses = self.regress(generator.dense(latents), images, importance, own)

        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.reshape(matrix.shape)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["rate"] * min((number + 1) / _WARMUP, 1 - number / self.steps)
            optimiser.step()
        if number == self.steps - 1:
            calibrate_norms(generator, self.random(self.steps), keep_function=True)
            rescale(generator, _FINAL_SPREAD)
        inside = images.clamp(1e-12, 1 - 1e-7)
        floors = -torch.lerp((1 - inside).log(), inside.log(), inside).mean(dim=(1, 2))  # each image's least loss
        return (importance * (losses - floors)).mean()[None]
