"""Every option of every command is run.

Put a new option in its group's words if several commands share it, or else in a line of `RUNS`.
"""

import argparse
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from cases import random_prior
from result_cases import make_result

import organic_fast as of
from organic_fast.cli import build_parser, main
from organic_fast.io.images import image_hdu, write_image

DATA = (
    "--target Star --insname INS --wavelength 1.4e-6 1.9e-6 --mjd 0 1e5 --baseline 0 300 --with-stations A0 G1 J2 K0 "
    "--without-stations K0 --bin 5 --error-scale v2=2 --error-floor cp=7 --error-relative v2=0.05 --use v2 cp"
)
STARS = (
    "--wave0 1.6e-6 --fstar 0.4 --dstar -3 --xstar 0.1 --ystar -0.1 --denv 0.5 --udstar 0.3 "
    "--fsec 0.1 --dsec -2 --xsec 1 --ysec -1 --fbkg 0.05 --dbkg 1"
)
IMAGING = (
    "--prior tiny --ps 0.6 --fit fstar --recipe paper --nrestart 2 --epochs 2 --mu 1 --fourier bilinear "
    "--use-low-cp-approx --no-smearing --seed 3 --backend auto --device cpu --precision fp32 --quiet "
    "--component gaussian:flux=0.1,fwhm=2"
)
AUTO = "--recipe auto --prior none --ps 0.5 --npix 32 --start blob.fits --support mask.fits --noise quoted --epochs 5"
OUTPUT = "--out out --overwrite --no-plots"
CHANGING = "--vary wavelength time --lines 1.64e-6 1.66e-6 --epoch-length 0.6"
VIEW = "--stretch sqrt --zoom 3 --log-v2"


def imaged(folder="out"):
    """IMAGING reached the result."""
    result = of.load(folder)
    made = result.settings
    assert (result.ps, made.nrestart, made.mu, made.seed, made.fit) == (0.6, 2, 1, 3, ("fstar",))
    assert (made.recipe, made.fourier, made.use_low_cp_approx, made.precision) == ("paper", "bilinear", True, "fp32")
    assert result.components == (of.Gaussian(0.1, 2, name="gaussian1"),)
    assert not list(Path(folder).glob("*.png"))
    return result


def starred(folder="out"):
    """DATA and STARS did too."""
    result, words = imaged(folder), STARS.split()
    assert result.data.n_v2 == 3 * result.data.n_cp and np.degrees(result.data.cp.error.min()) == pytest.approx(7)
    given = {name[2:]: float(value) for name, value in zip(words[::2], words[1::2], strict=True)}
    return all(getattr(result.sparco, name) == value for name, value in given.items() if name != "fstar")


def automatic(folder="out"):
    """AUTO reached the result."""
    result = of.load(folder)
    assert (result.settings.recipe, result.settings.prior, result.image.shape) == ("auto", "none", (32, 32))
    return result.noise.levels == () and result.image[:6].sum() < 1e-9


def changing():
    planes = of.load("out").planes
    return len(planes.mjds) == 2 and planes.lines[0][1:-1] == pytest.approx([1.65e-6])


def simulated():
    return of.read_oifits("new.fits")


def trained():
    return of.Prior.load("out/prior.safetensors")


