"""What the fused likelihood needs to know about a geometry, laid out for its kernels once."""

import numpy as np
import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ...physics.links import Links, group_numbers
from .launch import Memory, cdiv
from .settings import SPREAD_NODES, tile


def _transpose(owner: np.ndarray, owners: int) -> tuple[np.ndarray, np.ndarray]:
    """Group entries by owner: those of owner i are `order[starts[i] : starts[i + 1]]`."""
    return np.concatenate([[0], np.bincount(owner, minlength=owners).cumsum()]), np.argsort(owner, kind="stable")


class LinkTable:
    """`Links` on the device. Its points start at `first` among all the points."""

    def __init__(self, links: Links, first: int, memory: Memory) -> None:
        self.first, self.count, self.summed = first, len(links), links.summed
        self.index, self.factors = memory.constant(links.index, torch.int32), memory.constant(links.factors)
        self.trends = [
            memory.constant(array, torch.float32 if array.dtype.kind == "f" else torch.int32)
            for array in (vars(links.trends).values() if links.trends else ())
        ]


class Layout:
    """The grid is (2, rows, columns): real, then imaginary parts, in whole square patches of cells.

    Both bases end with a constant, so the last real cell is the image's total flux, and takes that total's gradient.
    With `mirrored`, images are in FITS orientation.
    """

    def __init__(self, geometry: Geometry, device: torch.device, mirrored: bool = False) -> None:
        memory, links, (gridding, node_weights) = Memory(device), geometry.links, geometry.gridding()

        def integers(values: np.ndarray) -> Tensor:
            return memory.constant(values, torch.int32)

        self.geometry, self.device = geometry, memory.device
        self.samples, self.points, self.width = len(geometry.data.sampling), len(geometry.data), gridding.width
        self.node_weights = memory.constant(node_weights)
        patch, lowest = tile("spread").m, gridding.corner.min(axis=0)
        corner = gridding.corner - lowest
        self.columns, self.rows = (cdiv(int(most) + self.width + 1, patch) * patch for most in corner.max(axis=0))
        self.corner, self.taps = integers(corner), memory.constant(gridding.taps)

        east, north = (
            gridding.basis(lowest[0] + np.arange(self.columns)),
            gridding.basis(lowest[1] + np.arange(self.rows)),
        )
        east[-1] = north[-1] = 1
        along_u = np.concatenate([east.real, east.imag]).T[:: -1 if mirrored else 1]  # (x, (part, column))
        along_v = np.stack([np.concatenate([north.real, north.imag]), np.concatenate([-north.imag, north.real])], -1)
        along_v = along_v.reshape(2 * self.rows, -1)  # ((part, row), (y, part))
        self.along_u, self.along_u_adjoint = memory.constant(along_u), memory.constant(along_u.T)
        self.along_v, self.along_v_adjoint = memory.constant(along_v), memory.constant(along_v.T)

        # A node's taps reach into one, two or four patches.
        first, last, across = corner // patch, (corner + self.width - 1) // patch, self.columns // patch
        reached = [(step, np.flatnonzero((first + step <= last).all(axis=1))) for step in np.ndindex(2, 2)]
        owner = np.concatenate([(first[which] + step) @ (1, across) for step, which in reached])
        self.patches = across * (self.rows // patch)
        starts, order = _transpose(owner, self.patches)
        # Long lists are cut into pieces, each for a program of its own, so that one image's data can fill a card.
        first_pieces = np.append(0, np.ceil(np.diff(starts) / SPREAD_NODES).astype(np.int64).cumsum())
        patches = group_numbers(first_pieces)
        self.pieces, self.first_pieces, self.piece_patches = len(patches), integers(first_pieces), integers(patches)
        within = (np.arange(self.pieces) - first_pieces[patches]) * SPREAD_NODES
        self.piece_starts = integers(np.append(starts[patches] + within, starts[-1]))
        self.patch_nodes = integers(np.concatenate([which for _, which in reached])[order])

        firsts = np.cumsum([0, *map(len, links)])
        self.tables = [LinkTable(table, int(first), memory) for table, first in zip(links, firsts, strict=False)]
        self.summed = integers(np.repeat([table.summed for table in links], np.diff(firsts)))
        pairs = list(zip(links, firsts, strict=False))
        self.blocks = integers(np.concatenate([*(table.blocks[:-1] + first for table, first in pairs), firsts[-1:]]))
        self.by_block = integers(np.concatenate([table.by_block + first for table, first in pairs]))

        starts, order = _transpose(np.concatenate([table.index.ravel() for table in links]), self.samples)
        point = np.concatenate([np.tile(first + np.arange(len(table)), len(table.index)) for table, first in pairs])
        self.use_starts, self.use_points = integers(starts), integers(point[order])
        self.use_factors = memory.constant(np.concatenate([table.factors.ravel() for table in links])[order])
