"""Taking the prior's pull out of a model that was fitted to an image.

A prior holds an image near its outline. What that costs the fit is spread thinly over all the points, so it hardly
shows in chi2, and every draw shares it. Yet a size rests on all the points together: an outline with wide wings makes a
ring's core too narrow by many times its error. The residuals r still hold that miss. With J the slopes of the
observables with the model's values, and N the noise's covariance, one step of least squares on the data removes it:

    step = K r,    K = (J' N^-1 J)^-1 J' N^-1

The step passes on the noise that the prior had damped, so the values' covariance is at least K N K'.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch

from ...engine.result import Reconstruction
from ...physics.units import MAS, Array
from ..residuals import as_fitted
from ..visibilities import image_visibilities
from .fitting import Fitted, Fitter
from .quantities import Measure, Measurement

_DRAW_STEPS = 4  # each draw starts from the fit to the image delivered
_NUDGE = 1e-6  # in a value's natural size
# From (count, values) and (count, patterns) strengths, to (count, ..., quantities).
Columns = Callable[[Array, Array], Array]


def measurement(
    result: Reconstruction, fitter: Fitter, best: Fitted, targets: Measure, columns: Columns, units: Mapping[str, str]
) -> Measurement:
    """`targets` gives the visibilities to which the model is fitted, and `best` is its fit to the image delivered."""
    (step, spread), count = _step(result, fitter, best), len(fitter.scales)

    def quantities(fitted: Fitted, steps: Array) -> Array:
        return columns(fitted.values + steps[..., :count], fitted.strengths + steps[..., count:])

    def measure(images: np.ndarray, values: Array) -> Array:
        return quantities(fitter.refined(best.values, targets(images, values), _DRAW_STEPS), step)

    changes = (quantities(best, step + spread) - quantities(best, step - spread)) / 2
    return Measurement(units, measure, np.sqrt(np.square(changes).sum(axis=0)))


def _step(result: Reconstruction, fitter: Fitter, best: Fitted) -> tuple[Array, Array]:
    """The step in the values and then the strengths, and its independent errors of one sigma as rows."""
    scales = np.append(fitter.scales, np.ones(best.strengths.shape[1]))
    if (residuals := as_fitted(result)) is None:
        return 0 * scales, 0 * scales[None]
    geometry, misfit = replace(result.geometry, data=residuals.data), residuals.misfit
    image, (share, real, imaginary) = image_visibilities(geometry, result.image), geometry.mix(result.fit.scene)
    u, v = (residuals.data.sampling.uv * MAS).T
    patterns = fitter.patterns(best.values, u, v)[0]
    moved = (fitter.patterns(best.values + _NUDGE * axis, u, v)[0] for axis in np.diag(fitter.scales))
    changes = [*(best.strengths[0] @ (each - patterns) for each in moved), *(_NUDGE * patterns)]

    def observed(change: np.ndarray) -> torch.Tensor:
        return misfit.observables(share * (image + torch.from_numpy(change)) + torch.complex(real, imaginary))

    model = observed(0 * patterns[0])
    slopes = torch.stack([misfit.residuals(observed(change), model) for change in changes], dim=1).numpy() / _NUDGE
    left, sizes, right = np.linalg.svd(residuals.whitened(slopes), full_matrices=False)
    # What the data cannot tell to within its natural size, such as the position where there is no star, stays as it is.
    spread = (sizes / (sizes**2 + 1))[:, None] * right * scales
    return residuals.learned @ left @ spread, spread
