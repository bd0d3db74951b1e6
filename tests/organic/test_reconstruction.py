from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from astropy.io import fits
from cases import BINARY, random_prior, relative_error

import organic_fast as org
from organic_fast.organic import runs
from organic_fast.prior.keras import export_keras

OBSERVED = ("", "_observed", "_observed_err", "_wave_observed")
PER_IMAGE = [
    *(".fits", ".png", "_visibilities.png", "_closure_phases.png", "_visibility_loss.npy", "_closure_phase_loss.npy"),
    *(f"_visibilities{end}.npy" for end in (*OBSERVED, "_ucoord_observed", "_vcoord_observed")),
    *(f"_closure_phases{end}.npy" for end in (*OBSERVED, *(f"_{a}{i}coord_observed" for a in "uv" for i in "123"))),
]
FILES = {"cube.fits", "uv_plane.png", "lossevol.png"} | {f"{k}_image{e}" for k in ("median", "best") for e in PER_IMAGE}
FILES |= {"convolved_image.fits", "model.oifits", "report.html"}
ARRAYS = "V2 V2err CP CPerr waveV2 waveCP u u1 u2 u3 v v1 v2 v3".split()


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_files_and_header_keys(reconstruct, tmp_path, shared):
    result = reconstruct(diagnostics=True)
    folder = tmp_path / "run" / "img_rec"
    assert names(folder) == FILES | {f"{kind}_restart{r}.png" for kind in ("image", "lossevol") for r in (0, 1)}
    np.testing.assert_array_equal(fits.getdata(folder / "cube.fits"), result.cube)
    theirs = set(fits.getheader(shared / "upstream" / "cube.fits"))
    assert theirs <= set(fits.getheader(folder / "cube.fits"))
    single = theirs - {"NAXIS3", "CDELT3", "CTYPE3"} | {"FTOT", "FDATA", "FRGL"}
    assert single <= set(fits.getheader(folder / "median_image.fits"))


@pytest.mark.parametrize("backend", ["cpu", "triton"])
def test_one_script_gives_the_same_images_on_each_backend(backend, observed, tmp_path, monkeypatch, no_plots):
    if backend == "triton" and find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    if backend == "triton" and not torch.cuda.is_available():
        from backends.triton import interpreter

        interpreter.hasten(monkeypatch)
    monkeypatch.chdir(tmp_path)
    prior = random_prior(16, (16, 16), (16,))
    export_keras(prior.generator, "gen.h5"), export_keras(prior.discriminator, "dis.h5")

    def script(backend):
        gan = org.GAN(dis="dis.h5", gen="gen.h5", adam_lr=0.02)
        sparco = org.SPARCO(fstar=0.6, udstar=0.5, fsec=0.02, xsec=-0.4, ysec=-1.3, denv=0.3)
        options = {"epochs": 3, "nrestart": 2, "name": backend, "precision": "fp32", "backend": backend}
        return gan.image_reconstruction("*.fits", sparco, data_dir=observed, **options)

    fast, reference = script(backend), script("reference")
    assert fast.backend == backend
    agreement = [
        org.ncc(*pair) for pair in zip([fast.image, *fast.cube], [reference.image, *reference.cube], strict=True)
    ]
    print(f"{backend}: 1 - NCC = {1 - min(agreement):.1e}")
    assert min(agreement) > 0.999
    # The steps move the image by far more than that, so a backend that took none would fail.
    unmoved = org.GAN("gen.h5", "dis.h5").image_reconstruction("*.fits", BINARY, observed, epochs=0, nrestart=2)
    assert org.ncc(unmoved.image, reference.image) < 0.9


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("kind", "tolerance"), [("reset", 5e-5), ("chain", 5e-4)])  # a chain compounds rounding
def test_recorded_losses(kind, tolerance, backend, shared, tmp_path, no_plots):
    folder = shared / "upstream"
    recorded = np.load(folder / "values.npz")
    result = org.GAN(folder / "generator64.h5", folder / "discriminator64.h5").image_reconstruction(
        "*.fits", BINARY, shared / "iras08544", mu=2, epochs=10, nrestart=3, reinit_gen=kind == "reset", name=tmp_path,
        fourier="bilinear", latents=recorded[f"{kind}_z"], backend=backend, precision="fp32",
    )  # fmt: skip
    fdata = np.abs(result.restarts.losses[..., 0] / recorded[f"{kind}_fdata"] - 1).max()
    frgl = np.abs(result.restarts.losses[..., 1] - recorded[f"{kind}_frgl"]).max()  # a logarithm, which nears zero
    print(f"{kind} on {backend}: fdata {fdata:.1e}, frgl {frgl:.1e}")
    assert max(fdata, frgl) < tolerance


