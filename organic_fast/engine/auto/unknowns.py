"""The free numbers of a solution's stars and knots, in which the mix table is taken as linear for a while.

Visibilities depend on the square of a size, so it is the square that moves. A size is then free to leave zero.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...physics.parameters import FRACTION, SIZE
from ...physics.units import Array
from .problem import Problem, knot_table, nested
from .solution import DIAMETER, EAST, FLUX, NORTH, Solution

# In lambda / 2B: the range of diameters of a knot and of a star that was found, and the most that a place or a size
# may change before the table is worked out afresh.
SMALLEST, LARGEST, _REACH = 0.02, 3.0, 0.3
_OTHER_REACH = 0.1  # likewise for an index, a temperature or an angle, in its natural size
_FOUND_INDICES = -9.0, 12.0  # the range of `denv` beside a star that was found
_DIFFERENCE = 1e-6  # in lambda / 2B
# For the evidence, one sigma of the prior on a flux fraction, on any other value of the scene in its natural size, and
# on a knot's place and size in lambda / 2B.
_FLUX_SPREAD, _SCENE_SPREAD, _PLACE_SPREAD, _SIZE_SPREAD = 0.2, 0.15, 20.0, 1.0


class Unknowns:
    """The scene's free values, then each knot's flux, east, north and diameter.

    The brightest part of the image keeps its flux while the others change theirs, and all are then rescaled. Where
    that part is a knot, its first number stands for the flux of the smooth image.
    """

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self.problem, self.resolution = problem, problem.resolution
        least, scene = SMALLEST * self.resolution, solution.scene
        sizes = [name for name in solution.free if scene.kinds[name] == SIZE]
        if small := {name: least for name in sizes if scene.named[name] < least}:
            scene = scene.changed(**small)
        self.solution, self.free = replace(solution, scene=scene), problem.free(scene, solution.free)
        tables = self.free.linearised(scene.vector()[None], torch.float64)[0]
        self.mix, self.slopes = tables[0], tables[1:] / self.free.sizes[:, None, None]

        rows = [self._scene_row(name, *pair) for name, pair in zip(solution.free, self._room(), strict=True)]
        fluxes = solution.knots[:, FLUX]
        self.anchor = int(fluxes.argmax()) if fluxes.max(initial=0) > solution.smooth_flux else None
        if len(fluxes):
            rows += self._add_knots()
        self.now, low, high, self.spread, squared = np.array(rows, dtype=np.float64).reshape(-1, 5).T
        self.squared = squared > 0
        self.low, self.high = self._shift_to(np.minimum(low, self.now)), self._shift_to(np.maximum(high, self.now))

    def __len__(self) -> int:
        return len(self.now)

    def _room(self) -> list[list[float]]:
        return (self.free.limits(self.solution.scene.vector()) * self.free.sizes).T.tolist()

    def _scene_row(self, name: str, down: float, up: float) -> tuple[float, float, float, float, bool]:
        now, kind = self.solution.scene.named[name], self.solution.scene.kinds[name]
        natural = kind.size * (self.resolution if kind.angular else 1)
        reach = math.inf if kind == FRACTION else _REACH * self.resolution if kind.angular else _OTHER_REACH * natural
        low, high = now + max(down, -reach), now + min(up, reach)
        if kind == SIZE:
            low = max(low, SMALLEST * self.resolution)
        if self.problem.settings.find_star and name == "udstar":
            high = min(high, LARGEST * self.resolution)
        if self.problem.settings.find_star and name == "denv":
            low, high = max(low, _FOUND_INDICES[0]), min(high, _FOUND_INDICES[1])
        spread = (
            _FLUX_SPREAD if kind == FRACTION else self._size_spread(now) if kind == SIZE else _SCENE_SPREAD * natural
        )
        return now, low, high, spread, kind == SIZE

    def _size_spread(self, size: float) -> float:
        """The shift that makes a size larger by its spread."""
        more = _SIZE_SPREAD * self.resolution
        return more * (1 + more / (2 * size))

    def _add_knots(self) -> list[tuple[float, float, float, float, bool]]:
        solution, unit, knots = self.solution, self.resolution, self.solution.knots
        probes = knots[:, None] + _DIFFERENCE * unit * np.diag([0, 1, 1, 1])
        seen = self.problem.knot_visibilities(probes.reshape(-1, 4)).unflatten(0, (-1, 4))
        inner = knot_table(solution, seen[:, 0])
        slopes = torch.zeros(len(knots), 4, *inner.shape, dtype=torch.float64)
        slopes[:, 0, 1:] = seen[:, 0]
        weights = torch.from_numpy(knots[:, FLUX] / (_DIFFERENCE * unit))
        slopes[:, 1:, 1:] = (seen[:, 1:] - seen[:, :1]) * weights[:, None, None, None]
        if self.anchor is not None:
            slopes[self.anchor, 0] = torch.tensor([[1.0], [0], [0]])
        slopes[:, 0] -= inner
        self.slopes = torch.cat([nested(self.slopes, inner), self.mix[:1] * slopes.flatten(0, 1)])
        self.mix = nested(self.mix, inner)

        rows, reach = [], _REACH * unit
        for number, knot in enumerate(knots):
            flux, size = solution.smooth_flux if number == self.anchor else knot[FLUX], knot[DIAMETER]
            rows.append((flux, 0.0, flux + 0.2, _FLUX_SPREAD, False))
            places = zip(knot[[EAST, NORTH]], self._free_ways(knot) * reach, strict=True)
            rows += [(at, at - back, at + on, _PLACE_SPREAD * unit, False) for at, (back, on) in places]
            ends = max(size - reach, SMALLEST * unit), min(size + reach, LARGEST * unit)
            rows.append((size, *ends, self._size_spread(size), True))
        return rows

    def _free_ways(self, knot: Array) -> Array:
        """(2, 2) the share of its reach that a knot may go west or east, and south or north, within the support."""
        if self.problem.settings.support is None:
            return np.ones((2, 2))
        steps = torch.arange(-4, 5, dtype=torch.float64) / 4 * _REACH * self.resolution
        allowed = self.problem.allows(knot[EAST] + steps, knot[NORTH] + steps).numpy()
        lines = np.stack([allowed[4], allowed[:, 4]])
        return np.stack([lines[:, 3::-1], lines[:, 5:]], axis=1).cumprod(axis=2).mean(axis=2)

    def _shift_to(self, values: Array) -> Tensor:
        shifts = values - self.now
        shifts[self.squared] *= (values + self.now)[self.squared] / (2 * self.now[self.squared])
        return torch.from_numpy(shifts)

    def moved(self, shifts: Tensor) -> Solution:
        """The solution after these shifts, each kept within its reach."""
        solution, count = self.solution, len(self.solution.free)
        steps = shifts.double().nan_to_num(0).clamp(self.low, self.high).numpy()
        new = self.now + steps
        new[self.squared] = np.sqrt(self.now * (self.now + 2 * steps), where=self.squared, out=steps.copy())[
            self.squared
        ]
        vector = self.free.moved(solution.scene.vector(), torch.from_numpy(new - self.now)[:count] / self.free.sizes)
        knots, smooth = new[count:].reshape(-1, 4), solution.smooth_flux
        if self.anchor is not None:
            smooth, knots[self.anchor, FLUX] = knots[self.anchor, FLUX], solution.knots[self.anchor, FLUX]
        knots[:, FLUX] /= max(smooth, 0) + knots[:, FLUX].sum()
        return replace(solution, scene=solution.scene.at(vector) if count else solution.scene, knots=knots)
