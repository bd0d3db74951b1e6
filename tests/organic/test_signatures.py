"""Upstream's names, order and defaults. Whatever we add is keyword-only and has a default."""

import inspect
from operator import attrgetter

import numpy as np
import pytest

import organic_fast as org

REQUIRED = inspect.Parameter.empty


def spec(*required, **defaults):
    return [*((name, REQUIRED) for name in required), *defaults.items()]


# fmt: off
UPSTREAM = {
    "GAN": spec(
        gen="", dis="", npix=128, train_disc=False, noiselength=100, adam_lr=1e-4, adam_beta1=0.91, reset_opt=True,
        amsgrad=True, tf_verbose=False, log_plot_vis=False,
    ),
    "GAN.image_reconstruction": spec(
        "data_files", "sparco", data_dir="./", mu=1.0, epochs=50, nrestart=50, reinit_gen=False, boot=False, ps=0.6,
        use_low_cp_approx=False, grid=False, diagnostics=False, name="", overwrite=False, synth_obs_dir=None,
    ),
    "GAN.train": spec(
        "input_images", save_dir="./saved_models/", nepochs=2000, nbatch=50, overtrain_discr=1, plot_epochs=25,
        use_1sided_label_smooth=False, save_epochs=[],
    ),
    "GAN.get_image": spec("noise"),
    "GAN.get_random_image": spec(),
    "GAN.save_random_image": spec(name="random_image.png"),
    "GAN.save_image_from_noise": spec("noise", name="image.png"),
    "GAN.plot_image": spec("img", name="image.png", ldata_label=""),
    "GAN.save_model": spec("model_name"),
    "GAN.filter_pca_cluster": spec("cube", "save_dir", ncluster=1),
    "SPARCO": spec(
        wave0=1.65e-6, fstar=0.6, dstar=-4.0, xstar=0.0, ystar=0.0, denv=0.0, udstar=0.01, fsec=0.0, dsec=-4.0,
        xsec=0.0, ysec=0.0, fbkg=0.0, dbkg=0.0,
    ),
    "InputImages": spec(
        "dir", "file", imagesize=128, load_from_cube=True, featurewise_center=False, samplewise_center=False,
        featurewise_std_normalization=False, samplewise_std_normalization=False, zca_whitening=False, zca_epsilon=1e-6,
        rotation_range=180, width_shift_range=0, height_shift_range=0, shear_range=0.0, zoom_range=[0.9, 1.1],
        channel_shift_range=0.0, fill_mode="nearest", cval=-1.0, horizontal_flip=True, vertical_flip=True, rescale=None,
        preprocessing_function=None, data_format=None, validation_split=0.0,
    ),
    "Data": spec("dir", "file", "boot"),
    "Data.get_data": spec(),
    "img_get_sky_coordinates": spec("img"),
    "Cube": spec("dir", file="cube.fits", npca=3, nkmeans=3, nbest=6, show_plots=True),
    "Cube.add_stars": spec(),
    "Cube.get_chi2": spec("dir", "file"),
    "Cube.plot_pca": spec(),
    "Cube.plot_set": spec("set"),
    "Cube.give_best": spec(),
    "Cube.write_median_images": spec(add_stars=False),
    "Cube.get_radial_profiles": spec(R=20, set=-1),
}
KEYWORDS = {
    "GAN": spec(seed=0),
    "GAN.image_reconstruction": spec(
        backend="auto", fourier="exact", seed=0, latents=None, precision="auto", device=None, progress=True, nboot=None
    ),
    "GAN.train": spec(seed=0, device=None, progress=True, overwrite=False),
    "GAN.save_model": spec(overwrite=False),
    "Data": spec(synth_obs_dir=None, seed=0),
    "img_get_sky_coordinates": spec("ps"),
}
# fmt: on


@pytest.mark.parametrize("name", UPSTREAM)
def test_signature(name):
    parameters = [p for p in inspect.signature(attrgetter(name)(org)).parameters.values() if p.name != "self"]
    for kind, expected in (("POSITIONAL_OR_KEYWORD", UPSTREAM[name]), ("KEYWORD_ONLY", KEYWORDS.get(name, []))):
        assert [(p.name, p.default) for p in parameters if p.kind.name == kind] == expected


def test_sky_coordinates():
    x, y = org.img_get_sky_coordinates(np.zeros((4, 6)), ps=0.5)
    assert (x.tolist(), y.tolist()) == ([1, 0.5, 0, -0.5, -1, -1.5], [0.5, 0, -0.5, -1])
    assert org.img_get_sky_coordinates(np.zeros((3, 3)), ps=2)[1].tolist() == [2, 0, -2]
    with pytest.raises(org.InputError, match="2-D"):
        org.img_get_sky_coordinates(np.zeros(3), ps=1)
