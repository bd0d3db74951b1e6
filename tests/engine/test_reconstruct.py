"""The engine's mechanics, on tiny untrained networks."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import BINARY, QUICK, random_data, random_prior, relative_error

import organic_fast as of
from organic_fast.engine import combine, stopping
from organic_fast.engine.reconstruction import Plan, execute, execute_chains
from organic_fast.engine.runner import Runner
from organic_fast.engine.search import Starts
from organic_fast.engine.settings import check_settings
from organic_fast.engine.task import Task

PRIOR, DATA = random_prior(), random_data()


def run(data=DATA, star=BINARY, **options):
    return of.reconstruct(data, star, **{"prior": PRIOR, "ps": 1.0, "recipe": QUICK, "precision": "fp32"} | options)


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "paper", "nrestart": 3, "epochs": 4}, {"recipe": "upstream", "nrestart": 3, "epochs": 4}]
)
def test_a_seed_fixes_the_result_whatever_the_backend_or_batch(options, monkeypatch):
    result = run(**options)
    assert result.image.sum() == pytest.approx(1)
    assert result.cube.sum(axis=(1, 2)) == pytest.approx(1)
    assert relative_error(run(backend="reference", **options).cube, result.cube) < 1e-3
    assert relative_error(run(seed=1, **options).image, result.image) > 1e-2
    monkeypatch.setattr(Runner, "capacity", 1)
    assert relative_error(run(**options).cube, result.cube) < 1e-4


def test_calls_from_several_threads_do_not_meet():
    with ThreadPoolExecutor(3) as pool:
        images = [result.image for result in pool.map(lambda seed: run(seed=seed), [0, 1, 0])]
    assert relative_error(images[0], run().image) < 1e-4
    assert relative_error(images[2], images[0]) < 1e-4


@pytest.mark.parametrize("recipe", ["paper", "upstream"])
def test_a_restart_that_is_not_finite_is_reported_and_never_wins(recipe):
    latents = np.random.default_rng(0).normal(size=(4, 12))
    latents[1] = np.nan
    result = run(recipe=recipe, epochs=2, latents=latents)
    assert result.restarts.status == ("kept", "not finite", "kept", "kept")
    assert len(result.cube) == 3
    assert np.isfinite([result.fdata, result.best_fit.ftot, result.best_image.sum()]).all()
    assert "1 of 4 restarts went non-finite" in str(result)
    with pytest.raises(of.InputError, match="Every restart went non-finite"):
        run(recipe=recipe, epochs=2, latents=latents[1])


def test_chains_side_by_side_match_each_alone_even_where_some_go_non_finite(monkeypatch):
    monkeypatch.setattr(Runner, "capacity", 3)
    task = Task(
        check_settings(random_data(), BINARY, prior=PRIOR, ps=1.0, recipe="upstream", epochs=2, precision="fp32")
    )
    latents = torch.from_numpy(np.random.default_rng(0).normal(size=(4, 4, 12)))
    latents[0, 1] = latents[1, 0] = latents[1, 2] = latents[3, 3] = np.nan
    plans = [Plan(Starts(chain, task.values(4)), task.settings.recipe.stages) for chain in latents]
    tasks = [task.varied(draw=draw) for draw in range(4)]
    for together, alone in zip(execute_chains(tasks, plans), map(execute, tasks, plans), strict=True):
        assert together.restarts.status == alone.restarts.status
        np.testing.assert_allclose(together.restarts.losses, alone.restarts.losses, rtol=1e-4)


@pytest.mark.parametrize("best", [1, 9, 10, 57, 210])
def test_the_folds_stop_where_a_look_after_every_check_would_stop_them(monkeypatch, best):
    scores = []
    monkeypatch.setattr(stopping, "_CHECK", 1)
    monkeypatch.setattr(stopping, "_score", lambda *_: scores.append(1 + abs(len(scores) + 1 - best)) or scores[-1])
    recipe = replace(QUICK, stages=(of.Stage(210, of.Rates()),))
    task = Task(check_settings(random_data(), BINARY, prior=random_prior(8, (16, 16)), ps=1.0, recipe=recipe))
    assert stopping.cross_validate(task, Starts(torch.zeros(1, 12).double(), task.values(1))) == best
    assert len(scores) == min(210, int(1.5 * best) + 9)


@pytest.mark.parametrize(("n_v2", "n_cp"), [(1, 0), (30, 0), (0, 30)])
@pytest.mark.parametrize("star", [None, of.SPARCO(udstar=0)])
def test_sparse_data_give_an_image_and_say_what_it_is_worth(n_v2, n_cp, star):
    result = run(random_data(n_v2, n_cp), star, ps=None)
    assert np.isfinite(result.image).all()
    assert np.isnan([result.chi2_v2, result.chi2_cp]).tolist() == [n_v2 == 0, n_cp == 0]
    assert "mostly the prior's guess" in str(result)
    assert ("180 degrees" in str(result)) == (n_cp == 0)


def test_a_field_that_the_data_do_not_resolve_is_called_so():
    assert any("ps is in mas" in note for note in run(ps=1e-6, fit=None).notes)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_torch_modes_change_nothing(mode):
    options = {"backend": "reference", "recipe": "paper", "nrestart": 1, "epochs": 2, "device": "cpu"}
    with mode():
        inside = run(**options)
    assert np.array_equal(inside.image, run(**options).image)


def test_data_that_the_prior_cannot_fit_are_called_so():
    assert any("No image fits the data" in note for note in run().notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ps": 9.0}, "too coarse"),
        ({"ps": -1}, "ps must be above zero"),
        ({"ps": float("nan")}, "ps must be a finite number"),
        ({"mu": -1}, "mu must be at least 0"),
        ({"nrestart": 0}, "nrestart must be a whole number"),
        ({"nrestart": 2.5}, "nrestart must be a whole number"),
        ({"nrestart": 100_000, "epochs": 1_000_000}, "limit of 8 GB"),
        ({"epochs": -1}, "epochs must be"),
        ({"recipe": "quick"}, "recipe must be one of"),
        ({"fourier": "fft"}, "fourier must be one of"),
        ({"backend": "cuda"}, "backend must be one of"),
        ({"precision": "fp16"}, "precision must be one of"),
        ({"device": "cuda:99"}, "does not exist"),
        ({"device": "abacus"}, "device must be"),
        ({"fit": ["fstar", "wave0"]}, "Cannot fit 'wave0'"),
        ({"latents": np.zeros((2, 5))}, r"latents must have shape \(restarts, 12\)"),
        ({"seed": -1}, "seed must be"),
        ({"prior": of.Prior(PRIOR.generator), "mu": 1}, "no discriminator"),
        ({"star": of.SPARCO(fstar=[0.5, 0.6])}, "organic_fast.grid"),
        ({"star": 0.6}, "star must be a SPARCO"),
        ({"data": "file.fits"}, "read_oifits"),
        ({"data": of.Observations(of.Measurements.of([0.5], 0.1, [[30, 10]], 1.6e-6))}, "not metres"),
        ({"data": of.Observations(of.Measurements.of([0.5], 0.1, [[3e7, 1e7]], 1.6))}, "Wavelengths are in metres"),
        ({"star": of.SPARCO(fstar=0.6), "fit": "xsec"}, "Cannot fit xsec while fsec is 0"),
        ({"star": None, "fit": "denv"}, "colour has no effect"),
        ({"latents": "abc"}, "latents must be an array of numbers"),
        ({"prior": None}, "Expected a path"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(of.InputError, match=cause):
        run(**options)


def lopsided(east=0.0, north=0.0):
    y, x = np.mgrid[-16:16, -15:17]
    image = sum(
        a * np.exp(-((x + east - dx) ** 2 + (y - north - dy) ** 2) / 8) for a, dx, dy in ((1, 0, 0), (0.5, 5, 3))
    )
    return (image / image.sum()).astype(np.float32)


def test_restarts_are_moved_and_turned_onto_the_reference():
    cube = np.array([lopsided(2.4, -3.3), lopsided(-1.5, 0.7)[::-1, ::-1]])
    combine.align(cube, lopsided(), shift=True, turn=True)
    assert max(relative_error(plane, lopsided()) for plane in cube) < 0.02  # a twentieth of a pixel


def test_a_half_turn_leaves_the_origin_where_it_is():
    cube = np.roll(lopsided()[None, ::-1, ::-1], (1, -1), axis=(1, 2))
    assert cube[0].argmax() == lopsided().argmax()
    combine.align(cube, lopsided(), shift=False, turn=True)
    assert relative_error(cube[0], lopsided()) < 1e-6


def test_strays_are_those_far_from_the_others_or_fitting_worse():
    cube = np.array([lopsided(east) for east in (0, 0.1, -0.1, 0.05, -0.05, 0.02, 4)])
    assert combine.strays(cube, np.array([1, 1.1, 3, 0.9, 1, 1, 1])).nonzero()[0].tolist() == [2, 6]
    assert not combine.strays(cube[:5], np.ones(5)).any()


def test_the_engine_imports_without_astropy_or_matplotlib_and_the_command_without_torch():
    script = (
        "import sys, organic_fast.cli as cli; cli.build_parser(); assert not {'torch', 'numpy'} & set(sys.modules);"
        "import organic_fast.api.reconstruct; assert not {'astropy', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
