"""`grid`: reconstructions at every combination of the listed values."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.grid import run_points
from ..engine.pixel_size import choose_pixel_size
from ..engine.settings import Settings, check_settings
from ..engine.task import Task
from ..errors import InputError, checks_flags
from ..files import PathLike, as_path
from ..io.results.folder import check_free, discard, staged
from ..lists import combinations, label
from ..machine import check_memory
from ..physics.observations import Observations
from ..physics.parameters import FRACTION
from ..physics.sparco import SPARCO, check_star
from ..prior.prior import Prior
from ..torch_state import default_torch_state
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = Mapping[str, Any]
_SUMMARY = re.compile(r"grid\.csv|grid\.png|l_curve\.png")


def _check_free(folder: PathLike, points: Sequence[Point], overwrite: bool) -> None:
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
            | {f"chi2_{name}": chi2 for name, chi2 in result.fit.chi2.items()}
            for point, result in zip(self.points, self.results, strict=True)
        ]

    @property
    def best(self) -> Result:
        """The result with the lowest reduced chi2."""
        return min(self.results, key=lambda result: result.fdata)

    def plot(self) -> "Figure":
        """The reduced chi2 against each value that varies."""
        from ..plots.grid import profiles

        return profiles(self.table, list(self.points[0]))

    def l_curve(self) -> "Figure":
        """-log D against the reduced chi2, along `mu`."""
        from ..plots.grid import l_curve

        if "mu" not in self.points[0]:
            raise InputError("An L-curve needs a grid over mu.")
        return l_curve(self.table, list(self.points[0]))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
        """A folder for each point, such as `mu=0.1_fstar=0.6`, beside `grid.csv` and the plots.

        With `overwrite`, the results of an earlier grid there all go.
        """
        _check_free(folder, self.points, overwrite)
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
                from ..plots import save_figure

                save_figure(self.plot(), new / "grid.png")
                if "mu" in self.points[0]:
                    save_figure(self.l_curve(), new / "l_curve.png")

    def __str__(self) -> str:
        rows = [list(self.table[0]), *([f"{value:.5g}" for value in row.values()] for row in self.table)]
        lines = ["".join(f"{cell:>12}" for cell in row) for row in rows]
        if any(self.results[0].fit.scene.kinds.get(name) == FRACTION for name in self.points[0]):
            waves = dict.fromkeys(f"{result.sparco.wave0 * 1e6:.4g}" for result in self.results)
            lines.append(f"Flux fractions hold at {' or '.join(waves)} micron.")
        told: dict[str, list[str]] = {}
        for point, result in zip(self.points, self.results, strict=True):
            for note in result.notes:
                told.setdefault(note, []).append(label(point))
        for note, labels in told.items():
            lines.append(f"Note ({'every point' if len(labels) == len(self.points) else ', '.join(labels)}): {note}")
        return "\n".join(lines)


@default_torch_state()
@checks_flags
def grid(
    data: Observations,
    star: SPARCO | None,
    *,
    mu: float | Sequence[float] | None = None,
    ps: float | Sequence[float] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    plots: bool = True,
    **options: Any,
) -> Grid:
    """Reconstruct at each combination of the lists in `mu`, `ps` and `star`, with `reconstruct`'s other options.

    With `out`, the grid is saved there, and a folder that is taken is refused before any work.
    """
    star = check_star(star)
    points = combinations({"mu": mu, "ps": ps} | vars(star))
    if not points[0]:
        raise InputError("A grid needs a list for mu, ps or a value of SPARCO.")
    if out is not None:
        _check_free(out, points, overwrite)
    options["prior"] = Prior.load(options.get("prior", "disc"))

    each: list[Settings] = []
    for point in points:
        each.append(check_settings(data, star.at(point), mu=point.get("mu", mu), ps=point.get("ps", ps), **options))
        if len(each) == 1:  # every point's result has the same size
            check_memory(f"A grid of {len(points):,} points", len(points) * each[0].result_bytes)
    if ps is None:
        chosen = choose_pixel_size(each[len(each) // 2])
        each = [replace(settings, ps=chosen) for settings in each]

    results: dict[int, Result] = {}
    for size in dict.fromkeys(settings.ps for settings in each):
        numbers = [i for i, settings in enumerate(each) if settings.ps == size]
        first = Task(each[numbers[0]])
        found = run_points([first.varied(settings=each[i]) for i in numbers])
        results |= dict(zip(numbers, map(Result.of, found), strict=True))
    finished = Grid(tuple(points), tuple(results[i] for i in range(len(points))))
    if out is not None:
        finished.save(out, overwrite=overwrite, plots=plots)
    return finished
