"""The visibilities of an image without its stars."""

import torch
from torch import Tensor

from ..backends.choice import make_likelihood
from ..backends.likelihood import Tables
from ..physics.geometry import Geometry
from ..physics.units import Array


@torch.no_grad()
def image_visibilities(geometry: Geometry, image: Array) -> Tensor:
    """(samples,) complex128, to which `geometry.mix` adds the stars."""
    alone = torch.zeros(1, 3, len(geometry.data.sampling)).index_fill(1, torch.tensor(0), 1).float()
    likelihood = make_likelihood(geometry, "auto", torch.device("cpu"), torch.float32)
    tables = Tables(alone, geometry.loss()[None].float())
    return torch.view_as_complex(
        likelihood("visibilities", torch.from_numpy(image).float()[None], tables).value[0].double()
    )
