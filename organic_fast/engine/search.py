"""Finding latent vectors that fit the data, for the restarts to begin at."""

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


def tournament(task: Task, search: Search, winners: int, fewest: int = _FEWEST_CONTENDERS) -> tuple[Starts, Tensor]:
    """The winners, best first, and their fdata."""
    count = max(winners * search.contenders, fewest)
    drawn = task.random_latents(torch.arange(count)[:, None], torch.arange(search.candidates))
    candidates = Starts(drawn.flatten(0, 1), task.values(count * search.candidates))
    scores = _fit(task, candidates, replace(search.stage, steps=0), "scoring")[1].view(count, -1)
    contenders = Starts(drawn[torch.arange(count), scores.argmin(dim=1)], task.values(count))

    contenders, fdata = _fit(task, contenders, replace(search.stage, steps=search.trial_steps, cooldown=0), "searching")
    best = fdata.argsort(stable=True)[:winners]
    finalists, fdata = _fit(task, Starts(contenders.latents[best], contenders.values[best]), search.stage, "fitting")
    order = fdata.argsort(stable=True)
    return Starts(finalists.latents[order], finalists.values[order]), fdata[order]
