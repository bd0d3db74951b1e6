"""`grid`: reconstructions at every combination of the listed values."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.grid import run_points
from ..engine.auto.comparison import compared
from ..engine.result import Call, Reconstruction
from ..engine.settings import AUTO, NONE, Settings, Star, check_settings, is_word
from ..errors import InputError, checks_flags
from ..files import PathLike, as_path
from ..invocation import COMMAND
from ..io.results.folder import check_free, discard, staged
from ..lists import combinations, label
from ..machine import check_memory
from ..physics.observations import Observations
from ..physics.parameters import FRACTION
from ..physics.sparco import check_star
from ..prior.prior import Prior
from ..torch_state import default_torch_state
from .given_images import with_given_images
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = Mapping[str, Any]
_SUMMARY = re.compile(r"grid\.csv|grid\.png|l_curve\.png")


def _check_free(folder: PathLike, points: Sequence[Point], overwrite: bool) -> None:
    check_free(folder, overwrite, names=_SUMMARY)
    for point in points:
        check_free(as_path(folder) / label(point), overwrite)


def _result(values: Reconstruction) -> Result:
    return Result.of(replace(values, call=Call(command=COMMAND.get())))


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
    log_evidence: tuple[float, ...] = ()  # of each point, less the highest; only the "auto" recipe gives it

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each point: its values, and how its image fits."""
        columns = ("fdata", "chi2_v2", "chi2_cp", "frgl", "ftot")
        return [
            {**point, **{column: getattr(result.fit, column) for column in columns}}
            | {f"chi2_{name}": chi2 for name, chi2 in result.fit.chi2.items()}
            | ({"log_evidence": self.log_evidence[number]} if self.log_evidence else {})
            for number, (point, result) in enumerate(zip(self.points, self.results, strict=True))
        ]

    @property
    def best(self) -> Result:
        """The result with the highest evidence, or with any recipe but "auto" the lowest reduced chi2."""
        if self.log_evidence:
            return self.results[self.log_evidence.index(max(self.log_evidence))]
        return min(self.results, key=lambda result: result.fdata)

    def plot(self) -> "Figure":
        """What ranks the points, against each value that varies."""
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
        lines = ["".join(f"{cell:>13}" for cell in row) for row in rows]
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
    star: Star = AUTO,
    *,
    mu: float | Sequence[float] | None = None,
    ps: float | Sequence[float] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    plots: bool = True,
    **options: Any,
) -> Grid:
    """Reconstruct at each combination of the lists in `mu`, `ps` and `star`, with `reconstruct`'s other options.

    A list for `mu` makes "fast" the default recipe. With `out`, the grid is saved there, and a folder that is
    taken is refused before any work.
    """
    stars = None if is_word(star, AUTO) else check_star(star)
    points = combinations({"mu": mu, "ps": ps} | (vars(stars) if stars else {}))
    if not points[0]:
        raise InputError("A grid needs a list for mu, ps or a value of SPARCO.")
    if out is not None:
        _check_free(out, points, overwrite)
    options = with_given_images(options | {"ps": None if "ps" in points[0] else ps})
    if "mu" in points[0] and options.get("recipe") is None:
        options["recipe"] = "fast"
    if not any(is_word(options.get("prior", AUTO), word) for word in (AUTO, NONE)):
        options["prior"] = Prior.load(options["prior"])

    if options.get("vary"):
        raise InputError(
            "A grid compares grey images, so it takes no vary. To measure values with the planes, use fit."
        )
    each: list[Settings] = []
    for point in points:
        varied: dict[str, Any] = {"mu": point.get("mu", mu), "ps": point.get("ps", ps)}
        settings = check_settings(data, stars.at(point) if stars else AUTO, **options | varied)
        each.append(replace(settings, priors=each[0].priors) if each else settings)
        if len(each) == 1:  # every point's result has the same size
            check_memory(f"A grid of {len(points):,} points", len(points) * each[0].result_bytes)
    if each[0].recipe.is_auto:
        results, evidence = zip(*compared(each), strict=True)
        finished = Grid(tuple(points), tuple(map(_result, results)), tuple(e - max(evidence) for e in evidence))
    else:
        finished = Grid(tuple(points), tuple(map(_result, run_points(each))))
    if out is not None:
        finished.save(out, overwrite=overwrite, plots=plots)
    return finished
