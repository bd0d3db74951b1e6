"""Bootstrap draws as weights on the points: how often each was drawn."""

import numpy as np
import torch
from torch import Tensor

from .. import rng
from ..physics.observations import Observations

UNITS = ("blocks", "points")
NOISE = "noise"  # in place of a resample, the noise that was learned is added to the data


def resample(data: Observations, seed: int, draw: int, unit: str = "blocks") -> Tensor:
    """(points,) counts of a resample with replacement, made for each observable apart.

    The channels of one baseline or triangle at one epoch share their errors, so by default they are drawn together.
    """
    groups = data.blocks if unit == "blocks" else np.arange(len(data))
    ends = np.array([part.max() + 1 for part in data.split(groups).values()])
    counts = np.diff(ends, prepend=0)
    uniform = rng.uniform(rng.derive(seed, draw, rng.Stream.RESAMPLE, 0, 0), int(ends[-1])).numpy()
    drawn = (ends - counts).repeat(counts) + (uniform * counts.repeat(counts)).astype(np.int64)
    return torch.from_numpy(np.bincount(drawn, minlength=ends[-1])[groups].astype(np.float32))
