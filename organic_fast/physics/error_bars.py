"""Error bars of the user's own choosing."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, check_choice, check_number, check_positive
from .observables import OBSERVABLES

if TYPE_CHECKING:
    from .observations import Observations

ByObservable = Mapping[str, float] | None


def with_errors(
    data: "Observations", floor: ByObservable, relative: ByObservable, scale: ByObservable | float
) -> "Observations":
    if scale is not None and not isinstance(scale, Mapping):
        scale = dict.fromkeys(data.held, scale)
    floors, shares, factors = map(by_observable, ("floor", "relative", "scale"), (floor, relative, scale))
    changes: dict[str, Any] = {}
    steps = list(data.provenance.steps)
    for name in {**factors, **floors, **shares}:
        points, kind = getattr(data, name), OBSERVABLES[name]
        factor = check_positive(f"The scale of {name}", factors.get(name, 1))
        least, share = floors.get(name, 0), shares.get(name, 0)
        if share and kind.is_phase:
            raise InputError(f"{name} is a phase, which has no relative error. Give it a floor, in degrees.")
        if share > 1:
            raise InputError(f"A relative floor is a fraction of the value: {share:g}% is {share / 100:g}.")
        lowest = np.maximum(math.radians(least) if kind.is_phase else least, share * np.abs(points.value))
        changes[name] = replace(points, error=np.maximum(factor * points.error, lowest))
        said = {
            f"times {factor:g}": factor != 1,
            f"at least {least:g}{' degrees' * kind.is_phase}": least,
            f"at least {100 * share:g}%": share,
        }
        if len(points) and any(said.values()):
            steps.append(f"errors of {kind.label} {' and '.join(text for text, done in said.items() if done)}")
    return replace(data, provenance=replace(data.provenance, steps=tuple(steps)), **changes)


def by_observable(option: str, given: ByObservable) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} takes a number for each observable, such as {{'v2': 0.02}}, not {given!r}.")
    for name in given or ():
        check_choice(f"A name in {option}", name, OBSERVABLES)
    return {name: check_number(f"The {option} of {name}", value, 0) for name, value in (given or {}).items()}
