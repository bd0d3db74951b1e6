"""What the operators ask of the C++ kernels, the Triton kernels and their plain twin alike.

A route names what is computed, for any leading batch shape. Visibilities are pairs of a real and an imaginary part.

    route            from                        to
    "fdata"          (n, n), FITS orientation    ()
    "visibilities"   (n, n), FITS orientation    (samples, 2)
    "misfit"         (samples, 2)                ()
    "observables"    (samples, 2)                (points,)
"""

from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from ..physics.likelihood import Geometry
from ..physics.sparco import SPARCO
from ..physics.units import Array

SCALAR_ROUTES = ("fdata", "misfit")

Outputs = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Problem:
    geometry: Geometry
    star: SPARCO
    weights: Array  # (points,) summing to one

    def fresh_geometry(self) -> Geometry:
        """A copy to set kernels up from, so that the gridding plan that it caches is freed once they have their own."""
        return replace(self.geometry)


class Evaluator(Protocol):
    def __call__(self, route: str, x: Tensor, sparco: Tensor | None, slopes: Tensor | None, gradient: bool) -> Outputs:
        """The route's value y and, with `gradient`, the gradients of `sum(slopes * y)` for `x` and `sparco`.

        All share one batch shape, and scalar routes take no `slopes`. Without `sparco`, the problem's star is used.
        The results are fresh and contiguous, and a gradient that is not computed is empty. Threads may call at once.
        """


def value_shape(route: str, size: int) -> tuple[int, ...]:
    """The shape of one value, where `size` counts the route's samples or points."""
    return () if route in SCALAR_ROUTES else (size, 2) if route == "visibilities" else (size,)
