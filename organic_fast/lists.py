"""Options that may be lists: several of a thing, or the values of a grid."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from .errors import InputError

MAX_GRID_POINTS = 10_000


def several(given: Any) -> tuple[Any, ...]:
    """One thing, such as a name, or any collection of them."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def listed(options: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    """The options that are lists, tuples, ranges or arrays."""
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in options.items()}
    lists = {name: value for name, value in plain.items() if isinstance(value, list | tuple | range)}
    if (count := math.prod(map(len, lists.values()))) > MAX_GRID_POINTS:
        raise InputError(f"A grid of {count:,} points is past the limit of {MAX_GRID_POINTS:,}.")
    return {name: tuple(values) for name, values in lists.items()}


def combinations(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The Cartesian product of the options that are listed, with the last name changing fastest."""
    lists = listed(options)
    for name, values in lists.items():
        if not values:
            raise InputError(f"{name} is an empty list.")
        if any(value is None for value in values):
            raise InputError(f"The list for {name} holds None. List numbers only.")
        if len(set(map(str, values))) < len(values):
            raise InputError(f"The list for {name} holds the same value twice.")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def label(point: Mapping[str, Any]) -> str:
    """What names a combination's folder."""
    return "_".join(f"{name}={value}" for name, value in point.items())
