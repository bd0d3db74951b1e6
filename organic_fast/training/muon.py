"""The Muon optimiser (Jordan et al. 2024): momentum, with the singular values of each matrix's step brought near 1."""

from typing import Any

import torch

from .phase import mixed_precision

_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5, which is applied to the singular values
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """PyTorch's own always multiplies in bf16, which on a CPU without it takes twice as long as the rest of a batch."""

    def __init__(self, groups: list[dict[str, Any]], momentum: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
                ahead = matrix.grad.lerp(average.lerp_(matrix.grad, 1 - group["momentum"]), group["momentum"])
                rate = group["lr"] * max(1, len(matrix) / matrix.shape[1]) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(_flattened(ahead), alpha=rate)


def _flattened(matrix: torch.Tensor) -> torch.Tensor:
    if len(matrix) > matrix.shape[1]:
        return _flattened(matrix.T).T
    (first, third, fifth), x = _POLYNOMIAL, matrix / matrix.norm().clamp(min=1e-7)
    with mixed_precision(x.device):
        for _ in range(_ITERATIONS):
            square = x @ x.T
            x = x.addmm(square.addmm(square, square, beta=third, alpha=fifth), x, beta=first)
    return x
