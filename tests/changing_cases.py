"""Small sources that change."""

from dataclasses import replace

import numpy as np

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.units import sky_offsets

PS, NPIX, STAR = 0.6, 40, of.SPARCO(fstar=0.4, udstar=0.2, denv=-4)
QUICK = {"prior": "none", "ps": PS, "npix": 32, "nrestart": 1, "progress": False}
H = np.linspace(1.5e-6, 1.8e-6, 4)
EAST, NORTH = np.meshgrid(*sky_offsets(NPIX, PS))
REST, SPEEDS = 2.166e-6, np.linspace(-460, 460, 24)
CHANNELS = (REST * (1 + SPEEDS / 299_792.458)).astype(np.float32).astype(float)
LINE_STAR = replace(STAR, wave0=CHANNELS[0])


def spot(east, north, sigma):
    image = np.exp(-((EAST - east) ** 2 + (NORTH - north) ** 2) / (2 * sigma**2))
    return image / image.sum()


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
