"""The solutions that the data support, with all that is needed to draw from their posterior."""

from dataclasses import dataclass

from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.units import Array
from .solution import Solution


@dataclass(frozen=True, eq=False)
class Member:
    solution: Solution
    weight: float  # its share of the posterior
    east: float = 0.0  # the place in it, in mas, that lies at the delivered image's origin
    north: float = 0.0
    turned: bool = False  # by 180 degrees, where the data cannot tell


@dataclass(frozen=True, eq=False)
class Ensemble:
    frame: Frame  # on which the solutions were fitted
    members: tuple[Member, ...]
    bars: Bars  # of the points that were fitted, which for large data are binned
    doubt: Array | None  # (points, count): the bars' offsets are uncertain by this times a standard normal vector
    knots_apart: bool = False  # whether the knots are components, in place of being drawn in the image
