"""What the engine and the public operators ask of a backend's likelihood.

A route names what is computed for each item of a batch. Visibilities are pairs of a real and an imaginary part.

    route            from            to
    "fdata"          (n, n)          ()
    "visibilities"   (n, n)          (samples, 2)
    "misfit"         (samples, 2)    ()
    "observables"    (samples, 2)    (points,)
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..physics.geometry import Geometry

SCALAR_ROUTES = ("fdata", "misfit")
VALUE, GRADIENT, BOTH_GRADIENTS = range(3)  # what is wanted: the last adds the mix table's gradient


class Tables(NamedTuple):
    """As `Geometry` makes them, on the input's device and in its dtype. A first axis of 1 serves the whole batch."""

    mix: Tensor  # (count, 3, samples)
    loss: Tensor  # (count, rows, points)


class Evaluation(NamedTuple):
    """Fresh, contiguous tensors. A gradient that was not wanted is empty."""

    value: Tensor
    of_input: Tensor
    of_mix: Tensor


class Evaluator(ABC):
    """Threads may call it at once. With `mirrored`, images are in FITS orientation, and else in the generator's."""

    name: str  # its backend's

    def __init__(self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool) -> None:
        self.geometry, self.device, self.dtype, self.mirrored = geometry, device, dtype, mirrored
        self.samples, self.points = len(geometry.data.sampling), len(geometry.data)

    @abstractmethod
    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        """The route's values for the (count, ...) batch `x`, and the gradients of their sum times `slopes`.

        The scalar routes take no `slopes`.
        """


def in_pieces(
    work: Callable[..., tuple[Tensor, ...]], most: int, x: Tensor, *rest: Tensor | None
) -> tuple[Tensor, ...]:
    """`work(x, *rest)`, on at most `most` items at a time. A batch of one among the `rest` serves every piece."""
    most = max(most, 1)
    if len(x) <= most:
        return work(x, *rest)
    parts = [
        work(*(batch if batch is None or len(batch) == 1 else batch[first : first + most] for batch in (x, *rest)))
        for first in range(0, len(x), most)
    ]
    return tuple(map(torch.cat, zip(*parts, strict=True)))


def value_shape(route: str, size: int) -> tuple[int, ...]:
    """The shape of one value, where `size` counts the route's samples or points."""
    return () if route in SCALAR_ROUTES else (size, 2) if route == "visibilities" else (size,)
