"""The kinds of number that describe a component, each with its limits and its natural size."""

import math
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from ..errors import check_number


@dataclass(frozen=True)
class Kind:
    low: float
    high: float
    # A change of this size alters the visibilities about as much as a change of 1 in a flux fraction does.
    size: float
    angular: bool = False  # the value is in mas, and `size` is in units of the data's resolution
    spectral: bool = False  # it acts only through the change of flux with wavelength


FRACTION = Kind(0, 1, 1)
OFFSET = Kind(-math.inf, math.inf, 8, angular=True)
SIZE = Kind(0, 1e4, 8, angular=True)
INDEX = Kind(-100, 100, 20, spectral=True)
TEMPERATURE = Kind(30, 1e6, 1e4, spectral=True)
ANGLE = Kind(-math.inf, math.inf, 200)
INCLINATION = Kind(0, 90, 200)
DARKENING = Kind(0, 1, 5)


def parameter(kind: Kind, default: Any = MISSING, *, kw_only: bool = False) -> Any:
    """A field of a component or a spectrum that can be fitted."""
    return field(default=default, kw_only=kw_only, metadata={"kind": kind})


@dataclass(frozen=True)
class Parametric:
    """A dataclass some of whose fields were made by `parameter`."""

    def __post_init__(self) -> None:
        for name, kind in self.kinds().items():
            vars(self)[name] = check_number(name, getattr(self, name), kind.low, kind.high)

    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.metadata["kind"] for column in fields(self) if "kind" in column.metadata}
