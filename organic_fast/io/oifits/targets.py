"""Which entries of OI_TARGET tables are the same star."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

# Headers hold pointing positions: one star's differ by up to 4.3 arcsec between the public PIONIER and MIRC-X files.
SAME_POSITION = 5.0  # arcsec


@dataclass(frozen=True)
class Entry:
    """A row of OI_TARGET."""

    name: str
    position: tuple[float, float] | None  # RA and Dec in degrees

    @classmethod
    def of(cls, name: str, ra: float, dec: float) -> "Entry":
        """Simulators and some pipelines leave the position at 0, 0, which says nothing about the star."""
        return cls(name, (ra, dec) if math.isfinite(ra + dec) and (ra or dec) else None)


@dataclass(frozen=True)
class Target:
    """One star's entries, the most used first."""

    entries: tuple[Entry, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.name for entry in self.entries))

    @property
    def position(self) -> tuple[float, float] | None:
        return next((entry.position for entry in self.entries if entry.position), None)

    def is_named(self, name: str) -> bool:
        return _key(name) in map(_key, self.names)

    def __str__(self) -> str:
        name, *aliases = map(repr, self.names)
        return f"{name} (also {', '.join(aliases)})" if aliases else name


def merge_entries(rows: Mapping[Entry, int]) -> list[Target]:
    """Group entries, given with their counts of data rows, that a chain of equal names or positions links."""
    groups: list[list[Entry]] = []
    for entry in rows:
        linked = [group for group in groups if any(_same_star(entry, other) for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), entry])

    def most_used_first(group: list[Entry]) -> Target:
        by_name = dict.fromkeys((entry.name for entry in group), 0)
        for entry in group:
            by_name[entry.name] += rows[entry]
        return Target(tuple(sorted(group, key=lambda entry: -by_name[entry.name])))

    return sorted(map(most_used_first, groups), key=lambda target: target.names)


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _same_star(one: Entry, other: Entry) -> bool:
    first, second = _key(one.name), _key(other.name)
    if first == second:
        return True
    components = first[:-1] == second[:-1] and {first[-1:], second[-1:]} <= set("abcd")  # HD 1 A and HD 1 B
    if components or one.position is None or other.position is None:
        return False
    (ra, dec), (other_ra, other_dec) = one.position, other.position
    east = math.remainder(ra - other_ra, 360) * math.cos(math.radians(dec))
    return math.hypot(east, dec - other_dec) * 3600 <= SAME_POSITION
