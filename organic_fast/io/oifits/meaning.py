"""What a table's numbers stand for, from its cards, its instrument's habits and, failing those, the numbers."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
from astropy import units

from ...physics.measurements import ABSOLUTE, MAX_ORDER
from ...physics.units import Array
from .columns import Columns
from .standard import FLUX, FLUX_ORDER_KEY, T3AMP, V2, VISAMP, VISPHI
from .table import Table

# These deliver differential phases whether or not PHITYP says so. Unless PHIORDER is given, a parabola is left free,
# because the air in the delay lines bends their phases across a band.
_DISPERSED = re.compile(r"AMBER|MATISSE|MIDI|MIRC|MYSTIC|SPICA|VEGA", re.IGNORECASE)
_DIFFERENTIAL_AMPLITUDES = re.compile(r"AMBER|VEGA", re.IGNORECASE)
_FRINGE_TRACKER = re.compile(r"GRAVITY_FT", re.IGNORECASE)
_ENOUGH = 20  # points, to judge a table by its values


def interpreted(table: Table, columns: Columns, beside_correlated_fluxes: bool, ours: bool) -> Table | None:
    """The table with its `order` and units settled. None where the column is only there because the standard asks."""
    kind = table.observable
    if kind.physics.is_phase and columns.unit(kind.value).lower().startswith("rad"):  # against the standard
        in_degrees = columns.unit(kind.error).lower().startswith("deg")
        table = replace(
            table, value=np.degrees(table.value), error=table.error if in_degrees else np.degrees(table.error)
        )
    if kind in (T3AMP, VISAMP, VISPHI, FLUX) and _is_placeholder(table, columns, ours):
        return None
    if kind is V2:
        return _squared(table, beside_correlated_fluxes)
    if kind is VISAMP:
        return _amplitudes(table, columns)
    if kind is VISPHI:
        return _phases(table, columns)
    if kind is FLUX:
        return _spectra(table, columns)
    if kind is T3AMP and _mostly_above_one(table):
        return replace(table, refusal="not normalised")
    return table


def holds_correlated_fluxes(columns: Columns) -> bool:
    return columns.card("AMPTYP").lower().startswith("correlated")


def _is_placeholder(table: Table, columns: Columns, ours: bool) -> bool:
    """Pipelines fill the columns that they do not measure with NaN, 0 or 1, or give them absurd error bars."""
    filled = np.isfinite(table.value) & np.isfinite(table.error) & (table.error > 0)
    value, error = table.value[filled], table.error[filled]
    if ours or not value.size:
        return not value.size
    is_normalised = table.observable is T3AMP or (table.observable is VISAMP and not holds_correlated_fluxes(columns))
    constant = (value == 0).all() or (is_normalised and (value == 1).all())
    return bool(constant or (value == error).all() or (is_normalised and error.min() > 100 * max(value.max(), 1)))


def _mostly_above_one(table: Table) -> bool:
    value, error = table.value[table.usable], table.error[table.usable]
    return value.size >= _ENOUGH and bool(np.mean(value - 3 * error > 1.5) > 0.25)


def _squared(table: Table, beside_correlated_fluxes: bool) -> Table:
    """Asked for correlated fluxes, MATISSE's pipeline also leaves OI_VIS2 undivided by the total flux."""
    value = table.value[table.usable]
    wild = beside_correlated_fluxes and np.count_nonzero(np.abs(value - 0.5) > 0.7) > 0.1 * value.size
    if not (wild or _mostly_above_one(table)):
        return table
    note = (
        "OI_VIS2 holds values far outside 0 to 1, which cannot be squared visibilities and are probably squared "
        "correlated fluxes. Those tables are left out."
    )
    return replace(table, refusal="not normalised", notes=(*table.notes, note))


def _amplitudes(table: Table, columns: Columns) -> Table:
    declared = columns.card("AMPTYP").lower()
    if holds_correlated_fluxes(columns) or columns.unit(VISAMP.value).lower().endswith("jy"):
        return _of_order(replace(table, correlated=True), _order(columns, "AMPORDER", ABSOLUTE))
    if declared == "differential" or (not declared and _DIFFERENTIAL_AMPLITUDES.search(table.insname)):
        table = _of_order(table, _order(columns, "AMPORDER", 0))
        return _against_one_reference(table, columns, bool(declared))
    # MIDI's reductions give visibilities or janskys alike, and do not say which.
    in_janskys = (
        not declared and "MIDI" in table.insname.upper() and (table.value - table.error > 1)[table.usable].any()
    )
    if in_janskys or _mostly_above_one(table):
        note = "VISAMP goes well above 1, so it is taken for correlated flux, which the file does not say."
        return replace(table, correlated=True, notes=(*table.notes, note))
    return table


