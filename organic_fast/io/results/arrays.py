"""The .npy files that upstream writes beside each image."""

import numpy as np

from ...engine.result import Fit
from ...physics.observations import Observations


def fit_arrays(data: Observations, fit: Fit) -> dict[str, np.ndarray]:
    """Each array under the part of its file's name that follows `median_image_` or `best_image_`."""
    v2, cp = data.v2, data.cp
    arrays = {
        "visibilities": fit.model[: len(v2)],
        "visibilities_observed": v2.value,
        "visibilities_observed_err": v2.error,
        "visibilities_ucoord_observed": v2.uv[:, 0],
        "visibilities_vcoord_observed": v2.uv[:, 1],
        "visibilities_wave_observed": v2.wave,
        "visibility_loss": np.array(fit.chi2_v2),
        "closure_phases": np.degrees(fit.model[len(v2) :]),
        "closure_phases_observed": np.degrees(cp.value),
        "closure_phases_observed_err": np.degrees(cp.error),
        "closure_phases_wave_observed": cp.wave,
        "closure_phase_loss": np.array(fit.chi2_cp),
    }
    for number, baseline in enumerate((cp.uv[:, 0], cp.uv[:, 1], cp.uv.sum(axis=1)), 1):
        for axis, coordinate in zip("uv", baseline.T, strict=True):
            arrays[f"closure_phases_{axis}{number}coord_observed"] = coordinate
    return arrays
