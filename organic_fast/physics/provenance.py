"""Where observations came from, and what was left out on the way."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

Position = tuple[float, float, float]
Counts = Mapping[str, int]  # for each reason

# Geocentric metres, from the OI_ARRAY tables that JMMC's ASPRO and MIRC-X write.
CENTRES: dict[str, Position] = {
    "VLTI": (1946410.0, -5467660.1, -2642728.4),
    "CHARA": (-2476998.0, -4647390.1, 3582240.6),
}


@dataclass(frozen=True)
class Station:
    """A row of OI_ARRAY. It is known by its name and its array's, since telescopes move between stations."""

    name: str
    array: str = ""
    telescope: str = field(default="", compare=False)
    diameter: float = field(default=0.0, compare=False)  # metres
    position: Position = field(default=(0.0, 0.0, 0.0), compare=False)  # metres from `centre`
    centre: Position = field(default=(0.0, 0.0, 0.0), compare=False)
    frame: str = field(default="GEOCENTRIC", compare=False)


@dataclass(frozen=True)
class Provenance:
    """A point's `file`, `instrument` and `stations` are places in the lists here."""

    target: str = ""
    aliases: tuple[str, ...] = ()  # other names merged into `target`
    ra: float | None = None  # degrees
    dec: float | None = None
    files: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    dropped_v2: Counts = field(default_factory=dict)
    dropped_cp: Counts = field(default_factory=dict)
    dropped_others: Mapping[str, Counts] = field(default_factory=dict)  # by observable
    stations: tuple[Station, ...] = ()
    notes: tuple[str, ...] = ()  # what the reader ignored, mended or left out
    steps: tuple[str, ...] = ()  # how the values and error bars were changed after reading

    @property
    def dropped(self) -> dict[str, Counts]:
        """For each observable, the points left out for each reason."""
        return {"v2": self.dropped_v2, "cp": self.dropped_cp, **self.dropped_others}

    def dropping(self, more: Mapping[str, Counts]) -> "Provenance":
        """The same, with more points counted as left out."""
        before = self.dropped
        sums = {name: dict(Counter(before.get(name, {})) + Counter(more.get(name, {}))) for name in {**before, **more}}
        v2, cp = sums.pop("v2"), sums.pop("cp")
        return replace(self, dropped_v2=v2, dropped_cp=cp, dropped_others={name: n for name, n in sums.items() if n})

    def simulated(self, target: str) -> "Provenance":
        """That of new values on the same coverage."""
        return Provenance(target, ra=self.ra, dec=self.dec, instruments=self.instruments, stations=self.stations)

    def station(self, number: int) -> Station:
        """Data built from arrays may number their stations without naming them."""
        return self.stations[number] if number < len(self.stations) else Station(str(number))
