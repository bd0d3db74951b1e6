"""Every option that is true or false refuses anything else."""

import inspect
from functools import partial

import numpy as np
import pytest
from cases import QUICK, random_data, random_prior

import organic_fast as of
from organic_fast.errors import check_flag

DATA, PRIOR = random_data(), random_prior()
OUTPUTS = ("Errors", "Grid", "Result")  # users call their methods, but do not make them


def public_flags():
    for name in of.__all__:
        thing = getattr(of, name)
        calls = {name: thing} if callable(thing) and name not in (*OUTPUTS, "InputError") else {}
        if isinstance(thing, type):
            calls |= {f"{name}.{k}": v for k, v in vars(thing).items() if inspect.isfunction(v) and k[0] != "_"}
        for label, call in calls.items():
            for parameter in inspect.signature(call).parameters.values():
                if parameter.annotation is bool:
                    yield pytest.param(call, parameter.name, id=f"{label}-{parameter.name}")


@pytest.mark.parametrize(("call", "flag"), list(public_flags()))
def test_a_word_is_no_flag(call, flag, tmp_path):
    usual = {"data": DATA, "path": tmp_path / "new", "folder": tmp_path / "new"}
    parameters = inspect.signature(call).parameters.values()
    needed = {p.name: usual.get(p.name) for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD}
    with pytest.raises(of.InputError, match=f"{flag} must be True or False, not 'no'"):
        call(**needed | {flag: "no"})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["use_low_cp_approx", "smearing", "progress"])
@pytest.mark.parametrize("call", [of.reconstruct, of.bootstrap, partial(of.grid, mu=[0, 1])])
def test_a_word_is_no_flag_among_the_shared_options(call, flag):
    with pytest.raises(of.InputError, match=f"{flag} must be True or False"):
        call(DATA, None, prior=PRIOR, recipe=QUICK, **{flag: "no"})


def test_a_flag_is_checked_in_its_place_too():
    with pytest.raises(of.InputError, match="boot must be"):
        of.Data("", DATA, "False")


def test_only_what_plainly_means_true_or_false_passes():
    assert [check_flag("it", value) for value in (True, np.True_, 1, False, np.False_, 0)] == [True] * 3 + [False] * 3
    for value in ("", "True", None, 2, 0.5, [False], np.array([True, False])):
        with pytest.raises(of.InputError):
            check_flag("it", value)