def test_adam_settings_and_chains(reconstruct, gan, no_plots):
    def losses(reinit_gen=False, **adam):
        using = org.GAN.pretrained(gan.prior, **adam)
        result = reconstruct(using=using, reinit_gen=reinit_gen, overwrite=True, backend="reference")
        return result.restarts.losses[..., 0], result.settings.stages[0]

    (chain, _), (reset, _), (kept, _) = losses(), losses(reinit_gen=True), losses(reset_opt=False)
    assert np.allclose(chain[0], reset[0], rtol=1e-4) and chain[1, 0] != reset[1, 0]
    assert chain[1, 0] == kept[1, 0] and chain[1, 1] != kept[1, 1]
    stage = losses(adam_lr=3e-3, adam_beta1=0.5, amsgrad=False)[1]
    assert (stage["rates"]["convs"], stage["beta1"], stage["amsgrad"]) == (3e-3, 0.5, False)


def test_lists_are_grids(reconstruct, tmp_path, no_plots):
    results = reconstruct(replace(BINARY, fstar=np.array([0.5, 0.6])), mu=[0.1, 1], nrestart=(1,))
    points = [(mu, fstar) for mu in (0.1, 1) for fstar in (0.5, 0.6)]
    folders = [f"img_rec_mu={mu}_nrestart=1_fstar={fstar}" for mu, fstar in points]
    assert names(tmp_path / "run") == set(folders)
    assert [(result.settings.mu, result.sparco.fstar) for result in results] == points
    alone = reconstruct(replace(BINARY, fstar=0.6), mu=1, nrestart=1)  # so no chain runs on from point to point
    np.testing.assert_array_equal(org.load(tmp_path / "run" / folders[-1]).image, alone.image)
    assert len(reconstruct(epochs=[1], ps=[0.5])) == 1 and "img_rec_epochs=1_ps=0.5" in names(tmp_path / "run")


def test_every_folder_is_checked_before_any_work(reconstruct, tmp_path, no_plots):
    reconstruct(mu=[2])
    folder = tmp_path / "run" / "img_rec_mu=2"
    before = (folder / "cube.fits").read_bytes()
    with pytest.raises(org.InputError, match="already exists"):
        reconstruct(mu=[1, 2], seed=1)
    assert names(tmp_path / "run") == {folder.name} and (folder / "cube.fits").read_bytes() == before
    (folder / "best_image1.fits").touch(), (folder / "mine.txt").touch()
    reconstruct(mu=[1, 2], seed=1, overwrite=True)
    assert (folder / "cube.fits").read_bytes() != before
    assert names(folder) & {"best_image1.fits", "mine.txt"} == {"mine.txt"}


def test_boot_fits_the_resample_that_data_gives(reconstruct, observed, tmp_path, no_plots):
    options = {"precision": "fp64", "backend": "reference", "mu": 0, "latents": np.ones((2, 12)), "seed": 4}
    booted = reconstruct(boot=True, **options)
    arrays = dict(zip(ARRAYS, org.Data(observed, "*.fits", True, seed=4).get_data(), strict=True))
    assert (len(arrays["V2"]), len(arrays["CP"])) == (37, 23) and len(set(arrays["V2"])) < 37
    for name, array in arrays.items():
        np.save(tmp_path / name, np.degrees(array) if name in ("CP", "CPerr") else array)
    synthetic = reconstruct(synth_obs_dir=tmp_path, data_dir="nowhere", overwrite=True, **options)
    assert relative_error(booted.restarts.losses, synthetic.restarts.losses) < 1e-6  # they are stored in fp32
    assert "bootstrap draw 1" in booted.notes[0]


