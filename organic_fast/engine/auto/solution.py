"""One explanation of the data: stars, knots and a smooth image.

    image = (flux left) * outline * exp(field) + sum of knots

A knot is a point source, or a disc too small for the pixels to draw. It is part of the image, and has its colour.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ...physics.scene import Scene
from ...physics.units import Array
from ...prior.outlines import Outline

FLUX, EAST, NORTH, DIAMETER = range(4)  # the columns of `Solution.knots`


@dataclass(frozen=True, eq=False)
class Solution:
    outline: Outline
    scene: Scene
    free: tuple[str, ...]  # the scene's values that are fitted
    amplitude: float  # the standard deviation that the prior gives the field
    knots: Array = field(default_factory=lambda: np.empty((0, 4)))  # shares of the image's flux, and mas
    # Changes of the outline's latent values, which act linearly on its logarithm. None is no change.
    nudges: Array | None = None
    waves: Array | None = None  # the field's coefficients, times `amplitude`. None is no field.
    costs: Array = field(default_factory=lambda: np.empty(0))  # after each pass of its last fit

    @property
    def smooth_flux(self) -> float:
        return float(1 - self.knots[:, FLUX].sum())

    @property
    def latents(self) -> Array:
        return self.outline.latents if self.nudges is None else self.outline.latents + self.nudges

    def redrawn(self) -> "Solution":
        """With the nudges taken into the outline, so that further ones start from there."""
        if self.nudges is None:
            return self
        return replace(self, outline=replace(self.outline, latents=self.latents), nudges=None)

    def with_knots(self, more: Array) -> "Solution":
        """The new knots' flux is taken evenly from all else in the image."""
        return replace(self, knots=np.concatenate([self.knots * [1 - more[:, FLUX].sum(), 1, 1, 1], more]))
