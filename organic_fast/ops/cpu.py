"""The operators on the C++ kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.cpu import kernels, layout
from ..backends.cpu.layout import Floats, padded
from ..backends.cpu.pool import Pool, usable_threads
from ..physics.sparco import PARAMETERS
from .interface import Outputs, Problem, value_shape

# Work is counted in samples, with ten pixels as one. This much takes several times as long as starting a thread.
_WORK_PER_THREAD = 16_000


class _Worker:
    """One thread's buffers, which keep the stars of the last call."""

    def __init__(self, kernel: Any) -> None:
        self.kernel, self.stars = kernel, b""


class CpuEvaluator:
    def __init__(self, problem: Problem) -> None:
        module, data = kernels.load(kernels.choose("fp32")), problem.geometry.data
        geometry = layout.geometry(module, problem.fresh_geometry())
        self._make = lambda: _Worker(module.Likelihood(geometry, mirrored=True))
        self._pools: dict[int, Pool[_Worker]] = {}
        self._disc = layout.discs(data.sampling)
        self._star = padded(np.array(problem.star.values()))[0]
        self._weights = problem.weights.astype(np.float32)
        self._samples, self._points = len(data.sampling), len(data)

    def __call__(self, route: str, x: Tensor, sparco: Tensor | None, slopes: Tensor | None, gradient: bool) -> Outputs:
        y, of_x, of_sparco = self.on_arrays(
            route,
            x.numpy(force=True),
            None if sparco is None else sparco.numpy(force=True),
            None if slopes is None else slopes.numpy(force=True),
            gradient,
        )
        return torch.from_numpy(y), torch.from_numpy(of_x), torch.from_numpy(of_sparco)

    def on_arrays(
        self, route: str, x: np.ndarray, sparco: np.ndarray | None, slopes: np.ndarray | None, gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        item, shape = x.shape[-2:], value_shape(route, self._points if route == "observables" else self._samples)
        y, of_x = np.empty(x.shape[:-2] + shape, np.float32), np.empty(x.shape if gradient else 0, np.float32)
        inputs, values = np.ascontiguousarray(x, np.float32).reshape(-1, *item), y.reshape(-1, *shape)
        nothing: Any = [None] * len(inputs)
        given = nothing if slopes is None else np.ascontiguousarray(slopes, np.float32).reshape(values.shape)
        stars = None if sparco is None else padded(sparco)
        of_inputs = of_x.reshape(inputs.shape) if gradient else nothing
        of_stars = np.empty_like(stars) if gradient and stars is not None else nothing
        pool = self._pool(len(inputs) * (self._samples + item[0] * item[1] // 10))

        def work(worker: _Worker, team: int, i: int) -> None:
            kernel, threads = worker.kernel, pool.threads if len(inputs) == 1 else team
            if route == "misfit":
                values[i] = kernel.evaluate_samples(threads, inputs[i], self._weights, of_inputs[i])
            elif route == "observables":
                kernel.observe_samples(threads, inputs[i], values[i], given[i], of_inputs[i])
            else:
                self._set_stars(worker, self._star if stars is None else stars[i], threads)
                if route == "fdata":
                    values[i] = kernel.evaluate(threads, inputs[i], self._weights, of_inputs[i], of_stars[i])
                else:
                    kernel.transform(threads, inputs[i], values[i], given[i], of_inputs[i], of_stars[i])

        pool.map(work, len(inputs))
        if sparco is None or not gradient:
            return y, of_x, np.empty(0, np.float32)
        return y, of_x, of_stars[:, : len(PARAMETERS)].reshape(sparco.shape).copy()

    def _set_stars(self, worker: _Worker, values: Floats, threads: int) -> None:
        if worker.stars != (stars := values.tobytes()):
            worker.stars = b""  # stays so if the call is interrupted
            worker.kernel.set_stars(values, self._disc(values), threads)
            worker.stars = stars

    def _pool(self, work: int) -> Pool[_Worker]:
        threads = max(1, min(usable_threads(), work // _WORK_PER_THREAD))
        if threads not in self._pools:
            pool = Pool(self._make)
            pool.threads = threads
            self._pools[threads] = pool
        return self._pools[threads]
