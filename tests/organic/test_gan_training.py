import numpy as np
import pytest
import torch
from astropy.io import fits

import organic_fast as org
from organic_fast.organic.epochs import Epochs
from organic_fast.training import loop

STILL = {"rotation_range": 0, "zoom_range": 0, "horizontal_flip": False, "vertical_flip": False}


@pytest.fixture
def models(tmp_path):
    """Five images whose one spot lies north-east of the star, which is at (16, 15)."""
    row, column = np.indices((32, 32))
    spot = np.exp(-((row - 24) ** 2 + (column - 7) ** 2) / 8)
    fits.writeto(tmp_path / "models.fits", spot * np.arange(1, 6)[:, None, None])
    return lambda **options: org.InputImages(tmp_path, "models.fits", **{"imagesize": 16} | options)


def test_images_keep_their_place_on_the_sky(models):
    images = models(**STILL)
    assert images.images.shape == (5, 16, 16, 1)
    np.testing.assert_allclose(images.images[:, 12, 3, 0], 1)
    assert images.images.min() == -1
    drawn = images.examples.draw(1, torch.Generator())[1][0]
    assert divmod(int(drawn.argmax()), 16) == (12, 12)  # the generator has east along rising columns


def test_keras_meanings(models):
    shrunk = models(**STILL | {"zoom_range": [2, 2]}).examples.draw(1, torch.Generator())[1][0]
    assert divmod(int(shrunk.argmax()), 16) == (10, 10)
    augmentation = models(zoom_range=0.25, width_shift_range=0.1, height_shift_range=4.0).examples.augmentation
    assert (augmentation.zoom, augmentation.shift, augmentation.fill) == ((0.75, 1.25), (0.1, 0.25), "border")


def test_single_images_from_a_glob(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELS", str(tmp_path))
    for number in range(3):
        fits.writeto(tmp_path / f"m{number}.fits", np.ones((8 + number, 8 + number)))
    assert len(org.InputImages("$MODELS", "m*.fits", 8, False).images) == 3


@pytest.mark.parametrize(
    "option",
    [
        *({name: True} for name in ("featurewise_center", "samplewise_center", "zca_whitening")),
        *({f"{name}wise_std_normalization": True} for name in ("feature", "sample")),
        *({name: 0.5} for name in ("zca_epsilon", "shear_range", "channel_shift_range", "cval", "rescale")),
        {"validation_split": 0.1},
        {"preprocessing_function": abs},
        {"data_format": "channels_first"},
        {"fill_mode": "wrap"},
        {"zoom_range": [1, 2, 3]},
        {"width_shift_range": [-1, 1]},
    ],
)
def test_what_is_not_implemented_is_refused_by_name(option, models):
    with pytest.raises(org.InputError, match=next(iter(option))):
        models(**option)


def test_what_train_saves_gan_loads(models, tmp_path, reconstruct, no_plots):
    gan, folder = org.GAN(npix=16, noiselength=8), tmp_path / "saved"
    before = gan.get_image(np.ones((1, 8)))
    with pytest.warns(UserWarning, match=r"\[2\] will not be reached"):
        gan.train(models(), folder, nepochs=2, nbatch=2, save_epochs=[0, 2], progress=False)
    assert {path.name for path in folder.iterdir()} == {
        *(f"{role}{name}.h5" for role in ("generator", "discriminator") for name in ("finalModel", "0thEpoch")),
        *("priorfinalModel.safetensors", "prior0thEpoch.safetensors"),
        *("loss_evolution.png", "cgan_generated_image_ep0.png"),
    }
    loaded = org.GAN(gen=folder / "generatorfinalModel.h5", dis=folder / "discriminatorfinalModel.h5")
    ours = org.Prior.load(folder / "priorfinalModel.safetensors")
    assert loaded.prior.digest == gan.prior.digest == ours.digest
    assert ours.digest != org.Prior.load(folder / "prior0thEpoch.safetensors").digest
    assert not np.array_equal(before, loaded.get_image(np.ones((1, 8))))
    settings = ours.notes["training"][0]
    expected = {"adversarial": 6, "rate": 1e-4, "beta1": 0.91, "amsgrad": True, "real_label": 1, "background_chance": 0}
    assert {key: settings[key] for key in expected} == expected
    assert reconstruct(using=gan).settings.prior_digest == ours.digest

    gan.save_model("finalModel.h5")  # its own files
    with pytest.raises(org.InputError, match="already exists"):
        loaded.train(models(), folder, nepochs=1)
    loaded.save_dir = folder
    with pytest.raises(org.InputError, match="already exists"):
        loaded.save_model("finalModel.h5")


def test_an_interrupted_training_resumes(gan, models, tmp_path, monkeypatch):
    start, plotted = gan.prior, []
    options = {"nepochs": 3, "nbatch": 5, "plot_epochs": 1, "save_epochs": [0], "progress": False}

    def plot(_, epoch):
        plotted.append(epoch)
        if plotted == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Epochs, "_plot_samples", plot)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        gan.train(models(), tmp_path / "a", **options)
    assert gan.prior is start
    resumed = org.GAN.pretrained(start).train(models(), tmp_path / "a", **options)
    assert plotted == [0, 1, 1, 2]
    assert resumed.digest == gan.train(models(), tmp_path / "b", **options).digest


def test_bad_input(gan, models, tmp_path):
    for images, options, message in (
        (models(imagesize=32), {}, "imagesize=16"),
        (np.ones((2, 16, 16)), {}, "InputImages"),
        (models(), {"nbatch": 1}, "nbatch"),
        (models(), {"save_epochs": [0.5]}, "save_epochs"),
        (models(), {"save_dir": tmp_path / "models.fits"}, "is a file"),
    ):
        with pytest.raises(org.InputError, match=message):
            gan.train(images, **{"save_dir": tmp_path / "saved"} | options)
    with pytest.raises(org.InputError, match="model_name"):
        gan.save_model("/../x.h5")
    assert not (tmp_path / "saved").exists()
