"""What the fused likelihood needs to know about a geometry, laid out for its kernels once."""

import numpy as np
import torch
from torch import Tensor

from ...physics.likelihood import Geometry
from ...physics.units import MAS
from .launch import Memory, cdiv
from .settings import tile


def _transpose(owner: np.ndarray, owners: int) -> tuple[np.ndarray, np.ndarray]:
    """Group entries by owner: those of owner i are `order[starts[i] : starts[i + 1]]`."""
    return np.concatenate([[0], np.bincount(owner, minlength=owners).cumsum()]), np.argsort(owner, kind="stable")


class Tables:
    """The grid is (2, rows, columns): real, then imaginary parts, in whole square patches of cells.

    Both bases end with a constant, so the last real cell is the image's total flux, and takes that total's gradient.
    """

    def __init__(self, geometry: Geometry, device: torch.device) -> None:
        memory, data, sampling, gridding = Memory(device), geometry.data, geometry.data.sampling, geometry.gridding

        def integers(values: np.ndarray) -> Tensor:
            return memory.constant(values, torch.int32)

        self.geometry, self.device = geometry, memory.device
        self.samples, self.points, self.width = len(sampling), len(data), gridding.width
        patch, lowest = tile("spread").m, gridding.corner.min(axis=0)
        corner = gridding.corner - lowest
        self.columns, self.rows = (cdiv(int(most) + self.width + 1, patch) * patch for most in corner.max(axis=0))
        self.corner, self.taps = integers(corner), memory.constant(gridding.taps)

        east, north = (
            gridding.basis(lowest[0] + np.arange(self.columns)),
            gridding.basis(lowest[1] + np.arange(self.rows)),
        )
        east[-1] = north[-1] = 1
        along_u = np.concatenate([east.real, east.imag]).T  # (x, (part, column))
        along_v = np.stack([np.concatenate([north.real, north.imag]), np.concatenate([-north.imag, north.real])], -1)
        along_v = along_v.reshape(2 * self.rows, -1)  # ((part, row), (y, part))
        self.along_u, self.along_u_adjoint = memory.constant(along_u), memory.constant(along_u.T)
        self.along_v, self.along_v_adjoint = memory.constant(along_v), memory.constant(along_v.T)

        # A sample's taps reach into one, two or four patches.
        first, last, across = corner // patch, (corner + self.width - 1) // patch, self.columns // patch
        reached = [(step, np.flatnonzero((first + step <= last).all(axis=1))) for step in np.ndindex(2, 2)]
        owner = np.concatenate([(first[which] + step) @ (1, across) for step, which in reached])
        self.patches = across * (self.rows // patch)
        starts, order = _transpose(owner, self.patches)
        self.patch_starts = integers(starts)
        self.patch_samples = integers(np.concatenate([which for _, which in reached])[order])

        self.uv, self.wave = memory.constant(sampling.uv * MAS), memory.constant(sampling.wave)
        self.value = memory.constant(np.concatenate([data.v2.value, data.cp.value]))
        self.error = memory.constant(np.concatenate([data.v2.error, data.cp.error]))
        # Every point has three legs; those of a V2 are one sample thrice, with sign zero.
        self.legs = integers(np.concatenate([np.tile(sampling.v2_index, (3, 1)), sampling.cp_index], axis=1))
        self.signs = memory.constant(np.concatenate([np.zeros((3, data.n_v2)), sampling.cp_sign], axis=1))

        starts, order = _transpose(np.concatenate([sampling.v2_index, sampling.cp_index.ravel()]), self.samples)
        point = np.concatenate([np.arange(data.n_v2), np.tile(np.arange(data.n_v2, self.points), 3)])
        self.use_starts, self.use_points = integers(starts), integers(point[order])
        self.use_signs = memory.constant(np.concatenate([np.zeros(data.n_v2), sampling.cp_sign.ravel()])[order])
