"""A parametric fit: a binary's own visibilities go into organic_fast's chi2, and autograd gives the gradient."""

import math

import numpy as np
import torch
from torch import Tensor

import organic_fast as of
from organic_fast.physics.units import MAS

TRUTH = {"east": 3.5, "north": -2.0, "flux ratio": 0.1}  # offsets in mas


def binary(values: Tensor, uv: Tensor) -> Tensor:
    """(..., 3) values of a companion -> (..., samples) visibilities at `uv`, in cycles per mas."""
    ratio = values[..., 2:]
    return (1 + ratio * torch.exp(-2j * math.pi * (values[..., :2] @ uv.T))) / (1 + ratio)


def fit(data: of.Observations) -> Tensor:
    misfit, uv = of.Misfit(data), torch.tensor(data.sampling.uv * MAS, dtype=torch.float32)
    # chi2 has a minimum at every fringe, so one batch searches the field first.
    offsets = torch.arange(-8, 8.1, 0.4)
    grid = torch.cartesian_prod(offsets, offsets, torch.tensor([0.05]))
    values = grid[misfit(binary(grid, uv)).argmin()].clone().requires_grad_()
    optimiser = torch.optim.LBFGS([values], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        fdata = misfit(binary(values, uv))
        fdata.backward()
        return fdata

    optimiser.step(loss)
    return values.detach()


def main() -> dict[str, float]:
    """Find a simulated companion. Returns its fitted values."""
    image, ps = np.zeros((32, 32)), 0.5  # FITS orientation: the origin is at row 16 and column 15, east to the left
    image[16, 15] = 1
    image[16 + round(TRUTH["north"] / ps), 15 - round(TRUTH["east"] / ps)] = TRUTH["flux ratio"]
    found = dict(zip(TRUTH, fit(of.simulate(image, ps)).tolist(), strict=True))
    for name, value in found.items():
        print(f"{name}: {value:.4f} (truth {TRUTH[name]})")
    return found


if __name__ == "__main__":
    main()
