"""Results built by hand, whose fits are really those of their images."""

import math
from dataclasses import asdict, replace

import numpy as np
from cases import BINARY, random_data

from organic_fast import Result, simulate
from organic_fast.backends.interface import Rates, Stage
from organic_fast.engine.result import KEPT, NOT_FINITE, STRAY, Record, Restarts
from organic_fast.engine.scoring import measure, plain_likelihood
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.observations import Provenance
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import sky_offsets

TARGET = "$x_1$/β Pic's"
ORIGIN = Provenance(
    TARGET, ("HD 39060",), 86.8212, -51.0665, ("é 1.fits", "b.fits"), ("PIONIER",), {"flagged": 3}, {"not finite": 2}
)


def blob(npix=16, ps=1.0):
    """A Gaussian 3 pixels east and 2 north of the star."""
    east, north = sky_offsets(npix, ps)
    image = np.exp(-((east - 3 * ps) ** 2 + (north[:, None] - 2 * ps) ** 2) / (4 * ps**2))
    return image / image.sum()


def make_result(
    data=None,
    image=None,
    ps=1.0,
    star=BINARY,
    status=(STRAY, KEPT, NOT_FINITE, KEPT),
    steps=(4, 6),
    mu=2.0,
    low=False,
    components=(),
):
    """With `mu` of zero the prior has no discriminator, so frgl is NaN. Each restart has its own `denv`."""
    random = np.random.default_rng(0)
    image = blob(ps=ps) if image is None else image
    if data is None:
        data = replace(simulate(image, ps, star, like=random_data()), provenance=ORIGIN)
    likelihood = plain_likelihood(Geometry(data, len(image), ps, use_low_cp_approx=low))
    scene = Scene.of(star, components)

    def fit(flux, values):
        found, frgl = measure(likelihood, flux, scene.at(values), None, 0), random.uniform(0.5, 1) if mu else math.nan
        return replace(found, frgl=frgl, ftot=found.fdata + mu * frgl if mu else found.fdata)

    count, kept = len(status), np.array(status) == KEPT
    planes = image * random.uniform(0.8, 1.2, (count, *image.shape))
    planes = (planes / planes.sum(axis=(1, 2), keepdims=True)).astype(np.float32)
    sparco = np.array([scene.changed(denv=star.denv + row / 300).vector().numpy() for row in range(count)])
    fits = [fit(plane, values) for plane, values in zip(planes, sparco, strict=True)]
    fdata, frgl, ftot = np.array([(each.fdata, each.frgl, each.ftot) for each in fits]).T.copy()
    decay = np.exp(-np.linspace(0, 9, sum(steps)) * random.uniform(0.7, 1.3, (count, 1)))
    losses = np.stack([fdata[:, None] * (1 + 60 * decay), (mu > 0) * (0.7 + decay)], axis=-1).astype(np.float32)
    for row in np.flatnonzero(np.array(status) == NOT_FINITE):
        losses[row, 2:3], losses[row, 3:] = np.inf, np.nan
        fdata[row] = frgl[row] = ftot[row] = np.nan
    median = np.median(planes[kept].astype(np.float64), axis=0)
    median /= median.sum()
    settings = Record(
        recipe="fast",
        stages=tuple(asdict(Stage(length, Rates(latent=0.08))) for length in steps),
        nrestart=count,
        mu=mu,
        seed=2**63 - 1,
        fourier="exact",
        use_low_cp_approx=low,
        fit=("denv",),
        prior="disc",
        prior_digest="0123456789abcdef" * 4,
        backend="cpu",
        backend_reason="It is the fastest that can run here: triton declined, as no CUDA device is visible.",
        precision="fp32",
        device="cpu",
        versions={"organic-fast": "0.1.0", "torch": "2.11.0+cpu"},
    )
    return Result(
        data,
        ps,
        median,
        planes[kept],
        fit(median, np.median(sparco[kept], axis=0)),
        fits[np.flatnonzero(kept)[np.argmin(ftot[kept])]],
        Restarts(tuple(status), fdata, frgl, ftot, random.normal(size=(count, 5)), sparco, losses),
        settings,
        ("χ² is 100% 'too' high,\nso look at the residuals before you trust this image. " * 2, "Short."),
    )
