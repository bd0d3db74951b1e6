"""The error raised for bad input, and the checks that several modules share."""

import functools
import inspect
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar, cast

LONGEST_WAVE = 0.01  # metres; a larger number is in microns or nanometres

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and, where there is one, the remedy."""


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float if it is finite and within [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not low <= float(value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {bounds}, not {float(value):g}.")
    return float(value)


def check_positive(name: str, value: object) -> float:
    number = check_number(name, value)
    if number <= 0:
        raise InputError(f"{name} must be above zero, not {number:g}.")
    return number


def check_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def check_flag(name: str, value: object) -> bool:
    """True or False, also as NumPy's or as 1 or 0. Python would take any word for true, even "no"."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(plain, int) or plain not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(plain)


def checks_flags(function: _Callable) -> _Callable:
    """Decorates a function or a class, so that each argument annotated `bool` goes through `check_flag`."""
    if isinstance(function, type):
        function.__init__ = checks_flags(function.__init__)  # type: ignore[misc]
        return function
    parameters = inspect.signature(function).parameters.values()
    flags = {each.name for each in parameters if each.annotation is bool}
    places = {i: each.name for i, each in enumerate(parameters) if each.name in flags and each.kind < each.KEYWORD_ONLY}

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        args = tuple(check_flag(places[i], value) if i in places else value for i, value in enumerate(args))
        return function(*args, **options | {name: check_flag(name, options[name]) for name in flags & options.keys()})

    return cast(_Callable, checked)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_wavelength(value: object) -> float:
    wave = check_number("A wavelength", value, 0)
    if wave > LONGEST_WAVE:
        raise InputError(f"Wavelengths are in metres, so {wave:g} is too long. {wave:g} micron is {wave:g}e-6.")
    return wave
