"""Running the reconstructions of a grid of settings together."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from ..backends.interface import Runs
from ..engine.reconstruction import Plan, collect, execute, find_starts, plan
from ..engine.result import Reconstruction
from ..engine.runner import progress_bar
from ..engine.task import Task


def run_points(tasks: Sequence[Task]) -> Iterator[Reconstruction]:
    """Tasks on one backend, whose restarts share batches. All stop where the middle one does, so that they compare."""
    middle = tasks[len(tasks) // 2]
    settled = plan(middle)
    plans = [settled if task is middle else Plan(find_starts(task), settled.stages) for task in tasks]
    if middle.settings.recipe.chained:
        yield from map(execute, tasks, plans)
        return
    each = len(settled.starts)

    def runs(piece: slice) -> Runs:
        places = (divmod(number, each) for number in range(piece.start, piece.stop))
        return Runs.joined([plans[point].starts.runs(tasks[point], slice(i, i + 1)) for point, i in places])

    with progress_bar("grid", len(tasks) * each * settled.steps, middle.settings.progress) as bar:
        outcomes = chain.from_iterable(middle.runner.run(runs, len(tasks) * each, settled.stages, bar))
        for task, planned in zip(tasks, plans, strict=True):
            yield collect(task, planned, islice(outcomes, each))
