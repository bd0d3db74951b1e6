"""The paper's Algorithm 1, and a discriminator's training against a finished emulator."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.cpu.training import FusedNetworks, suits
from ..errors import check_integer, check_number, check_positive
from ..prior.architecture import DiscriminatorSpec
from ..prior.networks import Discriminator, Generator
from ..prior.sources.family import unit_peak
from .examples import Batches, Examples
from .phase import Phase, mixed_precision

# A trained generator gets this share of the rate. At the full rate it outruns the discriminator, and its images decay.
_WARM_SHARE = 0.1


@dataclass(frozen=True)
class AdversarialSettings:
    """The settings of adversarial training. The defaults are the paper's."""

    batch: int = 50
    rate: float = 2e-4
    beta1: float = 0.5
    amsgrad: bool = False
    real_label: float = 0.9  # below 1 is one-sided label smoothing
    background_chance: float = 0.25  # of a flat background, up to a tenth of the peak, on a real image
    discriminator_steps: int = 1  # for each of the generator's

    def __post_init__(self) -> None:
        check_integer("batch", self.batch, 2, 10_000)
        check_positive("rate", self.rate)
        check_number("beta1", self.beta1, 0, 0.9999)
        check_number("real_label", self.real_label, 0.5, 1)
        check_number("background_chance", self.background_chance, 0, 1)
        check_integer("discriminator_steps", self.discriminator_steps, 1, 1000)


def add_background(images: Tensor, chance: float, random: torch.Generator) -> Tensor:
    """Images with a peak of 1 keep it."""
    chosen, level = torch.rand(2, len(images), 1, 1, generator=random, device=random.device)
    background = (chosen < chance) * 0.1 * level
    return (images + background) / (1 + background)


@dataclass
class PlainNetworks:
    """The two networks in plain PyTorch. Images hold flux, from 0 to 1."""

    generator: Generator
    discriminator: Discriminator

    def generate(self, latents: Tensor) -> Tensor:
        """Batch norm takes the batch's statistics, and its stored ones follow them."""
        with mixed_precision(latents.device):
            logits = self.generator.train().logits(self.generator.dense(latents))
        return logits.float().sigmoid()

    def judge(self, flux: Tensor, masks: Tensor, label: float) -> Tensor:
        """The discriminator's mean cross-entropy against `label`, which is also back-propagated."""
        with mixed_precision(flux.device):
            logits = self.discriminator(2 * flux - 1, masks).float()
        loss = F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))
        loss.backward()
        return loss.detach()


class Adversarial(Phase):
    name = "adversarial"
    losses: tuple[str, ...] = ("discriminator", "generator")

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        examples: Examples,
        steps: int,
        settings: AdversarialSettings,
        seed: int,
        device: torch.device,
        warm: bool = False,
    ) -> None:
        super().__init__(seed, device)
        self.generator, self.discriminator, self.steps, self.settings = generator, discriminator, steps, settings
        self.batches = Batches(examples, settings.batch, self.random)
        self.networks: PlainNetworks | FusedNetworks = (
            FusedNetworks(generator, discriminator, settings.batch)
            if suits(device, generator, discriminator)
            else PlainNetworks(generator, discriminator)
        )
        rates = settings.rate, settings.rate * (_WARM_SHARE if warm else 1)
        self.optimisers = [
            torch.optim.Adam(
                net.parameters(), rate, (settings.beta1, 0.999), 1e-7, amsgrad=settings.amsgrad, fused=True
            )
            for net, rate in zip((discriminator, generator), rates, strict=True)
        ]

    def _latents(self, random: torch.Generator) -> Tensor:
        return torch.randn(self.settings.batch, self.generator.spec.latent, generator=random, device=self.device)

    def _judge(self, flux: Tensor, label: float, random: torch.Generator) -> Tensor:
        uniform = torch.rand(len(flux), sum(self.discriminator.spec.widths), generator=random, device=self.device)
        return self.networks.judge(flux, self.discriminator.masks(uniform), label)

    def _reals_and_fakes(self, number: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        reals = add_background(self.batches[number][1], self.settings.background_chance, random)
        return reals, self.networks.generate(self._latents(random))

    def _discriminator_step(self, number: int, random: torch.Generator) -> Tensor:
        """Adam does not see that the gradient is that of the two losses' sum, twice their mean's."""
        self.discriminator.requires_grad_(True).zero_grad()
        with torch.no_grad():
            reals, fakes = self._reals_and_fakes(number, random)
        loss = (self._judge(fakes, 0, random) + self._judge(reals, self.settings.real_label, random)) / 2
        self.optimisers[0].step()
        return loss

    def step(self, number: int) -> Tensor:
        random, turns = self.random(number), self.settings.discriminator_steps
        judged = [self._discriminator_step(number * turns + turn, random) for turn in range(turns)][-1]
        self.discriminator.requires_grad_(False)
        self.generator.requires_grad_(True).zero_grad()
        loss = self._judge(self.networks.generate(self._latents(random)), 1, random)
        self.optimisers[1].step()
        return torch.stack([judged, loss])


CRITIQUE = AdversarialSettings(batch=16, rate=1e-3, beta1=0.9)


@torch.no_grad()
def blank_critic(spec: DiscriminatorSpec) -> Discriminator:
    """Its first filters see texture alone. From the usual start, it stays at chance against a trained generator."""
    critic = Discriminator(spec)
    filters = next(critic.parameters())
    filters.sub_(filters.mean(dim=(2, 3), keepdim=True)).mul_(20)
    return critic


class Critique(Adversarial):
    """Only the discriminator learns. Its fakes come from disturbed features, as a fine-tuned generator's images do.

    An emulator's images are close to the models, so each fake is paired with its own model, and both get one random
    peak. That leaves the disturbance as the only difference between them.
    """

    name = "critique"
    losses = ("discriminator",)

    def _reals_and_fakes(self, number: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        latents, reals = self.batches[number]
        if latents is None or latents.shape[1] != self.generator.spec.latent:
            latents = self._latents(random)
        features = self.generator.eval().dense(latents)
        strength, peak = torch.rand(2, len(reals), 1, generator=random, device=self.device)
        features += strength * features.std() * torch.randn(features.shape, generator=random, device=self.device)
        with mixed_precision(self.device):
            logits = self.generator.logits(features)
        height = (1 + peak[..., None]) / 2
        return height * reals, height * unit_peak(logits.float().sigmoid())

    def step(self, number: int) -> Tensor:
        for group in self.optimisers[0].param_groups:
            group["lr"] = self.settings.rate * min(1, (number + 1) / 20, 2 * (1 - number / self.steps))
        return self._discriminator_step(number, self.random(number))[None]
