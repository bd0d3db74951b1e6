"""SPARCO (Kluska et al. 2014): stars and a background, each with its own spectrum, beside a grey image."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

from ..errors import LONGEST_WAVE, InputError, check_number, check_positive
from ..lists import combinations, listed
from .parameters import FRACTION, INDEX, OFFSET, SIZE, Kind


class NotGiven(float):
    """The default of `wave0`, which is told apart from the same number given on purpose."""


H_BAND = NotGiven(1.65e-6)


@dataclass(unsafe_hash=True)
class SPARCO:
    """Flux fractions (`f...`) hold at `wave0`, in metres, and go as `(wave / wave0) ** d...`.

    The primary is a uniform disc of diameter `udstar`, the secondary a point, and the background has zero visibility.
    The image holds the remaining flux, with index `denv`. Sizes and offsets (x east, y north) are in mas.
    Unless it is given, `wave0` is 1.65 micron for data that reach the H band, and the middle of any other data.
    A list in place of a value describes a grid, for `organic_fast.grid` and `GAN.image_reconstruction`.
    """

    wave0: float = H_BAND
    fstar: float = 0.6
    dstar: float = -4.0
    xstar: float = 0.0
    ystar: float = 0.0
    denv: float = 0.0
    udstar: float = 0.01
    fsec: float = 0.0
    dsec: float = -4.0
    xsec: float = 0.0
    ysec: float = 0.0
    fbkg: float = 0.0
    dbkg: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(listed(vars(self)))
        if self.is_grid:
            for point in combinations(vars(self)):
                self.at(point)  # each point checks its own values
            return
        for name, kind in KINDS.items():
            vars(self)[name] = check_number(name, getattr(self, name), kind.low, kind.high)
        if check_positive("wave0", self.wave0) > LONGEST_WAVE:
            raise InputError(f"wave0 is in metres, so {self.wave0:g} is no optical wavelength. 1.65 micron is 1.65e-6.")
        vars(self)["wave0"] = self.wave0 if isinstance(self.wave0, NotGiven) else float(self.wave0)
        if self.fenv <= 1e-9:
            raise InputError(
                f"fstar + fsec + fbkg = {1 - self.fenv:g}, which leaves no flux for the image. They must sum below 1."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        """A value may be changed, as upstream's scripts do, and is then checked with the others."""
        if name not in PARAMETERS:
            raise InputError(f"SPARCO has no value named {name!r}. It has {', '.join(PARAMETERS)}.")
        vars(self).update(vars(replace(self, **{name: value})) if name in vars(self) else {name: value})

    @property
    def is_grid(self) -> bool:
        return bool(listed(vars(self)))

    def at(self, point: Mapping[str, Any]) -> "SPARCO":
        """The stars at one point of a grid, which may vary other settings too."""
        return replace(self, **{name: value for name, value in point.items() if name in PARAMETERS})

    @property
    def fenv(self) -> float:
        """The image's flux fraction at `wave0`."""
        return 1 - self.fstar - self.fsec - self.fbkg

    def values(self) -> tuple[float, ...]:
        """The values in the order of `PARAMETERS`, with which a `Scene`'s values begin."""
        if self.is_grid:
            raise InputError(f"SPARCO lists several values of {', '.join(listed(vars(self)))}. Use organic_fast.grid.")
        return astuple(self)


PARAMETERS = tuple(field.name for field in fields(SPARCO))
KINDS: dict[str, Kind] = {  # of the values that can be fitted, which their first letters tell
    name: {"f": FRACTION, "d": INDEX, "x": OFFSET, "y": OFFSET, "u": SIZE}[name[0]] for name in PARAMETERS[1:]
}


def check_star(star: object, name: str = "star") -> SPARCO:
    """A copy that later changes cannot reach. None means no star."""
    if not isinstance(star, SPARCO | None):
        raise InputError(f"{name} must be a SPARCO or None, not {star!r:.80}.")
    return SPARCO(fstar=0.0) if star is None else replace(star)
