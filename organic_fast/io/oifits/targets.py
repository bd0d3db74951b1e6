"""Which entries of OI_TARGET tables are the same star."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import TypeVar

# Headers hold pointing positions: one star's differ by up to 4.3 arcsec between the public PIONIER and MIRC-X files.
SAME_POSITION = 5.0  # arcsec

_PLACEHOLDER = re.compile(
    r"(obj(ect)?|target|star|source|sci(ence)?|cal(ib(rator)?)?|unknown|undefined|unnamed|no-?name|none|null|n/?a|"
    r"dummy|default|test|simulated|\W*)(name)?\d?"
)
_COMPONENT = r"[a-h]{1,2}|[ns][ew]?[abc]?|[ew]|north|south|east|west"
_CATALOGUED = re.compile(r"([a-z]+)[\s_-]*(\d+)")
_LAST_WORD = re.compile(rf"(?:[\s_-]|(?<=\d))({_COMPONENT})$", re.IGNORECASE)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Entry:
    """A row of OI_TARGET."""

    name: str
    position: tuple[float, float] | None  # RA and Dec in degrees

    @classmethod
    def of(cls, name: str, ra: float, dec: float) -> "Entry":
        """Simulators and some pipelines leave the position at 0, 0, which says nothing about the star."""
        return cls(name, (ra, dec) if math.isfinite(ra + dec) and (ra or dec) else None)

    @property
    def label(self) -> str:
        """What tells it from another of the same name."""
        return f"{self.name}@" + ("" if self.position is None else "{:.4f}{:+.4f}".format(*self.position))

    def is_named(self, name: str) -> bool:
        return _key(name) in (_key(self.name), _key(self.label))


@dataclass(frozen=True)
class Target:
    """One star's entries, the most used first."""

    entries: tuple[Entry, ...]
    has_namesake: bool = False

    @classmethod
    def of(cls, entries: Iterable[Entry], rows: Mapping[Entry, int], has_namesake: bool = False) -> "Target":
        by_name: dict[str, int] = {}
        for entry in (group := list(entries)):
            by_name[entry.name] = by_name.get(entry.name, 0) + rows[entry]
        return cls(tuple(sorted(group, key=lambda e: (_is_placeholder(e), -by_name[e.name]))), has_namesake)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.name for entry in self.entries))

    @property
    def position(self) -> tuple[float, float] | None:
        return next((entry.position for entry in self.entries if entry.position), None)

    @property
    def spread(self) -> float:
        """The largest distance between its entries, in arcsec."""
        return max((_distance(*pair) or 0 for pair in combinations(self.entries, 2)), default=0)

    def is_named(self, name: str) -> bool:
        return any(entry.is_named(name) for entry in self.entries)

    def __str__(self) -> str:
        name, *aliases = map(repr, self.names)
        name = repr(self.entries[0].label) if self.has_namesake else name
        return f"{name} (also {', '.join(aliases)})" if aliases else name


def merge_entries(rows: Mapping[Entry, int]) -> list[Target]:
    """Group entries, given with their counts of data rows, by name and then by position.

    Where the names at one position include two components of a multiple star, any other name there could be either,
    so none is merged.
    """
    stars = []
    for place in _linked(_linked(list(rows), _same_name), _neighbours):
        crowded = any(_are_components(one[0], other[0]) for one, other in combinations(place, 2))
        stars += place if crowded else [[entry for named in place for entry in named]]
    leading = [_key(Target.of(star, rows).names[0]) for star in stars]
    targets = [Target.of(star, rows, leading.count(key) > 1) for star, key in zip(stars, leading, strict=True)]
    return sorted(targets, key=lambda target: target.names)


def ambiguities(stars: Sequence[Target]) -> list[str]:
    """Why targets that might be one star were kept apart."""
    causes = []
    if pair := next((pair for pair in combinations(stars, 2) if _neighbours(*(star.entries for star in pair))), None):
        causes.append(
            f"{pair[0]} and {pair[1]} lie within {SAME_POSITION:g} arcsec, where the names are those of different "
            "components. To take several names as one star, list them."
        )
    if namesake := next((star for star in stars if star.has_namesake), None):
        causes.append(f"Stars at different positions share the name {namesake.names[0]!r}, so each has its own added.")
    return causes


def _linked(items: list[Item], same: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """The groups that chains of `same` join."""
    groups: list[list[Item]] = []
    for item in items:
        linked = [group for group in groups if any(same(item, other) for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), item])
    return groups


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _is_placeholder(entry: Entry) -> bool:
    return _PLACEHOLDER.fullmatch(_key(entry.name)) is not None


def _distance(one: Entry, other: Entry) -> float | None:
    """In arcsec."""
    if one.position is None or other.position is None:
        return None
    (ra, dec), (other_ra, other_dec) = one.position, other.position
    east = math.remainder(ra - other_ra, 360) * math.cos(math.radians(dec))
    return math.hypot(east, dec - other_dec) * 3600


def _neighbours(these: Iterable[Entry], those: Iterable[Entry]) -> bool:
    distances = (_distance(one, other) for one, other in product(these, those))
    return any(distance is not None and distance <= SAME_POSITION for distance in distances)


def _same_name(one: Entry, other: Entry) -> bool:
    """Only a real name outweighs the position, which some pipelines give in hours or for the date."""
    if _key(one.name) != _key(other.name):
        return False
    return not _is_placeholder(one) or one.position == other.position or _neighbours([one], [other])


def _are_components(one: Entry, other: Entry) -> bool:
    """Whether two names at one position are those of different stars."""
    if _is_placeholder(one) or _is_placeholder(other):
        return False
    first, second = (_key(entry.name).replace("-", "") for entry in (one, other))
    if first == second:
        return False
    # T Tau N and T Tau S, or HD 1 and HD 1 B
    for stem in range(1, min(len(first), len(second)) + 1):
        if first[:stem] == second[:stem] and all(re.fullmatch(f"({_COMPONENT})?", n[stem:]) for n in (first, second)):
            return True
    # HD 1 and HD 2
    this, that = (_CATALOGUED.fullmatch(entry.name.casefold()) for entry in (one, other))
    if this and that and this[1] == that[1]:
        return int(this[2]) != int(that[2])
    # HD 39060 and beta Pic b. A name with no letter is that of the brightest star.
    letters = {match[1].casefold() if (match := _LAST_WORD.search(entry.name)) else "a" for entry in (one, other)}
    return len(letters) > 1
