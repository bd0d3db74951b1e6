"""Adversarial training by upstream's calendar: epochs, and the models and plots that some of them leave."""

import copy
import math
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import torch

from ..plots import sample_sheet, save_figure, training_losses
from ..prior.prior import Network, Prior, with_weights
from ..training.adversarial import Adversarial, AdversarialSettings
from ..training.examples import ImageExamples
from ..training.loop import Training
from ..training.phase import Phase
from ..version import __version__
from .networks import untrained, write_model

FINAL = "finalModel.h5"
CHECKPOINT = "unfinished_training.safetensors"
_SHEET = 8  # images in a row


def epoch_name(epoch: int) -> str:
    return f"{epoch}thEpoch.h5"


class Epochs:
    """A training of copies of the networks of `start`. One that was interrupted in `folder` is taken up again."""

    def __init__(
        self,
        start: Prior,
        examples: ImageExamples,
        count: int,
        adversarial: AdversarialSettings,
        seed: int,
        device: torch.device,
        folder: Path,
    ) -> None:
        critic = start.discriminator or untrained(start.npix, 1, seed).discriminator
        assert critic is not None
        self.generator, self.discriminator = copy.deepcopy(start.generator).to(device), copy.deepcopy(critic).to(device)
        self.examples, self.folder, self.batches = examples, folder, math.ceil(len(examples) / adversarial.batch)
        steps = count * self.batches
        settings = {"adversarial": steps, "examples": examples.identity, "seed": seed, "start": start.digest}
        settings |= asdict(adversarial)
        self.notes = {"training": [*start.notes.get("training", []), settings], "version": __version__}
        self.phase = Adversarial(self.generator, self.discriminator, examples, steps, adversarial, seed, device)
        self.training = Training([self.generator, self.discriminator], [self.phase], settings, folder / CHECKPOINT)

    @property
    def resumed(self) -> bool:
        return self.training.done > 0

    def run(self, plot_every: int, save_at: Collection[int], progress: bool) -> Prior:
        def after_step(_: Phase, step: int) -> None:
            epoch, batch = divmod(step, self.batches)
            if batch == self.batches - 1 and epoch % plot_every == 0:
                self._plot_samples(epoch)
            if batch == self.batches - 1 and epoch in save_at:
                write_model(self._snapshot(), self.folder, epoch_name(epoch))

        self.training.run(progress, after_step)
        write_model(prior := self._snapshot(), self.folder, FINAL)
        curves = {label: curve.numpy() for label, curve in self.training.curves().items()}
        save_figure(training_losses(curves), self.folder / "loss_evolution.png", overwrite=True)
        (self.folder / CHECKPOINT).unlink()
        return prior

    def _snapshot(self) -> Prior:
        return Prior(_frozen(self.generator), _frozen(self.discriminator), self.examples.name, self.notes)

    @torch.no_grad()
    def _plot_samples(self, epoch: int) -> None:
        random = torch.Generator(self.phase.device).manual_seed(0)  # the same vectors at each epoch
        latents = torch.randn(2, _SHEET, self.generator.spec.latent, generator=random, device=random.device)
        rows = {"Training images": self.examples.draw(_SHEET, random)[1]}
        for label, row in zip(("Generator", "Generator (more)"), latents, strict=True):
            rows[label] = (self.generator.eval()(row) + 1) / 2
        sheet = sample_sheet({label: images.flip(-1).cpu().numpy() for label, images in rows.items()})
        save_figure(sheet, self.folder / f"cgan_generated_image_ep{epoch}.png", overwrite=True)


def _frozen(network: Network) -> Network:
    """A copy on the CPU. Keras files have no count of batches; without it, either file gives the same digest."""
    weights = {
        name: weight.cpu().clone() if weight.is_floating_point() else torch.tensor(0)
        for name, weight in network.state_dict().items()
    }
    with torch.device("meta"):
        blank = type(network)(network.spec)
    return with_weights(blank, weights)
