"""Bandwidth smearing: a channel measures the mean visibility over its width, taken as flat in wavenumber."""

import math

import numpy as np

from ..errors import InputError
from .sampling import Sampling
from .units import MAS, Array

_TOLERANCE = 5e-5  # in visibility, for a point source at the furthest place
_MAX_NODES = 48
# With n nodes, the quadrature's error for cos(phase * t) is at most (phase / _SCALES[n - 1]) ** (2 n).
_SCALES = [
    ((2 * n + 1) * math.factorial(2 * n) ** 3 / (4**n * math.factorial(n) ** 4)) ** (0.5 / n)
    for n in range(1, _MAX_NODES + 1)
]


def smearing_phase(sampling: Sampling, reach: float) -> float:
    """The most that a channel's edge differs in phase from its centre, for a source `reach` mas from the origin.

    Smearing multiplies that source's visibility by sin(phase) / phase.
    """
    return math.pi * MAS * reach * sampling.widest_channel


def node_count(sampling: Sampling, reach: float, tolerance: float = _TOLERANCE) -> int:
    """The fewest nodes of Gauss-Legendre quadrature over a channel that sources within `reach` mas need."""
    phase = smearing_phase(sampling, reach)
    for count, scale in enumerate(_SCALES, 1):
        if phase <= scale * tolerance ** (0.5 / count):
            return count
    raise InputError(
        f"At {reach:.3g} mas from the centre, the channels' widths smear the fringes out many times over. "
        "Use a smaller field, or smearing=False if EFF_BAND is wrong."
    )


def smearing_nodes(sampling: Sampling, count: int) -> tuple[Array, Array]:
    """(count, samples, 2) frequencies in cycles per mas across each channel, and (count,) weights that sum to 1."""
    place, weight = np.polynomial.legendre.leggauss(count)
    stretch = 1 + place[:, None] / 2 * sampling.band / sampling.wave
    return sampling.uv * MAS * stretch[..., None], weight / 2
