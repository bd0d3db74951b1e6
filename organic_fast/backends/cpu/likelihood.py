"""The likelihood on the C++ kernels."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ...threads import usable_threads
from ..likelihood import BOTH_GRADIENTS, VALUE, Evaluation, Evaluator, Tables, value_shape
from . import kernels, layout
from .layout import Floats
from .pool import Pool

# Work is counted in samples, with ten pixels as one. This much takes several times as long as starting a thread.
_WORK_PER_THREAD = 16_000
_floats = partial(np.ascontiguousarray, dtype=np.float32)


class CpuEvaluator(Evaluator):
    """It computes in fp32 in every build. `build` is for a caller that shares `plan` with other kernels."""

    name = "cpu"

    def __init__(
        self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool, build: str | None = None
    ) -> None:
        super().__init__(geometry, device, dtype, mirrored)
        self.module = module = kernels.load(build or kernels.choose("fp32"))
        self.plan = plan = layout.geometry(module, geometry)
        self._make = lambda: module.Likelihood(plan, mirrored)
        self._pools: dict[int, Pool[Any]] = {}

    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        given = (tensor if tensor is None else tensor.numpy(force=True) for tensor in (x, *tables, slopes))
        return Evaluation(*map(torch.from_numpy, self.on_arrays(route, wanted, *given)))

    def on_arrays(
        self, route: str, wanted: int, x: Any, mix: Any, loss: Any, slopes: Any
    ) -> tuple[Floats, Floats, Floats]:
        """The same call on NumPy arrays."""
        x, mix, loss = _floats(x), _floats(mix), _floats(loss)
        slopes = None if slopes is None else _floats(slopes)
        count, shape = len(x), value_shape(route, self.points if route == "observables" else self.samples)
        y, of_x = np.empty((count, *shape), np.float32), np.empty(x.shape if wanted else 0, np.float32)
        of_mix = np.empty((count, 3, self.samples) if wanted == BOTH_GRADIENTS else 0, np.float32)
        pool = self._pool(count * (self.samples + x.shape[1] * x.shape[2] // 10))

        def work(kernel: Any, team: int, i: int) -> None:
            threads, slope = pool.threads if count == 1 else team, None if slopes is None else slopes[i]
            gradients = of_x[i] if wanted else None, of_mix[i] if wanted == BOTH_GRADIENTS else None
            if route == "fdata":
                y[i] = kernel.evaluate(threads, x[i], mix[i % len(mix)], loss[i % len(loss)], *gradients)
            elif route == "visibilities":
                kernel.transform(threads, x[i], mix[i % len(mix)], y[i], slope, *gradients)
            elif route == "misfit":
                y[i] = kernel.evaluate_samples(threads, x[i], loss[i % len(loss)], gradients[0])
            else:
                kernel.observe_samples(threads, x[i], y[i], slope, gradients[0])

        pool.map(work, count)
        return y, of_x, of_mix

    def _pool(self, work: int) -> Pool[Any]:
        threads = min(usable_threads(), work // _WORK_PER_THREAD) if work >= 2 * _WORK_PER_THREAD else 1
        if threads not in self._pools:
            self._pools[threads] = Pool(self._make, threads)
        return self._pools[threads]
