"""The protocol's SPARCO components as our `SPARCO`, and back."""

from typing import Any

import numpy as np
from scipy.constants import Boltzmann, Planck, speed_of_light

from ...errors import LONGEST_WAVE, InputError
from ...physics.sparco import SPARCO
from ...physics.units import Array
from .parameters import Parameters

_SLOTS = ("star", "sec", "bkg")  # the endings of our parameters' names
_BLACK_BODY_TOLERANCE = 0.02  # of a component's flux, at any wavelength of the data


def read_stars(parameters: Parameters, wave: Array) -> tuple[SPARCO, tuple[str, ...]]:
    """The stars for data at the wavelengths `wave`, and the slot that each component took."""
    count = parameters.integer("SNMODS", 0, 0, 999)
    if not count:
        return SPARCO(fstar=0.0), ()
    wave0 = parameters.number("SWAVE0", None, 1e-9, LONGEST_WAVE)
    numbers = range(1, count + 1)
    models = [parameters.choice(f"SMOD{i}", ("STAR", "UD", "BG")) for i in numbers]
    slots = _slots(models)
    fractions = [parameters.number(f"SFLU{i}", None, 0, 1) for i in numbers]
    if sum(fractions) >= 1:
        raise InputError(f"The SFLU keys sum to {sum(fractions):g}, which leaves no flux for the image.")
    scales, indices = zip(*(_power_law(parameters, i, wave, wave0) for i in range(count + 1)), strict=True)
    fluxes = np.array([1 - sum(fractions), *fractions]) * scales
    values = {"wave0": wave0, "denv": indices[0], "udstar": 0.0}
    for i, model, slot in zip(numbers, models, slots, strict=True):
        values |= {f"f{slot}": fluxes[i] / fluxes.sum(), f"d{slot}": indices[i]}
        if model != "BG":
            values |= {f"x{slot}": parameters.number(f"SDEX{i}", 0), f"y{slot}": parameters.number(f"SDEY{i}", 0)}
        if model == "UD":
            values["udstar"] = parameters.number(f"SPAR{i}", None, 0)
    return SPARCO(**{"fstar": 0.0} | values), slots


def _slots(models: list[str]) -> tuple[str, ...]:
    free = {"UD": ["star"], "STAR": ["sec"] if "UD" in models else ["star", "sec"], "BG": ["bkg"]}
    slots = []
    for number, model in enumerate(models, 1):
        if not free[model]:
            raise InputError(
                f"SMOD{number} = {model!r} is one too many. There is room for two stars, of which one may be a UD, "
                "and one BG."
            )
        slots.append(free[model].pop(0))
    return tuple(slots)


def _power_law(parameters: Parameters, i: int, wave: Array, wave0: float) -> tuple[float, float]:
    """A component's spectrum as `scale * (wave / wave0) ** index`. A black body becomes the closest over the data."""
    if parameters.choice(f"SPEC{i}", ("POW", "BB"), "POW") == "POW":
        return 1.0, parameters.number(f"SIDX{i}", None if i else 0, -100, 100)
    temperature = parameters.number(f"STEM{i}", None, 10)
    band = np.append(np.geomspace(wave.min() / 1.0001, wave.max() * 1.0001, 32), wave0)  # one channel needs a slope
    x = Planck * speed_of_light / (Boltzmann * temperature * band)
    planck = -5 * np.log(band) - x - np.log(-np.expm1(-x))  # log B_lambda, less a constant
    colour, flux = np.log(band[:-1] / wave0), planck[:-1] - planck[-1]
    index = np.polyfit(colour, flux, 1)[0]
    rest = flux - index * colour
    if (miss := np.expm1(np.ptp(rest) / 2)) > _BLACK_BODY_TOLERANCE:
        raise InputError(
            f"SPEC{i} = 'BB' is taken as a power law, but over these wavelengths none is within {miss:.1%} of a black "
            f"body at {temperature:g} K. Narrow WAVE_MIN and WAVE_MAX, or use POW with SIDX{i} = {index:.2f}."
        )
    return float(np.exp((rest.max() + rest.min()) / 2)), float(index)


def star_cards(star: SPARCO, slots: tuple[str, ...], parameters: Parameters) -> dict[str, Any]:
    """The keys that describe `star`. Components keep their numbers, and any that a fit gave flux follow."""
    present = [*slots, *(slot for slot in _SLOTS if slot not in slots and getattr(star, f"f{slot}"))]
    if not present:
        return {"SNMODS": 0}
    cards: dict[str, Any] = {"SWAVE0": star.wave0, "SNMODS": len(present)}
    cards |= {"SFLU0": star.fenv, "SPEC0": "POW", "SIDX0": star.denv}
    for i, slot in enumerate(present, 1):
        disc = slot == "star" and star.udstar > 0
        model, given = "UD" if disc else "BG" if slot == "bkg" else "STAR", str(parameters.given.get(f"SMOD{i}"))
        cards[f"SMOD{i}"] = given if given.upper() == model else model  # each release of the GUI takes only its case
        cards |= {f"SFLU{i}": getattr(star, f"f{slot}"), f"SPEC{i}": "POW", f"SIDX{i}": getattr(star, f"d{slot}")}
        if slot != "bkg":
            cards |= {f"SDEX{i}": getattr(star, f"x{slot}"), f"SDEY{i}": getattr(star, f"y{slot}")}
        if disc:
            cards[f"SPAR{i}"] = star.udstar
    return cards
