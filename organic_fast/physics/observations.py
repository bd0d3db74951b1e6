"""One target's data, as a flat list of points for each observable."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ..errors import InputError, check_choice
from ..lists import several
from . import binning, error_bars, selecting, summary
from .dates import number_nights
from .error_bars import ByObservable
from .measurements import Measurements
from .observables import OBSERVABLES
from .provenance import Provenance
from .sampling import Sampling, merge_samples
from .selecting import Names, Ranges
from .units import MAS, Indices

MAX_POINTS = 20_000_000

Use = str | Iterable[str] | None


def _none(name: str) -> Callable[[], Measurements]:
    return partial(Measurements.empty, OBSERVABLES[name])


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """`use` names the observables that are fitted. The length, `sampling` and `blocks` are of those alone.

    By default they are V2 and closure phases. Amplitudes, or else triple amplitudes, stand in for missing V2. Data with
    neither V2 nor closure phases use all that says where the flux lies.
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
            getattr(self, name).validate(observable)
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
        held = self.held
        if self.use is not None:
            use = self.use
        elif "v2" in held or "cp" in held:
            use = ("cp", *[name for name in ("v2", "visamp", "t3amp") if name in held][:1])
        else:
            use = tuple(name for name in held if OBSERVABLES[name].normalised)
        return {name: points for name, points in held.items() if name in use}

    def using(self, use: Use) -> "Observations":
        """The same data, with these observables to fit. None changes nothing."""
        return self if use is None else replace(self, use=several(use))

    def select(
        self,
        *,
        mjd: Ranges = None,
        wavelength: Ranges = None,
        baseline: Ranges = None,
        stations: Names = None,
        without_stations: Names = None,
        insname: Names = None,
    ) -> "Observations":
        """The points that meet every condition.

        `mjd`, `wavelength` and `baseline` (both in metres) are each an inclusive (min, max) or a list of them, in
        which None leaves an end open. `mjd` also takes dates such as "2020-01-31". All of a point's baselines must be
        in range, all its stations among `stations`, and none among `without_stations`.
        """
        return selecting.select(self, mjd, wavelength, baseline, stations, without_stations, insname)

    def bin(self, resolution: float, *, errors: str = "scatter") -> "Observations":
        """Average each block's channels in bins of `resolution` = lambda / delta lambda. Wider channels are kept.

        With `errors="scatter"`, the error bars shrink only as far as the scatter between channels bears out.
        "independent" takes the quoted ones as independent, which keeps the weight that the data have in a fit.
        """
        return binning.bin_channels(self, resolution, errors)

    def with_errors(
        self, *, floor: ByObservable = None, relative: ByObservable = None, scale: ByObservable | float = None
    ) -> "Observations":
        """The same data with each error bar set to max(scale * error, floor, relative * |value|).

        Each takes a number for each observable, as in `floor={"v2": 0.01, "cp": 1.0}`. Floors on phases are in degrees.
        """
        return error_bars.with_errors(self, floor, relative, scale)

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

    @cached_property
    def nights(self) -> Indices:
        """Each point's night, numbered from zero in order of time. Undated points have one night for each file."""
        return number_nights(self.column("mjd"), self.column("file"))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what the files held that was ignored or mended, and on what looks like trouble."""
        return (*self.provenance.notes, *summary.trouble(self))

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
        counts = ", ".join(f"{len(points)} {OBSERVABLES[name].label}" for name, points in self.used.items())
        return f"<Observations of {self.provenance.target!r}: {counts}>"

    def __str__(self) -> str:
        return summary.aligned(summary.overview_rows(self))


def check_data(data: object) -> None:
    if not isinstance(data, Observations):
        raise InputError(f"data must be Observations, not {type(data).__name__}. Open files with read_oifits.")