def test_nboot(reconstruct, tmp_path, no_plots):
    first, second = reconstruct(boot=True, nboot=2, mu=[1])
    assert names(tmp_path / "run") == {"img_rec_mu=1_boot=1", "img_rec_mu=1_boot=2"}
    assert not np.array_equal(first.image, second.image)
    with pytest.warns(UserWarning, match="without boot=True"):
        assert not any("bootstrap" in note for note in reconstruct(nboot=100).notes)


def test_data_order_and_units(observed):
    arrays = dict(zip(ARRAYS, org.Data(observed, "night.fits", False).get_data(), strict=True))
    with fits.open(observed / "night.fits") as hdus:
        v2, t3 = ([hdu for hdu in hdus if hdu.name == name] for name in ("OI_VIS2", "OI_T3"))

        def column(tables, name):
            return np.concatenate(
                [np.broadcast_to(t.data[name].T, t.data["FLAG"].T.shape).T[~t.data["FLAG"]] for t in tables]
            )

        expected = {"V2": column(v2, "VIS2DATA"), "V2err": column(v2, "VIS2ERR")}
        expected |= {"CP": np.radians(column(t3, "T3PHI")), "CPerr": np.radians(column(t3, "T3PHIERR"))}
        for a in "uv":
            expected[a] = column(v2, f"{a.upper()}COORD") / arrays["waveV2"]
            expected |= {f"{a}{i}": column(t3, f"{a.upper()}{i}COORD") / arrays["waveCP"] for i in "12"}
            expected[f"{a}3"] = expected[f"{a}1"] + expected[f"{a}2"]
    for name, values in expected.items():
        np.testing.assert_allclose(arrays[name], values, rtol=1e-14, err_msg=name)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("u", None, "u.npy"),
        ("v", [1.0], "holds 1 values"),
        ("u3", [9.0, 9], "do not close"),
        ("CP", ["a", "b"], "real"),
    ],
)
def test_bad_arrays(name, array, message, tmp_path):
    for key, values in (dict.fromkeys(ARRAYS, (1.0, 1.0)) | {"u3": [2, 2], "v3": [2, 2], name: array}).items():
        if values is not None:
            np.save(tmp_path / key, values)
    with pytest.raises(org.InputError, match=message):
        org.Data("", "", False, synth_obs_dir=tmp_path)


def test_log_plot_vis(reconstruct, gan, monkeypatch, no_plots):
    result, scales = reconstruct(), {}
    monkeypatch.undo()

    def look(figures, _):
        scales.update({name: figure.axes[0].get_yscale() for name, figure in figures if "visibilities" in name})
        return {}

    monkeypatch.setattr(runs.plots.canvas, "save_pictures", look)
    monkeypatch.setattr(runs, "results", lambda planned: [result] * len(planned))
    reconstruct(using=org.GAN.pretrained(gan.prior, log_plot_vis=True), mu=[1])
    assert scales == {"median_image_visibilities": "log", "best_image_visibilities": "log"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mu": []}, "empty list"),
        ({"mu": [1, 1]}, "same value twice"),
        ({"mu": [1, -1]}, "mu must be at least 0"),
        ({"ps": [0.6, 50]}, "too coarse"),
        ({"boot": True, "nboot": 0}, "nboot"),
        ({"sparco": 0.6}, "must be a SPARCO"),
        ({"data_dir": "nowhere"}, "No file matches"),
        ({"data_dir": None}, "Expected a folder"),
        ({"backend": "tpu"}, "backend must be"),
    ],
)
def test_bad_input_writes_nothing(options, message, reconstruct, tmp_path):
    with pytest.raises(org.InputError, match=message):
        reconstruct(**options)
    assert not names(tmp_path)


