"""`img_get_sky_coordinates`."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, check_positive
from ..physics.units import Array, sky_offsets


def img_get_sky_coordinates(img: ArrayLike, *, ps: float) -> tuple[Array, Array]:
    """The east offset of each column and the north offset of each row, in mas, for an image with north in row 0.

    Saved images have north in the last row, so `y` belongs to `image[::-1]`.
    """
    if np.ndim(img) != 2:
        raise InputError(f"img must be a 2-D image, not an array of shape {np.shape(img)}.")
    rows, columns = np.shape(img)
    size = check_positive("ps", ps)
    return sky_offsets(columns, size)[0], sky_offsets(rows, size)[1][::-1].copy()
