"""The visibilities of a cube, for a `Likelihood` with several planes."""

import torch
from torch import Tensor

from ..backends.planes import CubeModel
from ..physics.planes import Axes
from ..torch_state import recording
from .handle import Handle


def cube_visibilities(handle: Handle, axes: Axes, rank: int, cubes: Tensor, values: Tensor | None) -> Tensor:
    """(..., samples) complex visibilities. Each cube has `rank` axes, and the scene's `values` share their batch."""
    placed, batch = handle.placements.on(cubes.device, cubes.dtype), cubes.shape[:-rank]
    if placed.cube is None:
        with recording():
            placed.cube = CubeModel(placed.geometry, axes, placed.evaluator.name, cubes.device, cubes.dtype)
    planes, mix = cubes.reshape(-1, len(axes), *cubes.shape[-2:]), placed.tables.mix
    if values is not None:
        mix = placed.geometry.mix(placed.scene, values.reshape(len(planes), -1)).to(cubes.dtype)
    pairs = placed.cube(planes, axes.gains(planes.sum(dim=(2, 3)), placed.scene.star.wave0), mix)
    return torch.view_as_complex(pairs.contiguous()).view(*batch, -1)
