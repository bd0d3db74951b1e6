"""What the fused backends share: the networks that they take, and Adam on the dense layer without its weights.

With z fixed, the dense layer's gradient is the outer product of z and g, the gradient of the features h = z W. Adam's
moments are then z_i m_j and z_i^2 v_j, where m and v are the moments of g, and with s = sqrt(v) a step is

    W_ij -= rate * sign(z_i) * m_j / (s_j + eps / |z_i|)

As functions of s, those fractions are combinations of a few of their kind, `1 / (s + poles_k)`. So

    h_j -= rate * m_j * sum_k weights_k / (s_j + poles_k)

and a chain, which needs W in the end, sums `rate * m_j / (s_j + poles_k)` for each k and mixes the sums into rows.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..prior.prior import Prior
from .interface import Job

POLES = 8
_PROBES = np.concatenate([[0], np.geomspace(1e-2, 1e5, 47)])[:, None]  # values of s / eps at which the fit is made


@dataclass(frozen=True, eq=False)
class Collapse:
    """fp32 CPU tensors for a batch of runs."""

    poles: Tensor  # (runs, POLES) in units of eps
    weights: Tensor  # (runs, POLES)
    mix: Tensor  # (runs, latent, POLES): the change of W, as (latent, features), is -mix @ sums


def _fractions(sizes: np.ndarray) -> np.ndarray:
    """(probes, sizes) 1 / (s + 1 / size), scaled to be at most about 1 at every s."""
    return (_PROBES + 1) * sizes / (_PROBES * sizes + 1)


def collapse(latents: Tensor) -> Collapse:
    """The poles are the nodes of Gauss quadrature in log |z_i| with weights |z_i|. Least squares gives the mix."""
    z = np.nan_to_num(latents.numpy(force=True).astype(np.float64), posinf=0, neginf=0)
    poles, mix = np.ones((len(z), POLES)), np.zeros((*z.shape, POLES))
    for run, size in enumerate(np.abs(z).clip(min=1e-12)):
        x = np.log(size)
        polynomials = np.linalg.qr(np.sqrt(size)[:, None] * np.vander(x - x.mean(), POLES, increasing=True))[0]
        nodes = np.exp(np.linalg.eigvalsh(polynomials.T @ (x[:, None] * polynomials)))
        poles[run, : len(nodes)] = 1 / nodes
        mix[run, :, : len(nodes)] = np.linalg.lstsq(_fractions(nodes), _fractions(size), rcond=1e-7)[0].T
    mix *= np.sign(z)[..., None]
    weights = np.einsum("ri,rik->rk", z, mix)
    return Collapse(*(torch.from_numpy(array).float() for array in (poles, weights, mix)))


def unsuited_networks(prior: Prior) -> str | None:
    generator, discriminator = prior.generator.spec, prior.discriminator
    if any(width % 16 for width in generator.widths + (discriminator.spec.widths if discriminator else ())):
        return "a layer's width is not a multiple of 16"
    if generator.output_kernel not in (2, 3, 5):
        return f"the output kernel is {generator.output_kernel} pixels wide, not 2, 3 or 5"
    return None


def beyond_kernels(job: Job) -> str | None:
    """Why no fused backend can run `job`, if so."""
    if job.precision == "fp64":
        return "only the reference backend computes in fp64"
    if job.keep_optimiser:
        return "Adam's state for the dense layer does not collapse across restarts"
    tunes = [name for stage in job.stages for name in ("latent", "dense") if getattr(stage.rates, name)]
    if "dense" in tunes and "latent" in (tunes if job.chained else tunes[tunes.index("dense") :]):
        return "the recipe fits the latent vector after tuning the dense layer, which then does not collapse"
    return unsuited_networks(job.prior)
