"""Mean brightness in rings, or in sectors of a ring, of an inclined plane."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...physics.frame import Frame
from ...physics.units import Array, Indices

_SPACING = 0.7  # pixels between the places at which an image is read
_SECTORS = 36


class Plane(NamedTuple):
    east: float  # of its centre, in mas
    north: float
    inclination: float  # degrees
    pa: float  # of the major axis, east of north

    def reach(self, frame: Frame) -> float:
        """The radius of the largest circle in it that the frame holds."""
        return frame.width / 2 - frame.ps - max(abs(self.east), abs(self.north))


def _polar(frame: Frame, edges: Array) -> tuple[Array, Array, Array, Indices]:
    """The radii, azimuths and areas of places that tile the annuli between `edges`, and the annulus of each."""
    places = []
    for number, (inner, outer) in enumerate(pairwise(edges)):
        rings = math.ceil((outer - inner) / (_SPACING * frame.ps))
        for radius in inner + (np.arange(rings) + 0.5) * (outer - inner) / rings:
            count = _SECTORS * math.ceil(2 * math.pi * radius / (_SPACING * frame.ps) / _SECTORS)
            azimuth = (np.arange(count) + 0.5) * 360 / count - 180 / _SECTORS
            places.append(np.broadcast_arrays(radius, azimuth, radius / count, number))
    radii, azimuths, areas, annulus = map(np.concatenate, zip(*places, strict=True))
    return radii, azimuths, areas, annulus


def _means(frame: Frame, plane: Plane, radii: Array, azimuths: Array, areas: Array, bins: Indices) -> sparse.csr_array:
    """(bins, pixels) weights that give the mean brightness in each bin, by linear interpolation."""
    turn, pa = np.radians(azimuths - plane.pa), math.radians(plane.pa)
    major, minor = radii * np.cos(turn), radii * np.sin(turn) * math.cos(math.radians(plane.inclination))
    east = plane.east + major * math.sin(pa) + minor * math.cos(pa)
    north = plane.north + major * math.cos(pa) - minor * math.sin(pa)
    n, shares = frame.npix, areas / np.bincount(bins, areas)[bins] / frame.ps**2
    row, column = north / frame.ps + n // 2, (n - 1) // 2 - east / frame.ps
    total = sparse.csr_array((bins.max() + 1, n * n))
    for rows in (np.floor(row), np.floor(row) + 1):
        for columns in (np.floor(column), np.floor(column) + 1):
            weights = shares * (1 - abs(row - rows)) * (1 - abs(column - columns))
            pixels = (rows.clip(0, n - 1) * n + columns.clip(0, n - 1)).astype(int)
            total = total + sparse.csr_array((weights, (bins, pixels)), total.shape)
    return total


def annuli(frame: Frame, plane: Plane, edges: Array) -> sparse.csr_array:
    return _means(frame, plane, *_polar(frame, edges))


def sectors(frame: Frame, plane: Plane, inner: float, outer: float) -> tuple[Array, sparse.csr_array]:
    """Their azimuths in the plane, which equal the position angle on the major axis and grow as it does."""
    radii, azimuths, areas, _ = _polar(frame, np.array([inner, outer]))
    bins = np.round(azimuths * _SECTORS / 360).astype(int) % _SECTORS
    return np.arange(_SECTORS) * 360 / _SECTORS, _means(frame, plane, radii, azimuths, areas, bins)
