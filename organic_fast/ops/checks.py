"""Checks of what callers give the operators."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.units import Array

REAL, COMPLEX = (torch.float32, torch.float64), (torch.complex64, torch.complex128)


def check_tensor(name: str, value: object, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...] = REAL) -> None:
    """`shape` is that of the last axes."""
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a torch tensor, not {type(value).__name__}. Use torch.as_tensor.")
    if value.dtype not in dtypes:
        raise InputError(f"{name} must be {' or '.join(map(str, dtypes))}, not {value.dtype}.")
    if value.shape[-len(shape) :] != shape:
        raise InputError(f"{name} must have the shape (..., {', '.join(map(str, shape))}), not {tuple(value.shape)}.")


def check_weights(weights: ArrayLike | Tensor | None, data: Observations) -> Array | None:
    if weights is None:
        return None
    values = weights.numpy(force=True) if isinstance(weights, Tensor) else np.asarray(weights)
    if values.shape != (len(data),) or values.dtype.kind not in "fiub":
        labels = (OBSERVABLES[name].label for name in data.used)
        raise InputError(
            f"weights must be {len(data)} real numbers, for the {' and then the '.join(labels)}, "
            f"not {values.dtype} of shape {values.shape}."
        )
    values = values.astype(np.float64)
    if not ((values >= 0).all() and 0 < values.sum() < np.inf):
        raise InputError("weights must be finite, none below zero, and not all zero.")
    return values
