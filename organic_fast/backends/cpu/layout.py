"""The networks' weights and the data's geometry, laid out as the C++ kernels read them."""

from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...physics.likelihood import Geometry, uniform_disc
from ...physics.measurements import Measurements
from ...physics.sampling import Sampling
from ...physics.sparco import PARAMETERS
from ...physics.units import MAS
from ...prior.networks import Discriminator, Generator
from ...prior.prior import Prior

Floats = NDArray[np.float32]
_UDSTAR = PARAMETERS.index("udstar")


def floats(tensor: Tensor) -> Floats:
    """A contiguous fp32 array, in memory from torch, which starts on a cache line."""
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def padded(values: np.ndarray) -> Floats:
    """A copy as rows, each with zeros up to a whole vector of the widest instruction set."""
    size = values.shape[-1]
    rows = np.zeros((values.size // size, size + -size % 16), np.float32)
    rows[:, :size] = values.reshape(-1, size)
    return rows


def discs(sampling: Sampling) -> Callable[[np.ndarray], Floats]:
    """From SPARCO values to the primary's visibilities, of which the last few are remembered."""
    of_size = lru_cache(4)(lambda size: uniform_disc(sampling, size).astype(np.float32))
    return lambda sparco: of_size(float(sparco[_UDSTAR]))


def with_moments(values: Floats, moments: int) -> Floats:
    """A copy of (1, size) `values` above rows of zeros, starting on a cache line."""
    size = (1 + moments) * values.shape[1]
    memory = np.empty(size + 16, dtype=np.float32)  # NumPy, unlike torch, asks for huge pages
    rows = memory[-memory.ctypes.data // 4 % 16 :][:size].reshape(1 + moments, -1)
    rows[:1], rows[1:] = values, 0
    return rows


def _strided(kernel: Tensor) -> Tensor:
    """(coarse, fine, 4, 4) -> the order of `weight_at` in winograd.h."""
    coarse, fine = kernel.shape[:2]
    taps = kernel.reshape(coarse, fine, 2, 2, 2, 2).flip(2, 4).permute(0, 2, 4, 3, 5, 1)
    return taps.reshape(coarse, 4, -1, 32).permute(2, 0, 1, 3).flatten()


def generator_weights(generator: Generator) -> dict[str, Tensor]:
    """The groups after the dense layer, each flat. This is differentiable, so gradients can come back through it."""
    weights: dict[str, Tensor] = dict(generator.named_parameters())
    return {
        "convs": torch.cat([_strided(w) for name, w in weights.items() if name.startswith("convs")]),
        "norms": torch.cat([w for name, w in weights.items() if name.startswith("norms")]),
        "output": generator.output.weight[0].permute(1, 2, 0).flatten(),
    }


def statistics(generator: Generator) -> Floats:
    return floats(torch.cat([values for name, values in generator.named_buffers() if "running" in name]))


def discriminator_weights(network: Discriminator) -> list[Tensor]:
    """The first kernel, the biases, the dense layer's weights, then the later kernels. This too is differentiable."""
    first, *later = (w for name, w in network.convs.named_parameters() if name.endswith("weight"))
    biases: list[Tensor] = [w for name, w in network.convs.named_parameters() if name.endswith("bias")]
    # A 3x3 kernel padded at its end is a 4x4 kernel, padded at both ends, whose first row and column are zero.
    kernels = (_strided(F.pad(kernel, (1, 0, 1, 0))) for kernel in later)
    return [first[:, 0].permute(1, 2, 0).contiguous(), torch.cat(biases), network.dense.weight[0], *kernels]


def discriminator(network: Discriminator, weights: list[Tensor] | None = None) -> tuple[Any, ...]:
    """`weights` are its `discriminator_weights`, from a caller who has them already."""
    dense_bias = network.dense.bias.item() if network.spec.bias else 0.0
    return network.spec, tuple(map(floats, weights or discriminator_weights(network))), dense_bias


def model(kernels: ModuleType, prior: Prior) -> Any:
    generator = prior.generator
    dense = F.pad(generator.dense.weight, (0, 0, 0, -generator.spec.features % 64)).unflatten(0, (-1, 64)).mT
    critic = None if prior.discriminator is None else discriminator(prior.discriminator)
    return kernels.Model(generator.spec, floats(dense), statistics(generator), critic)


def geometry(kernels: ModuleType, given: Geometry) -> Any:
    plan, data, sampling = given.gridding, given.data, given.data.sampling
    # One axis at a time: NumPy is many times slower at reducing over the rows of a narrow array.
    low, high = [k.min() for k in plan.corner.T], [k.max() + plan.width for k in plan.corner.T]
    corner = plan.corner.copy()
    corner[:, 0] -= low[0]
    coordinates = np.empty((3, len(sampling)), dtype=np.float32)
    np.multiply(sampling.uv.T, MAS, out=coordinates[:2])
    coordinates[2] = np.log(sampling.wave * 1e6)

    def basis(k: np.ndarray) -> Floats:
        return plan.basis(k).astype(np.complex64).view(np.float32).reshape(len(k), -1, 2)

    def points(measured: Measurements, index: np.ndarray, negative: np.ndarray | bool) -> tuple[np.ndarray, ...]:
        links = 2 * index.astype(np.int32, order="C") + negative
        return measured.value.astype(np.float32), measured.error.astype(np.float32), links

    return kernels.Geometry(
        given.npix,
        basis(np.arange(low[0], high[0])),
        basis(np.arange(max(high[1], 1 - low[1]))),
        corner,
        plan.taps,
        coordinates,
        points(data.v2, sampling.v2_index[None], False),
        points(data.cp, sampling.cp_index, sampling.cp_sign < 0),
        given.use_low_cp_approx,
    )
