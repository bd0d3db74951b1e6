"""`grid`: reconstructions at every combination of the listed values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..analysis.grid import Grid, check_grid_free, run_points
from ..engine.pixel_size import choose_pixel_size
from ..engine.settings import Settings, check_settings
from ..engine.task import Task
from ..errors import InputError, checks_flags
from ..files import PathLike
from ..lists import combinations
from ..machine import check_memory
from ..modes import usual_modes
from ..physics.observations import Observations
from ..physics.sparco import SPARCO, check_star
from ..prior.prior import Prior
from .result import Result


@usual_modes()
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
        check_grid_free(out, points, overwrite)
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
