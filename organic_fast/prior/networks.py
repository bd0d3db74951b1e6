"""The generator and the discriminator in plain PyTorch. Images are (batch, n, n) in generator orientation."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .architecture import DiscriminatorSpec, GeneratorSpec


def _initialise(network: nn.Module) -> None:
    """Glorot weights and zero biases, as in Keras."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _each_alone(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    # instance_norm would leave the channels-last layout, and group_norm crashes in it if x needs no gradient.
    images = [F.batch_norm(one, None, None, norm.weight, norm.bias, True, 0, norm.eps) for one in x.split(1)]
    return torch.cat(images) if len(images) > 1 else images[0]


class Generator(nn.Module):
    """Batch norm uses the batch's statistics in `train()` mode, and the stored ones in `eval()` mode."""

    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.spec = spec
        self.dense = nn.Linear(spec.latent, spec.features, bias=spec.bias)
        self.convs = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1, bias=False) for a, b in pairwise(spec.widths))
        norms = nn.ModuleList(nn.BatchNorm2d(width, spec.norm_eps, momentum=0.01) for width in spec.widths[1:])
        self.norms = cast(Sequence[nn.BatchNorm2d], norms)
        self.output = nn.Conv2d(spec.widths[-1], 1, spec.output_kernel, bias=False)
        _initialise(self)

    def feature_spread(self) -> float:
        """The root mean square of the dense layer's output, over standard normal latent vectors."""
        return (sum(float(w.detach().square().sum()) for w in self.dense.parameters()) / self.spec.features) ** 0.5

    def logits(self, features: Tensor, own_statistics: bool = False) -> Tensor:
        """From the dense layer's output to the logit of the flux: flux = sigmoid(logit) = (G + 1) / 2.

        With `own_statistics`, batch norm takes each image's own, as it does in the paper's reconstruction.
        """
        spec = self.spec
        x = F.leaky_relu(features, spec.slope).unflatten(1, (spec.base, spec.base, -1)).permute(0, 3, 1, 2)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.leaky_relu(_each_alone(norm, conv(x)) if own_statistics else norm(conv(x)), spec.slope)
        # Keras' "same" puts an even kernel's extra padding after the image.
        k = spec.output_kernel
        x = F.conv2d(x, self.output.weight, padding=k // 2)
        return 2 * x[:, 0, 1 - k % 2 :, 1 - k % 2 :]

    def forward(self, latents: Tensor) -> Tensor:
        """G(z), in [-1, 1]."""
        return torch.tanh(self.logits(self.dense(latents)) / 2)


class Discriminator(nn.Module):
    def __init__(self, spec: DiscriminatorSpec) -> None:
        super().__init__()
        self.spec = spec
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, 2) for a, b in pairwise((1, *spec.widths)))
        self.dense = nn.Linear(spec.features, 1, bias=spec.bias)
        _initialise(self)

    def masks(self, uniform: Tensor) -> Tensor:
        """Dropout factors from uniform numbers, one for each channel of each layer: (..., sum of widths)."""
        return (uniform >= self.spec.dropout).to(uniform.dtype) / (1 - self.spec.dropout)

    def forward(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        """The logit of D for images in [-1, 1]; -log D is its negative's softplus. No `masks` means no dropout."""
        x = images[:, None]
        for layer, conv in enumerate(self.convs):
            x = F.leaky_relu(conv(F.pad(x, (0, 1, 0, 1))), self.spec.slope)
            if masks is not None:
                x = x * masks.split(list(self.spec.widths), dim=1)[layer][..., None, None].to(x.dtype)
        return self.dense(x.permute(0, 2, 3, 1).flatten(1))[:, 0]

    def penalty(self, flux: Tensor) -> Tensor:
        """-log D of each image of flux, scaled to a peak of 1, without dropout."""
        scaled = 2 * flux / flux.amax(dim=(1, 2), keepdim=True) - 1
        return F.softplus(-self(scaled.to(self.dense.weight.dtype)))
