"""Gathering a bootstrap's draws, in whatever order they are finished or read."""

from collections.abc import Iterable

import numpy as np

from ...engine.result import Reconstruction
from ...errors import InputError
from .draws import Draws

_NOISE_DRAWS = 8, 100  # the fewest and the most draws of the noise alone, which are otherwise a quarter of `nboot`


def draw_shapes(result: Reconstruction) -> list[tuple[int, ...]]:
    """Of a draw's image and, if the source changes, of its planes."""
    return [result.image.shape, *([result.planes.images.shape] if result.planes and result.planes.stack else [])]


class Collected:
    """A row for each draw of the noise alone, and then for draws 1 to `nboot`."""

    def __init__(self, result: Reconstruction, nboot: int, earlier: Iterable[Draws]) -> None:
        self.noise_draws = int(np.clip(nboot // 4, *_NOISE_DRAWS)) if result.ensemble else 0
        count = self.noise_draws + nboot
        numbers = np.concatenate([-np.arange(1, self.noise_draws + 1), np.arange(1, nboot + 1)])
        cube, *planes = (np.empty((count, *shape), np.float32) for shape in draw_shapes(result))
        values = np.empty((count, result.restarts.values.shape[1]))
        self.rows, self.made = Draws(numbers, cube, np.full(count, np.nan), values, *planes), np.zeros(count, bool)
        for draws in earlier:
            self.add(draws)

    def add(self, draws: Draws) -> None:
        wanted = np.isin(draws.number, self.rows.number)
        rows = abs(draws.number[wanted]) - 1 + self.noise_draws * (draws.number[wanted] > 0)
        self.made[rows] = True
        for name, column in self.rows.arrays().items():
            column[rows] = getattr(draws, name)[wanted]

    def missing(self) -> list[int]:
        return self.rows.number[~self.made].tolist()

    def finite(self) -> tuple[Draws, Draws | None]:
        """The draws that stayed finite, and those of the noise alone. They are moved up in place, so call it once."""
        finite, columns = np.flatnonzero(np.isfinite(self.rows.fdata)), self.rows.arrays().values()
        first = int((finite < self.noise_draws).sum())
        if (fewest := min(len(finite) - first, first if self.noise_draws else 2)) < 2:
            raise InputError(f"Errors need at least 2 finite draws, but there are {fewest}.")
        for place in np.flatnonzero(finite != np.arange(len(finite))):
            for column in columns:
                column[place] = column[finite[place]]
        draws, of_noise = (Draws(*(x[rows] for x in columns)) for rows in (slice(first, len(finite)), slice(first)))
        return draws, of_noise if first else None
