"""Rules that choose one of an imager's candidates, given a row of figures for each."""

from collections.abc import Callable, Sequence
from typing import Any

Row = dict[str, Any]
Pick = Callable[[Sequence[Row]], Row]

MIRA_PICK, MIRA_BEST = "MiRA, user's pick", "MiRA, best"
_AS_GOOD = 1.2


def lowest_chi2(rows: Sequence[Row]) -> Row:
    return min(rows, key=lambda row: row["chi2"])


def best(rows: Sequence[Row]) -> Row:
    """By the truth, which no user has."""
    return min(rows, key=lambda row: row["misplaced"])


def users_pick(rows: Sequence[Row]) -> Row:
    """From MiRA's scan, without the truth: among the images that fit, the smallest field, then the edge-preserving
    regulariser, then the strongest weight. An image fits if its chi2 is within 20% of 1, or of the lowest if higher.
    """
    limit = _AS_GOOD * max(1, lowest_chi2(rows)["chi2"])
    fitting = [row for row in rows if row["chi2"] <= limit]
    return min(
        fitting, key=lambda row: (row["pixels"], row["regulariser"] != "hyperbolic", -row["weight"], row["chi2"])
    )
