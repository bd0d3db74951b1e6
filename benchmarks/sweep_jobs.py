"""What sweep.py times: each feature through each interface, on CHARA data that nothing was tuned on.

A job sets up in a folder that `make_inputs` filled, and returns the work to be timed. It imports what it needs itself,
so that a command's time and memory include its own imports and no others.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import organic_fast as of

Work = Callable[[], object]
PS, FSTAR = 0.17, 0.4
CHANNELS = {"1,400": 8, "14,000": 80, "140,000": 800, "1,000,000": 5715}  # by points
SMALL, TENFOLD, HUNDREDFOLD, LARGE = CHANNELS
# Steps that do not depend on the data, where growth is measured.
_FIXED: dict[str, Any] = {"ps": PS, "recipe": "fast", "epochs": 100}
_FINISHED = _FIXED | {"epochs": 5, "nboot": 1000}
_VARIED: dict[str, dict[str, Any]] = {
    "wavelength": {"vary": "wavelength"},
    "time": {"vary": "time", "epoch_length": 0.1},
}
_MEASUREMENTS: dict[str, Callable[[Any], object]] = {
    "ring": lambda errors: errors.ring(),
    "profile": lambda errors: errors.profile(),
    "asymmetry": lambda errors: errors.asymmetry,
}


def _star() -> Any:
    return of.SPARCO(fstar=FSTAR)


def _data(points: str = SMALL) -> Any:
    return of.read_oifits(f"{points}.fits")


def _simulation(points: str, seed: int = 0) -> Work:
    """Error bars grow with the channels, as they do when the same light is spread over more of them."""
    import numpy as np

    channels, worse = np.linspace(1.5e-6, 1.72e-6, CHANNELS[points]), (CHANNELS[points] / CHANNELS[SMALL]) ** 0.5
    errors = {"v2_error": 0.01 * worse, "cp_error": 0.5 * worse}
    truth = of.read_image("truth.fits").pixels
    return partial(of.simulate, truth, PS, _star(), array="chara", channels=channels, seed=seed, **errors)


def _write_changing() -> None:
    """The ring, with a third of its flux turned by a right angle in the red, or at the end of the night."""
    truth, like = of.read_image("truth.fits").pixels, _data()
    cube = [truth, (2 * truth + truth[::-1].T) / 3]
    for name, axis, column in (("wavelength", "wavelengths", like.v2.wave), ("time", "mjds", like.v2.mjd)):
        ends: dict[str, Any] = {axis: [column.min(), column.max()]}
        of.write_oifits(of.simulate(cube, PS, _star(), like=like, **ends), f"{name}.fits")


def make_inputs() -> None:
    from truths import outside_truth

    from organic_fast.io.images import write_image

    write_image(outside_truth(2001), PS, "truth.fits")
    write_image([outside_truth(3000 + number) for number in range(20)], PS, "models.fits")
    for points in CHANNELS:
        of.write_oifits(_simulation(points)(), f"{points}.fits")
    _write_changing()
    for night in range(100):
        of.write_oifits(_simulation(SMALL, night)(), f"nights/{night}.fits")
    for points in (SMALL, LARGE):
        of.reconstruct(_data(points), _star()).save(f"result {points}", plots=False)
    for restarts in (50, 500):
        many = of.reconstruct(_data(), _star(), ps=PS, recipe="paper", nrestart=restarts, epochs=2)
        many.save(f"cube {restarts}", plots=False)
    of.bootstrap(_data(), _star(), out="finished", **_FINISHED, plots=False)
    of.bootstrap(_data(), _star(), nboot=200, out="drawn", plots=False)
    of.train("models.fits", "trained", emulate=2, critique=2)


def _reconstruction(points: str = SMALL, **options: Any) -> Work:
    return partial(of.reconstruct, _data(points), _star(), **options)


def _measurement(what: str) -> Work:
    return partial(_MEASUREMENTS[what], of.load_bootstrap("drawn"))


def _upstream(points: str = SMALL, **options: Any) -> Work:
    gan = of.GAN.pretrained("disc")
    return partial(gan.image_reconstruction, f"{points}.fits", _star(), data_dir=".", name="out", ps=PS, **options)


def _cube(restarts: int) -> Work:
    shutil.copytree(f"cube {restarts}", "out")
    cube = of.Cube
    return lambda: cube("out", show_plots=False).give_best()


def _upstream_training() -> Work:
    gan, images = of.GAN(), of.InputImages(".", "models.fits")
    return partial(gan.train, images, save_dir="out", nepochs=10, nbatch=50, plot_epochs=100)


def _resumed(folder: str, work: Work) -> Work:
    shutil.copytree(folder, "out")
    return work


def _plot(points: str) -> Work:
    result = of.load(f"result {points}")
    return lambda: result.plot().savefig("out.png")


def _command(line: str) -> Work:
    def work() -> None:
        from organic_fast.cli import main

        assert main(line.split()) == 0

    return work


_IMAGING = f"--fstar {FSTAR} --out out"
_SHORT = f"--ps {PS} --recipe fast --epochs 100 {_IMAGING}"
_COMMANDS = {
    "--help": "--help",
    "info": f"info {SMALL}.fits",
    "info, 100 files": "info nights",
    f"info, {LARGE} points": f"info {LARGE}.fits",
    "simulate": f"simulate truth.fits --array chara --fstar {FSTAR} --out out.fits",
    f"simulate, {LARGE} points": f"simulate truth.fits --like {LARGE}.fits --fstar {FSTAR} --out out.fits",
    "reconstruct": f"reconstruct {SMALL}.fits {_IMAGING}",
    f"reconstruct, {HUNDREDFOLD} points, 100 steps": f"reconstruct {HUNDREDFOLD}.fits {_SHORT}",
    "bootstrap, 50 draws of 100 steps": f"bootstrap {SMALL}.fits --nboot 50 {_SHORT}",
    "bootstrap, 100 draws": f"bootstrap {SMALL}.fits --nboot 100 {_IMAGING}",
    "measure, 200 draws": "measure drawn ring",
    "grid, 2 points of 100 steps": f"grid {SMALL}.fits --denv 0 1 {_SHORT}",
    "train, 50 + 50 batches": "train models.fits --emulate 50 --critique 50 --out out",
}

# (interface, job, size) -> setup. Sizes of one job that are tenfold apart show how it grows.
JOBS: dict[tuple[str, str, str], Callable[[], Work]] = {
    ("Python", "import", "SPARCO"): lambda: lambda: of.SPARCO,
    ("Python", "import", "reconstruct"): lambda: lambda: of.reconstruct,
    ("Python", "read", "100 files"): lambda: partial(of.read_oifits, "nights"),
    **{("Python", "read", f"{n} points"): lambda n=n: partial(of.read_oifits, f"{n}.fits") for n in (SMALL, LARGE)},
    **{
        ("Python", "write", f"{n} points"): lambda n=n: partial(of.write_oifits, _data(n), "out.fits")
        for n in (SMALL, LARGE)
    },
    **{("Python", "simulate", f"{n} points"): partial(_simulation, n) for n in (SMALL, LARGE)},
    **{("Python", "reconstruct", f"{n} points"): partial(_reconstruction, n) for n in CHANNELS},
    ("Python", "reconstruct", "finding the star"): lambda: partial(of.reconstruct, _data()),
    ("Python", "reconstruct", "100 files"): lambda: partial(of.reconstruct, of.read_oifits("nights"), _star()),
    **{("Python", "reconstruct", f"vary {x}"): partial(_reconstruction, x, **_VARIED[x]) for x in _VARIED},
    **{
        ("Python", "bootstrap", f"{count} draws, {n} points"): lambda count=count, n=n: partial(
            of.bootstrap, _data(n), _star(), nboot=count, out="out"
        )
        for count, n in ((100, SMALL), (1000, SMALL), (100, HUNDREDFOLD))
    },
    ("Python", "bootstrap", "20 draws, vary wavelength"): lambda: partial(
        of.bootstrap, _data("wavelength"), _star(), nboot=20, vary="wavelength"
    ),
    **{("Python", "measure", f"{what}, 200 draws"): partial(_measurement, what) for what in _MEASUREMENTS},
    ("Python", "bin", f"{LARGE} points"): lambda: partial(_data(LARGE).bin, 50),
    ("Python", "grid", "3 points"): lambda: partial(of.grid, _data(), of.SPARCO(fstar=[0.35, FSTAR, 0.45])),
    **{("Python", "reconstruct", f"{n} points, 100 steps"): partial(_reconstruction, n, **_FIXED) for n in CHANNELS},
    **{("Python", "restarts", f"{n} of 100 steps"): partial(_reconstruction, nrestart=n, **_FIXED) for n in (16, 160)},
    **{
        ("Python", "bootstrap", f"{n} draws of 100 steps"): lambda n=n: partial(
            of.bootstrap, _data(), _star(), nboot=n, out="out", **_FIXED
        )
        for n in (50, 500)
    },
    ("Python", "resume", "a finished bootstrap of 1,000 draws"): lambda: _resumed(
        "finished", partial(of.bootstrap, _data(), _star(), out="out", **_FINISHED)
    ),
    ("Python", "resume", "a finished training"): lambda: _resumed(
        "trained", partial(of.train, "models.fits", "out", emulate=2, critique=2, overwrite=True)
    ),
    **{("Python", "load", f"{n} points"): lambda n=n: partial(of.load, f"result {n}") for n in (SMALL, LARGE)},
    **{
        ("Python", "save", f"{n} points"): lambda n=n: partial(of.load(f"result {n}").save, "out")
        for n in (SMALL, LARGE)
    },
    **{("Python", "plot", f"{n} points"): partial(_plot, n) for n in (SMALL, LARGE)},
    **{
        ("Python", "train", f"{count} batches: {phase}"): lambda options=options: partial(
            of.train, "disc", "out", models=100, **options
        )
        for count, phase, options in (
            (96, "emulate", {"emulate": 96, "critique": 0}),
            (96, "critique", {"emulate": 0, "critique": 96, "start": "disc"}),
            (48, "adversarial", {"emulate": 0, "adversarial": 48, "start": "disc"}),
        )
    },
    **{
        ("Upstream's", "Data", f"{n} points"): lambda n=n: partial(of.Data, ".", f"{n}.fits", False)
        for n in (SMALL, LARGE)
    },
    **{("Upstream's", "image_reconstruction", f"{n} points"): partial(_upstream, n) for n in (SMALL, HUNDREDFOLD)},
    **{("Upstream's", "Cube", f"{n} restarts"): partial(_cube, n) for n in (50, 500)},
    ("Upstream's", "train", "10 batches of the paper's networks"): _upstream_training,
    **{("Command", *name.partition(", ")[::2]): partial(_command, line) for name, line in _COMMANDS.items()},
}


def clear_outputs() -> None:
    shutil.rmtree("out", ignore_errors=True)
    for path in Path().glob("out.*"):
        path.unlink()