def test_untrained_networks_point_to_pretrained(reconstruct):
    with pytest.raises(org.InputError, match=r"GAN\.pretrained"):
        reconstruct(using=org.GAN(npix=16))


def test_pretrained(tmp_path):
    (prior := random_prior()).save(tmp_path / "p.safetensors")
    gan = org.GAN.pretrained(tmp_path / "p.safetensors")
    assert (gan.npix, gan.noiselength, gan.prior.digest) == (32, 12, prior.digest)
    noise = np.random.default_rng(0).normal(size=(1, 100))
    np.testing.assert_array_equal(gan.get_image(noise), gan.get_image(noise[:, :12]))
    assert org.GAN.pretrained().prior.digest == org.Prior.load("disc").digest
    with pytest.raises(org.InputError, match=r"shape \(1, 12\)"):
        gan.get_image(noise[:, :13])
    with pytest.raises(org.InputError, match="leave out npix"):
        org.GAN.pretrained(prior, npix=64)
    with pytest.raises(org.InputError, match="without gen"):
        org.GAN(dis="dis.h5")


def test_get_image_is_upstreams(shared):
    recorded = np.load(shared / "upstream" / "values.npz")
    image = org.GAN(shared / "upstream" / "generator64.h5").get_image(recorded["net_z"].reshape(-1, 100)[:1])
    np.testing.assert_allclose(image, recorded["net_image"].reshape(-1, 64, 64)[0], atol=1e-5)


def test_pictures_have_east_on_the_left(gan, tmp_path, monkeypatch):
    gan.save_random_image(tmp_path / "random")
    gan.plot_image(np.eye(4), tmp_path / "a.pdf", r"$\chi^2 = {")
    assert names(tmp_path) == {"random.png", "a.pdf"}
    assert not np.array_equal(gan.get_random_image(), gan.get_random_image())
    figures = []
    monkeypatch.setattr("organic_fast.organic.gan.save_figure", lambda figure, *_, **__: figures.append(figure))
    gan.save_image_from_noise(np.ones((1, 12)), "b.png")
    (shown,) = figures[0].axes[0].images
    assert shown.get_extent()[0] > 0 and shown.get_clim()[0] < 0
    np.testing.assert_array_equal(shown.get_array(), gan.get_image(np.ones((1, 12)))[:, ::-1])


def test_a_list_of_closure_phase_terms_is_a_grid(reconstruct, tmp_path, no_plots):
    results = reconstruct(use_low_cp_approx=[False, True])
    assert [result.settings.use_low_cp_approx for result in results] == [False, True]
    assert names(tmp_path / "run") == {f"img_rec_use_low_cp_approx={value}" for value in (False, True)}
    for word in ("no", ["no"]):
        with pytest.raises(org.InputError, match="True or False"):
            reconstruct(use_low_cp_approx=word)


def test_the_networks_and_the_last_data_are_attributes(reconstruct, gan, no_plots):
    result = reconstruct()
    assert (gan.gen, gan.dis) == (gan.prior.generator, gan.prior.discriminator)
    assert (gan.data.nV2, gan.data.nCP, gan.data.target) == (37, 23, result.data.provenance.target)
    assert np.array_equal(gan.data.V2, result.data.v2.value) and np.array_equal(gan.data.CPerr, result.data.cp.error)
    assert all(getattr(gan.data, name) is array for name, array in zip(ARRAYS, gan.data.get_data(), strict=True))


def test_the_memory_limit_counts_every_run(reconstruct, tmp_path):
    with pytest.raises(org.InputError, match=r"100 runs would take .* past the limit"):
        reconstruct(mu=range(100), nrestart=100_000)
    assert not (tmp_path / "run").exists()
