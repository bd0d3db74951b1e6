"""The rival SQUEEZE (Baron, Monnier and Kloppenborg 2010): the mean of one short chain, with no regulariser."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from exchange import Candidate, serve
from programs import MISFIT, run, single_star, start_image

from organic_fast import read_oifits

NPIX = 64  # of lambda / 4B


def chains(path: str, star: dict[str, float], program: str) -> list[Candidate]:
    data, stars, folder = read_oifits(path), single_star(star), Path(path).parent
    ps, result = data.resolution / 2, folder / "squeeze.fits"
    always = f"{Path(path).name} -w {NPIX} -s {ps} -novis -not3amp -nobws -quiet -o {result.stem}"
    if stars.fstar:
        always += f" -P {stars.fstar} {stars.udstar} {stars.denv} {stars.wave0} 0 0 -S 0 0 0 0 0 0"

    def attempt(start: str, options: str) -> Candidate:
        run(program, f"{always} {options}".split(), result)
        image, header = fits.getdata(result, header=True, memmap=False)
        # Its origin is at row and column NPIX / 2, which is the middle once a last row and column are added.
        return Candidate(np.pad(image[0], (0, 1)), ps, {"start": start}, header["CHI2"])

    found = [attempt("point", "-e 2000 -n 1000")]
    if not stars.fstar and found[0].chi2 > MISFIT:
        fits.writeto(folder / "start.fits", start_image("disc", data, stars, NPIX + 1, ps)[:-1, :-1])
        found.append(attempt("disc", "-e 3000 -n 200 -i start.fits"))
    return found


if __name__ == "__main__":
    serve(chains)
