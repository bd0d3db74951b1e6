import csv

import numpy as np
import pytest
from cases import QUICK, random_data, random_prior, relative_error

import organic_fast as of
from organic_fast.cli import main

PRIOR, DATA = random_prior(), random_data()


@pytest.mark.parametrize("recipe", ["paper", "upstream", QUICK])
def test_each_point_is_the_reconstruction_with_its_values(recipe):
    options = {"prior": PRIOR, "recipe": recipe, "nrestart": 3, "epochs": 3, "precision": "fp32"}
    grid = of.grid(DATA, of.SPARCO(fstar=[0.5, 0.6]), mu=[0, 2], ps=[0.8, 1.0], **options)
    assert len(grid.table) == 8
    assert grid.best.fdata == min(row["fdata"] for row in grid.table)
    for point, result in list(zip(grid.points, grid.results, strict=True))[::3]:
        alone = of.reconstruct(DATA, of.SPARCO(fstar=point["fstar"]), mu=point["mu"], ps=point["ps"], **options)
        assert (result.ps, result.sparco, result.settings.mu) == (alone.ps, alone.sparco, alone.settings.mu)
        assert relative_error(result.cube, alone.cube) < 1e-4


def test_a_wrong_star_cannot_hide_behind_errors_of_its_own():
    ring = np.exp(-((np.hypot(*np.indices((32, 32)) - 16) - 8) ** 2) / 8)
    data = of.simulate(ring, 0.5, of.SPARCO(fstar=0.5), stations=["medium", "large"], hour_angles=[-2, 0, 2])
    grid = of.grid(data, of.SPARCO(fstar=[0.5, 0.7, 0.35]), prior="none")
    assert grid.best is grid.results[0] and [row["log_evidence"] < -10 for row in grid.table] == [False, True, True]
    assert len({(result.ps, result.image.shape, result.noise.levels) for result in grid.results}) == 1
    assert grid.best.noise.levels[0].scale == 1 and grid.best.fdata < 1.2 and grid.results[1].noise.chi2 > 3
    assert [result.sparco.fstar for result in grid.results] == [0.5, 0.7, 0.35]
    assert grid.plot().axes[0].get_ylabel() == "Log evidence"

    sizes = of.grid(data, ps=[0.1, 0.5], npix=32, prior="none")  # the finer field cannot hold the ring
    assert sizes.best.ps == 0.5 and sizes.best.sparco.fstar == pytest.approx(0.5, abs=0.03)


def test_a_list_of_mu_means_the_fast_recipe_for_every_point():
    grid = of.grid(DATA, None, mu=[0, 1], prior=PRIOR, ps=1.0, nrestart=1, epochs=1)
    assert [result.settings.recipe for result in grid.results] == ["fast", "fast"]


def test_the_command_writes_a_table_an_l_curve_and_each_result(tmp_path, capsys):
    of.write_oifits(DATA, tmp_path / "data.fits"), PRIOR.save(tmp_path / "prior")
    command = ["grid", tmp_path / "data.fits", "--prior", tmp_path / "prior", "--out", tmp_path / "out"]
    command = [*map(str, command), *"--fstar 0.5 --mu 0 1 --ps 1 --recipe paper --nrestart 2 --epochs 2".split()]
    assert main(command) == 0
    with (tmp_path / "out" / "grid.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["fdata"]) for row in rows] == [of.load(tmp_path / "out" / f"mu={mu}").fdata for mu in (0.0, 1.0)]
    assert (tmp_path / "out" / "l_curve.png").exists()
    assert main(command) == 1
    assert "already exists" in capsys.readouterr().err


def test_a_smaller_grid_removes_the_earlier_points_and_nothing_else(tmp_path):
    options = {"prior": PRIOR, "recipe": "paper", "nrestart": 1, "epochs": 1, "ps": 1.0, "plots": False}
    first = of.grid(DATA, None, mu=[0, 1, 2.5], out=tmp_path, **options)
    first.best.save(tmp_path / "mu=7", plots=False)
    (tmp_path / "mu=1" / "notes.txt").write_text("mine")
    of.grid(DATA, None, mu=[0, 3], out=tmp_path, overwrite=True, **options)
    assert {path.parent.name for path in tmp_path.glob("*/cube.fits")} == {"mu=0", "mu=3", "mu=7"}
    assert [path.name for path in (tmp_path / "mu=1").iterdir()] == ["notes.txt"]
    assert not (tmp_path / "mu=2.5").exists()


def test_a_grid_prints_the_notes_of_its_points():
    grid = of.grid(DATA, None, ps=[0.01, 1.0], prior=PRIOR, recipe="paper", nrestart=1, epochs=1)
    assert "Note (every point): With no star" in str(grid)
    assert "Note (ps=0.01): The field" in str(grid)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a list"),
        ({"mu": [1, 1]}, "twice"),
        ({"ps": [1, 50]}, "too coarse"),
        ({"mu": range(20_000)}, "limit"),
        ({"mu": range(5_000), "nrestart": 1000}, "5,000 points would take .* past the limit of 8 GB"),
    ],
)
def test_bad_grids_are_refused(options, cause):
    with pytest.raises(of.InputError, match=cause):
        of.grid(DATA, None, prior=PRIOR, **options)
