"""The loop that takes any number of runs through stages, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..backends.interface import Backend, Batch, Runs, Stage

_CHUNK = 50  # steps between chances to update the progress bar, and to stop at Ctrl-C
_MAX_VALUES = 1 << 24  # runs times points that the engine holds at once


@dataclass(frozen=True, eq=False)
class Outcome:
    """Where runs ended."""

    flux: Tensor  # (runs, n, n) in generator orientation, as the generator gave it
    latents: Tensor
    values: Tensor
    losses: Tensor  # (runs, steps, 2)

    def __iter__(self) -> Iterator["Outcome"]:
        """Run by run."""
        for i in range(len(self.flux)):
            yield Outcome(*(getattr(self, field.name)[i : i + 1] for field in fields(self)))


def progress_bar(label: str, steps: int | None, shown: bool, unit: str = "steps") -> tqdm:
    """It appears only on a terminal or in a notebook, and only once the work has lasted half a second."""
    return tqdm(desc=label, total=steps, unit=f" {unit}", disable=None if shown else True, leave=False, delay=0.5)


class Runner:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.data = backend, backend.job.geometry.data

    @property
    def capacity(self) -> int:
        return min(self.backend.capacity, max(torch.get_num_threads(), _MAX_VALUES // len(self.data)))

    def pieces(self, count: int) -> list[slice]:
        return [slice(first, min(first + self.capacity, count)) for first in range(0, count, self.capacity)]

    def run(
        self, runs: Callable[[slice], Runs], count: int, stages: Sequence[Stage], bar: tqdm | None = None
    ) -> Iterator[Outcome]:
        """Make `count` runs a batch at a time, so that memory stays bounded, and yield each batch's outcome."""
        for piece in self.pieces(count):
            yield self.finish(self.backend.prepare(runs(piece)), stages, bar)

    def run_chain(
        self, runs: Callable[[slice], Runs], count: int, stages: Sequence[Stage], bar: tqdm | None = None
    ) -> Iterator[Outcome]:
        """Each run begins with the weights of the one before, or with the prior's if those are no longer finite."""
        batch = None
        for number in range(count):
            run = runs(slice(number, number + 1))
            if batch is None:
                batch = self.backend.prepare(run)
            else:
                batch.restart(run)
            yield (outcome := self.finish(batch, stages, bar))
            batch = batch if outcome.flux.isfinite().all() else None

    @staticmethod
    def finish(batch: Batch, stages: Sequence[Stage], bar: tqdm | None = None) -> Outcome:
        losses = []
        for stage in stages:
            for start in range(0, stage.steps, _CHUNK):
                losses.append(batch.advance(stage, start, min(_CHUNK, stage.steps - start)))
                if bar is not None:
                    bar.update(losses[-1][..., 0].numel())
        flux = batch.images(stages[-1].norm)
        return Outcome(flux, batch.latents(), batch.values(), torch.cat(losses or [flux.new_zeros(len(flux), 0, 2)], 1))

    def fdata(self, flux: Tensor, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """(count,) over all the points, or with `weights` of shape (points,) or (count, points)."""
        weights = (torch.ones(len(self.data)) if weights is None else weights).expand(len(flux), -1)
        return torch.cat([self.backend.fdata(flux[p], values[p], weights[p]) for p in self.pieces(len(flux))])