# A command line, and what must then hold of its files or of what it printed. SCHEDULER stands for a cluster's address.
RUNS = {
    f"demo {IMAGING} {OUTPUT}": lambda _: imaged().data.provenance.target == "Demo disc",
    f"demo {AUTO} {OUTPUT}": lambda _: automatic(),
    f"reconstruct small.fits {AUTO} {OUTPUT} {VIEW}": lambda printed: automatic() and "star = 0:" in printed,
    f"grid small.fits {AUTO} {OUTPUT} --fstar 0.1 0.3": lambda _: automatic("out/fstar=0.3"),
    f"bootstrap small.fits {AUTO} --fstar 0 --out out --no-plots --nboot 2 --resample noise {VIEW}": lambda _: (
        automatic() and of.load_bootstrap("out").resample == "noise"
    ),
    f"oimaging {AUTO} --use v2 cp -- in.fits new.fits": lambda _: fits.getval("new.fits", "RGL_NAME", 2) == "none",
    **{
        f"{command} spectra.fits {AUTO} --fstar 0 --out out --no-plots {CHANGING}": lambda _: changing()
        for command in ("reconstruct", "bootstrap --nboot 2")
    },
    "simulate cube.fits --fstar 0.5 --out new.fits --plane-wavelengths 1.5e-6 1.8e-6 --plane-mjds 59000": lambda _: (
        simulated().n_v2 > 0
    ),
    f"plot saved {VIEW}": lambda _: Path("saved/median_image.png").exists(),
    "measure saved fitted --out table.csv --overwrite": lambda _: "denv" in Path("table.csv").read_text(),
    f"info night.fits {DATA}": lambda printed: "Pixel size" in printed,
    f"reconstruct night.fits {DATA} {STARS} {IMAGING} {OUTPUT}": lambda _: starred(),
    f"grid night.fits {DATA} {STARS} {IMAGING} {OUTPUT} --mu 0 1": lambda _: starred("out/mu=1.0"),
    f"bootstrap night.fits {DATA} {STARS} {IMAGING} --out out --no-plots --nboot 3 --resample points --region 0 0 2 "
    "--scheduler SCHEDULER": lambda printed: starred() and "3 of points" in printed and "Flux within 2 mas" in printed,
    f"simulate cube.fits --plane 1 --ps 0.5 --out new.fits --overwrite --name Mock --like night.fits {DATA} {STARS} "
    "--v2-error 0.25 --cp-error 2 --seed 1 --no-smearing --component point:flux=0.1": lambda _: (
        set(simulated().v2.error) == {0.25}
    ),
    "simulate cube.fits --plane 0 --fstar 0.5 --out new.fits --array chara --stations S1-E1-W1 --dec 20 "
    "--hour-angles -1 1 --channels 2e-6 --no-noise": lambda _: (simulated().n_v2, simulated().n_cp) == (6, 2),
    "simulate blob.fits --fstar 0.8 --out new.fits --like small.fits --keep-bars --visibility-error 0.001 --no-noise "
    "--relative-error v2=0.5 --row-error v2=0.01 cp=1 --night-error cp=1 --normalisation 2 "
    "--wild-rows 0.05": lambda _: np.median(simulated().v2.value / simulated().v2.error) == pytest.approx(4, rel=0.05),
    "train cube.fits --out out --emulate 2 --critique 1 --npix 16 --latent 3 --widths 16 16 --batch 2 --seed 1 "
    "--name mine --device cpu --quiet --overwrite": lambda _: (trained().name, trained().npix) == ("mine", 16),
    "train disc --out out --start tiny --emulate 0 --adversarial 1 --models 1": lambda _: trained().npix == 16,
    "check --quick --device cpu": lambda printed: "Errors are relative" in printed and "FAILED" not in printed,
    f"oimaging {IMAGING} --overwrite --use v2 in.fits new.fits": lambda _: fits.getval("new.fits", "SEED", 3) == 3,
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    of.write_oifits(of.simulate(np.eye(4), 0.5, stations="A0-G1-J2-K0", name="Star"), "night.fits")
    blob = np.exp(-(np.hypot(*np.indices((16, 16)) - 8) ** 2) / 10)
    of.write_oifits(of.simulate(blob, 0.5, stations="large", hour_angles=[-2, 0, 2]), "small.fits")
    nights = {"stations": ["large", "medium"], "hour_angles": [0], "channels": [1.6e-6, 1.65e-6, 1.7e-6]}
    of.write_oifits(of.simulate(blob, 0.5, **nights), "spectra.fits")
    write_image(blob, 0.5, "blob.fits"), write_image(np.ones((16, 16)), 0.5, "mask.fits")
    random_prior(16, (16, 16), (16,)).save("tiny")
    write_image(np.random.default_rng(0).random((2, 8, 8)), 0.5, "cube.fits")
    settings = fits.Header(
        {"INIT_IMG": "START", "SNMODS": 1, "SWAVE0": 1.6e-6, "SMOD1": "STAR", "SFLU1": 0.5, "SIDX1": -4}
    )
    with fits.open("night.fits", "update") as hdus:
        for hdu in (hdu for hdu in hdus if "INSNAME" in hdu.header):
            hdu.header["INSNAME"] = f"INS {hdu.header['INSNAME']}"
        start = image_hdu(np.ones((20, 20)), 0.6, {"HDUNAME": "START"}, name="START")
        fits.HDUList([*hdus, start, fits.BinTableHDU(header=settings, name="IMAGE-OI INPUT PARAM")]).writeto("in.fits")


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("line", RUNS, ids=lambda line: line.split()[0])
def test_the_command_does_its_work(line, files, capsys, request):
    words = [request.getfixturevalue("scheduler") if word == "SCHEDULER" else word for word in line.split()]
    if "saved" in words:
        make_result().save("saved", plots=False)
    status, printed = main(words), capsys.readouterr()
    assert status == 0, printed.err
    assert RUNS[line](printed.out)


def test_no_option_is_left_out():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    missing = []
    for name, parser in commands.choices.items():
        words = {word for line in RUNS if line.split()[0] == name for word in line.split()}
        for action in (parser.get_default("own") or parser)._actions:
            if action.option_strings and not {"--help", *words} & set(action.option_strings):
                missing.append(f"{name} {action.option_strings[0]}")
        missing += [] if words else [name]
    assert missing == []
