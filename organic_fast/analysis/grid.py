"""Reconstructions over a grid of settings."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends.interface import Runs
from ..engine.reconstruction import Plan, collect, execute, find_starts, plan
from ..engine.result import Reconstruction
from ..engine.runner import progress_bar
from ..engine.task import Task
from ..errors import InputError, checks_flags
from ..files import PathLike, as_path
from ..io.results import check_free
from ..io.results.folder import discard, staged
from ..lists import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = Mapping[str, Any]
_SUMMARY = re.compile(r"grid\.csv|grid\.png|l_curve\.png")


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


def check_grid_free(folder: PathLike, points: Sequence[Point], overwrite: bool) -> None:
    check_free(folder, overwrite, names=_SUMMARY)
    for point in points:
        check_free(as_path(folder) / label(point), overwrite)


def _saved_points(folder: Path) -> set[str]:
    """The folders of the points in an earlier `grid.csv`. Others in `folder` are the user's, whatever their names."""
    if not (folder / "grid.csv").exists():
        return set()
    with (folder / "grid.csv").open(newline="", errors="replace") as file:
        labels = {label(dict(takewhile(lambda cell: cell[0] != "fdata", row.items()))) for row in csv.DictReader(file)}
    return labels & {path.name for path in folder.iterdir()}


@dataclass(frozen=True, eq=False)
class Grid:
    points: tuple[Point, ...]  # the values that vary
    results: tuple[Result, ...]

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each point: its values, and how its median image fits."""
        columns = ("fdata", "chi2_v2", "chi2_cp", "frgl", "ftot")
        return [
            {**point, **{column: getattr(result.fit, column) for column in columns}}
            for point, result in zip(self.points, self.results, strict=True)
        ]

    @property
    def best(self) -> Result:
        """The result with the lowest reduced chi2."""
        return min(self.results, key=lambda result: result.fdata)

    def plot(self) -> "Figure":
        """The reduced chi2 against each value that varies."""
        from ..io.plots.grid import profiles

        return profiles(self.table, list(self.points[0]))

    def l_curve(self) -> "Figure":
        """-log D against the reduced chi2, along `mu`."""
        from ..io.plots.grid import l_curve

        if "mu" not in self.points[0]:
            raise InputError("An L-curve needs a grid over mu.")
        return l_curve(self.table, list(self.points[0]))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
        """A folder for each point, such as `mu=0.1_fstar=0.6`, beside `grid.csv` and the plots.

        With `overwrite`, the results of an earlier grid there all go.
        """
        check_grid_free(folder, self.points, overwrite)
        with staged(folder, overwrite, _SUMMARY) as new:  # which also keeps another grid out meanwhile
            for name in _saved_points(as_path(folder)) - set(map(label, self.points)):
                discard(as_path(folder) / name)
            for point, result in zip(self.points, self.results, strict=True):
                result.save(as_path(folder) / label(point), overwrite=overwrite, plots=plots)
            with (new / "grid.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, self.table[0])
                writer.writeheader()
                writer.writerows(self.table)
            if plots:
                from ..io.plots import save_figure

                save_figure(self.plot(), new / "grid.png")
                if "mu" in self.points[0]:
                    save_figure(self.l_curve(), new / "l_curve.png")

    def __str__(self) -> str:
        rows = [list(self.table[0]), *([f"{value:.5g}" for value in row.values()] for row in self.table)]
        lines = ["".join(f"{cell:>12}" for cell in row) for row in rows]
        told: dict[str, list[str]] = {}
        for point, result in zip(self.points, self.results, strict=True):
            for note in result.notes:
                told.setdefault(note, []).append(label(point))
        for note, labels in told.items():
            lines.append(f"Note ({'every point' if len(labels) == len(self.points) else ', '.join(labels)}): {note}")
        return "\n".join(lines)
