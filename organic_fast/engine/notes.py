"""What a user must be told about a finished image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.likelihood import Evaluator
from ..physics.fitting import Free
from ..physics.noise import Noise
from ..physics.observables import OBSERVABLES
from ..physics.summary import impossible_values
from .combine import half_turn_is_free, origin_is_free
from .result import NOT_FINITE, Reconstruction
from .scoring import chi2_without_image

_POOR_FIT, _TOO_GOOD = 2.0, 0.3  # reduced chi2
_STILL_FALLING = 0.03  # of the loss, over the last tenth of the steps
_FEW_POINTS = 50
_BRIGHT_EDGE = 0.1  # of the peak
_NARROW_FIELD = 4  # in lambda / 2B


class Verdict(NamedTuple):
    grade: str  # "good", "doubtful" or "bad"
    headline: str
    detail: str


def verdict(result: Reconstruction) -> Verdict:
    chi2, noise = result.fdata, result.noise
    parts = ", ".join(f"{OBSERVABLES[name].label} {value:.3g}" for name, value in result.fit.chi2.items())
    learned = f", and {noise.chi2:.3g} under those that the fit learned" * (not noise.as_quoted)
    detail = f"The reduced chi2 is {chi2:.3g} ({parts}) under the quoted errors{learned}."
    if not chi2 <= _POOR_FIT:
        if not noise.as_quoted and noise.chi2 < _POOR_FIT:
            return Verdict("doubtful", "The image fits the data only if their errors are larger than quoted.", detail)
        return Verdict("bad", "The image does not fit the data.", detail)
    if result.modes:
        return Verdict("doubtful", "The image fits the data, but so does a different one.", detail)
    if chi2 < _TOO_GOOD:
        return Verdict("doubtful", "The image fits the data more closely than their error bars allow.", detail)
    return Verdict("good", "The image fits the data.", detail)


def notes(likelihood: Evaluator, result: Reconstruction, fitted: tuple[str, ...]) -> Iterator[str]:
    """`fitted` names the values that the user asked to have fitted."""
    data, image, fit, scene, restarts = result.data, result.image, result.fit, result.fit.scene, result.restarts
    yield from impossible_values(data)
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
    yield from _on_the_fit(result)
    if result.modes:
        count, chance = len(result.modes), sum(mode.weight for mode in result.modes)
        yield f"The data allow {count} other image{'s' * (count > 1)}, with {chance:.0%} of the weight: see modes."
    if (field := result.ps * len(image)) < _NARROW_FIELD * data.resolution:
        yield f"The field, {field:.3g} mas, is hardly resolved by these data. ps is in mas: try a larger one, or none."
    elif max(image[[0, -1]].max(), image[:, [0, -1]].max()) > _BRIGHT_EDGE * image.max():
        yield "The image is bright at its edge. Try larger pixels, or fit fbkg for flux that the array resolves out."
    if len(data) < _FEW_POINTS:
        yield f"With only {len(data)} data points, the image is mostly the prior's guess."
    if half_turn_is_free(data, scene):
        yield "Without closure phases, the image turned by 180 degrees fits the data equally well."
    if origin_is_free(data, scene):
        yield "With no star, the data do not fix the image's position."


def _on_the_fit(result: Reconstruction) -> Iterator[str]:
    chi2, restarts = result.fdata, result.restarts
    if chi2 < _TOO_GOOD:
        yield (
            f"The reduced chi2 is only {chi2:.2g}: the error bars are larger than the data's scatter, or the image has "
            "more freedom than there are data. A good fit then says little."
        )
    if chi2 <= _POOR_FIT:
        return
    losses = restarts.losses[restarts.kept[0], :, 0]
    losses = losses[np.isfinite(losses)]
    if len(losses) < 10 or losses[-1] < (1 - _STILL_FALLING) * losses[-len(losses) // 10]:
        yield f"The fit was still improving when it reached its limit of steps, at a reduced chi2 of {chi2:.3g}."
    elif not result.noise.as_quoted and result.noise.chi2 < _POOR_FIT:
        yield f"The reduced chi2 is {chi2:.3g} under the quoted errors. {_cause(result.noise)}"
    elif (typical := float(np.median(restarts.fdata[restarts.kept]))) < chi2 / _POOR_FIT:
        yield (
            f"The restarts disagree, so their median fits the data far worse (reduced chi2 {chi2:.3g}) than "
            f"each does ({typical:.3g}). The data do not single out one image under this prior: look at the cube."
        )
    else:
        cure = "" if result.ensemble else " recipe='auto' chooses those itself."
        yield (
            f"No image fits the data: the reduced chi2 is {chi2:.3g}. Unless the error bars are too small by a factor "
            f"of {chi2**0.5:.2g}, the stars' values, the pixel size or the prior do not suit this source, or it "
            f"changes with wavelength or time.{cure}"
        )


def _cause(noise: Noise) -> str:
    """Why the errors that were learned are larger than those quoted."""
    levels, suspects = noise.levels, noise.distrusted
    causes = {
        "neighbouring points scatter more than their bars allow": any(
            x.scale > 1.3 or x.floor or x.relative for x in levels
        ),
        "whole rows disagree, as they do after a poor calibration, or if the source changes with wavelength or time "
        "or the stars given are wrong": any(x.row or x.row_share or x.row_floor for x in levels),
        "nights disagree": any(x.night for x in levels) or any(x.kind == "night" for x in suspects),
        "the amplitudes are wrongly normalised": any(x.normalisation != 1 for x in levels),
        "some data are wild": any(x.kind != "night" for x in suspects),
    }
    told = "; ".join(cause for cause, holds in causes.items() if holds)
    return f"The fit used larger ones, under which it is {noise.chi2:.2g}: {told}."
