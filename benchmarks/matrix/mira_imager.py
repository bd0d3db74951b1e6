"""The rival MiRA (Thiebaut 2008) with its SPARCO plugin: a scan of two fields, two regularisers and four weights."""

import itertools
from pathlib import Path

from astropy.io import fits
from exchange import Candidate, serve
from programs import MISFIT, run, single_star, start_image

from organic_fast import read_image, read_oifits
from organic_fast.io.images import write_image

FIELDS = (64, 128)  # pixels of lambda / 4B
WEIGHTS = (1e5, 2e4, 4e3, 8e2)  # for 1,400 data points, and in proportion for others
EVALUATIONS = {"gaussian": {64: 130, 128: 130}, "disc": {64: 400, 128: 250}}  # by start and field
_ALWAYS = "-xform=nfft -use_vis=none -use_t3=phi -flux=1 -min=0 -bootstrap=2 -ftol=0 -gtol=0 -xtol=0 -verb=1000"


def scan(path: str, star: dict[str, float], program: str) -> list[Candidate]:
    data, stars, folder = read_oifits(path), single_star(star), Path(path).parent
    ps, result = data.resolution / 2, folder / "mira.fits"
    with fits.open(path) as hdus:
        for table in (hdu.data for hdu in hdus if hdu.name == "OI_WAVELENGTH"):
            table["EFF_BAND"] = table["EFF_BAND"].clip(1e-13)  # MiRA refuses a bandwidth of zero
        hdus.writeto(folder / "input.fits")
    always = [*_ALWAYS.split(), f"-pixelsize={ps}mas", "-initial=start.fits"]
    sparco = f"-plugin=sparco -sparco_model=UD -sparco_params={stars.fstar},{stars.denv},{stars.udstar}"
    source = f"{sparco} -sparco_w0={stars.wave0 * 1e6}" if stars.fstar else "-recenter"
    regularisers = {"hyperbolic": "-tau=1e-4", "compactness": f"-gamma={4 * ps}mas"}

    def attempt(start: str, npix: int, regulariser: str, weight: float) -> Candidate:
        write_image(start_image(start, data, stars, npix, ps), ps, folder / "start.fits", overwrite=True)
        options = (
            f"-fov={npix * ps}mas -regul={regulariser} {regularisers[regulariser]} -mu={weight * len(data) / 1400}"
        )
        options += f" -maxeval={EVALUATIONS[start][npix]} input.fits {result.name}"
        run(program, [*source.split(), *always, *options.split()], result)
        settings = {"start": start, "pixels": npix, "regulariser": regulariser, "weight": weight}
        return Candidate(read_image(result).pixels, ps, settings, fits.getval(result, "CHISQ", "IMAGE-OI OUTPUT PARAM"))

    grid = list(itertools.product(FIELDS, regularisers, WEIGHTS))
    found = [attempt("gaussian", *point) for point in grid]
    if not stars.fstar and min(each.chi2 for each in found) > MISFIT:
        found += [attempt("disc", *point) for point in grid]
    return found


if __name__ == "__main__":
    serve(scan)
