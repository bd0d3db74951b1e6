import errno
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from cases import BINARY, QUICK, random_data, random_prior, relative_error
from filelock import FileLock

import organic_fast as of
from organic_fast.analysis.bootstrap.store import Store
from organic_fast.analysis.resampling import resample
from organic_fast.cli import main

PRIOR, DATA = random_prior(), random_data()


def run(data=DATA, star=BINARY, **options):
    usual = {"prior": PRIOR, "ps": 1.0, "recipe": QUICK, "precision": "fp32", "nboot": 40, "plots": False}
    return of.bootstrap(data, star, **usual | options)


@pytest.fixture(scope="module")
def unbroken():
    return run()


def assert_same(errors, expected):
    assert errors.number.tolist() == expected.number.tolist()
    assert relative_error(errors.cube, expected.cube) < 1e-4
    assert relative_error(errors.std, expected.std) < 1e-3


@pytest.mark.parametrize("unit", ["blocks", "points"])
def test_resamples_draw_each_observable_with_replacement(unit):
    data = random_data(36, 24)
    weights = np.array([resample(data, 0, draw, unit) for draw in range(1, 1001)])
    assert (weights[:, :36].sum(axis=1) == 36).all()
    assert (weights[:, 36:].sum(axis=1) == 24).all()
    assert weights.mean(axis=0) == pytest.approx(1, abs=0.13)  # 4 sigma
    assert (weights[:, ::3] == weights[:, 1::3]).all() == (unit == "blocks")


def test_the_image_is_the_plain_reconstruction(unbroken):
    plain = of.reconstruct(DATA, BINARY, prior=PRIOR, ps=1.0, recipe=QUICK, precision="fp32")
    assert np.array_equal(unbroken.image, plain.image)
    assert unbroken.cube.sum(axis=(1, 2)) == pytest.approx(1)
    assert (unbroken.std >= unbroken.noise).all()
    assert (unbroken.noise > 0).all()


def test_every_measure_gets_its_error_in_one_way(unbroken):
    pixel = np.zeros((32, 32))
    pixel[10, 20] = 1
    assert unbroken.flux(pixel) == pytest.approx(
        [m[10, 20] for m in (unbroken.image, unbroken.std, unbroken.noise)], rel=1e-4
    )
    assert unbroken.flux(np.ones((32, 32))) == pytest.approx([1, 0, 0], abs=1e-6)
    element = unbroken.flux(unbroken.smoothed(pixel))
    assert unbroken.smoothed_std[10, 20] == pytest.approx(element.error, rel=1e-4)
    error = max(element.error, np.median(unbroken.smoothed_std))
    assert unbroken.significance[10, 20] == pytest.approx(element.value / error, rel=1e-4)
    assert unbroken.flux(pixel, background=pixel).value == 0
    low, middle, high = unbroken.percentiles()
    assert np.array_equal(middle, unbroken.image)
    assert np.median((high - low) / 2 / unbroken.std) == pytest.approx(1, abs=0.25)


def test_a_circle_lies_east_and_north(unbroken):
    circle = unbroken.circle(5, 3, 2.5)
    assert circle.sum() == pytest.approx(np.pi * 2.5**2, rel=0.03)
    assert [np.average(index, weights=circle) for index in np.indices(circle.shape)] == pytest.approx([19, 10])


def test_fitted_stars_are_refitted_in_each_draw():
    errors = run(fit=["fstar"], nboot=6)
    assert list(errors.fitted) == ["fstar"]
    assert errors.fitted["fstar"].noise > 0
    assert (errors.sparco[:, 5] == BINARY.denv).all()


@pytest.mark.parametrize("recipe", ["paper", "upstream"])
def test_other_recipes_and_no_star(recipe):
    errors = run(star=None, recipe=recipe, nrestart=2, epochs=3, nboot=3)
    assert errors.cube.shape == (3, 32, 32)
    assert errors.noise.mean() > 0


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_broken_run_resumes_to_the_same_result(tmp_path, monkeypatch, unbroken, failure):
    write = Path.write_bytes

    def failing(path, content):
        if path.parent.name == "draws" and any(path.parent.glob("0*")):
            write(path, content[:100])
            raise failure
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(Path, "write_bytes", failing)
        run(out=tmp_path, nboot=400)
    (first,) = (tmp_path / "draws").iterdir()
    written = first.stat().st_mtime_ns
    assert len(of.load_bootstrap(tmp_path).cube) < 400
    assert_same(run(out=tmp_path), unbroken)
    assert first.stat().st_mtime_ns == written


