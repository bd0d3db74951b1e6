"""What a result file says, and how two differ, as tables."""

from collections.abc import Mapping
from statistics import mean, median

from .picks import MIRA_PICK, Row
from .record import Record

_RATIOS = ("misplaced", "MSE", "chi2", "CPU seconds", "seconds", "MB")
_FITS = 1.3  # the highest reduced chi2 of an image that fits its data


def _ratio(name: str, ours: Mapping[str, Row], theirs: Mapping[str, Row]) -> dict[str, float]:
    """By case, where both have the figure. Rows of format version 1 lack some."""
    return {c: row[name] / theirs[c][name] for c, row in ours.items() if name in row and theirs.get(c, {}).get(name)}


def medians(record: Record) -> list[Row]:
    table = []
    for imager in record.imagers:
        rows = record.scored(imager)
        failed = sum(row["imager"] == imager for row in record.rows) - len(rows)
        values = {name: [row[name] for row in rows.values() if name in row] for name in ("NCC", *_RATIOS)}
        line = {"imager": imager, "cases": len(rows), "failed": failed}
        line[f"chi2 over {_FITS}"] = sum(chi2 > _FITS for chi2 in values["chi2"])
        if over := _ratio("misplaced", rows, record.scored(MIRA_PICK)):
            line["misplaced over MiRA's pick"] = median(over.values())
        if values["misplaced"]:
            line["mean misplaced"] = mean(values["misplaced"])
        line |= {name: median(column) for name, column in values.items() if column}
        table.append(line | {"worst NCC": min(values["NCC"], default=None)})
    return table


def ratios(ours: Mapping[str, Row], theirs: Mapping[str, Row]) -> Row:
    """Medians over the cases that both have, of ours over theirs, and the cases on which ours is worse."""
    shares = {name: found for name in _RATIOS if (found := _ratio(name, ours, theirs))}
    line: Row = {"cases": len(ours.keys() & theirs.keys())}
    line |= {f"{name} ratio": median(found.values()) for name, found in shares.items()}
    for name, title in (("misplaced", "more misplaced on"), ("MSE", "higher MSE on")):
        if name in shares:
            line[title] = ", ".join(case for case, share in shares[name].items() if share > 1) or "none"
    return line


def against_others(record: Record) -> list[Row]:
    """The first imager over each of the rest."""
    first, *others = record.imagers
    return [{"against": other, **ratios(record.scored(first), record.scored(other))} for other in others]


def changes(old: Record, new: Record) -> tuple[list[Row], list[Row]]:
    """New over old, for each imager and for each cell. A case counts only if its data are the same in both."""
    same = {case for case, identity in new.cases.items() if old.cases.get(case) == identity}
    imagers, cells = [], []
    for imager in new.imagers:
        before, after = ({c: row for c, row in each.scored(imager).items() if c in same} for each in (old, new))
        if before.keys() & after.keys():
            imagers.append({"imager": imager, **ratios(after, before)})
        shares = {name: _ratio(name, after, before) for name in _RATIOS}
        cells += [
            {"case": case, "imager": imager, "old NCC": before[case]["NCC"], "new NCC": row["NCC"]}
            | {f"{name} ratio": found[case] for name, found in shares.items() if case in found}
            for case, row in after.items()
            if case in before
        ]
    return imagers, cells
