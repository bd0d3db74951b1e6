"""A result file's report: a page of Markdown, with a chart of the figures and a sheet of the images."""

from pathlib import Path
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure
from report import markdown_table

from organic_fast.plots import sample_sheet, save_figure
from organic_fast.plots.canvas import LITERAL, printable
from organic_fast.plots.training import MAX_COLUMNS

from .record import TRUTH, Record
from .summary import against_others, medians

_LABELS = {
    "misplaced": "Misplaced flux",
    "NCC": "1 - NCC",
    "MSE": "MSE",
    "chi2": "Reduced chi2",
    "CPU seconds": "CPU seconds",
    "MB": "Peak memory (MB)",
}
_MARKERS = "osD^vPX*"


def _cases(record: Record) -> list[str]:
    return list(dict.fromkeys(row["case"] for row in record.rows))


def chart(record: Record) -> Figure:
    """A panel for each figure, a line for each case, and a mark for each imager. Left is better, but for chi2."""
    cases = _cases(record)
    figure = Figure((15, 1.4 + 0.28 * len(cases)), 110, layout="constrained")
    panels = figure.subplots(1, len(_LABELS), sharey=True)
    for axes, (name, label) in zip(panels, _LABELS.items(), strict=True):
        for number, imager in enumerate(record.imagers):
            rows = {case: row for case, row in record.scored(imager).items() if name in row}
            values = [1 - row[name] if name == "NCC" else row[name] for row in rows.values()]
            axes.plot(values, [cases.index(case) for case in rows], _MARKERS[number % len(_MARKERS)], alpha=0.8)
        axes.set(xscale="log" if name != "MB" else "linear", xlabel=label)
        axes.grid(axis="y", color="0.9")
    panels[0].set_yticks(range(len(cases)), [printable(case, 30) for case in cases], **LITERAL)
    panels[0].invert_yaxis()
    legend = figure.legend(
        panels[0].lines, record.imagers, loc="outside upper center", ncols=min(6, len(record.imagers))
    )
    for text in legend.get_texts():
        text.set(**LITERAL)
    return figure


def gallery(record: Record, cases: list[str]) -> Figure:
    """The images, in a column for each case. A cell that was not run is black."""
    blank = np.zeros_like(record.images[cases[0], TRUTH])
    rows = {name: [record.images.get((case, name), blank) for case in cases] for name in (TRUTH, *record.imagers)}
    return sample_sheet({name: np.array(images) for name, images in rows.items()})


def write_report(record: Record) -> Path:
    def picture(name: str, figure: Figure) -> str:
        path = record.path.with_name(f"{record.path.stem}_{name}.png")
        save_figure(figure, path, overwrite=True)
        return f"![{name}]({quote(path.name)})\n"

    host, drawn = record.machine, [case for case in _cases(record) if (case, TRUTH) in record.images]
    parts = [
        "# Benchmark suite\n",
        f"Threads: {host['threads']}, on {host['cpu']}. GPU: {host['gpu'] or 'none'}.\n",
        "## Medians\n",
        markdown_table(medians(record)),
    ]
    if len(record.imagers) > 1:
        parts += [f"## {record.imagers[0]} over the others\n", markdown_table(against_others(record))]
    parts += ["## Every cell\n", picture("figures", chart(record))]
    for number, first in enumerate(range(0, len(drawn), MAX_COLUMNS), 1):
        cases = drawn[first : first + MAX_COLUMNS]
        parts += [picture(f"images{number}", gallery(record, cases)), f"From the left: {', '.join(cases)}.\n"]
    order = _cases(record)
    parts.append(markdown_table(sorted(record.rows, key=lambda row: order.index(row["case"]))))
    page = record.path.with_suffix(".md")
    page.write_text("\n".join(parts), encoding="utf-8")
    return page
