"""Making bootstrap draws, in this process or on a Dask cluster."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from ...backends.interface import Runs
from ...backends.lbfgs import MEMORY
from ...backends.memory import MEMORY_SHARE, free_bytes
from ...engine.auto.posterior import Sampler
from ...engine.combine import Cube, align, half_turn_is_free, origin_is_free
from ...engine.planes.posterior import PlaneSampler
from ...engine.planes.starts import grey_settings
from ...engine.reconstruction import Plan, as_planes, execute_chains
from ...engine.result import Reconstruction
from ...engine.settings import Settings
from ...engine.task import Task
from ...machine import spare_memory
from ...physics.scene import Scene
from ...physics.units import Array, Indices
from ...threads import side_by_side, usable_threads
from ..resampling import NOISE, resample

_TOGETHER = {Sampler: 8, PlaneSampler: 4}  # draws that one core makes at a time
_TURNS = 2  # of each core in a batch
_CARD_BATCH = 512  # at most, since a folder is saved only after each batch


@dataclass(frozen=True, eq=False)
class Draws:
    """A draw that went non-finite has NaN for its fdata."""

    number: Indices  # from 1; draws of the noise alone count down from -1
    cube: Cube
    fdata: Array  # on the draw's own resample; of a draw from the posterior, on the data
    values: Array  # (draws, values) vectors of the `Scene`
    planes: Cube | None = None  # (draws, epochs, wavelengths, n, n) of a source that changes, each summing to its gain

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None}


def parents(result: Reconstruction, numbers: Indices, chained: bool) -> tuple[Cube, Indices]:
    """Images of the full data, and which of them each draw repeats on its resample.

    Draws take the restarts in turn. A chain's restarts depend on each other, so its draws repeat it whole.
    """
    images = result.image[None].astype(np.float32) if chained else result.cube
    return images, (numbers - 1) % len(images)


@dataclass(frozen=True, eq=False)
class DrawMaker:
    """Draws for the recipes that tune the generator. Each begins where its restart did, and takes all the steps again:
    starting from the finished image would give errors half as large as they should be."""

    settings: Settings  # with the device as the user gave it, so that each worker of a cluster chooses its own
    plan: Plan
    result: Reconstruction
    unit: str

    @cached_property
    def task(self) -> Task:
        return Task(replace(self.settings, progress=False))

    def __getstate__(self) -> dict[str, Any]:
        """Without the backend, which belongs to this process."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def batch_size(self) -> int:
        runner = self.task.runner
        return runner.chain_capacity(len(self.plan.starts)) if self.settings.recipe.chained else runner.capacity

    def _resampled(self, number: int) -> Task:
        return self.task.varied(draw=number, weights=resample(self.result.data, self.settings.seed, number, self.unit))

    def __call__(self, numbers: Sequence[int]) -> Draws:
        data, scene, drawn = self.result.data, self.result.fit.scene, np.array(numbers)
        chained = self.settings.recipe.chained
        images, parent = parents(self.result, drawn, chained)
        draws = self._chains(drawn) if chained else self._restarts(drawn, self.result.restarts.kept[parent])
        draws.fdata[~np.isfinite(draws.fdata + draws.cube.sum(axis=(1, 2)))] = np.nan
        for i in np.flatnonzero(np.isfinite(draws.fdata)):
            shift, turn = origin_is_free(data, scene), half_turn_is_free(data, scene)
            align(draws.cube[i : i + 1], images[parent[i]], shift=shift, turn=turn)
        return draws

    def _chains(self, numbers: Indices) -> Draws:
        results = list(execute_chains(list(map(self._resampled, numbers.tolist())), [self.plan] * len(numbers)))
        return Draws(
            numbers,
            np.array([result.image for result in results], dtype=np.float32),
            np.array([np.median(result.restarts.fdata[result.restarts.kept]) for result in results]),
            np.array([result.fit.scene.vector().numpy() for result in results]),
        )

    def _restarts(self, numbers: Indices, restarts: Indices) -> Draws:
        runner, parts = self.task.runner, []
        for piece in runner.pieces(len(numbers)):
            pairs = zip(numbers[piece].tolist(), restarts[piece].tolist(), strict=True)
            runs = Runs.joined([self.plan.starts.runs(self._resampled(n), slice(r, r + 1)) for n, r in pairs])
            outcome = runner.finish(runner.backend.prepare(runs), self.plan.stages)
            parts.append((as_planes(outcome.flux), outcome.fdata.numpy(), outcome.values.numpy()))
        return Draws(numbers, *map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class PosteriorMaker:
    """Draws for a result of the "auto" recipe."""

    settings: Settings
    result: Reconstruction
    unit: str

    @cached_property
    def sampler(self) -> Sampler | PlaneSampler:
        if self.result.planes and self.result.planes.stack:
            return PlaneSampler(self.settings, self.result)
        return Sampler(grey_settings(self.settings) if self.settings.vary else self.settings, self.result)

    __getstate__ = DrawMaker.__getstate__

    def batch_size(self) -> int:
        if (device := self.sampler.problem.likelihood.device).type == "cpu":
            together = _TOGETHER[type(self.sampler)]
            room = int(MEMORY_SHARE * spare_memory() / self._draw_bytes() / together)
            return together * max(1, min(_TURNS * usable_threads(), room))
        most = MEMORY_SHARE * min(free_bytes(device), spare_memory()) / self._draw_bytes()
        # A power of two stays the same from one job to the next, and with it the rounding.
        return min(1 << int(math.log2(max(most, 1))), _CARD_BATCH)

    def _draw_bytes(self) -> int:
        """A generous guess, for the card and for the host: its past steps, images, tables and result."""
        sampler, problem = self.sampler, self.sampler.problem
        values, images, layers, planes = problem.field.waves**2, 1, 1, 1
        unknowns = max(len(each.solution.free) + each.solution.knots.size for each in sampler.ensemble.members)
        if isinstance(sampler, PlaneSampler):
            stack, planes = sampler.stack, len(sampler.model.axes)
            values, layers = sum(tie.values.size for tie in stack.ties), len(stack.layers)
            images = sum(layer.spread.shape[1] for layer in stack.layers if layer.outline)
        tables = (48 * layers + 16 * unknowns) * max(len(problem.data), len(problem.data.sampling))
        pixels = 24 * images * problem.frame.npix**2 + 4 * planes * self.result.image.size
        return 4 * (2 * MEMORY * (values + 2 * MEMORY) + pixels + tables)

    def __call__(self, numbers: Sequence[int]) -> Draws:
        sampler, seed, width = self.sampler, self.settings.seed, len(self.result.fit.scene.named)

        def drawn(own: Sequence[int]) -> list[tuple[Array, Scene, float]]:
            if self.unit == NOISE:
                return sampler(own)
            return sampler(own, torch.stack([resample(sampler.problem.data, seed, n, self.unit) for n in own]))

        together = _TOGETHER[type(sampler)] if sampler.problem.likelihood.device.type == "cpu" else len(numbers)
        images, scenes, fdata = zip(*chain(*side_by_side(drawn, _groups(numbers, together))), strict=True)
        values = np.zeros((len(numbers), width))
        for row, scene in zip(values, scenes, strict=True):  # a rival may have other knots among its components
            row[: len(scene.named)] = scene.vector().numpy()[:width]
        cube, planes = np.array(images, dtype=np.float32), None
        finite = np.isfinite(cube.reshape(len(cube), -1).sum(axis=1))
        if self.result.planes and self.result.planes.stack:
            cube, planes = np.tensordot(cube, self.result.planes.weights().astype(np.float32), ((1, 2), (0, 1))), cube
            cube /= cube.sum(axis=(1, 2), keepdims=True)
        return Draws(np.array(numbers), cube, np.where(finite, fdata, np.nan), values, planes)


Maker = DrawMaker | PosteriorMaker


def _groups(numbers: Sequence[int], size: int) -> list[Sequence[int]]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def draw_here(maker: Maker, numbers: Sequence[int]) -> Iterator[Draws]:
    return map(maker, _groups(numbers, maker.batch_size()))


def draw_on_cluster(maker: Maker, numbers: Sequence[int], client: Any) -> Iterator[Draws]:
    """Yield draws as workers finish them. Dask repeats the work of a worker that dies."""
    from distributed import as_completed

    # As a task's result the maker goes to each worker once and, unlike scattered data, outlives any of them.
    shared = client.submit(copy.copy, maker, pure=False)
    shares = 8 * max(1, sum(client.nthreads().values()))  # several for each thread, to even out the finish
    size = min(client.submit(type(maker).batch_size, shared, pure=False).result(), math.ceil(len(numbers) / shares))
    pending = as_completed(
        [client.submit(type(maker).__call__, shared, group, pure=False) for group in _groups(numbers, size)],
        loop=client.loop,
    )
    try:
        for future in pending:
            yield future.result()
            future.release()
    finally:
        client.cancel([*pending.futures, shared])
