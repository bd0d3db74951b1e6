"""What was chosen for a source, and why."""

from collections.abc import Sequence

from ...prior.outlines import HALO, RING, START, SURFACE
from ..result import GIVEN, Choice
from .delivery import Canvas, Group
from .ranking import Entry
from .solution import Solution
from .stars import has_found_star

_OUTLINES = {HALO: "a halo", RING: "a ring", SURFACE: "a stellar surface", START: "the starting image"}


def prior_of(solution: Solution) -> str:
    """As `prior=` would name it."""
    return "none" if solution.outline.kind in _OUTLINES else solution.outline.kind


def _outline(solution: Solution) -> str:
    return _OUTLINES.get(solution.outline.kind, f"the {solution.outline.kind} generator")


def choices(canvas: Canvas, entries: Sequence[Entry], mode: Group) -> dict[str, Choice]:
    problem, best, frame = canvas.problem, entries[0].solution, canvas.frame
    settings, unit, given = problem.settings, problem.resolution, GIVEN

    def lead(rivals: Sequence[Entry], what: str) -> str:
        return f" Its log evidence leads {what} by {entries[0].evidence - rivals[0].evidence:.0f}." if rivals else ""

    if not settings.find_star:
        star = Choice(mode.scene.star.fstar, given)
    elif has_found_star(problem, best):
        values = ", ".join(mode.scene.text(name) for name in best.free[: len(best.free) - len(settings.fit)])
        star = Choice(mode.scene.star.fstar, f"The data show an unresolved star: {values}.")
    else:
        star = Choice(0.0, "No unresolved star stands apart from the rest, so all the flux is in the image.")
    opposed = [each for each in entries if each.solution.free != best.free]
    star = Choice(star.value, star.reason + lead(opposed, "the other answer"))

    others = [each for each in entries if each.solution.outline.kind != best.outline.kind]
    outline = f"The best outline is {_outline(best)}." + lead(others, _outline(others[0].solution) if others else "")
    field = f"A field of {frame.width:.3g} mas holds the flux that the survey found."
    made = {
        "star": star,
        "prior": Choice(prior_of(best), outline if settings.formulas else given),
        "amplitude": Choice(round(best.amplitude, 2), "The pixel field's spread in log brightness, by the evidence."),
        "ps": Choice(
            frame.ps, given if settings.ps else f"{frame.ps / unit:.2g} of lambda / 2B suits the source's size."
        ),
        "npix": Choice(frame.npix, given if settings.npix else "The usual number." if settings.ps else field),
    }
    if len(best.knots):
        places = (
            f"{100 * flux:.3g}% at ({east:.4g}, {north:.4g}) mas" + f", {size:.2g} mas across" * (size > 0.5 * unit)
            for flux, east, north, size in sorted(best.knots.tolist(), reverse=True)
        )
        where = "components, as these pixels cannot hold them" if canvas.knots_apart else "drawn in the image"
        made["points"] = Choice(len(best.knots), f"Compact sources, {where}: {'; '.join(places)}.")
    if len(problem.data) != len(settings.data):
        made["data"] = Choice(len(problem.data), f"So many points stood for the {len(settings.data):,} in the fit.")
    return made
