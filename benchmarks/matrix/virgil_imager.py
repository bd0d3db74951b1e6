"""The rival virgil-astro, in its own environment: a Gaussian-process prior whose two settings maximise the evidence.

It is given the stars and the pixels. Its manual tries every point of the grid below; this climbs the grid from
the manual's first guess, which takes fewer fits.
"""

from typing import Any

import numpy as np
from exchange import Candidate, serve
from virgil.fields import GaussianField
from virgil.fitting import fit
from virgil.imaging import beam, envelope_fwhm, image_priors, log_evidence
from virgil.models import Image, PointSource, Resolved, System, UniformDisk
from virgil.oidata import OIData
from virgil.spectra import PowerLaw

SIGMAS, LENGTHS = (1.0, 2.0, 4.0, 8.0), (0.25, 0.5, 1.0, 2.0, 4.0)  # of log brightness; in beams


def stars(star: dict[str, float]) -> dict[str, Any]:
    def spectrum(part: str) -> PowerLaw:
        return PowerLaw(star[f"f{part}"], star[f"d{part}"], star["wave0"])

    parts = {
        "star": UniformDisk(star["udstar"], spectrum("star"), star["xstar"], star["ystar"]),
        "sec": PointSource(spectrum("sec"), star["xsec"], star["ysec"]),
        "bkg": Resolved(spectrum("bkg")),
    }
    return {name: part for name, part in parts.items() if star[f"f{name}"]}


def image(path: str, star: dict[str, float], npix: int, ps: float) -> list[Candidate]:
    data = OIData(path)
    flux = PowerLaw(1 - star["fstar"] - star["fsec"] - star["fbkg"], star["denv"], star["wave0"])
    axis, unit = (np.arange(npix) - (npix - 1) / 2) * ps, beam(data).minor_mas
    profile = 0.5 ** ((2 * axis / float(envelope_fwhm(data, star=bool(star["fstar"])))) ** 2)
    middle = ((npix - 1) / 2 - npix // 2) * ps  # of our pixels, east and north of the star
    fits: dict[tuple[int, int], tuple[float, Any]] = {}

    def attempt(point: tuple[int, int], start: Any) -> None:
        field = GaussianField(
            np.zeros((npix, npix)), SIGMAS[point[0]], LENGTHS[point[1]] * unit, mean=np.outer(profile, profile)
        )
        scene = System(env=Image(field, ps, flux=flux, dra=middle, ddec=middle), **stars(star))
        result = fit(scene, image_priors(scene), data, init=start)
        fits[point] = float(log_evidence(result, data)), result

    best = (1, 1)
    attempt(best, None)
    while True:
        around = [(best[0] + i, best[1] + j) for i, j in ((1, 0), (0, 1), (-1, 0), (0, -1))]
        untried = [p for p in around if p not in fits and 0 <= p[0] < len(SIGMAS) and 0 <= p[1] < len(LENGTHS)]
        if not untried:
            return [Candidate(np.asarray(fits[best][1].model.env.brightness)[::-1], ps)]  # its first row is north
        attempt(untried[0], fits[best][1].values)
        best = max(fits, key=lambda point: fits[point][0])


if __name__ == "__main__":
    serve(image)
