"""The networks' weights and the data's geometry, laid out as the C++ kernels read them."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...physics.geometry import Geometry
from ...physics.links import Links
from ...prior.networks import Discriminator, Generator
from ...prior.prior import Prior

Floats = NDArray[np.float32]


def floats(tensor: Tensor) -> Floats:
    """A contiguous fp32 array, in memory from torch, which starts on a cache line."""
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def padded(rows: np.ndarray) -> Floats:
    """A copy in which each row has zeros up to a whole vector of the widest instruction set."""
    count, size = rows.shape
    longer = np.zeros((count, size + -size % 16), np.float32)
    longer[:, :size] = rows
    return longer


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


def _links(table: Links) -> tuple[Any, ...]:
    """As `make_links` in bind_likelihood.h reads them."""
    trends = table.trends and tuple(
        np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
        for array in vars(table.trends).values()
    )
    links = 2 * table.index.astype(np.int32, order="C") + table.negative
    return links, table.summed, table.scale, table.blocks.astype(np.int32), table.by_block.astype(np.int32), trends


def geometry(kernels: ModuleType, given: Geometry) -> Any:
    plan, node_weights = given.gridding()
    # One axis at a time: NumPy is many times slower at reducing over the rows of a narrow array.
    low, high = [k.min() for k in plan.corner.T], [k.max() + plan.width for k in plan.corner.T]
    plan.corner[:, 0] -= low[0]

    def basis(k: np.ndarray) -> Floats:
        return plan.basis(k).astype(np.complex64).view(np.float32).reshape(len(k), -1, 2)

    return kernels.Geometry(
        given.npix,
        basis(np.arange(low[0], high[0])),
        basis(np.arange(max(high[1], 1 - low[1]))),
        plan.corner,
        plan.taps,
        node_weights,
        list(map(_links, given.links)),
        given.use_low_cp_approx,
    )
