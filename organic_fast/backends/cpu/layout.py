"""The networks' weights and the data's geometry, laid out as the C++ kernels read them."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...physics.likelihood import Geometry
from ...physics.units import MAS
from ...prior.networks import Discriminator, Generator
from ...prior.prior import Prior

Floats = NDArray[np.float32]


def floats(tensor: Tensor) -> Floats:
    """A contiguous fp32 array, in memory from torch, which starts on a cache line."""
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def padded(values: Tensor) -> Tensor:
    """Zeros along the last axis, up to a whole vector of the widest instruction set."""
    return F.pad(values, (0, -values.shape[-1] % 16))


def with_moments(values: Floats, moments: int) -> Floats:
    """A copy of (1, size) `values` above rows of zeros, starting on a cache line."""
    rows = torch.empty(1 + moments, values.shape[1], dtype=torch.float32).numpy()
    rows[:1], rows[1:] = values, 0
    return rows


def _strided(kernel: Tensor) -> Tensor:
    """(coarse, fine, 4, 4) -> the order of `weight_at` in winograd.h."""
    coarse, fine = kernel.shape[:2]
    taps = kernel.reshape(coarse, fine, 2, 2, 2, 2).flip(2, 4).permute(0, 2, 4, 3, 5, 1)
    return taps.reshape(coarse, 4, -1, 32).permute(2, 0, 1, 3).flatten()


def generator_weights(generator: Generator) -> dict[str, Tensor]:
    """The groups after the dense layer, each flat. This is differentiable, so gradients can come back through it."""
    weights = dict(generator.named_parameters())
    return {
        "convs": torch.cat([_strided(w) for name, w in weights.items() if name.startswith("convs")]),
        "norms": torch.cat([w for name, w in weights.items() if name.startswith("norms")]),
        "output": generator.output.weight[0].permute(1, 2, 0).flatten(),
    }


def statistics(generator: Generator) -> Floats:
    return floats(torch.cat([values for name, values in generator.named_buffers() if "running" in name]))


def _discriminator(network: Discriminator) -> tuple[Any, ...]:
    weights = [w for name, w in network.convs.named_parameters() if name.endswith("weight")]
    biases = [w for name, w in network.convs.named_parameters() if name.endswith("bias")]
    return (
        network.spec,
        floats(weights[0][:, 0].permute(1, 2, 0)),
        # A 3x3 kernel padded at its end is a 4x4 kernel, padded at both ends, whose first row and column are zero.
        tuple(floats(_strided(F.pad(kernel, (1, 0, 1, 0)))) for kernel in weights[1:]),
        floats(torch.cat(biases)),
        floats(network.dense.weight[0]),
        float(network.dense.bias) if network.spec.bias else 0.0,
    )


def model(kernels: ModuleType, prior: Prior) -> Any:
    generator = prior.generator
    dense = F.pad(generator.dense.weight, (0, 0, 0, -generator.spec.features % 64)).unflatten(0, (-1, 64)).mT
    critic = None if prior.discriminator is None else _discriminator(prior.discriminator)
    return kernels.Model(generator.spec, floats(dense), statistics(generator), critic)


def geometry(kernels: ModuleType, given: Geometry) -> Any:
    plan, data, sampling = given.gridding, given.data, given.data.sampling
    low, high = plan.corner.min(axis=0), plan.corner.max(axis=0) + plan.width

    def basis(k: np.ndarray) -> Floats:
        return plan.basis(k).astype(np.complex64).view(np.float32).reshape(len(k), -1, 2)

    def single(array: np.ndarray) -> Floats:
        return np.ascontiguousarray(array, dtype=np.float32)

    return kernels.Geometry(
        given.npix,
        basis(np.arange(low[0], high[0])),
        basis(np.arange(max(high[1], 1 - low[1]))),
        plan.corner - np.array([low[0], 0], dtype=np.int32),
        plan.taps,
        single(np.vstack([sampling.uv.T * MAS, np.log(sampling.wave * 1e6)])),
        (single(data.v2.value), single(data.v2.error), (2 * sampling.v2_index[None]).astype(np.int32)),
        (
            single(data.cp.value),
            single(data.cp.error),
            (2 * sampling.cp_index + (sampling.cp_sign < 0)).astype(np.int32),
        ),
        given.use_low_cp_approx,
    )