def test_more_draws_extend_a_run_and_damaged_ones_are_made_again(tmp_path, unbroken):
    run(out=tmp_path, nboot=3), run(out=tmp_path, nboot=7)
    damaged = tmp_path / "draws" / "0000001.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-50] + bytes(50))
    assert_same(run(out=tmp_path), unbroken)
    assert_same(of.load_bootstrap(tmp_path), unbroken)
    hdu = fits.open(tmp_path / "bootstrap_error.fits", memmap=False)[0]
    assert hdu.header["NBOOT"] == 40
    assert relative_error(hdu.data, unbroken.std) < 1e-3
    assert WCS(hdu.header).wcs_pix2world(15, 16, 0) == [0, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": random_data(seed=1)}, "data.digest is"),
        ({"star": replace(BINARY, fstar=0.5)}, "fstar is 0.597, not 0.5"),
        ({"seed": 1}, "seed is 0, not 1"),
        ({"ps": 0.9}, "ps is 1.0, not 0.9"),
        ({"mu": 1}, "mu is 0.0, not 1.0"),
        ({"prior": random_prior(seed=1)}, "prior.digest is"),
        ({"resample": "points"}, "resample is blocks"),
    ],
)
def test_a_folder_of_another_run_is_refused_with_the_difference(tmp_path, options, cause):
    run(out=tmp_path, nboot=2)
    with pytest.raises(of.InputError, match=cause):
        run(out=tmp_path, **options)
    assert len(of.load_bootstrap(tmp_path).cube) == 2


def test_a_folder_in_use_or_holding_a_result_is_refused(tmp_path, unbroken):
    with FileLock(tmp_path / ".lock"), pytest.raises(of.InputError, match="Another process"):
        run(out=tmp_path)
    unbroken.result.save(tmp_path, plots=False)
    with pytest.raises(of.InputError, match="already exists"):
        run(out=tmp_path)


@pytest.mark.parametrize(
    ("other", "name"),
    [
        ({"star": replace(BINARY, fstar=0.3)}, "fstar"),
        ({"ps": 0.9}, "ps"),
        ({"data": random_data(seed=1)}, "data.digest"),
    ],
)
def test_draws_are_never_set_beside_another_result(tmp_path, other, name):
    first = run(out=tmp_path, nboot=4)
    given = {"data": DATA, "star": BINARY, "prior": PRIOR, "ps": 1.0, "recipe": QUICK, "precision": "fp32"} | other
    of.reconstruct(**given).save(tmp_path, overwrite=True, plots=False)
    for attempt in (lambda: run(out=tmp_path, nboot=4), lambda: of.load_bootstrap(tmp_path)):
        with pytest.raises(of.InputError, match=f"differs in {name}"):
            attempt()
    (tmp_path / "cube.fits").unlink()
    assert_same(run(out=tmp_path, nboot=4), first)


def test_numpy_numbers_are_stored_and_few_restarts_are_noted(tmp_path):
    recipe = of.Recipe(
        "mine", of.Stage(np.int64(3), of.Rates(features=np.float32(0.01))), np.int64(2), 0, folds=np.int64(0)
    )
    big_endian = replace(DATA, v2=replace(DATA.v2, value=DATA.v2.value.astype(">f8")))
    run(big_endian, out=tmp_path, ps=np.float32(0.9), recipe=recipe, nboot=np.int64(3))
    assert "spread of only 2 restarts" in str(of.load_bootstrap(tmp_path))


def test_transposed_latents_and_draws_are_stored_as_they_are(tmp_path):
    latents = np.random.default_rng(0).normal(size=(12, 3)).T
    run(out=tmp_path, latents=latents, nboot=2)
    assert np.array_equal(Store(tmp_path).read_plan().plan.starts.latents, latents)
    assert_same(run(out=tmp_path, latents=latents, nboot=5), run(latents=latents, nboot=5))
    (draws, *_), other = Store(tmp_path).read_draws(), Store(tmp_path / "other")
    other.write_draws(replace(draws, cube=draws.cube.transpose(0, 2, 1)))
    assert np.array_equal(next(other.read_draws()).cube, draws.cube.transpose(0, 2, 1))


