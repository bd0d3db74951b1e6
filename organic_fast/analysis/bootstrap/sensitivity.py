"""The least error that a fitted value can have: that which it would have if the image and all else were known."""

import math

import numpy as np
import torch
from torch import Tensor

from ...engine.result import Reconstruction
from ...physics.fitting import Free
from ...physics.likelihood import PlainMisfit
from ..visibilities import image_visibilities

_SHIFTS = 4.0 ** np.arange(-13, 1)  # in units of a value's natural size


@torch.no_grad()
def least_errors(result: Reconstruction) -> dict[str, float]:
    """How far each fitted value must move to change the model by a chi2 of 1, or by `fdata` if that is less."""
    geometry, scene, wanted = result.geometry, result.fit.scene, math.sqrt(min(result.fdata, 1))
    if not result.settings.fit:
        return {}
    image, misfit = image_visibilities(geometry, result.image), PlainMisfit(geometry, torch.float64)
    start, error = scene.vector(), torch.from_numpy(result.data.column("error"))

    def model(vector: Tensor) -> Tensor:
        share, real, imaginary = geometry.mix(scene, vector)
        return misfit.observables(share * image + torch.complex(real, imaginary))

    def least(name: str) -> float:
        free = Free(scene, (name,), geometry)
        low, high = free.limits(start)[:, 0]
        steps, sigmas = [0.0], [0.0]
        for shift in _SHIFTS * (1 if high >= -low else -1):  # toward the side with more room
            moved = free.moved(start, torch.tensor([shift]))
            steps.append(float((moved - start).abs().max()))
            sigmas.append(float((misfit.residuals(model(moved), fitted) / error).norm()))
            if sigmas[-1] > wanted:
                return float(np.interp(wanted, sigmas[-2:], steps[-2:]))
        return steps[-1]

    fitted = model(start)
    return {name: least(name) for name in result.settings.fit}
