"""An imager in a few lines: L-BFGS on organic_fast's likelihood, with total variation as the regulariser."""

import numpy as np
from scipy.optimize import Bounds, minimize

import organic_fast as of
from organic_fast.physics.units import sky_offsets

ROUNDING = 0.1  # of the mean pixel; smaller steps are penalised quadratically, which L-BFGS needs


def total_variation(image: np.ndarray) -> tuple[float, np.ndarray]:
    """Total variation of the image scaled to unit flux, and its gradient."""
    flux = image / image.sum()
    up, right = np.diff(flux, axis=0, append=flux[-1:]), np.diff(flux, axis=1, append=flux[:, -1:])
    step = np.sqrt(up**2 + right**2 + (ROUNDING / flux.size) ** 2)
    slope = -np.diff(up / step, axis=0, prepend=0) - np.diff(right / step, axis=1, prepend=0)
    return step.sum(), (slope - (slope * flux).sum()) / image.sum()


def reconstruct(
    data: of.Observations, star: of.SPARCO | None, npix: int, ps: float, weight: float = 1.0, steps: int = 500
) -> np.ndarray:
    """The image, in FITS orientation and summing to 1, that minimises fdata + weight * total variation."""
    like = of.Likelihood(data, star, npix, ps)

    def loss(pixels: np.ndarray) -> tuple[float, np.ndarray]:
        fdata, slope = like.value_and_gradient(pixels)
        variation, variation_slope = total_variation(pixels.reshape(npix, npix))
        return fdata + weight * variation, slope + weight * variation_slope.ravel()

    east, north = sky_offsets(npix, 1 / npix)
    start = np.exp(-(east**2 + north[:, None] ** 2) / (2 * 0.12**2)).ravel()
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(0), options={"maxiter": steps, "gtol": 0})
    return (fit.x / fit.x.sum()).reshape(npix, npix)


def main() -> tuple[np.ndarray, np.ndarray]:
    """Image a simulated lopsided ring. Returns the image and the truth."""
    npix, ps, star = 48, 0.6, of.SPARCO(fstar=0.5)
    east, north = sky_offsets(npix, ps)
    radius = np.hypot(east, north[:, None] / 0.8)
    truth = np.exp(-0.5 * ((radius - 6) / 1.2) ** 2) * (1 + 0.6 * np.tanh(east / 4))
    data = of.simulate(truth, ps, star)
    image = reconstruct(data, star, npix, ps)
    print(f"Reduced chi2: {of.Likelihood(data, star, npix, ps).value_and_gradient(image)[0]:.2f}")
    print(f"Correlation with the truth: {np.corrcoef(image.ravel(), truth.ravel())[0, 1]:.3f}")
    return image, truth


if __name__ == "__main__":
    main()