def test_fewer_draws_never_replace_finished_maps(tmp_path):
    first = run(out=tmp_path, nboot=8)
    assert_same(run(out=tmp_path, nboot=3), first)
    shutil.rmtree(tmp_path / "draws")
    run(out=tmp_path, nboot=3)
    assert fits.getval(tmp_path / "bootstrap_error.fits", "NBOOT") == 8


def test_a_format_1_folder_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "bootstrap_format_1", tmp_path, dirs_exist_ok=True)
    errors = of.load_bootstrap(tmp_path)
    assert errors.number.tolist() == [1, 2, 3]
    assert errors.fdata.tolist() == fits.getdata(tmp_path / "bootstrap_cube.fits", "DRAWS")["fdata"].tolist()
    assert Store(tmp_path).read_plan().plan.stages[0].steps == 2


def made_by_0_2_0(name, folder):
    """A copy of a folder with 3 draws, and the call that made it.

    Another processor may round the prior's random weights otherwise, so it is given the digest that was stored.
    """
    shutil.copytree(Path(__file__).parent / f"{name}_bootstrap_format_1", folder, dirs_exist_ok=True)
    result, prior = of.load(folder), random_prior()
    vars(prior)["digest"] = result.settings.prior_digest
    options = {"prior": prior, "ps": 1.0, "nrestart": 2, "epochs": 3, "precision": "fp32", "plots": False}
    return partial(of.bootstrap, result.data, star=of.SPARCO(fstar=0.5), **options)


def test_a_format_1_folder_extends_under_its_stored_plan_and_defaults(tmp_path):
    call = made_by_0_2_0("k_band", tmp_path)
    extended = call(nboot=5, out=tmp_path)
    assert_same(extended, call(nboot=5, star=of.SPARCO(1.65e-6, 0.5), recipe="fast", smearing=False))


def test_a_format_1_folder_with_fitted_stars_opens_and_says_why_it_cannot_extend(tmp_path):
    call, errors = made_by_0_2_0("fitted", tmp_path), of.load_bootstrap(tmp_path)
    assert (len(errors.cube), errors.fitted["fstar"].value) == (3, 0.9304157392718215)
    with pytest.raises(of.InputError, match=r"cannot be extended: release 0\.2\.0 fitted the stars in another way"):
        call(nboot=4, out=tmp_path, fit=["fstar"])


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_command_resumes(tmp_path, capsys):
    of.write_oifits(DATA, tmp_path / "data.fits"), PRIOR.save(tmp_path / "prior")
    command = ["bootstrap", str(tmp_path / "data.fits"), "--prior", str(tmp_path / "prior"), "--fstar", "0.5"]
    command += "--ps 1 --recipe paper --nrestart 2 --epochs 5 --precision fp32 --region 0 0 3".split()
    with subprocess.Popen(
        [sys.executable, "-m", "organic_fast", *command, "--nboot", "9999", "--out", tmp_path / "a"]
    ) as process:
        try:
            wait_for(lambda: any((tmp_path / "a" / "draws").glob("0*")))
        finally:
            process.kill()
    nboot = (
        str(len(of.load_bootstrap(tmp_path / "a").cube) + 5)
        if len(list((tmp_path / "a" / "draws").glob("0*"))) > 1
        else "9"
    )
    for out in "ab":
        assert main([*command, "--nboot", nboot, "--out", str(tmp_path / out)]) == 0
    assert "Flux within 3 mas of (0, 0)" in capsys.readouterr().out
    assert (tmp_path / "a" / "bootstrap_maps.png").exists()
    assert_same(of.load_bootstrap(tmp_path / "a"), of.load_bootstrap(tmp_path / "b"))


def test_a_cluster_gives_the_same_draws_though_a_worker_dies(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"nboot": 120, "epochs": 60}
    with (
        distributed.LocalCluster(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victim, written = next(iter(cluster.workers.values())).process.process, []

        def kill():
            wait_for(lambda: any((tmp_path / "draws").glob("0*")))
            written.extend((tmp_path / "draws").glob("0*"))
            victim._process.kill()

        killer = threading.Thread(target=kill)
        killer.start()
        errors = run(executor=client, out=tmp_path, **options)
        killer.join()
        assert not victim.is_alive()
    assert len(written) < len(list((tmp_path / "draws").glob("0*")))
    assert_same(errors, run(**options))
