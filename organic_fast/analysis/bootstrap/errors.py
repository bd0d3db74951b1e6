"""What the draws say about an image: error maps, significance, and the errors of measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from ...engine.combine import Cube
from ...engine.result import Reconstruction
from ...errors import InputError, check_number, check_positive
from ...physics.beam import Beam
from ...physics.frame import Frame
from ...physics.sparco import PARAMETERS
from ...physics.units import Array, Indices, sky_offsets
from ..measuring import quantities
from ..measuring.methods import Measuring
from ..measuring.quantities import Estimate, Estimates, ratio
from ..resampling import NOISE
from ..symmetry import asymmetric_part
from .draws import Draws, parents
from .sensitivity import least_errors
from .spread import Deviations, Measure, chunks, hidden_flux, of_pixels, of_posterior, of_resamples

_FEWEST_RESTARTS = 5
_FOR_A_LEVEL = 128  # draws that are enough for a typical error
_MOST_FITTED = 200  # draws to which a shape is fitted. So many give its errors to 5%, and each takes milliseconds.
_FALSE_ALARMS = 0.02  # the chance that noise passes `asymmetry_threshold` anywhere in a map


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainties(Measuring):
    result: Reconstruction  # of the full data
    number: Indices  # of each finite draw, from 1
    cube: Cube  # (draws, n, n)
    fdata: Array  # of each draw, on its own resample
    values: Array  # (draws, values) of the stars and components, in the order of `result.fit.scene.named`
    nboot: int  # draws made, finite or not
    resample: str
    chained: bool
    of_noise: Draws | None = None  # with the "auto" recipe, further draws in which only the data varied
    planes: Cube | None = None  # (draws, epochs, wavelengths, n, n), as `Draws.planes`

    @property
    def image(self) -> Array:
        return self.result.image

    @property
    def ps(self) -> float:
        return self.result.ps

    @property
    def sparco(self) -> Array:
        """(draws, 13), in the order of `SPARCO.values`."""
        return self.values[:, : len(PARAMETERS)]

    @property
    def beam(self) -> Beam:
        return self.result.beam

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user must know before trusting the errors, beside `result.notes`."""
        if self.of_noise or (count := len(self.result.cube)) >= _FEWEST_RESTARTS:
            return ()
        return (f"The total errors may be far too small: the prior's share is the spread of only {count} restarts.",)

    @cached_property
    def _hidden(self) -> Array:
        variance = np.square(self.smoothed(self.cube[:_FOR_A_LEVEL]) - self.smoothed(self.image)).mean(axis=0)
        return hidden_flux(self.image, self.smoothed, variance)

    def _from_draws(
        self, measure: quantities.Measure, with_pixels: bool, with_hidden: bool, most: int | None = None
    ) -> Estimates:
        """The errors of a posterior can include those from the pixels' size, and from flux that may lie unseen."""
        result, vector = self.result, self.result.fit.scene.vector().numpy()

        def of_images(images: np.ndarray) -> Array:
            return measure(images, np.tile(vector, (len(images), 1)))

        def deviations(cube: Cube, values: Array) -> Deviations:
            return (measure(cube[rows], values[rows]) - value for rows in chunks(len(cube)))

        value, draws = of_images(self.image[None])[0], deviations(self.cube[:most], self.values[:most])
        if self.of_noise:
            total, noise = of_posterior(draws, deviations(self.of_noise.cube, self.of_noise.values))
            if with_pixels:
                total = total + of_pixels(of_images, self.image)
            if with_hidden:  # which is alike everywhere, so that a map's share of it is one number
                squares = np.square(of_images(self.image + self._hidden) - value)
                total = total + squares.mean(axis=0 if value.ndim == 1 else None)
        else:
            restarts = np.concatenate([*deviations(result.cube, result.restarts.values[result.restarts.kept])])
            if not self.chained:
                parent = parents(result, self.number[:most], False)[1]
                draws = (x - restarts[parent[rows]] for x, rows in zip(draws, chunks(len(parent)), strict=True))
            total, noise = of_resamples(draws, [restarts])
        return Estimates(value, np.sqrt(total), np.sqrt(noise))

    def _estimates(self, measure: quantities.Measure, of_brightness: bool = False) -> Estimates:
        def in_double(images: np.ndarray, values: Array) -> Array:
            return measure(images.astype(np.float64), values)

        return self._from_draws(in_double, of_brightness, of_brightness, None if of_brightness else _MOST_FITTED)

    def _of_linear(self, measure: Measure) -> Estimates:
        """Of weighted sums of pixels."""
        return self._from_draws(lambda images, _: measure(images), with_pixels=True, with_hidden=True)

    @property
    def _measured(self) -> Reconstruction:
        return self.result

    @property
    def _fitted(self) -> dict[str, Estimate]:
        return self.fitted

    @cached_property
    def _per_pixel(self) -> Estimates:
        return self._of_linear(lambda images: images)

    @property
    def std(self) -> Array:
        """The total one-sigma error of each pixel."""
        return self._per_pixel.error

    @property
    def noise(self) -> Array:
        """The part of `std` that is due to the data's noise."""
        return self._per_pixel.noise

    def percentiles(self, q: ArrayLike = (16, 50, 84)) -> Array:
        """Each pixel's percentiles: the draws' distribution, centred on `image` and widened to `std`."""
        levels = np.array([check_number("A percentile", level, 0, 100) for level in np.ravel(q)])
        out, places = np.empty((len(levels), *self.image.shape)), np.append(50, levels) / 100 * (len(self.cube) - 1)
        below = np.minimum(places.astype(int), len(self.cube) - 2)
        share = (places - below)[:, None]
        for row in range(len(self.image)):
            values = np.sort(self.cube[:, row].T.copy()).astype(np.float64)  # several times as fast as np.percentile
            middle, *others = values[:, below].T * (1 - share) + values[:, below + 1].T * share
            widening = self.std[row] / np.maximum(values.std(axis=1, ddof=1), 1e-300)
            out[:, row] = np.maximum(self.image[row] + (np.array(others) - middle) * widening, 0)
        return out.reshape(*np.shape(q), *self.image.shape)

    def _filtered(self, images: ArrayLike, widths: dict[float, float]) -> Array:
        """Convolved with a sum of Gaussians of the dirty beam's shape: {size relative to it: weight}."""
        n, beam = len(self.image), self.beam
        north, east = fft.fftfreq(n, self.ps)[:, None], -fft.rfftfreq(n, self.ps)
        transfer = sum(weight * beam.transfer(east * size, north * size) for size, weight in widths.items())
        spectra = fft.rfft2(images)  # in single precision for the draws, which takes half the time
        spectra *= np.asarray(transfer, spectra.real.dtype)
        return fft.irfft2(spectra, (n, n))

    def smoothed(self, image: ArrayLike) -> Array:
        """An image seen through `beam`."""
        return self._filtered(image, {1: 1})

    def excess(self, image: ArrayLike) -> Array:
        """`smoothed(image)` less the image smoothed twice as widely."""
        return self._filtered(image, {1: 1, 2: -1})

    @cached_property
    def smoothed_std(self) -> Array:
        """The total error of `smoothed(image)`."""
        return self._of_linear(self.smoothed).error

    def _detected(self, sigmas: Array) -> Array:
        """The image sums to 1 however faint it is, so nothing in it is surer than its own share of the flux."""
        scene = self.result.fit.scene
        fluxes = 1 - self.values[:, scene.places(scene.fractions)].sum(axis=1)
        doubt = np.mean((fluxes / scene.image_flux - 1) ** 2) if self.of_noise else 0
        return sigmas / np.sqrt(1 + doubt * sigmas**2)

    @cached_property
    def significance(self) -> Array:
        """How many sigma the flux within a resolution element lies above zero."""
        return self._detected(ratio(self.smoothed(self.image), self.smoothed_std))

    @cached_property
    def contrast(self) -> Array:
        """How many sigma a resolution element is brighter than its surroundings. Any ring or star scores highly."""
        return self._detected(ratio(*self._of_linear(self.excess)[:2]))

    @cached_property
    def asymmetry(self) -> Array:
        """How many sigma a resolution element is brighter, or if negative darker, than the best symmetric source."""
        part = asymmetric_part(self.image, self.ps, self.result.data.resolution, self.smoothed)
        return self._detected(ratio(*self._of_linear(part)[:2]))

    @property
    def asymmetry_threshold(self) -> float:
        """What the peak of `abs(asymmetry)` must pass to be real, given how many places a peak could be."""
        return self._threshold(self.result.frame)

    def _threshold(self, frame: Frame) -> float:
        elements = max(1, (frame.width / self.result.data.resolution) ** 2)
        return float(-special.stdtrit(len(self.cube), _FALSE_ALARMS / 2 / elements))

    def measure(self, function: Callable[[Array], float]) -> Estimate:
        """Any number that `function` finds from an (n, n) image, with its errors."""
        each = on_each(function)
        return Estimate(*map(float, self._from_draws(lambda x, _: each(x), with_pixels=True, with_hidden=False)))

    def circle(self, east: float, north: float, radius: float) -> Array:
        """A region for `flux`, in mas. Pixels on its edge count in part."""
        columns, rows = sky_offsets(len(self.image), self.ps)
        distance = np.hypot(columns - check_number("east", east), rows[:, None] - check_number("north", north))
        return np.clip((check_positive("radius", radius) - distance) / self.ps + 0.5, 0, 1)

    def flux(self, region: ArrayLike, background: ArrayLike | None = None) -> Estimate:
        """The share of the image's flux in `region`, a mask or weights of the image's shape.

        With `background`, the mean brightness of that region is subtracted first.
        """
        weights = self._mask("region", region)
        if background is not None:
            around = self._mask("background", background)
            weights = weights - around * weights.sum() / around.sum()
        return Estimate(*map(float, self._of_linear(lambda images: np.einsum("kij,ij->k", images, weights))))

    def _mask(self, name: str, given: ArrayLike) -> Array:
        mask = np.asarray(given, dtype=np.float64)
        if mask.shape != self.image.shape or not np.isfinite(mask).all():
            raise InputError(f"{name} must be a finite mask of shape {self.image.shape}.")
        if not mask.sum() > 0:
            edge = self.ps * len(mask) / 2
            raise InputError(f"{name} covers no part of the image, which ends {edge:.3g} mas from the star.")
        return mask

    @cached_property
    def fitted(self) -> dict[str, Estimate]:
        """The values of the stars and components that were fitted, with their errors.

        Draws that end on a limit, or never move, do not scatter. So the noise is at least that of `least_errors`.
        """
        named, least = self.result.fit.scene.named, least_errors(self.result)
        found = self._from_draws(lambda _, values: values, with_pixels=False, with_hidden=False)
        _, total, noise = found.with_least_noise(np.array([least.get(name, 0) for name in named]))
        return {
            name: Estimate(value, float(total[i]), float(noise[i]))
            for i, (name, value) in enumerate(named.items())
            if name in least
        }

    def __repr__(self) -> str:
        return f"<Errors from {len(self.cube)} draws of {self.result!r}>"

    def __str__(self) -> str:
        bright = self.image > 0.5 * self.image.max()
        share, noise = (float(np.median(error[bright] / self.image[bright])) for error in (self.std, self.noise))
        lost = self.nboot - len(self.cube)
        kind = "from the posterior" if self.resample == NOISE else f"of {self.resample}"
        rows = {
            "Draws": f"{len(self.cube)} {kind}" + (f"; {lost} more went non-finite" if lost else ""),
            "Error": f"{share:.1%} of a pixel above half the peak (noise alone {noise:.1%})",
            "Asymmetry": f"up to {abs(self.asymmetry).max():.1f} sigma, real above {self.asymmetry_threshold:.1f}",
        }
        fitted = (("Fitted", self.result.fit.scene.text(name, str(value))) for name, value in self.fitted.items())
        lines = [*rows.items(), *fitted, *(("Note", note) for note in self.notes)]
        return "\n".join([str(self.result), *(f"{name + ':':16}{text}" for name, text in lines)])


def on_each(function: Callable[[Array], float]) -> Measure:
    def each(images: np.ndarray) -> Array:
        values = np.array([function(image.astype(np.float64)) for image in images], dtype=np.float64)
        if values.ndim != 1 or not np.isfinite(values).all():
            raise InputError("The function must give one finite number for every image.")
        return values

    return each
