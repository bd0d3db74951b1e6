"""The prior as a penalty term for other imagers."""

from copy import deepcopy

import torch
from torch import Tensor

from ..errors import InputError
from ..files import PathLike
from ..prior.prior import Prior
from .checks import check_tensor


class PriorPenalty(torch.nn.Module):
    """(..., npix, npix) flux in FITS orientation -> -log D of each image scaled to a peak of 1, without dropout.

    It computes in its own dtype and on its own device, which `to` changes as for any module.
    """

    def __init__(self, prior: Prior | PathLike = "disc") -> None:
        super().__init__()
        prior = Prior.load(prior)
        if prior.discriminator is None:
            raise InputError(f"The prior {prior.name!r} has no discriminator, so it cannot score an image.")
        self.npix = prior.npix
        self.discriminator = deepcopy(prior.discriminator).requires_grad_(False)  # `to` must leave the prior alone

    def forward(self, images: Tensor) -> Tensor:
        check_tensor("images", images, (self.npix, self.npix))
        weight = self.discriminator.dense.weight
        if images.device != weight.device:
            raise InputError(f"The images are on {images.device}, the penalty on {weight.device}. Move it with `to`.")
        flux = images.reshape(-1, self.npix, self.npix).flip(-1)
        return self.discriminator.penalty(flux).reshape(images.shape[:-2]).to(images.dtype)
