"""The loop that takes any number of runs through stages, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..backends.interface import Backend, Batch, Runs, Stage
from ..threads import usable_threads

_CHUNK = 50  # steps between chances to update the progress bar, and to stop at Ctrl-C
_MAX_VALUES = 1 << 24  # runs times points that the engine holds at once
_MAX_PIXELS = 1 << 27  # of the finished images of chains that run side by side

Source = Callable[[slice], Runs]  # makes the runs with these numbers


@dataclass(frozen=True, eq=False)
class Outcome:
    """Where runs ended."""

    flux: Tensor  # (runs, n, n) in generator orientation, as the generator gave it
    latents: Tensor
    values: Tensor
    fdata: Tensor  # under each run's own weights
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
        return min(self.backend.capacity, max(usable_threads(), _MAX_VALUES // len(self.data)))

    def pieces(self, count: int) -> list[slice]:
        return [slice(first, min(first + self.capacity, count)) for first in range(0, count, self.capacity)]

    def run(self, runs: Source, count: int, stages: Sequence[Stage], bar: tqdm | None = None) -> Iterator[Outcome]:
        """Make `count` runs a batch at a time, so that memory stays bounded, and yield each batch's outcome."""
        for piece in self.pieces(count):
            yield self.finish(self.backend.prepare(runs(piece)), stages, bar)

    def chain_capacity(self, length: int) -> int:
        """How many chains of `length` runs should go side by side at most."""
        return max(1, min(self.capacity, _MAX_PIXELS // (length * self.backend.job.prior.npix**2)))

    def run_chains(
        self, chains: Sequence[Source], length: int, stages: Sequence[Stage], bar: tqdm | None = None
    ) -> list[Iterator[Outcome]]:
        """Each chain's outcomes in order. The chains share a batch, with a run of each.

        A run begins with the weights of the one before it in its chain, or with the prior's if those are not finite.
        """
        made, waiting = self._links(chains, length, stages, bar), [deque[Outcome]() for _ in chains]

        def outcomes(own: deque[Outcome]) -> Iterator[Outcome]:
            for _ in range(length):
                while not own:
                    chain, outcome = next(made)
                    waiting[chain].append(outcome)
                yield own.popleft()

        return list(map(outcomes, waiting))

    def _links(
        self, chains: Sequence[Source], length: int, stages: Sequence[Stage], bar: tqdm | None
    ) -> Iterator[tuple[int, Outcome]]:
        """A chain that goes non-finite drops out, and later goes on in a fresh batch."""
        pending = [(list(range(len(chains))), 0)]
        while pending:
            (members, first), batch = pending.pop(), None
            finite = set(members)
            for link in range(first, length):
                runs = Runs.joined([chains[chain](slice(link, link + 1)) for chain in members])
                if batch is None:
                    batch = self.backend.prepare(runs)
                else:
                    batch.restart(runs)
                for chain, outcome in zip(members, self.finish(batch, stages, bar), strict=True):
                    if chain in finite:
                        yield chain, outcome
                        if not outcome.flux.isfinite().all():
                            finite.remove(chain)
                            pending.append(([chain], link + 1))
                if not finite:
                    break

    @staticmethod
    def advance(batch: Batch, stages: Sequence[Stage], bar: tqdm | None = None) -> list[Tensor]:
        """The losses of each chunk of steps, which stay on the backend's device."""
        losses = []
        for stage in stages:
            for start in range(0, stage.steps, _CHUNK):
                losses.append(batch.advance(stage, start, min(_CHUNK, stage.steps - start)))
                if bar is not None:
                    bar.update(losses[-1][..., 0].numel())
        return losses

    @classmethod
    def finish(cls, batch: Batch, stages: Sequence[Stage], bar: tqdm | None = None) -> Outcome:
        chunks, (flux, fdata) = cls.advance(batch, stages, bar), batch.score(stages[-1].norm)
        losses = torch.cat(chunks or [flux.new_zeros(len(flux), 0, 2)], 1)
        return Outcome(flux.to("cpu", copy=True), batch.latents(), batch.values(), fdata.cpu(), losses.cpu())
