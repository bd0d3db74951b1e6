"""A sampling's arrays as tensors, sent to each device once and kept for as long as the sampling lives."""

from dataclasses import replace
from functools import lru_cache
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from .sampling import Sampling
from .smearing import smearing_nodes

_KEPT_NODE_COUNTS = 8


class DeviceSampling:
    _made: ClassVar[WeakKeyDictionary[Sampling, dict[torch.device, "DeviceSampling"]]] = WeakKeyDictionary()

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
        @torch.inference_mode(False)  # or autograd could not use them later
        def placed(*arrays: np.ndarray) -> list[Tensor]:
            return [torch.as_tensor(np.ascontiguousarray(array), device=device) for array in arrays]

        @lru_cache(_KEPT_NODE_COUNTS)
        def nodes(count: int) -> list[Tensor]:
            """u, v and the weights of `smearing_nodes`."""
            frequency, weights = smearing_nodes(copy, count)
            return placed(frequency[..., 0], frequency[..., 1], weights)

        copy = replace(sampling)  # holding the sampling itself would keep it alive for ever
        self.channels, self.nodes = placed(*sampling.channels), nodes

    @classmethod
    def of(cls, sampling: Sampling, device: torch.device) -> "DeviceSampling":
        made = cls._made.setdefault(sampling, {})
        return made.get(device) or made.setdefault(device, cls(sampling, device))
