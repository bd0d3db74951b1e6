"""Finding latent vectors that fit the data, for the restarts to begin at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..backends.interface import Runs, Stage
from .recipes import Search
from .runner import progress_bar
from .task import Task

_FEWEST_CONTENDERS = 16  # a single restart needs a good start as much as many do


@dataclass(frozen=True, eq=False)
class Starts:
    """Where each restart begins."""

    latents: Tensor  # (restarts, latent)
    values: Tensor  # (restarts, values)

    def __len__(self) -> int:
        return len(self.latents)

    def __getitem__(self, which: Tensor) -> "Starts":
        return Starts(self.latents[which], self.values[which])

    def runs(self, task: Task, restarts: Tensor | slice) -> Runs:
        numbers = torch.arange(restarts.start, restarts.stop) if isinstance(restarts, slice) else restarts
        return task.runs(numbers, self.latents[numbers], self.values[numbers])


def _fit(task: Task, starts: Starts, stage: Stage, label: str) -> tuple[Starts, Tensor]:
    """Where `stage` takes `starts`, and their fdata there; infinite if it is not a number."""
    runner = task.runner

    def fitted(piece: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The images themselves never leave a card."""
        runs = starts.runs(task, piece)
        batch = runner.backend.prepare(replace(runs, mu=torch.zeros_like(runs.mu)))
        runner.advance(batch, [task.bound(stage)], bar)
        fdata = batch.score(stage.norm)[1]
        return batch.latents(), batch.values(), fdata.cpu()

    with progress_bar(label, len(starts) * stage.steps, task.settings.progress and stage.steps > 0) as bar:
        latents, values, fdata = map(torch.cat, zip(*map(fitted, runner.pieces(len(starts))), strict=True))
    return Starts(latents, values), fdata.nan_to_num(torch.inf, torch.inf)


def rounds(
    task: Task, search: Search, winners: int, count: int, glances: Sequence[int] = ()
) -> Iterator[tuple[Starts, Tensor]]:
    """The leaders among `count` contenders, best first, and their fdata. A caller may stop at any round.

    A round ends once each of the numbers of candidates in `glances` is scored, then after the trial, then at the end.
    """
    drawn = task.random_latents(torch.arange(count)[:, None], torch.arange(search.candidates))
    scores = torch.empty(count, 0, dtype=torch.float64)
    for number, glance in enumerate([*glances, count * search.candidates]):
        if (more := drawn[:, scores.shape[1] : -(-glance // count)].flatten(0, 1)).numel():
            scored = _fit(task, Starts(more, task.values(len(more))), replace(search.stage, steps=0), "scoring")[1]
            scores = torch.cat([scores, scored.view(count, -1)], dim=1)
        contenders = Starts(drawn[torch.arange(count), scores.argmin(dim=1)], task.values(count))
        if number < len(glances):
            yield _best(contenders, scores.amin(dim=1), winners)
    trial = replace(search.stage, steps=search.trial_steps, cooldown=0)
    yield (leaders := _best(*_fit(task, contenders, trial, "searching"), winners))
    yield _best(*_fit(task, leaders[0], search.stage, "fitting"), winners)


def _best(starts: Starts, fdata: Tensor, count: int) -> tuple[Starts, Tensor]:
    order = fdata.argsort(stable=True)[:count]
    return starts[order], fdata[order]


def tournament(task: Task, search: Search, winners: int, fewest: int = _FEWEST_CONTENDERS) -> tuple[Starts, Tensor]:
    """The winners, best first, and their fdata."""
    *_, last = rounds(task, search, winners, max(winners * search.contenders, fewest))
    return last
