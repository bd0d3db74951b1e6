"""Telling a thin source from wild data.

A jet or an edge-on disc makes a ridge of high visibility across the uv plane. No other data predict the few rows on it,
so they look wild. But a fault seldom strengthens fringes, and seldom twice in one place.
"""

import numpy as np

from .laplace import Linear
from .learning import Learned

_GAIN, _SIGMAS = 1.0, 3.0  # by which a row on a ridge is higher than predicted
_WIDTH = 0.25  # the share of a baseline within which another such row lies


def has_ridge(linear: Linear, learned: Learned) -> bool:
    """Whether the rows that these errors set aside include neighbours that are far too high."""
    data, bars = linear.problem.data, learned.bars
    least = np.maximum(_GAIN * linear.model.numpy(), _SIGMAS * bars.own)
    is_high = data.split(np.minimum(bars.common, -linear.residuals.numpy()) > least)
    for name in {each.observable for each in learned.distrusted if each.kind == "row"} & {"v2", "visamp"}:
        points = data.used[name][is_high[name]]
        places = points.uv[np.unique(points.block, return_index=True)[1], None] @ [1, 1j]
        apart = np.minimum(abs(places - places.T), abs(places + places.T))
        if (apart < _WIDTH * abs(places)).sum() > len(places):
            return True
    return False
