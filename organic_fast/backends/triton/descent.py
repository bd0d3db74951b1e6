"""Fits of the pixel field in which each pass is one replay of a CUDA graph. Importing this imports Triton."""

from torch import Tensor

from ..descent import PlainDescent
from ..lbfgs import Lbfgs
from .launch import Replay


class ReplayedDescent(PlainDescent):
    fixed = True
    _replay: Replay | None = None

    def _step(self, optimiser: Lbfgs) -> Tensor:
        self._replay = self._replay or Replay([optimiser.step], optimiser.x.device, allocates=True)
        self._replay(1)
        return optimiser.value.clone()
