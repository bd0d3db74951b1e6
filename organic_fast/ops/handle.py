"""A likelihood's backends, set up once for each device and dtype, and the key by which the operators find them."""

import itertools
import threading
import weakref
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.choice import choose_likelihood, make_likelihood
from ..backends.cpu.likelihood import CpuEvaluator
from ..backends.likelihood import BOTH_GRADIENTS, Tables, in_pieces
from ..backends.planes import CubeModel
from ..physics.geometry import Geometry
from ..physics.scene import Scene
from ..physics.units import Array
from ..torch_state import recording

Outputs = tuple[Tensor, Tensor, Tensor]
_MOST_SAMPLES = 1 << 20  # of the mix tables that autograd records at once, at some hundred bytes for each


class Placed:
    """A backend's likelihood with its tables, on one device and in one dtype."""

    def __init__(self, owner: "Placements", device: torch.device, dtype: torch.dtype) -> None:
        self.geometry, self.scene = owner.geometry, owner.scene
        self.evaluator = make_likelihood(owner.geometry, owner.backend, device, dtype)
        self.cube: CubeModel | None = None  # for a likelihood of several planes, once it has been used
        with recording():
            loss = self.geometry.loss(None if owner.weights is None else torch.from_numpy(owner.weights))
            self.tables = Tables(*(table[None].to(device, dtype) for table in (self.geometry.mix(self.scene), loss)))

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tables.mix.numpy(force=True), self.tables.loss.numpy(force=True)

    def __call__(self, route: str, x: Tensor, values: Tensor | None, slopes: Tensor | None, gradient: bool) -> Outputs:
        """The route's value y and, with `gradient`, the gradients of `sum(slopes * y)` for `x` and a scene's `values`.

        All share one batch shape. A gradient that is not computed is empty.
        """
        if values is None and slopes is None and isinstance(self.evaluator, CpuEvaluator):
            # The commonest call stays in NumPy, whose reshaping takes a tenth of torch's time.
            given = x.numpy(force=True)
            flat_given = given.reshape(-1, *given.shape[-2:])
            value, of_given, none = self.evaluator.on_arrays(route, gradient, flat_given, *self.arrays, None)
            value = value.reshape(given.shape[:-2] + value.shape[1:])
            of_given = of_given.reshape(given.shape) if gradient else of_given
            return torch.from_numpy(value), torch.from_numpy(of_given), torch.from_numpy(none)
        batch, flat = x.shape[:-2], x.reshape(-1, *x.shape[-2:])
        slopes = None if slopes is None else slopes.reshape(len(flat), *slopes.shape[len(batch) :])
        if values is None:
            y, of_x, of_values = self.evaluator(route, flat, self.tables, gradient, slopes)
        else:
            work, most = partial(self._with_values, route, gradient), _MOST_SAMPLES // self.evaluator.samples
            y, of_x, of_values = in_pieces(work, most, flat, values.reshape(len(flat), -1), slopes)
            of_values = of_values.view(values.shape) if gradient else of_values
        return y.view(batch + y.shape[1:]), of_x.view(x.shape) if gradient else of_x, of_values

    def _with_values(self, route: str, gradient: bool, x: Tensor, values: Tensor, slopes: Tensor | None) -> Outputs:
        with recording():
            leaf = values.detach().clone().requires_grad_(gradient)
            mix = self.geometry.mix(self.scene, leaf).to(x.dtype)
            tables = Tables(mix.detach(), self.tables.loss)
            y, of_x, of_mix = self.evaluator(route, x, tables, gradient * BOTH_GRADIENTS, slopes)
            return y, of_x, torch.autograd.grad(mix, leaf, of_mix)[0].contiguous() if gradient else of_mix


class Placements:
    def __init__(self, geometry: Geometry, scene: Scene, weights: Array | None, backend: str) -> None:
        self.geometry, self.scene, self.weights, self.backend = geometry, scene, weights, backend
        self._made: dict[tuple[torch.device, torch.dtype], Placed] = {}
        self._lock = threading.Lock()
        # For arrays, which name no device.
        self.device = torch.device("cuda" if backend == "triton" and torch.cuda.is_available() else "cpu")
        is_plain = choose_likelihood(backend, self.device, torch.float32) == "reference"
        self.dtype = torch.float64 if is_plain else torch.float32

    def on(self, device: torch.device, dtype: torch.dtype) -> Placed:
        if (device, dtype) not in self._made:
            with self._lock:
                if (device, dtype) not in self._made:
                    self._made[device, dtype] = Placed(self, device, dtype)
        return self._made[device, dtype]


_KEYS = itertools.count()
_LIVE: dict[Any, Placements] = {}


class Handle:
    """Registered operators take tensors, not objects, so they are given `key`, whose value finds the placements.

    As a tensor it is no constant of a compiled graph, which therefore serves every likelihood of the same sizes. The
    kernels live as long as its memory does, so a backward pass may outlive the module.
    """

    def __init__(self, geometry: Geometry, scene: Scene, weights: Array | None, backend: str) -> None:
        self.placements = Placements(geometry, scene, weights, backend)
        key = np.array([next(_KEYS)])
        _LIVE[key.item()] = self.placements
        weakref.finalize(key, _LIVE.pop, key.item())
        with torch.inference_mode(False):
            self.key = torch.from_numpy(key)

    def __reduce__(self) -> tuple[Any, ...]:
        held = self.placements
        return Handle, (held.geometry, held.scene, held.weights, held.backend)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Handle":
        return self


def find(key: Tensor, x: Tensor) -> Placed:
    return _LIVE[key.item()].on(x.device, x.dtype)
