"""Where an image's header puts its pixels on the sky, and moving them onto our grid."""

import math
from dataclasses import dataclass

import numpy as np
from astropy.io import fits
from scipy.ndimage import affine_transform

from ..errors import InputError
from ..physics.units import MAS, Array

MAX_SIDE = 8192

_MAS_PER_UNIT = {
    **dict.fromkeys(("deg", "degree"), 3.6e6),
    **dict.fromkeys(("rad", "radian"), 1 / MAS),
    **dict.fromkeys(("arcmin", "arcminute"), 6e4),
    **dict.fromkeys(("arcsec", "arcsecond"), 1e3),
    **dict.fromkeys(("mas", "milliarcsec", "milliarcsecond"), 1.0),
}
_OURS = np.diag([1.0, -1.0])  # (row, column) steps -> (north, east)


def origin(rows: int, columns: int) -> tuple[int, int]:
    """The zero-based row and column of the star in FITS orientation."""
    return rows // 2, columns - 1 - columns // 2


@dataclass(frozen=True, eq=False)
class PixelGrid:
    """A pixel lies `ps * steps @ ((row, column) - reference)` mas (north, east) of the star."""

    steps: Array
    reference: Array
    ps: float | None

    @classmethod
    def ours(cls, shape: tuple[int, ...]) -> "PixelGrid":
        return cls(_OURS, np.array(origin(*shape), dtype=np.float64), None)

    @classmethod
    def from_header(cls, header: fits.Header, shape: tuple[int, ...]) -> "PixelGrid":
        # Upstream ORGANIC gives its unit as the axis type, and its CRPIX2 is a pixel off.
        upstream = header.get("CTYPE1") == "milliarcsecond" and "CUNIT1" not in header
        matrix = _cd_matrix(header)
        steps, ps = _OURS, None
        if matrix.any():
            if np.linalg.det(matrix) == 0:
                raise InputError("The image's header gives a pixel size along only one direction.")
            east = header.get("CUNIT1") or ("mas" if upstream else "deg")
            units = [[_mas_per(east)], [_mas_per(header.get("CUNIT2") or east)]]
            matrix = (matrix * units)[::-1, ::-1]
            ps = float(np.hypot(*matrix).min())
            steps = np.round(matrix / ps, 6)  # headers round their numbers; that is no reason to interpolate
        centre = [n // 2 if step > 0 else n - 1 - n // 2 for n, step in zip(shape, steps.diagonal(), strict=True)]
        stated = [header.get(f"CRPIX{axis}", index + 1) - 1 for axis, index in zip((2, 1), centre, strict=True)]
        return cls(steps, np.array(centre if upstream else stated, dtype=np.float64), ps)

    def reorient(self, pixels: Array) -> Array:
        """The smallest square on our grid that holds every pixel. Those that fall between ours are interpolated."""
        rows, columns = pixels.shape
        corners = np.array([[0, 0], [0, columns - 1], [rows - 1, 0], [rows - 1, columns - 1]])
        offsets = (corners - self.reference) @ self.steps.T
        # n pixels span the offsets -(n // 2) to (n - 1) // 2, both north and east.
        n = max(2 * math.ceil(-offsets.min()), 2 * math.ceil(offsets.max()) + 1, 2)
        if n > MAX_SIDE:
            raise InputError(f"Centred on the star, the image is {n:,} pixels wide, past the limit of {MAX_SIDE:,}.")
        matrix = np.linalg.solve(self.steps, _OURS)
        shift = self.reference - matrix @ origin(n, n)
        moved = affine_transform(pixels, matrix, shift, (n, n), order=1, mode="grid-constant")
        return moved * abs(np.linalg.det(matrix))


def _cd_matrix(header: fits.Header) -> Array:
    """World (1, 2) per pixel (1, 2), from any of the three forms of the FITS standard; zero if there is none."""

    def matrix(name: str, diagonal: float) -> Array:
        return np.array([[float(header.get(f"{name}{i}_{j}", diagonal * (i == j))) for j in (1, 2)] for i in (1, 2)])

    if matrix("CD", 0).any():
        return matrix("CD", 0)
    first = float(header.get("CDELT1", -abs(header.get("CDELT2", 0))))
    scale = np.diag([first, float(header.get("CDELT2", abs(first)))])
    if any(f"PC{i}_{j}" in header for i in (1, 2) for j in (1, 2)):
        return np.where(scale.any(), scale, np.eye(2)) @ matrix("PC", 1)
    angle = math.radians(header.get("CROTA2", 0))
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) @ scale


def _mas_per(unit: str) -> float:
    name = unit.strip().lower()
    for spelling in (name, name.removesuffix("s")):
        if spelling in _MAS_PER_UNIT:
            return _MAS_PER_UNIT[spelling]
    raise InputError(f"The image's CUNIT is {unit!r}, which is none of deg, rad, arcmin, arcsec and mas.")
