"""How the fit changes over a grid. A table is a row of values for each point."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from .canvas import Box, new_figure, panel

Table = Sequence[Mapping[str, float]]
_MOST_LABELLED = 8  # lines in a legend


def _lines(table: Table, names: Sequence[str], along: str) -> dict[str, list[Mapping[str, float]]]:
    """The rows in order of `along`, grouped by the other names' values."""
    lines: dict[str, list[Mapping[str, float]]] = {}
    for row in sorted(table, key=lambda row: row[along]):
        lines.setdefault(", ".join(f"{name} = {row[name]:g}" for name in names if name != along), []).append(row)
    return lines


def profiles(table: Table, names: Sequence[str]) -> Figure:
    figure = new_figure(0.2 + 4.2 * len(names), 3.7)
    rank, title = ("log_evidence", "Log evidence") if "log_evidence" in table[0] else ("fdata", "Reduced chi2")
    for i, name in enumerate(names):
        axes, lines = panel(figure, Box(0.85 + 4.2 * i, 0.55, 3.3, 3.0)), _lines(table, names, name)
        for others, rows in lines.items():
            axes.plot([row[name] for row in rows], [row[rank] for row in rows], "o-", markersize=4, label=others)
        axes.set(xlabel=name, ylabel=title)
        if name == "mu":
            smallest = min((row["mu"] for row in table if row["mu"] > 0), default=1)
            axes.set_xscale("symlog", linthresh=smallest)
        if 1 < len(lines) <= _MOST_LABELLED:
            axes.legend(fontsize="small")
    return figure


def l_curve(table: Table, names: Sequence[str]) -> Figure:
    figure = new_figure(5.4, 4.4)
    axes, lines = panel(figure, Box(0.85, 0.55, 4.3, 3.7)), _lines(table, names, "mu")
    for others, rows in lines.items():
        axes.plot([row["fdata"] for row in rows], [row["frgl"] for row in rows], "o-", markersize=4, label=others)
    for row in next(iter(lines.values())):
        axes.annotate(f"μ = {row['mu']:g}", (row["fdata"], row["frgl"]), (5, 5), textcoords="offset points", size=8)
    axes.set(xlabel="Reduced chi2", ylabel="-log D", yscale="log")
    axes.margins(0.2, 0.08)
    if 1 < len(lines) <= _MOST_LABELLED:
        axes.legend(fontsize="small")
    return figure
