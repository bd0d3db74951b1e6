"""The emulator's training gradient on the C++ kernels. Its twin is `training.emulation.plain_regression`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...prior.networks import Generator
from . import kernels, layout
from .pool import Pool

_SMALLEST = 1e-12  # flux, below which the reported loss stops growing; the gradient is exact


class FusedRegression:
    def __init__(self, generator: Generator) -> None:
        module = kernels.load(kernels.choose("auto"))
        self.generator = generator
        self.pool = Pool(lambda: module.Generator(generator.spec))

    def __call__(self, features: Tensor, targets: Tensor, importance: Tensor, own_statistics: Tensor) -> Tensor:
        weights = layout.generator_weights(self.generator)
        statistics, wanted = layout.statistics(self.generator), layout.floats(targets)
        gradient, flux = layout.floats(features).copy(), np.empty_like(wanted)
        own, shares = own_statistics.tolist(), min(self.pool.threads, len(features))
        sums = [
            {name: layout.with_moments(layout.floats(values)[None], 2) for name, values in weights.items()}
            for _ in range(shares)
        ]

        def work(worker: Any, _: int, share: int) -> None:
            for i in range(share, len(features), shares):
                one = slice(i, i + 1)
                stored = None if own[i] else statistics
                worker.regress(sums[share], stored, gradient[one], wanted[one], float(importance[i]), flux[one])

        self.pool.map(work, shares, teams=False)
        gradients = [gradient, *(sum(share[name][1] for share in sums) for name in weights)]
        torch.autograd.backward([features, *weights.values()], [torch.from_numpy(g) / wanted.size for g in gradients])
        images = torch.from_numpy(flux)
        bright, dark = images.clamp(min=_SMALLEST).log_(), (1 - images).clamp_(min=_SMALLEST).log_()
        return -dark.lerp_(bright, targets).mean(dim=(1, 2))
