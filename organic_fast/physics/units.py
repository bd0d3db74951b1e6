"""Units and image orientation; docs/conventions.md states them for users."""

import math

import numpy as np
from numpy.typing import NDArray

MAS = math.radians(1 / 3.6e6)  # radians in a milliarcsecond

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def sky_offsets(npix: int, ps: float) -> tuple[Array, Array]:
    """East offset of each column and north offset of each row, in the unit of `ps`, in FITS orientation."""
    north = (np.arange(npix, dtype=np.float64) - npix // 2) * ps
    return north[::-1].copy(), north
