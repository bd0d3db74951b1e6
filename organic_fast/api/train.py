"""`train`: from a family of models, or the user's images, to a prior."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from ..backends.choice import choose_device
from ..errors import InputError, check_integer, checks_flags
from ..files import PathLike, as_path, refuse_existing, sole_use
from ..io.images import read_planes
from ..io.results import check_free
from ..io.sources import Source
from ..prior.architecture import MAX_WEIGHTS, DiscriminatorSpec, GeneratorSpec
from ..prior.networks import Discriminator, Generator
from ..prior.prior import Prior
from ..prior.sources import FAMILIES
from ..rng import MAX_SEED
from ..torch_state import default_torch_state, seeded, single_precision
from ..training.adversarial import CRITIQUE, Adversarial, AdversarialSettings, Critique, blank_critic
from ..training.emulation import Emulation, blank_emulator
from ..training.examples import Augmentation, BroadExamples, Examples, FamilyExamples, ImageExamples
from ..training.loop import Training
from ..training.phase import Phase
from ..version import __version__

PRIOR_FILE, CHECKPOINT_FILE = "prior.safetensors", "checkpoint.safetensors"
SAMPLES_FILE, LOSSES_FILE = "samples.png", "losses.png"
_MAX_STEPS = 10_000_000
_MAX_MODELS = 100_000  # 1.7 GB
_SHEET = 8  # images in a row of the sample sheet


@default_torch_state()
@single_precision()
@checks_flags
def train(
    source: Source | np.ndarray,
    out: PathLike,
    *,
    emulate: int = 10_000,
    adversarial: int = 0,
    critique: int | None = None,
    start: Prior | PathLike | None = None,
    npix: int | None = None,
    latent: int | None = None,
    widths: Sequence[int] | None = None,
    models: int = 8000,
    batch: int = 32,
    seed: int = 0,
    name: str | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
    overwrite: bool = False,
) -> Prior:
    """Train a prior in the folder `out`, and return it. The same call resumes an interrupted training.

    `source` is "broad", "disc", "pinwheel" or "star"; or FITS images (a cube, folder, glob or list); or an array of
    images in FITS orientation. The phases run in this order, each for the given number of batches: `emulate`
    (regression, in batches of `batch`), `adversarial` (the paper's Algorithm 1) and `critique` (the discriminator
    alone; 1,000 batches by default, or none after Algorithm 1). `start` is a prior to go on from. `models` discs are
    ray-traced. `overwrite` replaces a finished training, but never an unfinished one.
    """
    critique = (0 if adversarial else 1000) if critique is None else critique
    steps = {"emulate": emulate, "adversarial": adversarial, "critique": critique}
    steps = {phase: check_integer(phase, count, 0, _MAX_STEPS) for phase, count in steps.items()}
    if not any(steps.values()):
        raise InputError("There is nothing to train: emulate, adversarial and critique are all zero.")
    if start is None and not (emulate or adversarial):
        raise InputError("A discriminator needs a trained generator. Give start=, or emulate above zero.")
    if start is not None and any(size is not None for size in (npix, latent, widths)):
        raise InputError("start fixes the architecture, so leave out npix, latent and widths.")
    batch, models = check_integer("batch", batch, 2, 4096), check_integer("models", models, 1, _MAX_MODELS)
    where, folder, seed = choose_device(device), as_path(out), check_integer("seed", seed, 0, MAX_SEED)
    check_free(folder, overwrite=True)
    if not overwrite:
        refuse_existing(folder / file for file in (PRIOR_FILE, SAMPLES_FILE, LOSSES_FILE))

    origin = None if start is None else Prior.load(start)
    warm = bool(emulate or origin)
    npix = origin.npix if origin else check_integer("npix", 128 if npix is None else npix, 8, 1024)
    examples = _examples(source, npix, models, seed)
    with seeded(seed):
        generator = (
            copy.deepcopy(origin.generator) if origin else _new_generator(examples, bool(emulate), latent, widths)
        )
        if emulate and examples.latent not in (None, generator.spec.latent):
            raise InputError(f"The {examples.name} family has {examples.latent} parameters, which latent must equal.")
        inherited = copy.deepcopy(origin.discriminator) if origin else None
        discriminator = inherited or _new_discriminator(npix, bool(adversarial), warm)
        discriminator.to(where)
        generator.to(where)
        phases: list[Phase] = [Emulation(generator, examples, emulate, batch, seed, where)] if emulate else []
    if adversarial:
        phases.append(
            Adversarial(generator, discriminator, examples, adversarial, AdversarialSettings(), seed, where, warm)
        )
    if critique:
        phases.append(Critique(generator, discriminator, examples, critique, CRITIQUE, seed, where))
    settings = steps | {"examples": examples.identity, "batch": batch, "seed": seed, "start": origin and origin.digest}

    with sole_use(folder, "training"):
        whole = settings | {"generator": asdict(generator.spec)}
        training = Training([generator, discriminator], phases, whole, folder / CHECKPOINT_FILE, overwrite)
        training.run(progress)
        notes = {"training": [*(origin.notes.get("training", []) if origin else []), settings], "version": __version__}
        made = Prior(generator, discriminator if adversarial or critique else None, str(name or examples.name), notes)
        made.save(folder / PRIOR_FILE, half=True, overwrite=overwrite)
        prior = Prior.load(folder / PRIOR_FILE)
        _draw(prior, examples, training, folder, where, paired=not adversarial)
    return prior


def _examples(source: Source | np.ndarray, npix: int, models: int, seed: int) -> Examples:
    if isinstance(source, np.ndarray):
        return ImageExamples(source, npix, Augmentation())
    if isinstance(source, str) and source in FAMILIES:
        return FamilyExamples(FAMILIES[source], npix, models, seed)
    if isinstance(source, str) and source == BroadExamples.name:
        return BroadExamples(npix)
    return ImageExamples(read_planes(source), npix, Augmentation())


def _new_generator(examples: Examples, emulator: bool, latent: int | None, widths: Sequence[int] | None) -> Generator:
    """The paper's generator for Algorithm 1 from scratch. An emulator is narrower, and so much quicker."""
    if emulator:
        length = examples.latent or examples.encoded_latent
        usual = GeneratorSpec(examples.npix, length, (192, 64, 32, 16), output_kernel=3, bias=True)
    else:
        usual = GeneratorSpec(examples.npix)
    latent = usual.latent if latent is None else check_integer("latent", latent, 1, MAX_WEIGHTS)
    spec = replace(usual, latent=latent, widths=usual.widths if widths is None else tuple(np.ravel(widths).tolist()))
    return blank_emulator(spec) if emulator else Generator(spec)


