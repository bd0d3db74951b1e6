"""Which planes there are and how they are tied, in sentences."""

import numpy as np

from ...physics.dates import calendar_date
from ..result import GIVEN, Choice
from .building import BEND, COLOUR, DRIFT, EPOCH
from .layers import CONTINUUM, FIELD, FLUX, KNOT, MOVING, PLACE, Stack
from .variation import TIME, WAVELENGTH, Variation

_CHANGES = {
    (CONTINUUM, COLOUR, FIELD): "the spectral index differs from place to place by {:.2g}",
    (CONTINUUM, BEND, FIELD): "spectra bend away from power laws by {:.0%}",
    (CONTINUUM, COLOUR, FLUX): "the image's flux follows another power law",
    (CONTINUUM, BEND, FLUX): "the image's flux is no power law",
    (CONTINUUM, DRIFT, FIELD): "the log brightness drifts by {:.2g}",
    (CONTINUUM, EPOCH, FIELD): "the log brightness differs between epochs by {:.2g}",
    (CONTINUUM, EPOCH, FLUX): "the image's flux differs between epochs by {:.0%}",
    (MOVING, EPOCH, FIELD): "part of the light moves, over an image that is steady",
    (MOVING, EPOCH, FLUX): "part of the light brightens and fades",
    (KNOT, EPOCH, PLACE): "a compact source moves",
    (KNOT, DRIFT, PLACE): "a compact source moves",
    (KNOT, EPOCH, FLUX): "a compact source brightens and fades",
    (KNOT, COLOUR, FLUX): "a compact source has a colour of its own",
}


def choices(variation: Variation, stack: Stack | None, gain: float) -> dict[str, Choice]:
    """`gain` is what changing adds to the logarithm of the evidence. With no `stack`, that was too little."""
    axes, made = variation.axes, {}
    if WAVELENGTH in variation.along:
        low, high = 1e6 * axes.wavelengths[[0, -1]]
        made["wavelengths"] = Choice(axes.shape[1], f"{axes.shape[1]}, from {low:.4g} to {high:.4g} micron.")
        ranges = ", ".join(f"{1e6 * x[1]:.6g} to {1e6 * x[-2]:.6g}" for x in variation.lines)
        found = f"The data leave their continuum from {ranges} micron." if ranges else "None is imaged."
        for start, end in 1e6 * np.reshape(variation.absorbed, (-1, 2)):
            found += f" {start:.6g} to {end:.6g} micron is in absorption, which may be the star's, and was left out."
        made["lines"] = Choice(len(variation.lines), GIVEN if variation.lines_given else found)
    if TIME in variation.along:
        first, last = (calendar_date(mjd) for mjd in axes.mjds[[0, -1]])
        made["epochs"] = Choice(axes.shape[0], f"{axes.shape[0]}, from {first} to {last}.")
    if stack is None:
        reason = f"The data show no change (log evidence {max(gain, 0):.0f}), so every plane is the grey image."
        return made | {"change": Choice(gain, reason)}
    ties = ((_CHANGES.get((x.kind, tie.name, tie.acts_on)), tie.amplitude) for x in stack.layers for tie in x.ties)
    told = "; ".join(dict.fromkeys(text.format(amplitude) for text, amplitude in ties if text))
    return made | {"change": Choice(gain, f"It adds {gain:.0f} to the log evidence{': ' * bool(told)}{told}.")}
