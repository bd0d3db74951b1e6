"""How a finished image fits the data."""

import numpy as np
import torch
from torch import Tensor

from ..backends.likelihood import Evaluator, Tables
from ..backends.reference.likelihood import ReferenceEvaluator
from ..physics.geometry import Geometry
from ..physics.likelihood import PlainMisfit
from ..physics.scene import Scene
from ..physics.units import Array
from ..prior.prior import Prior
from .result import Fit


@torch.no_grad()
def frgl_of(prior: Prior | None, cube: np.ndarray) -> Array:
    """Of images in FITS orientation; NaN if there is no discriminator for images of their size."""
    if prior is None or prior.discriminator is None or prior.npix != cube.shape[-1]:
        return np.full(len(cube), np.nan)
    values = [prior.discriminator.penalty(images.flip(-1).float()) for images in torch.from_numpy(cube).split(8)]
    return torch.cat(values).double().numpy()


def total_loss(fdata: Array, frgl: Array, mu: float) -> Array:
    return fdata + mu * frgl if mu else fdata


def plain_likelihood(geometry: Geometry) -> Evaluator:
    """The reference in double precision, for scoring a few images outside a reconstruction."""
    return ReferenceEvaluator(geometry, torch.device("cpu"), torch.float64, mirrored=True)


def observables(likelihood: Evaluator, image: np.ndarray, mix: Tensor) -> Tensor:
    """(points,) float64 for an image in FITS orientation."""
    flux = torch.from_numpy(image) if likelihood.mirrored else torch.from_numpy(image).flip(-1)
    flux, *tables = (x[None].to(likelihood.device, likelihood.dtype) for x in (flux, mix, likelihood.geometry.loss()))
    visibilities = likelihood("visibilities", flux, Tables(*tables)).value
    return likelihood("observables", visibilities, Tables(*tables)).value[0].cpu().double()


def chi2_terms(likelihood: Evaluator, model: Tensor) -> Array:
    """Each point's squared residual, in units of its error bar."""
    measured, factor = likelihood.geometry.loss()[:2]
    return (PlainMisfit(likelihood.geometry).residuals(model, measured) ** 2 * factor * len(model)).numpy()


def measure(likelihood: Evaluator, image: np.ndarray, scene: Scene, prior: Prior | None, mu: float) -> Fit:
    """How an image in FITS orientation fits all of the data."""
    model = observables(likelihood, image, likelihood.geometry.mix(scene))
    return fit_of(likelihood, model, scene, frgl_of(prior, image[None]), mu)


def fit_of(likelihood: Evaluator, model: Tensor, scene: Scene, frgl: Array, mu: float) -> Fit:
    """For the (points,) values of a model."""
    terms = chi2_terms(likelihood, model)
    chi2 = {name: float(part.mean()) for name, part in likelihood.geometry.data.split(terms).items()}
    fdata = terms.mean(keepdims=True)
    return Fit(model.numpy(), chi2, float(fdata[0]), float(frgl[0]), float(total_loss(fdata, frgl, mu)[0]), scene)


def chi2_without_image(likelihood: Evaluator, scene: Scene) -> float:
    """The reduced chi2 if the stars and components shared all of the flux."""
    geometry = likelihood.geometry
    share, *offset = geometry.mix(scene)
    rest = torch.where(torch.from_numpy(geometry.data.sampling.normalised), 1 - share, 1)
    mix = torch.stack([0 * share, offset[0] / rest, offset[1] / rest])
    return float(chi2_terms(likelihood, observables(likelihood, np.ones((geometry.npix,) * 2), mix)).mean())
