"""Fewer points that stand for large data: binned channels, and a sample of the rows."""

from collections.abc import Sequence

import numpy as np

from ...physics.binning import bin_channels
from ...physics.observations import Observations
from ...physics.selecting import with_points
from ..settings import Settings

# Channels are binned to the first of these that leaves few enough points. The smearing of the wider channels is
# modelled, and at the last it takes 4% off the fringes of a source 16 lambda / 2B away.
_RESOLUTIONS = (400, 200, 100, 50)
_ENOUGH = 4000  # points for a final fit
SURVEYED, _MOST = 3000, 60_000  # rows are sampled down to about these, for the choices and for the final fit


def reduced(settings: Settings, kept: Sequence[float] = ()) -> Observations:
    """The data for the final fit. The channels at the wavelengths in `kept` are never binned."""
    data = settings.data
    for resolution in _RESOLUTIONS if settings.smearing else ():
        if len(data) > _ENOUGH:
            data = bin_channels(settings.data, resolution, "scatter" if settings.learn_noise else "independent", kept)
    return thinned(data if len(data) < 0.8 * len(settings.data) else settings.data, _MOST)


def thinned(data: Observations, count: int) -> Observations:
    """Whole rows, spread evenly over the baselines' lengths."""
    if len(data) <= 1.7 * count:
        return data
    kept = {}
    for name, points in data.used.items():
        _, first, row = np.unique(points.block, return_index=True, return_inverse=True)
        place = np.abs(points.baselines[first]).sum(axis=1).argsort(kind="stable").argsort()
        share = max(count / len(data), min(1, 100 / len(first)))
        kept[name] = points[(place * share % 1 < share)[row]]
    return with_points(data, data.held | kept, data.provenance)