def _new_discriminator(npix: int, adversarial: bool, warm: bool) -> Discriminator:
    """The paper's for Algorithm 1, and a narrower one for critique alone."""
    spec = DiscriminatorSpec(npix) if adversarial else DiscriminatorSpec(npix, (16, 32, 64))
    return blank_critic(spec) if warm else Discriminator(spec)


def _draw(
    prior: Prior, examples: Examples, training: Training, folder: Path, where: torch.device, paired: bool
) -> None:
    """Models above the generator's images: of the same latent vectors where `paired` and those are known."""
    from ..plots import sample_sheet, save_figure, training_losses

    random = torch.Generator(where).manual_seed(0)
    rows: dict[str, torch.Tensor] = {}
    for row in ("", " (more)"):
        latents, images = examples.draw(_SHEET, random)
        if latents is None or not paired or latents.shape[1] != prior.generator.spec.latent:
            latents = torch.randn(_SHEET, prior.generator.spec.latent, generator=random, device=where)
        rows |= {f"Models{row}": images.cpu(), f"Generator{row}": (prior.generator(latents.cpu()) + 1) / 2}
    sheet = sample_sheet({label: images.flip(-1).numpy() for label, images in rows.items()})
    save_figure(sheet, folder / SAMPLES_FILE, overwrite=True)
    curves = training_losses({label: curve.numpy() for label, curve in training.curves().items()})
    save_figure(curves, folder / LOSSES_FILE, overwrite=True)
