"""Running the reconstructions of a grid together, for the recipes that tune the generator."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from ..backends.interface import Runs
from ..engine.pixel_size import choose_pixel_size
from ..engine.reconstruction import Plan, collect, execute_chains, find_starts, plan
from ..engine.result import Reconstruction
from ..engine.runner import progress_bar
from ..engine.settings import Settings
from ..engine.task import Task


def run_points(points: Sequence[Settings]) -> list[Reconstruction]:
    """Without a pixel size, all take the middle point's."""
    if points[0].ps is None:
        chosen = choose_pixel_size(points[len(points) // 2])
        points = [replace(settings, ps=chosen) for settings in points]
    results: dict[int, Reconstruction] = {}
    for size in dict.fromkeys(settings.ps for settings in points):
        numbers = [i for i, settings in enumerate(points) if settings.ps == size]
        first = Task(points[numbers[0]])
        results |= dict(zip(numbers, _run_together([first.varied(settings=points[i]) for i in numbers]), strict=True))
    return [results[i] for i in range(len(points))]


def _run_together(tasks: Sequence[Task]) -> Iterator[Reconstruction]:
    """Tasks on one backend, whose restarts share batches. All stop where the middle one does, so that they compare."""
    middle = tasks[len(tasks) // 2]
    settled = plan(middle)
    plans = [settled if task is middle else Plan(find_starts(task), settled.stages) for task in tasks]
    if middle.settings.recipe.chained:
        yield from execute_chains(tasks, plans)
        return
    each = len(settled.starts)

    def runs(piece: slice) -> Runs:
        places = (divmod(number, each) for number in range(piece.start, piece.stop))
        return Runs.joined([plans[point].starts.runs(tasks[point], slice(i, i + 1)) for point, i in places])

    with progress_bar("grid", len(tasks) * each * settled.steps, middle.settings.progress) as bar:
        outcomes = chain.from_iterable(middle.runner.run(runs, len(tasks) * each, settled.stages, bar))
        for task, planned in zip(tasks, plans, strict=True):
            yield collect(task, planned, islice(outcomes, each))
