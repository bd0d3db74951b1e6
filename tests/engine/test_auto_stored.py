"""Results and bootstraps of the "auto" recipe, saved, resumed and run on a cluster."""

import shutil
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
from cases import relative_error
from small_sky import BRIEF, PS, STAR, blob, data, observed, run

import organic_fast as of
from organic_fast.engine.result import Mode
from organic_fast.physics.scene import Scene


def assert_equal(read, made, where="result"):
    if isinstance(made, Scene):
        assert (read.named, read.components) == (made.named, made.components), where
    elif is_dataclass(made):
        for field in fields(made):
            assert_equal(getattr(read, field.name), getattr(made, field.name), f"{where}.{field.name}")
    elif isinstance(made, dict):
        assert list(read) == list(made), where
        assert_equal(tuple(read.values()), tuple(made.values()), where)
    elif isinstance(made, tuple):
        for number, pair in enumerate(zip(read, made, strict=True)):
            assert_equal(*pair, f"{where}[{number}]")
    else:
        np.testing.assert_array_equal(read, made, where)


def test_a_result_reads_back_with_its_modes_noise_and_ensemble(tmp_path):
    sparse = observed(blob() + 0.3 * blob(-5, -4, 0.1), night_error={"cp": 5}, row_error={"cp": 2}, wild_rows=0.02)
    result = run(sparse, "auto", nrestart=3)
    rival = Mode(result.image[::-1].copy(), replace(result.fit, fdata=1.5), "star", 0.25, 0.4)
    result = replace(result, modes=(*result.modes, rival))
    assert result.noise.distrusted and len(result.ensemble.members[0].solution.knots) and result.settings.fit
    result.save(tmp_path, plots=False)
    assert_equal(of.load(tmp_path), result)
    assert str(of.load(tmp_path)) == str(result)


def boot(observations=None, star="auto", **options):
    usual = BRIEF | {"nboot": 6, "plots": False}
    return of.bootstrap(data() if observations is None else observations, star, **usual | options)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boot")
    return boot(out=folder), folder


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first[1], tmp_path / "boot")


def assert_same(errors, expected):
    """A draw's fit carries the rounding of its batch along, so draws agree to a share of their own scatter."""
    count = len(expected.number)
    assert errors.number[:count].tolist() == expected.number.tolist() and np.array_equal(errors.image, expected.image)
    assert relative_error(errors.cube[:count] - errors.image, expected.cube - errors.image) < 0.1


def test_a_bootstrap_loads_and_is_of_the_plain_reconstruction(first):
    errors, loaded = first[0], of.load_bootstrap(first[1])
    assert np.array_equal(errors.image, run(star="auto").image) and errors.resample == "noise"
    assert np.array_equal(loaded.cube, errors.cube) and np.array_equal(loaded.noise, errors.noise)
    assert str(loaded) == str(errors) and errors.fitted["fstar"].error > 0


def test_lost_draws_are_made_again_and_more_extend_the_run(first, folder):
    shutil.rmtree(folder / "draws")
    assert_same(boot(out=folder), first[0])
    kept = {path: path.stat().st_mtime_ns for path in (folder / "draws").iterdir()}
    more = boot(out=folder, nboot=9)
    assert_same(more, first[0])
    assert len(more.cube) == len(of.load_bootstrap(folder).cube) == 9
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"star": None}, "star is auto"),
        ({"noise": "quoted"}, "noise is auto"),
        ({"npix": 64}, "npix is"),
        ({"start": (blob(), PS)}, "start is"),
        ({"support": (blob(), PS)}, "support is"),
        ({"prior": "broad"}, "prior is none"),
        ({"epochs": 31}, "passes is 30"),
        ({"resample": "blocks"}, "resample is noise"),
        ({"observations": replace(data(), v2=replace(data().v2, common=data().v2.common + 0.5))}, "data.common is"),
    ],
)
def test_other_settings_are_refused_with_the_difference(options, cause, folder):
    with pytest.raises(of.InputError, match=cause):
        boot(out=folder, **options)
    assert len(of.load_bootstrap(folder).cube) == 6


def test_a_cluster_gives_the_same_draws(first, folder):
    distributed = pytest.importorskip("distributed")
    shutil.rmtree(folder / "draws")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert_same(boot(out=folder, executor=client), first[0])


def test_resampled_blocks_give_errors_of_the_same_size():
    dirty = observed(row_error={"v2": 0.05})
    noise, blocks = (boot(dirty, STAR, resample=unit, nboot=8, npix=32) for unit in ("noise", "blocks"))
    assert blocks.resample == "blocks" and len(blocks.cube) == 8 and blocks.result.ensemble.bars.common.any()
    assert 0.5 < np.linalg.norm(blocks.noise) / np.linalg.norm(noise.noise) < 2


def test_noise_is_no_resampling_for_the_other_recipes():
    with pytest.raises(of.InputError, match="resample must be one of"):
        boot(star=STAR, recipe="fast", prior="disc", resample="noise")
