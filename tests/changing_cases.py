"""Small sources that change."""

from dataclasses import replace

import numpy as np

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.engine.auto.solution import Solution
from organic_fast.engine.planes.building import first_stack, with_moving_layer
from organic_fast.engine.planes.reconstruction import model_of
from organic_fast.engine.settings import check_settings
from organic_fast.physics.frame import Frame
from organic_fast.physics.noise import Bars
from organic_fast.physics.units import sky_offsets
from organic_fast.prior.outlines import HALO, Outline

PS, NPIX, STAR = 0.6, 40, of.SPARCO(fstar=0.4, udstar=0.2, denv=-4)
QUICK = {"prior": "none", "ps": PS, "npix": 32, "nrestart": 1, "progress": False}
H = np.linspace(1.5e-6, 1.8e-6, 4)
MJDS, WAVES = [59000, 59010, 59030], np.array([*H, 2.0e-6, 2.15e-6, 2.3e-6])
EAST, NORTH = np.meshgrid(*sky_offsets(NPIX, PS))
REST, SPEEDS = 2.166e-6, np.linspace(-460, 460, 24)
CHANNELS = (REST * (1 + SPEEDS / 299_792.458)).astype(np.float32).astype(float)
LINE_STAR = replace(STAR, wave0=CHANNELS[0])


def spot(east, north, sigma):
    image = np.exp(-((EAST - east) ** 2 + (NORTH - north) ** 2) / (2 * sigma**2))
    return image / image.sum()


STEADY = 0.8 * spot(0, 0, 2) + 0.2 * spot(3, 1, 1)


def centroid(image, ps=PS):
    east, north = sky_offsets(len(image), ps)
    return np.array([image.sum(axis=0) @ east, image.sum(axis=1) @ north]) / image.sum()


def nights(mjds, channels=H, hours=(-2.5, 0, 2.5)):
    """The very same baselines on each date."""
    one = tracks("vlti", ["medium", "large"], -35, hours, channels)
    v2, cp = (
        of.Measurements.joined(
            [replace(x, mjd=np.full(len(x), float(mjd)), block=x.block + n * len(x)) for n, mjd in enumerate(mjds)]
        )
        for x in (one.v2, one.cp)
    )
    return of.Observations(v2, cp, one.provenance)


def observed(cube, like, star=STAR, **more):
    return of.simulate(cube, PS, star, like=like, v2_error=0.006, cp_error=0.7, keep_bars=True, **more)


def rotating(strength=0.8):
    """A line whose red side lies to the east, with differential phases and a spectrum."""
    like = nights([59000], CHANNELS, (-2, 2))
    count, rows = len(like.v2), like.v2[: 3 * len(CHANNELS)]
    phases = replace(like.v2, error=np.full(count, 0.01), order=np.ones(count, np.int16))
    flux = replace(rows, uv=0 * rows.uv, error=np.full(len(rows), 0.005), order=0 * rows.order)
    gas = [strength * np.exp(-0.5 * (v / 55) ** 2) * spot(np.clip(v / 40, -2, 2), 0, 0.8) for v in SPEEDS]
    return observed(
        spot(0, 0, 2.5) + np.array(gas), replace(like, visphi=phases, flux=flux), LINE_STAR, wavelengths=CHANNELS
    )


def everything(backend="auto", **options):
    """A stack with every kind of layer and tie, away from zero."""
    data = observed(STEADY, nights(MJDS, WAVES, [0]))
    given = {"vary": "both", "lines": (2.14e-6, 2.16e-6), "fit": "fstar", "backend": backend}
    settings = check_settings(data, STAR, **given, **QUICK | options)
    model, random = model_of(settings, Frame(24, 0.7)), np.random.default_rng(0)
    grey = Solution(Outline(HALO, 2.0, np.zeros(9)), settings.scene, settings.fit, 1.0, np.array([[0.1, 4, 2, 0.3]]))
    stack = first_stack(model.problem, settings.vary, grey, 1.7e-6)
    stack = stack.with_ties([replace(x, values=0.2 * random.normal(size=x.values.shape)) for x in stack.ties])
    return model, with_moving_layer(model, stack), Bars.quoted(model.problem.data)
