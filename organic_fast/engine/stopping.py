"""When to stop fitting: where data that were held out are predicted best.

The rule compares a model with data that it has not seen, so it does not rely on the size of the error bars.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .. import rng
from .runner import progress_bar
from .search import Starts
from .task import Task

_CHECK = 10  # steps between looks at the held-out data
_TIE = 1.01  # scores within this factor of the best
_PATIENCE, _GRACE = 1.5, 8  # the folds go on to this multiple of the best step so far, plus this many checks


def folds(task: Task, count: int) -> Tensor:
    """Each point's fold. Blocks stay whole: a neighbouring channel shares its errors, and would give it away."""
    blocks = torch.from_numpy(task.geometry.data.blocks)
    order = rng.uniform(rng.derive(task.settings.seed, rng.Stream.FOLDS), int(blocks.max()) + 1).argsort()
    return order[blocks] % count


def cross_validate(task: Task, starts: Starts) -> int:
    """The number of steps for the recipe's last stage."""
    recipe, runner = task.settings.recipe, task.runner
    *earlier, last = map(task.bound, recipe.stages)
    count = recipe.folds
    held_out = folds(task, count) == torch.arange(count)[:, None]
    runs = starts.runs(task, torch.arange(count) % len(starts))
    weights, runs = runs.weights * held_out, replace(runs, weights=runs.weights * ~held_out)
    usable = (weights.sum(dim=1) > 0) & (runs.weights.sum(dim=1) > 0)
    if not usable.any():
        return min(last.steps, _CHECK)  # a single block can test nothing, so stay close to the prior
    weights, runs = weights[usable], runs[usable]

    pieces, sizes = runner.pieces(len(runs)), weights.sum(dim=1)
    batches = [runner.backend.prepare(runs[piece]) for piece in pieces]
    losses = [runner.backend.loss(weights[piece]) for piece in pieces]
    for batch in batches:
        runner.advance(batch, earlier)
    steady, scores = replace(last, cooldown=0), list[float]()

    def held_out_fdata(check: int) -> Tensor:
        for batch in batches:
            bar.update(batch.advance(steady, check * _CHECK, _CHECK)[..., 0].numel())
        return torch.cat([batch.score(last.norm, loss)[1] for batch, loss in zip(batches, losses, strict=True)])

    with progress_bar("cross-validating", None, task.settings.progress) as bar:
        # A new best only puts the end off, so the host need not look at the scores before the end that is in sight.
        while checks := range(len(scores), min(_checks_needed(scores), last.steps // _CHECK)):
            scores += [_score(fdata, sizes) for fdata in torch.stack(list(map(held_out_fdata, checks))).cpu()]
    # Where the scores cannot tell steps apart, take the latest: all the data support more detail than the folds do.
    best = _CHECK * (np.flatnonzero(np.array(scores) <= _TIE * min(scores))[-1] + 1) if scores else last.steps
    # The rate falls linearly to zero over the cooldown, so those steps move the image half as far.
    return min(last.steps, round(best / (1 - last.cooldown / last.steps / 2)))


def _checks_needed(scores: list[float]) -> int:
    """In all, unless a later score is better than these."""
    return int(_PATIENCE * (np.argmin(scores or [0]) + 1) + _GRACE) + 1


def _score(fdata: Tensor, sizes: Tensor) -> float:
    """The mean over the points held out by the folds that are still finite."""
    finite = fdata.isfinite()
    return float((fdata * sizes)[finite].sum() / sizes[finite].sum()) if finite.any() else np.inf
