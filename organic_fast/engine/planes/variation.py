"""What `vary` asks for: which planes there are, and which data they are fitted to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.cluster import hierarchy

from ...errors import InputError, check_choice, check_positive
from ...lists import several
from ...physics.lines import excess, find_lines, merged
from ...physics.measurements import ABSOLUTE, MAX_ORDER
from ...physics.observations import Observations
from ...physics.planes import Axes, bands, check_count, check_dated
from ...physics.selecting import Bounds, Ranges, wavelength_ranges, with_points, within
from ...physics.units import Array, Mask

WAVELENGTH, TIME = "wavelength", "time"
# In the logarithm of wavelength: the greatest step between the continuum's planes, and the width of a band below which
# one plane serves it.
_STEP, NARROW = 0.1, 0.02
_MOST_LINE_PLANES = 32  # beyond this, a line's channels lie between its planes
_LONGEST_EPOCH, _FEWEST_EPOCHS = 5.0, 8  # by default: in days, and how many would fill the whole campaign
_NIGHT = 0.5  # days
_MOST_NIGHTS = 5000
_WINDOW = 2.0  # widths of a line, on each side, within which an uncalibrated spectrum is fitted
_REMEDY = " Select fewer data, name fewer lines, or give a longer epoch_length."


@dataclass(frozen=True, eq=False)
class Variation:
    along: tuple[str, ...]
    axes: Axes
    continuum: Array  # the wavelengths of the continuum's planes
    lines: tuple[Array, ...] = ()  # those of each line's. The first and the last hold none of its light.
    lines_given: bool = False
    absorbed: tuple[tuple[float, float], ...] = ()  # lines that were left out, being in a star's own spectrum

    @property
    def ranges(self) -> Bounds:
        """Of the channels that are in each line."""
        return [((line[0] + line[1]) / 2, (line[-2] + line[-1]) / 2) for line in self.lines]

    def in_lines(self, wave: Array) -> Mask:
        return within(wave, self.ranges) if self.lines else np.zeros(len(wave), bool)


def check_variation(
    data: Observations,
    vary: str | Iterable[str] | None,
    lines: Ranges,
    epoch_length: float | None,
    has_star: bool = False,
) -> tuple[Observations, Variation | None]:
    """The data to fit, and the planes."""
    given = () if vary is None else several(vary)
    for name in given:
        check_choice("vary", name, (WAVELENGTH, TIME, "both"))
    along = tuple(name for name in (WAVELENGTH, TIME) if name in given or "both" in given)
    for option, value, axis in (("lines", lines, WAVELENGTH), ("epoch_length", epoch_length, TIME)):
        if value is not None and axis not in along:
            raise InputError(f"{option} needs vary={axis!r}.")
    if not along:
        return data, None

    continuum, in_lines = np.array([np.median(data.sampling.wave)]), tuple[Array, ...]()
    absorbed: Bounds = []
    if WAVELENGTH in along:
        if np.ptp(data.sampling.wave) == 0:
            raise InputError(f"The data have one wavelength, {continuum[0]:.5g} m, so they cannot vary with it.")
        if data.use is None:
            added = [name for name in ("visphi", "flux") if name in data.held and name not in data.used]
            data = data.using([*data.used, *added])
        ranges = find_lines(data) if lines is None else _named(lines)
        # The scene's stars have no lines, so light that one absorbs would be drawn as emission all around it.
        absorbed = [line for line in ranges if has_star and lines is None and excess(data.flux, *line) < 0]
        in_lines = _line_planes(data, [line for line in ranges if line not in absorbed])
        data = _fit_for_lines(data, in_lines, absorbed)
        continuum = np.concatenate([_band_planes(*band) for band in bands(data.sampling.wave)])
    mjds, breaks = _epochs(data, epoch_length) if TIME in along else (np.array([np.nan]), np.empty(0))
    # One plane of continuum is the same at every wavelength, so beside a line it needs no place of its own on the axis.
    wavelengths = np.unique(np.concatenate([*in_lines, continuum if len(continuum) > 1 or not in_lines else []]))
    if in_lines:  # so that the planes reach as far as the data
        wavelengths = np.union1d(wavelengths, [data.sampling.wave.min(), data.sampling.wave.max()])
    check_count(len(mjds), len(wavelengths), _REMEDY)
    variation = Variation(
        along, Axes(wavelengths, mjds, breaks), continuum, in_lines, lines is not None, tuple(absorbed)
    )
    if variation.in_lines(data.sampling.wave[data.sampling.normalised]).all():
        raise InputError("The lines cover every channel, which leaves no continuum. Name narrower ones.")
    return data, variation


def _band_planes(low: float, high: float) -> Array:
    width = math.log(high / low)
    return np.geomspace(low, high, 1 + math.ceil(width / _STEP)) if width >= NARROW else np.sqrt([low * high])


def _named(lines: Ranges) -> Bounds:
    return merged(wavelength_ranges(lines)) if np.size(np.array(lines, dtype=object)) else []


def _line_planes(data: Observations, ranges: Bounds) -> tuple[Array, ...]:
    """A plane for each channel of the finest row in each range, and one more on either side."""
    wave, found = data.column("wave"), list[Array]()
    for low, high in ranges:
        if not (inside := within(wave, [(low, high)])).any():
            raise InputError(f"The data have no channel in the line from {low:.6g} to {high:.6g} m.")
        row = data.blocks == np.bincount(data.blocks[inside]).argmax()
        own, every = np.unique(wave[row & inside]), np.unique(wave[row])
        if len(own) > _MOST_LINE_PLANES:
            own = np.linspace(own[0], own[-1], _MOST_LINE_PLANES)
        nearest = np.sort(abs(every - own[0]))[1:2]
        step = np.diff(own).min() if len(own) > 1 else nearest.min(initial=_STEP * own[0])
        found.append(np.concatenate([[own[0] - step], own, [own[-1] + step]]))
    for number in range(len(found) - 1, 0, -1):  # lines that touch are one
        if found[number][0] < found[number - 1][-1]:
            found[number - 1] = np.append(found[number - 1][:-1], found.pop(number)[1:])
    return tuple(found)


def _fit_for_lines(data: Observations, lines: tuple[Array, ...], absorbed: Bounds) -> Observations:
    """Without the channels that are wider than a line they lie in, and the spectra that the planes cannot draw.

    An uncalibrated spectrum has the shape of the instrument and the air, so it serves only near a line in emission.
    """
    chosen, origin = data.held, data.provenance

    def keep(name: str, which: Mask, reason: str) -> None:
        nonlocal origin
        chosen[name], origin = chosen[name][which], origin.dropping({name: {reason: int((~which).sum())}})

    for name in data.used:
        for ends in absorbed:
            keep(name, ~within(chosen[name].wave, [ends]), "in an absorption line")
        for line in lines:
            too_wide = within(chosen[name].wave, [(line[0], line[-1])]) & (chosen[name].band > line[-1] - line[0])
            keep(name, ~too_wide, "wider than the line that they lie in")
    if "flux" in data.used:
        flux = chosen["flux"]
        wanted, window = flux.order < MAX_ORDER, np.zeros(len(flux), np.int64)
        for number, line in enumerate(lines, 1):
            inside, reach = within(flux.wave, [(line[0], line[-1])]), _WINDOW * (line[-1] - line[0])
            near = within(flux.wave, [(line[0] - reach, line[-1] + reach)])
            if excess(flux, line[0], line[-1]) > 0:
                wanted |= near
                window[near & (flux.order == MAX_ORDER)] = number
            else:
                wanted &= ~inside
        if window.max(initial=0) > 1:  # each window has a trend of its own
            chosen["flux"] = replace(flux, block=flux.block * (len(lines) + 1) + window)
        keep("flux", wanted, "in absorption, or uncalibrated and far from a line")
    return data if all(len(chosen[n]) == len(data.held[n]) for n in chosen) else with_points(data, chosen, origin)


def _epochs(data: Observations, length: float | None) -> tuple[Array, Array]:
    """The middle of each epoch, and the dates between them. Nights are grouped so that no epoch outlasts `length`."""
    check_dated(data)
    mjd = data.column("mjd")
    if length is None:
        length = max(min(_LONGEST_EPOCH, np.ptp(mjd) / _FEWEST_EPOCHS), _NIGHT)
    if (length := check_positive("epoch_length", length)) < _NIGHT:
        starts = np.array([mjd[data.nights == night].min() for night in range(data.nights.max() + 1)])[data.nights]
        epoch = np.unique(starts + length * np.floor((mjd - starts) / length), return_inverse=True)[1]
    elif (nights := data.nights.max() + 1) > _MOST_NIGHTS:
        raise InputError(f"{nights:,} nights are past the limit of {_MOST_NIGHTS:,}. Select fewer.")
    else:
        middles = np.bincount(data.nights, mjd) / np.bincount(data.nights)
        groups = hierarchy.fclusterdata(middles[:, None], length, "distance", method="complete") if nights > 1 else [1]
        epoch = np.cumsum(np.diff(groups, prepend=groups[0]) != 0)[data.nights]
    if not epoch.any():
        raise InputError(
            f"The data span {np.ptp(mjd):.3g} days, which is one epoch, so they cannot vary with time. "
            "A shorter epoch_length, in days, divides them."
        )
    check_count(int(epoch.max()) + 1, 1, _REMEDY)
    dates = [mjd[epoch == number] for number in range(epoch.max() + 1)]
    return np.array([own.mean() for own in dates]), np.array([(a.max() + b.min()) / 2 for a, b in pairwise(dates)])


def continuum_of(data: Observations, variation: Variation) -> Observations:
    """What a grey image is fitted to: the channels outside the lines, without spectra and differential phases."""
    if WAVELENGTH not in variation.along:
        return data
    use = [name for name, points in data.used.items() if name != "flux" and (points.order == ABSOLUTE).any()]
    use = use if {"v2", "visamp", "t3amp"} & set(use) else [name for name in data.used if name != "flux"]
    if not variation.lines:
        return data.using(use)
    outside = {name: points[~variation.in_lines(points.wave)] for name, points in data.held.items()}
    return with_points(data.using(use), outside, data.provenance)
