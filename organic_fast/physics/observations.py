"""One target's data, as a flat list of points for each observable."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ..errors import InputError, check_choice
from .measurements import Measurements
from .observables import OBSERVABLES
from .sampling import Sampling, merge_samples
from .units import MAS, Indices

MAX_POINTS = 20_000_000

Use = str | Iterable[str] | None


@dataclass(frozen=True)
class Provenance:
    """Where observations came from, and what was left out on the way."""

    target: str = ""
    aliases: tuple[str, ...] = ()  # other names merged into `target`
    ra: float | None = None  # degrees
    dec: float | None = None
    files: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    dropped_v2: Mapping[str, int] = field(default_factory=dict)  # reason -> count
    dropped_cp: Mapping[str, int] = field(default_factory=dict)


def _none(name: str) -> Callable[[], Measurements]:
    return partial(Measurements.empty, OBSERVABLES[name])


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """`use` names the observables that are fitted. The length, `sampling` and `blocks` are of those alone.

    By default they are V2 and closure phases or, where there are neither, all others that say where the flux lies.
    """

    v2: Measurements = field(default_factory=_none("v2"))
    cp: Measurements = field(default_factory=_none("cp"))
    provenance: Provenance = field(default_factory=Provenance)
    t3amp: Measurements = field(default_factory=_none("t3amp"))
    visamp: Measurements = field(default_factory=_none("visamp"))
    visphi: Measurements = field(default_factory=_none("visphi"))
    flux: Measurements = field(default_factory=_none("flux"))
    use: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for name, observable in OBSERVABLES.items():
            getattr(self, name).check(observable)
        for name in self.use or ():
            check_choice("use", name, OBSERVABLES)
            if name not in self.held:
                raise InputError(f"Cannot use {name!r}: these data hold only {', '.join(self.held) or 'nothing'}.")
        if not any(OBSERVABLES[name].normalised for name in self.used):
            raise InputError("There are no visibilities and no closure phases to image.")
        if len(self) > MAX_POINTS:
            raise InputError(f"{len(self):,} points are past the limit of {MAX_POINTS:,}. Select a wavelength range.")

    @property
    def held(self) -> dict[str, Measurements]:
        """The observables that have any points."""
        return {name: points for name in OBSERVABLES if len(points := getattr(self, name))}

    @property
    def used(self) -> dict[str, Measurements]:
        """The observables that are fitted, in the order in which their points are listed together."""
        usual = self.held.keys() & {"v2", "cp"} or {name for name, kind in OBSERVABLES.items() if kind.normalised}
        return {name: points for name, points in self.held.items() if name in (usual if self.use is None else self.use)}

    def using(self, use: Use) -> "Observations":
        """The same data, with these observables to fit. None changes nothing."""
        if use is None:
            return self
        return replace(self, use=tuple(use) if isinstance(use, Iterable) and not isinstance(use, str) else (use,))

    def column(self, name: str) -> np.ndarray:
        """One array of `Measurements` for all the points that are fitted."""
        return np.concatenate([getattr(points, name) for points in self.used.values()])

    def split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """(..., points) values for the points that are fitted, by observable."""
        ends = np.cumsum([len(points) for points in self.used.values()])
        return dict(zip(self.used, np.split(values, ends[:-1], axis=-1), strict=True))

    def __len__(self) -> int:
        return sum(map(len, self.used.values()))

    @property
    def n_v2(self) -> int:
        return len(self.v2)

    @property
    def n_cp(self) -> int:
        return len(self.cp)

    @cached_property
    def sampling(self) -> Sampling:
        return merge_samples(self.used)

    @cached_property
    def blocks(self) -> Indices:
        """Each point's block, numbered from zero without gaps over all the observables."""
        parts = [np.unique(points.block, return_inverse=True)[1] for points in self.used.values()]
        firsts = np.cumsum([0, *(part.max() + 1 for part in parts)])
        return np.concatenate([part + first for part, first in zip(parts, firsts, strict=False)])

    @property
    def resolution(self) -> float:
        """lambda / 2B of the longest baseline, in mas: also the coarsest pixel that samples it."""
        highest = np.hypot(*self.sampling.uv.T).max() * MAS
        return float(0.5 / highest) if highest > 0 else np.inf

    @property
    def largest_scale(self) -> float:
        """lambda / B of the shortest baseline that is not zero, in mas."""
        frequency = np.hypot(*self.sampling.uv.T) * MAS
        return float(1 / frequency[frequency > 0].min()) if frequency.any() else np.inf

    def __repr__(self) -> str:
        return f"<Observations of {self.provenance.target!r}: {self.n_v2} V2, {self.n_cp} closure phases>"

    def __str__(self) -> str:
        origin, sampling = self.provenance, self.sampling
        baseline = np.hypot(*sampling.uv.T) * sampling.wave
        more = len(origin.instruments) - 2

        def counts(kept: int, dropped: Mapping[str, int]) -> str:
            reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items() if count)
            return f"{kept} kept, {sum(dropped.values())} dropped" + (f" ({reasons})" if reasons else "")

        rows = {
            "Target": origin.target + (f" (also named {', '.join(origin.aliases)})" if origin.aliases else ""),
            "Files": str(len(origin.files) or ""),
            "Instruments": ", ".join(origin.instruments[:2]) + (f" and {more} more" if more > 0 else ""),
            "V2": counts(self.n_v2, origin.dropped_v2),
            "Closure phases": counts(self.n_cp, origin.dropped_cp),
            "Wavelengths": f"{sampling.wave.min() * 1e6:.4g} to {sampling.wave.max() * 1e6:.4g} micron",
            "Baselines": f"{baseline.min():.1f} to {baseline.max():.1f} m",
            "Resolution": f"{self.resolution:.3g} mas (lambda / 2B; pixels must be no larger)",
            "Largest scale": f"{self.largest_scale:.3g} mas (lambda / B of the shortest baseline)",
        }
        return "\n".join(f"{name + ':':16}{text}" for name, text in rows.items() if text)


def check_data(data: object) -> None:
    if not isinstance(data, Observations):
        raise InputError(f"data must be Observations, not {type(data).__name__}. Open files with read_oifits.")
