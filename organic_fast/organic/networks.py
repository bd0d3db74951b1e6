"""Upstream's networks before training, and their files after it."""

from pathlib import Path

from ..errors import check_integer
from ..prior.architecture import DiscriminatorSpec, GeneratorSpec
from ..prior.keras import export_keras
from ..prior.networks import Discriminator, Generator
from ..prior.prior import Prior
from ..torch_state import seeded


def untrained(npix: int, latent: int, seed: int) -> Prior:
    npix, latent = check_integer("npix", npix, 8, 1024), check_integer("noiselength", latent, 1, 100_000)
    with seeded(seed):
        generator = Generator(GeneratorSpec(npix, latent, (256, npix, 64, 32), slope=0.25, output_kernel=2))
        discriminator = Discriminator(DiscriminatorSpec(npix, (npix // 4, npix // 2, npix), dropout=0.5, bias=False))
    return Prior(generator.eval().requires_grad_(False), discriminator.eval().requires_grad_(False), "untrained")


def model_files(folder: Path, name: str) -> tuple[Path, Path, Path]:
    """Upstream's two files, and our own."""
    ours = f"prior{name.removesuffix('.h5')}.safetensors"
    return folder / f"generator{name}", folder / f"discriminator{name}", folder / ours


def write_model(prior: Prior, folder: Path, name: str) -> None:
    """Replace the `model_files`. Whether that is allowed is for the caller to check, ahead of training."""
    generator, discriminator, ours = model_files(folder, name)
    prior.save(ours, overwrite=True)
    export_keras(prior.generator, generator, overwrite=True)
    if prior.discriminator is None:
        discriminator.unlink(missing_ok=True)  # it belonged to another generator
    else:
        export_keras(prior.discriminator, discriminator, overwrite=True)
