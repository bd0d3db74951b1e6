"""The start image's grid, and moving an image onto it."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.io import fits

from ...errors import InputError
from ...physics.frame import Picture
from ...physics.pixels import MAX_NPIX, overlaps
from ...physics.units import Array
from ..pixel_grid import PixelGrid, origin

WCS_KEY = re.compile(r"C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)\d|(CD|PC)\d_\d|WCSAXES")
_WIDEST = MAX_NPIX // 2  # padding about a star near its edge doubles the image
_TAIL = 0.05  # of the flux, on each side, that does not count toward a source's extent


@dataclass(frozen=True, eq=False)
class StartGrid:
    """All but `cards` is in FITS orientation; `as_stored` turns an image the way the file has it."""

    shape: tuple[int, int]
    ps: float  # mas
    flipped: tuple[int, ...]  # the axes that the file holds in reverse
    centre: Array  # the (row, column) from which the stars' offsets count
    cards: dict[str, Any]  # the world coordinates

    @classmethod
    def of(cls, hdu: fits.ImageHDU, anchored: bool) -> "StartGrid":
        """`anchored` says that stars tie the image to the reference pixel."""
        shape = hdu.shape[-2:]
        if len(shape) < 2 or hdu.data.size != shape[0] * shape[1] or not 2 <= min(shape) <= max(shape) <= _WIDEST:
            raise InputError(f"INIT_IMG must be one image of 2 to {_WIDEST} pixels a side, not of shape {hdu.shape}.")
        grid = PixelGrid.from_header(hdu.header, shape)
        if grid.ps is None:
            raise InputError("INIT_IMG has no pixel size. Give it CDELT1 and CDELT2.")
        if not np.array_equal(abs(grid.steps), np.eye(2)):
            raise InputError("INIT_IMG must have square pixels along RA and Dec: check its CDELT, CROTA2, CD and PC.")
        flipped = tuple(np.flatnonzero(grid.steps.diagonal() != (1, -1)).tolist())
        last = np.array(shape) - 1

        def turned(position: Array) -> Array:
            return np.where([axis in flipped for axis in (0, 1)], last - position, position)

        cards = {key: value for key, value in hdu.header.items() if WCS_KEY.fullmatch(key) and key[-1] not in "3456789"}
        reference = grid.reference
        # Some writers leave CRPIX at 1, which would put the star in a corner.
        if anchored and not ((reference > 0) & (reference < last)).all():
            reference = turned(np.array(origin(*shape), dtype=np.float64))
            cards |= {"CRVAL1": 0.0, "CRVAL2": 0.0}
        cards |= {"CRPIX1": reference[1] + 1, "CRPIX2": reference[0] + 1}
        return cls(shape, grid.ps, flipped, turned(reference), cards)

    def as_stored(self, image: Array) -> Array:
        return np.flip(image, self.flipped)

    def squared(self, image: Array) -> tuple[Array, Array]:
        """`image` padded to a square about the pixel nearest to `centre`, and where `centre` then is: (east, north).

        Bandwidth smearing grows with the distance from the origin. An image whose `centre` lies outside it has no star,
        and is taken about its middle.
        """
        last = np.array(self.shape) - 1
        centre = self.centre if ((self.centre > 0) & (self.centre < last)).all() else last / 2
        north, west = (centre - centre.round()) * self.ps
        return replace(PixelGrid.ours(self.shape), reference=centre.round()).reorient(image), np.array([-west, north])

    @property
    def off_centre(self) -> Array:
        """Where the middle of the pixel nearest to `centre` lies: (east, north) in mas."""
        north, west = (self.centre.round() - self.centre) * self.ps
        return np.array([-west, north])

    def start(self, hdu: fits.ImageHDU) -> Picture | None:
        """The start image about `centre`, or None if its pixels say nothing of the source."""
        pixels = np.nan_to_num(hdu.data.reshape(self.shape).astype(np.float64), posinf=0).clip(0)
        return Picture(self.squared(self.as_stored(pixels))[0], self.ps) if np.ptp(pixels) else None

    def regrid(self, image: Array, ps: float, anchored: bool) -> Array:
        """Share each pixel's flux among the pixels of this grid that it overlaps. What falls outside is lost.

        An image that no star anchors goes to the middle, by a shift that lines up the two grids' pixels.
        """
        shares, scale = [], ps / self.ps
        for axis, size in enumerate(self.shape):
            edges = (np.arange(len(image) + 1) - 0.5 - origin(*image.shape)[axis]) * scale  # in this grid's pixels
            if anchored:
                edges += self.centre[axis]
            else:
                below = np.append(0, image.sum(axis=1 - axis).cumsum()) / image.sum()
                edges += (size - 1) / 2 - np.interp([_TAIL, 1 - _TAIL], below, edges).mean()
                edges += np.round(edges[0] + 0.5) - (edges[0] + 0.5)
            shares.append(overlaps(edges, size))
        return shares[0] @ image @ shares[1].T
