import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.numpy import load_file

import organic_fast as of
from organic_fast.cli import main
from organic_fast.io.images import write_image
from organic_fast.physics.units import sky_offsets
from organic_fast.prior.sources import FAMILIES
from organic_fast.training import adversarial, emulation, loop
from organic_fast.training.examples import Augmentation, BroadExamples, ImageExamples

SMALL = {"npix": 32, "widths": (32, 16, 16), "batch": 8, "progress": False, "device": "cpu"}


def rings(npix=16):
    east, north = sky_offsets(npix, 16 / npix)
    return np.array(
        [np.exp(-((np.hypot(east, north[:, None]) - radius) ** 2) / 1.5) for radius in np.linspace(3.5, 5, 16)]
    )


def closeness(prior, models):
    """The median NCC between a random image and the model nearest to it."""
    latents = torch.randn(32, prior.generator.spec.latent, generator=torch.Generator().manual_seed(0))
    images = (prior.generator(latents) + 1).flip(-1).numpy()
    return np.median([max(of.ncc(image, model) for model in models) for image in images])


def test_adversarial_training_learns_a_small_problem(tmp_path):
    options = SMALL | {"npix": 16, "latent": 8, "emulate": 0}
    before = of.train(rings(), tmp_path / "before", adversarial=1, **options)
    after = of.train(rings(), tmp_path / "after", adversarial=300, **options)
    assert closeness(before, rings()) < 0.3
    assert closeness(after, rings()) > 0.85


def test_an_emulator_learns_a_family(tmp_path):
    prior = of.train("star", tmp_path, emulate=200, critique=2, **SMALL)
    latents = FAMILIES["star"].draw(16, torch.Generator().manual_seed(1))
    pairs = zip(prior.generator(latents) + 1, FAMILIES["star"].render(latents, 32), strict=True)
    assert np.median([of.ncc(*pair) for pair in pairs]) > 0.95
    assert {path.name for path in tmp_path.glob("*.*")} >= {"prior.safetensors", "samples.png", "losses.png"}


def test_the_broad_family_trains_by_name_and_repeats_with_its_seed(tmp_path):
    arguments = ["--npix", "32", "--widths", "32", "16", "16", "--batch", "8", "--critique", "2", "--device", "cpu"]
    assert main(["train", "broad", "--out", str(tmp_path), "--emulate", "100", *arguments]) == 0
    prior, losses = of.Prior.load(tmp_path / "prior.safetensors"), load_file(tmp_path / "checkpoint.safetensors")
    assert (prior.name, prior.generator.spec.latent) == ("broad", 48)
    assert losses["losses/emulation"][-20:].mean() < 0.1 * losses["losses/emulation"][0]
    first, again, other = (BroadExamples(32).draw(3, torch.Generator().manual_seed(seed))[1] for seed in (0, 0, 1))
    assert first.equal(again) and not first.equal(other)


def test_an_emulator_learns_plain_images_from_a_fits_cube(tmp_path):
    write_image(rings(48), 1.0, cube := tmp_path / "my models.fits")
    arguments = ["--npix", "32", "--widths", "32", "16", "16", "--latent", "4", "--batch", "8", "--critique", "0"]
    assert main(["train", str(cube), "--out", str(tmp_path), "--emulate", "200", *arguments]) == 0
    assert closeness(of.Prior.load(tmp_path / "prior.safetensors"), rings(32)) > 0.95


@pytest.mark.parametrize("file", ["mcfost_RT.fits.gz", "boo2_RADMC3D_model.fits"])
def test_radiative_transfer_files_train_as_they_are(shared, tmp_path, file):
    prior = of.train(shared / "models" / file, tmp_path, emulate=3, adversarial=1, **SMALL)
    assert prior.notes["training"][0]["examples"].startswith(("3 images", "8 images"))


@pytest.mark.parametrize("phase", [emulation.Emulation, adversarial.Adversarial])
def test_a_resumed_training_equals_an_unbroken_one(tmp_path, monkeypatch, phase):
    options = SMALL | {"emulate": 6, "adversarial": 4, "latent": 4}
    unbroken, step = of.train(rings(), tmp_path / "unbroken", **options), phase.step

    def interrupted(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return step(self, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(phase, "step", interrupted)
        of.train(rings(), tmp_path / "broken", **options)
    with pytest.raises(of.InputError, match="seed = 0, not 1"):
        of.train(rings(), tmp_path / "broken", seed=1, **options)
    with FileLock(tmp_path / "broken" / ".lock"), pytest.raises(of.InputError, match="Another process"):
        of.train(rings(), tmp_path / "broken", **options)
    assert of.train(rings(), tmp_path / "broken", **options).digest == unbroken.digest
    with pytest.raises(of.InputError, match="already exists"):
        of.train(rings(), tmp_path / "broken", **options)


TINY = {"npix": 16, "widths": (16, 16), "batch": 2, "emulate": 2, "adversarial": 1, "critique": 1, "device": "cpu"}


def test_overwrite_replaces_a_finished_training(tmp_path):
    first = of.train("star", tmp_path, **TINY)
    assert of.train("star", tmp_path, overwrite=True, **TINY | {"emulate": 3}).digest != first.digest
    with pytest.raises(of.InputError, match="is a file"):
        of.train("star", tmp_path / "prior.safetensors", **TINY)


def test_threads_modes_and_numpy_numbers_change_no_weight(tmp_path):
    def train(name, **changes):
        return of.train("star", tmp_path / str(name), **TINY | changes).digest

    with ThreadPoolExecutor(3) as pool:
        digests = set(pool.map(train, range(3)))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            digests.add(train("modes", emulate=np.int64(2), seed=np.int64(0), widths=np.array([16, 16])))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert digests == {train("plain")}


def test_a_format_1_checkpoint_resumes(tmp_path):
    """It holds 2 of 3 batches of Algorithm 1."""
    shutil.copytree(Path(__file__).parent / "format1", tmp_path, dirs_exist_ok=True)
    before = load_file(tmp_path / "checkpoint.safetensors")
    images = np.arange(128.0).reshape(2, 8, 8)
    of.train(images, tmp_path, emulate=0, adversarial=3, start=tmp_path / "start.safetensors", device="cpu")
    after = load_file(tmp_path / "checkpoint.safetensors")
    assert np.array_equal(after["losses/adversarial"][:2], before["losses/adversarial"][:2])
    assert after["losses/adversarial"][2].all() and not before["losses/adversarial"][2].any()


def test_images_turn_about_the_origin_and_keep_their_handedness():
    plane = np.zeros((32, 32))
    plane[16, 15], plane[16, 5] = 1, 0.5  # the origin, and 10 pixels east of it
    random = torch.Generator().manual_seed(0)
    still = ImageExamples([plane], 32, Augmentation(0, (1, 1))).draw(1, random)[1][0]
    assert (still > 0.1).nonzero().tolist() == [[16, 16], [16, 26]]
    turned = ImageExamples([plane], 32, Augmentation()).draw(50, random)[1]
    assert (turned[:, 16, 16] == 1).all()
    assert (turned.mean(dim=0) > 0.005).sum() > 40


def test_one_image_in_four_gets_a_background():
    floors = adversarial.add_background(torch.zeros(4000, 1, 1), 0.25, torch.Generator().manual_seed(0))
    assert float((floors > 0).float().mean()) == pytest.approx(0.25, abs=0.02)
    assert 0.085 < floors.max() < 0.1
