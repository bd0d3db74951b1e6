"""What a user must be told about a finished image."""

from collections.abc import Iterator

import numpy as np

from ..backends.likelihood import Evaluator
from ..physics.fitting import Free
from ..physics.units import Array
from .combine import half_turn_is_free, origin_is_free
from .result import NOT_FINITE, Fit, Restarts
from .scoring import chi2_without_image

_POOR_FIT = 2.0  # reduced chi2
_FEW_POINTS = 50
_BRIGHT_EDGE = 0.1  # of the peak
_NARROW_FIELD = 4  # in lambda / 2B


def notes(likelihood: Evaluator, image: Array, fit: Fit, fitted: tuple[str, ...], restarts: Restarts) -> Iterator[str]:
    data, ps, scene = likelihood.geometry.data, likelihood.geometry.ps, fit.scene
    for name in Free(scene, fitted, likelihood.geometry).on_limits(scene.vector()):
        value = scene.text(name, f"{scene.named[name]:.6g}")
        yield f"{name} ended on its limit ({value}), so it is a bound and not a measurement."
    if scene.shapes:
        # Three times the scatter that noise gives a reduced chi2.
        alone, scatter = chi2_without_image(likelihood, scene), 3 * (2 / len(data)) ** 0.5
        if alone < min(max(fit.fdata, 1) * (1 + scatter), _POOR_FIT):
            yield f"The stars alone fit the data (reduced chi2 {alone:.3g}), so nothing in the image is detected."
    if lost := restarts.status.count(NOT_FINITE):
        yield f"{lost} of {len(restarts.status)} restarts went non-finite, and were left out."
    if fit.fdata > _POOR_FIT:
        typical = float(np.median(restarts.fdata[restarts.kept]))
        if typical < fit.fdata / _POOR_FIT:
            yield (
                f"The restarts disagree, so their median fits the data far worse (reduced chi2 {fit.fdata:.3g}) than "
                f"each does ({typical:.3g}). The data do not single out one image under this prior: look at the cube."
            )
        else:
            yield (
                f"The prior could not fit the data: the reduced chi2 is {fit.fdata:.3g}. Unless the error bars are too "
                f"small by a factor of {fit.fdata**0.5:.2g}, the stars' values (try fit=), the pixel size or the prior "
                "do not suit this source, or it changes with wavelength or time."
            )
    if (field := ps * len(image)) < _NARROW_FIELD * data.resolution:
        yield f"The field, {field:.3g} mas, is hardly resolved by these data. ps is in mas: try a larger one, or none."
    elif max(image[[0, -1]].max(), image[:, [0, -1]].max()) > _BRIGHT_EDGE * image.max():
        yield "The image is bright at its edge. Try larger pixels, or fit fbkg for flux that the array resolves out."
    if len(data) < _FEW_POINTS:
        yield f"With only {len(data)} data points, the image is mostly the prior's guess."
    if half_turn_is_free(data, scene):
        yield "Without closure phases, the image turned by 180 degrees fits the data equally well."
    if origin_is_free(data, scene):
        yield "With no star, the data do not fix the image's position. The restarts were aligned on the best one."
