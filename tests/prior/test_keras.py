import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from cases import random_prior

from organic_fast import InputError, import_keras
from organic_fast.prior.keras import export_keras


@pytest.fixture
def saved(tmp_path):
    prior = random_prior()
    export_keras(prior.generator, tmp_path / "gen.h5"), export_keras(prior.discriminator, tmp_path / "dis.h5")
    return prior, tmp_path / "gen.h5", tmp_path / "dis.h5"


def insert(path, position, kind, last=None, **config):
    """Add a layer without weights, and change the configuration of the last layer."""
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        model["config"]["layers"][-1]["config"].update(last or {})
        model["config"]["layers"].insert(position, {"class_name": kind, "config": config})
        file["model_weights"].create_group(config["name"]).attrs["weight_names"] = []
        file.attrs["model_config"] = json.dumps(model)


def test_round_trip_with_biases(saved):
    prior, *files = saved
    assert prior.generator.spec.bias and import_keras(*files).digest == prior.digest
    with pytest.raises(InputError, match="already exists"):
        export_keras(prior.generator, files[0])


@pytest.mark.parametrize("role", ["generator", "discriminator"])
def test_weights_are_laid_out_as_keras_wrote_them(role, shared, tmp_path):
    def weights(path):
        with h5py.File(path) as file:
            layers = [file["model_weights"][name] for name in file["model_weights"].attrs["layer_names"]]
            return [[layer[name][()].tobytes() for name in layer.attrs["weight_names"]] for layer in layers]

    folder = shared / "upstream"
    export_keras(getattr(import_keras(folder / "generator64.h5", folder / "discriminator64.h5"), role), tmp_path / "a")
    assert weights(tmp_path / "a") == weights(folder / f"{role}64.h5")


def test_keras_3_files_give_what_keras_computed():
    """Keras 3.16 saved these small networks of random weights, and its own image and score for one latent vector."""
    folder = Path(__file__).parent / "keras3"
    prior, values = import_keras(folder / "generator.h5", folder / "discriminator.h5"), np.load(folder / "values.npz")
    image = prior.generator(torch.from_numpy(values["z"]))
    np.testing.assert_allclose(image[0], values["image"], atol=1e-6)
    assert prior.discriminator(image).sigmoid().item() == pytest.approx(values["score"], abs=1e-6)
    assert (prior.generator.spec.slope, prior.discriminator.spec.dropout) == (0.25, 0.5)


def test_a_separate_tanh_layer_loads(saved):
    prior, generator, discriminator = saved
    insert(generator, 99, "Activation", {"activation": "linear"}, name="squash", activation="tanh")
    assert import_keras(generator, discriminator).digest == prior.digest


@pytest.mark.parametrize(
    ("position", "kind"), [(1, "Dropout"), (4, "UpSampling2D"), (5, "GaussianNoise"), (7, "Add"), (99, "Cropping2D")]
)
def test_unsupported_layers_are_refused_by_name(position, kind, saved):
    insert(saved[1], position, kind, name="stranger")
    with pytest.raises(InputError, match=rf"'stranger' \({kind}\) is not supported"):
        import_keras(saved[1])


def test_wrong_files(saved, tmp_path):
    _, generator, discriminator = saved
    (tmp_path / "cut.h5").write_bytes(generator.read_bytes()[:5000])
    (tmp_path / "model.keras").touch()
    for path, message in (
        (tmp_path / "model.keras", "save the model again"),
        (discriminator, "read as a generator"),
        (tmp_path / "cut.h5", "damaged"),
        ("no.h5", "no gen"),
    ):
        with pytest.raises(InputError, match=message):
            import_keras(path)
    insert(generator, 99, "Activation", {"activation": "linear"}, name="squash", activation="relu")
    with pytest.raises(InputError, match=r"'squash'.*activation='relu'"):
        import_keras(generator)
