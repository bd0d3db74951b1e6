"""Bootstraps that release 0.3.0 stored. The names of the result's fields are its format, so a rename shows here."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from changing_cases import STAR

import organic_fast as of
from organic_fast.backends.cpu import kernels

FOLDERS = Path(__file__).parent / "format_2"
CALLS = {
    "grey": {"prior": "none", "nrestart": 3, "ps": 0.5, "npix": 32},
    "planes": {"star": STAR, "vary": "time", "prior": "none", "nrestart": 1, "ps": 0.6, "npix": 32},
}


@pytest.mark.parametrize(("name", "fdata", "std"), [("grey", 47.236936, 0.0663138), ("planes", 0.557715, 0.00258405)])
def test_they_open_with_the_errors_that_they_had(name, fdata, std):
    errors = of.load_bootstrap(FOLDERS / name)
    assert (errors.result.fdata, errors.std.max()) == pytest.approx((fdata, std), rel=1e-5)
    assert len(errors.cube) == 3 and len(errors.of_noise.cube) == 8 and "Chose:" in str(errors)


def test_compact_sources_errors_and_planes_are_all_there():
    grey, planes = of.load(FOLDERS / "grey"), of.load(FOLDERS / "planes")
    assert grey.knots[0, :3] == pytest.approx([0.22811, -4.97823, -3.99976], abs=1e-5)
    assert len(grey.ensemble.members) == 2 and len(grey.noise.distrusted) == 2
    assert planes.at(mjd=59000)[16, 11] > 2 * planes.at(mjd=59010)[16, 11]  # the spot began 3 mas to the east


@pytest.mark.skipif(not kernels.available(), reason="draws need the C++ kernels")
@pytest.mark.parametrize("name", CALLS)
def test_they_extend_with_draws_like_their_own_though_the_recipe_has_changed(name, tmp_path, monkeypatch):
    monkeypatch.setitem(of.RECIPES, "auto", of.RECIPES["auto"].ending_after(77))
    earlier = of.load_bootstrap(shutil.copytree(FOLDERS / name, tmp_path, dirs_exist_ok=True))
    errors = of.bootstrap(earlier.result.data, nboot=4, out=tmp_path, plots=False, **CALLS[name])
    assert np.array_equal(errors.cube[:3], earlier.cube)
    assert errors.fdata[3] == pytest.approx(earlier.fdata.mean(), rel=0.5)


def test_a_run_killed_after_its_draws_of_the_noise_says_that_it_has_too_few(tmp_path):
    shutil.copytree(FOLDERS / "planes", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("0*", "-000005*"))
    with pytest.raises(of.InputError, match="at least 2 finite draws"):
        of.load_bootstrap(tmp_path)