def _phases(table: Table, columns: Columns) -> Table:
    declared, dispersed = columns.card("PHITYP").lower(), _DISPERSED.search(table.insname)
    if declared == "absolute":
        return table
    if _FRINGE_TRACKER.search(table.insname):  # they add up to a twentieth of the closure phases that they should give
        return replace(table, refusal="from the fringe tracker, which is its own reference")
    if not (declared or dispersed or _centred_on_zero(table)):
        return table  # OIFITS 1 knows only absolute phases
    table = _of_order(table, _order(columns, "PHIORDER", 2 if dispersed else 1))
    return _against_one_reference(table, columns, bool(declared))


def _centred_on_zero(table: Table) -> bool:
    """Whether the rows' mean phases are much smaller than the phases, as they are once a reference is subtracted."""
    rows = table.usable.sum(axis=1) > 2
    if not rows.any():
        return False
    phasors = np.exp(1j * np.radians(np.where(table.usable, table.value, np.nan)[rows]))
    mean, usual = np.abs(np.angle(np.nanmean(phasors, axis=1))), np.nanmean(np.abs(np.angle(phasors)), axis=1)
    return bool(np.median(mean) < 0.5 * np.median(usual))


def _order(columns: Columns, key: str, default: int) -> int:
    order = columns.header.get(key)
    return int(order) if isinstance(order, int | float) and order >= 0 else default


def _of_order(table: Table, order: int) -> Table:
    if order > MAX_ORDER:
        return replace(table, refusal=f"less a polynomial of an order above {MAX_ORDER}")
    return replace(table, order=order)


def _against_one_reference(table: Table, columns: Columns, declared: bool) -> Table:
    """Restate values whose reference is "these channels, except this one" against the mean of all those channels.

    Any reference that a row's channels share is a constant, which `order` leaves free.
    """
    rows, width = table.value.shape
    if "VISREFMAP" in columns and (cells := columns.raw("VISREFMAP") != 0).any():
        if cells.size != rows * width * width:
            return replace(table, refusal="with a VISREFMAP of the wrong shape")
        maps = cells.reshape(rows, width, width)  # row, channel, reference channel
        reference, itself = maps.any(axis=1), np.eye(width, dtype=bool)
        if ((maps != reference[:, None]) & ~itself & table.usable[..., None]).any():
            return replace(table, refusal="with a reference that moves with the channel")
        excluded = reference & ~maps[:, itself]
    elif not declared and "AMBER" in table.insname.upper():
        reference = excluded = np.ones((rows, width), bool)
    else:
        return table
    count = np.maximum(reference.sum(axis=1, keepdims=True), 2)
    if table.observable is VISPHI:
        slope = (count - 1) / count
        value = slope * ((table.value + 180) % 360 - 180)
    else:
        total = count - 1 + np.abs(table.value)
        value, slope = count * table.value / total, count * (count - 1) / total**2
    error = np.where(excluded, slope * table.error, table.error)
    return replace(table, value=np.where(excluded, value, table.value), error=error)


def _spectra(table: Table, columns: Columns) -> Table:
    """A spectrum that is not calibrated still has the shape of the instrument's transmission, left free here."""
    order = _order(columns, FLUX_ORDER_KEY, 0 if columns.card("CALSTAT").upper().startswith("C") else MAX_ORDER)
    factor = _per_wavelength(columns.unit(FLUX.value if FLUX.value in columns else "FLUX"), table.channels)
    return _of_order(replace(table, value=table.value * factor, error=table.error * factor), order)


def _per_wavelength(unit: str, wave: Array) -> Array:
    """What turns a flux into one per unit wavelength, scaled to be 1 at one micron."""
    at = np.append(wave, 1e-6) * units.m
    try:
        factor = _parsed(unit).to(units.W / units.m**3, np.ones(len(at)), units.spectral_density(at))
    except ValueError:  # counts, or no unit
        return np.ones(len(wave))
    return factor[:-1] / factor[-1]


@lru_cache  # astropy takes milliseconds over a unit that it does not know
def _parsed(unit: str) -> units.UnitBase:
    return units.Unit("Jy" if unit.lower().endswith(("jy", "jansky")) else unit, parse_strict="silent")
