"""Small random problems that several test modules share."""

from dataclasses import replace

import numpy as np
import torch

from organic_fast import rng
from organic_fast.backends.interface import Runs
from organic_fast.engine.recipes import RECIPES, Search
from organic_fast.physics.measurements import Measurements
from organic_fast.physics.observations import Observations
from organic_fast.physics.scene import Scene
from organic_fast.physics.sparco import SPARCO
from organic_fast.physics.units import MAS
from organic_fast.prior.architecture import DiscriminatorSpec, GeneratorSpec
from organic_fast.prior.networks import Discriminator, Generator
from organic_fast.prior.prior import Prior

BINARY = SPARCO(
    fstar=0.597, udstar=0.5, xstar=0.1, ystar=-0.2, fsec=0.039, dsec=-2, xsec=-0.44, ysec=-0.68, denv=0.42,
    fbkg=0.1, dbkg=0.5,
)  # fmt: skip
STARS = Scene.of(BINARY)

_FAST = RECIPES["fast"]
QUICK = replace(  # the "fast" recipe in a few steps
    _FAST, nrestart=3, folds=2, stages=(replace(_FAST.stages[0], steps=20, cooldown=5),),
    search=Search(replace(_FAST.search.stage, steps=4, cooldown=2), candidates=2, contenders=2, trial_steps=2),
)  # fmt: skip


def random_data(n_v2=37, n_cp=23, highest=0.4, seed=0):
    """Random values at frequencies up to `highest` cycles per mas; the first V2 and triangle have a zero baseline."""
    random = np.random.default_rng(seed)
    v2_uv = random.uniform(-highest, highest, (n_v2, 2)) / MAS
    cp_uv = random.uniform(-highest / 2, highest / 2, (n_cp, 2, 2)) / MAS
    v2_uv[: n_v2 > 1], cp_uv[: n_cp > 1, 0] = 0, 0

    def points(uv, low, high):
        n = len(uv)
        wave = random.choice([1.5e-6, 1.65e-6, 1.8e-6], n)
        return Measurements.of(random.uniform(low, high, n), random.uniform(0.02, 0.1, n), uv, wave, np.arange(n) // 3)

    return Observations(points(v2_uv, 0.1, 0.9), points(cp_uv, -0.5, 0.5))


def random_prior(npix=32, widths=(32, 16, 16), critic=(16, 32), latent=12, output_kernel=5, slope=0.1, seed=0):
    """Untrained networks whose batch norms and biases are not at their neutral values."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        generator = Generator(GeneratorSpec(npix, latent, widths, slope, output_kernel, bias=True))
        discriminator = Discriminator(DiscriminatorSpec(npix, critic))
        generator.dense.weight.normal_(0, latent**-0.5)
        for norm in generator.norms:
            norm.weight.uniform_(0.5, 1.5), norm.bias.normal_(0, 0.2)
            norm.running_mean.normal_(0, 0.05), norm.running_var.uniform_(0.05, 0.2)
        for layer in (generator.dense, *discriminator.convs, discriminator.dense):
            layer.bias.normal_(0, 0.1)
    return Prior(generator.eval().requires_grad_(False), discriminator.eval().requires_grad_(False), "random")


def random_runs(prior, data, count=3, mu=2.0, seed=0, scene=STARS):
    """Runs that differ in everything; the second has mu = 0."""
    keys = rng.derive(seed, 0, torch.arange(count))
    values = scene.vector().repeat(count, 1)
    values[:, 1:] *= torch.linspace(1, 0.8, count)[:, None]
    weights = (rng.uniform(keys, len(data)) * 3).floor().float()
    weights[:, 0] = 1
    mus = mu * (torch.arange(count) != 1).double()
    return Runs(rng.normal(rng.derive(keys, 1), prior.generator.spec.latent), mus, values, weights, keys)


def relative_error(value, truth):
    value, truth = np.asarray(value), np.asarray(truth)
    return float(np.linalg.norm(value - truth) / np.linalg.norm(truth))
