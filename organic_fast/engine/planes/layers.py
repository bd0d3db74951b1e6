"""The model of a source that changes: a sum of layers, each with an image for some of the planes.

    log image[i] = outline + field[i]        flux[i] = exp(level + change[i])

A layer is the continuum, a line, what moves, or a knot. Everything in which its images differ is a sum of ties,

    quantity[i] = amplitude * sum over k of pattern[i, k] * values[k],

whose values are standard normal beforehand. The pattern says which images change together, and the amplitude how much.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ...physics.scene import Scene
from ...physics.units import Array
from ...prior.outlines import Outline

CONTINUUM, LINE, MOVING, KNOT = "continuum", "line", "moving", "knot"
# What a tie acts on: the pixel field, the outline's latent values, the logarithm of the flux, or a knot's place in mas.
FIELD, OUTLINE, FLUX, PLACE = "field", "outline", "flux", "place"
SHARED = "shared"  # the name of a tie that changes all of a layer's images alike


@dataclass(frozen=True, eq=False)
class Tie:
    name: str
    acts_on: str
    pattern: Array  # (images, count)
    amplitude: float
    values: Array  # (count, size)

    @property
    def is_learned(self) -> bool:
        """Whether the evidence sets its amplitude, which takes more than a few values."""
        return self.name != SHARED or self.acts_on == FIELD

    def with_amplitude(self, amplitude: float) -> "Tie":
        """With the same effect."""
        return replace(self, amplitude=amplitude, values=self.values * (self.amplitude / amplitude))


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    spread: Array  # (planes, images) the weight of each of its images in each plane
    level: float
    ties: tuple[Tie, ...]
    outline: Outline | None = None  # whose logarithm is taken as linear in the latent values
    knot: Array | None = None  # as a row of `Solution.knots`


@dataclass(frozen=True, eq=False)
class Stack:
    layers: tuple[Layer, ...]
    scene: Scene
    free: tuple[str, ...]  # the scene's values that are fitted
    costs: Array = field(default_factory=lambda: np.empty(0))  # after each pass of its last fit

    @property
    def ties(self) -> list[Tie]:
        return [tie for layer in self.layers for tie in layer.ties]

    @property
    def varies(self) -> bool:
        return any(tie.name != SHARED for tie in self.ties) or any(layer.kind == LINE for layer in self.layers)

    def with_ties(self, ties: "list[Tie] | list[Tie | None]") -> "Stack":
        """One for each of `self.ties`. None drops it."""
        given: Iterator[Tie | None] = iter(ties)
        layers = (replace(x, ties=tuple(filter(None, [next(given) for _ in x.ties]))) for x in self.layers)
        return replace(self, layers=tuple(layers))

    @property
    def cost(self) -> float:
        """The prior's part of what a fit minimises."""
        return float(sum(np.square(tie.values).sum() for tie in self.ties) / 2)
