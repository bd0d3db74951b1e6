"""The FITS files of an image that changes: its planes, its colour, and each of its lines."""

from collections.abc import Iterator

import numpy as np
from astropy.io import fits

from ...engine.planes.result import Planes
from ...engine.result import Reconstruction
from ...physics.units import Array
from ..fitsfile import binary_table
from ..images import Cards, image_hdu
from .header import fit_cards, run_cards
from .tables import table_hdu

_EVEN = 1e-3  # of a step: how far values may lie from an evenly spaced axis
_AXES = {"WAVE": "m", "TIME": "d"}


def plane_files(result: Reconstruction) -> Iterator[tuple[str, fits.HDUList]]:
    """Each after its file's stem."""
    if (planes := result.planes) is None:
        return
    cards, ps = {**fit_cards(result.fit), **run_cards(result, result.fit.scene)}, result.ps
    hdus = cube_with_axes(planes.images, planes, {**cards, "QUANTITY": "the planes, each summing to 1"})
    mjd, wave = np.meshgrid(planes.mjds, planes.wavelengths, indexing="ij")
    columns = {"mjd": mjd, "wavelength": wave, "flux": planes.flux, "gain": planes.gains}
    hdus.append(table_hdu("PLANES", {name: column.ravel() for name, column in columns.items()}))
    yield "planes", hdus

    if planes.has_colour:
        ends = {"WAVEBLUE": (planes.wavelengths[0], "[m]"), "WAVERED": (planes.wavelengths[-1], "[m]")}
        index = image_hdu(planes.colour(), ps, {**cards, **ends, "BUNIT": "", "QUANTITY": "the spectral index"})
        yield "colour", fits.HDUList([index, image_hdu(planes.temperature(), ps, {"BUNIT": "K"}, name="TEMPERATURE")])
    for number in range(len(planes.lines)):
        line = planes.line(number)
        own = {"QUANTITY": "the line less its continuum", "RESTWAV": (line.rest, "[m] zero of VELOCITY")}
        own |= {"BUNIT": ("pixel-1", "share of all the continuum at WAVE0")}
        hdus = _cube(line.channels, ps, {**cards, **own}, {"WAVE": line.wavelengths} if len(line.channels) > 1 else {})
        hdus.append(image_hdu(line.flux, ps, {"BUNIT": "pixel-1"}, name="FLUX"))
        hdus.append(image_hdu(line.velocity, ps, {"BUNIT": "km/s"}, name="VELOCITY"))
        yield f"line{number}", hdus


def cube_with_axes(images: np.ndarray, planes: Planes, cards: Cards) -> fits.HDUList:
    """For an array like `planes.images`. An axis that does not vary is left out."""
    axes = {name: x for name, x in (("WAVE", planes.wavelengths), ("TIME", planes.mjds)) if len(x) > 1}
    return _cube(images, planes.ps, cards, axes)


def _cube(images: np.ndarray, ps: float, cards: Cards, axes: dict[str, Array]) -> fits.HDUList:
    """`axes` are the third and the fourth. One that is uneven is looked up in a table (Greisen et al. 2006)."""
    world: dict[str, object] = {"MJDREF": 0.0} if "TIME" in axes else {}
    tables = []
    for number, (name, values) in enumerate(axes.items(), 3):
        step = (values[-1] - values[0]) / (len(values) - 1)
        own = {f"CTYPE{number}": name, f"CUNIT{number}": _AXES[name], f"CRPIX{number}": 1.0}
        if abs(values - values[0] - step * np.arange(len(values))).max() < _EVEN * step:
            own |= {f"CRVAL{number}": float(values[0]), f"CDELT{number}": float(step)}
        else:
            own |= {f"CTYPE{number}": f"{name}-TAB", f"CRVAL{number}": 1.0, f"CDELT{number}": 1.0}
            own |= {f"PS{number}_0": f"WCS-{name}", f"PS{number}_1": name}
            column = fits.Column(
                name, f"{len(values)}D", _AXES[name], dim=f"(1,{len(values)})", array=values[None, :, None]
            )
            tables.append(binary_table(f"WCS-{name}", [column]))
        world |= own
    hdu = image_hdu(images.reshape(-1, *images.shape[-2:]), ps, {**cards, **world})
    hdu.data = hdu.data.reshape(*(len(values) for values in reversed(axes.values())), *images.shape[-2:])
    return fits.HDUList([hdu, *tables])
