"""The .npy files beside each image: upstream's for V2 and closure phases, and their like for other observables."""

import numpy as np

from ...engine.result import Fit
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from .folder import LOSS_STEMS, STEMS, UPSTREAMS


def reported(data: Observations) -> list[str]:
    """The observables that get files: those fitted, and always upstream's two, which are empty if they were not."""
    return [name for name in OBSERVABLES if name in UPSTREAMS or name in data.used]


def fit_arrays(data: Observations, fit: Fit) -> dict[str, np.ndarray]:
    """Each array under the part of its file's name that follows `median_image_` or `best_image_`."""
    arrays: dict[str, np.ndarray] = {}
    models = data.split(fit.model)
    for name in reported(data):
        stem, model = STEMS[name], models.get(name, np.empty(0))
        points, unit = getattr(data, name)[: len(model)], np.degrees if OBSERVABLES[name].is_phase else np.asarray
        arrays |= {
            stem: unit(model),
            f"{stem}_observed": unit(points.value),
            f"{stem}_observed_err": unit(points.error),
            f"{stem}_wave_observed": points.wave,
            f"{LOSS_STEMS[name]}_loss": np.array(fit.chi2.get(name, np.nan)),
        }
        uv = points.uv
        baselines = {"": uv} if uv.ndim == 2 else {"1": uv[:, 0], "2": uv[:, 1], "3": uv.sum(axis=1)}
        for number, baseline in baselines.items():
            for axis, coordinate in zip("uv", baseline.T, strict=True):
                arrays[f"{stem}_{axis}{number}coord_observed"] = coordinate
    return arrays
