"""Counter-based random numbers: a value depends on its key and counter alone, never on what was drawn before.

A run's key comes from (seed, draw, restart), so results do not depend on backend, batch size, threads or worker.
The mixing function is SplitMix64's (Steele, Lea and Flood 2014), in wrapping int64 arithmetic on any device.
"""

from enum import IntEnum

import torch
from torch import Tensor

MAX_SEED = 2**63 - 1


class Stream(IntEnum):
    """What the numbers are for. Each use has its own stream, so that they are independent."""

    LATENT = 1
    DROPOUT = 2
    FOLDS = 3
    RESAMPLE = 4
    POSTERIOR = 5


def _signed(value: int) -> int:
    return value - 2**64


_GOLDEN = _signed(0x9E3779B97F4A7C15)


def _shifted(x: Tensor, bits: int) -> Tensor:
    """A logical right shift; torch's is arithmetic."""
    return (x >> bits) & (2 ** (64 - bits) - 1)


def derive(key: Tensor | int, *counters: Tensor | int) -> Tensor:
    """The int64 key reached from `key` through `counters`, which broadcast against each other."""
    x = torch.as_tensor(key, dtype=torch.int64)
    for counter in counters:
        step = (torch.as_tensor(counter, device="cpu" if isinstance(counter, int) else x.device) + 1) * _GOLDEN
        x = x + step  # a single number on the CPU is added without being sent to a card
        x = (x ^ _shifted(x, 30)) * _signed(0xBF58476D1CE4E5B9)
        x = (x ^ _shifted(x, 27)) * _signed(0x94D049BB133111EB)
        x = x ^ _shifted(x, 31)
    return x


def uniform(keys: Tensor, count: int) -> Tensor:
    """float64 numbers strictly inside (0, 1), of shape (*keys.shape, count)."""
    bits = derive(keys[..., None], torch.arange(count, device=keys.device))
    return (_shifted(bits, 12).double() + 0.5) / 2**52


def normal(keys: Tensor, count: int) -> Tensor:
    return torch.special.ndtri(uniform(keys, count))
