"""Bootstrap draws as weights on the points: how often each was drawn."""

import numpy as np
import torch
from torch import Tensor

from .. import rng
from ..physics.observations import Observations

UNITS = ("blocks", "points")


def resample(data: Observations, seed: int, draw: int, unit: str = "blocks") -> Tensor:
    """(points,) counts of a resample with replacement, made for the V2 and for the closure phases apart.

    The channels of one baseline or triangle at one epoch share their errors, so by default they are drawn together.
    """
    groups = data.blocks if unit == "blocks" else np.arange(len(data))
    n_v2 = int(groups[: data.n_v2].max(initial=-1)) + 1
    n_cp = int(groups.max()) + 1 - n_v2
    uniform = rng.uniform(rng.derive(seed, draw, rng.Stream.RESAMPLE, 0, 0), n_v2 + n_cp).numpy()
    drawn = np.concatenate([uniform[:n_v2] * n_v2, n_v2 + np.floor(uniform[n_v2:] * n_cp)]).astype(np.int64)
    return torch.from_numpy(np.bincount(drawn, minlength=n_v2 + n_cp)[groups].astype(np.float32))
