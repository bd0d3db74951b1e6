"""A small observation of a star and a blob, for quick tests of the "auto" recipe."""

from functools import cache

import numpy as np
import pytest

import organic_fast as of
from organic_fast.physics.units import sky_offsets

PS, PLACE = 0.5, (2.0, 3.0)  # mas
STAR = of.SPARCO(fstar=0.4, udstar=0.5, denv=1.0)
BRIEF = {"prior": "none", "nrestart": 2, "epochs": 30}


def blob(east=PLACE[0], north=PLACE[1], sigma=1.5):
    x, y = sky_offsets(32, PS)
    image = np.exp(-((x - east) ** 2 + (y[:, None] - north) ** 2) / (2 * sigma**2))
    return image / image.sum()


def observed(image=None, star=STAR, **options):
    """360 points on three nights."""
    tracks = {} if "like" in options else {"hour_angles": [-2.5, 0, 2.5], "channels": np.linspace(1.5e-6, 1.8e-6, 4)}
    return of.simulate(blob() if image is None else image, PS, star, **tracks | options)


data = cache(observed)


def run(observations=None, star=STAR, **options):
    return of.reconstruct(data() if observations is None else observations, star, **BRIEF | options)


plain = cache(run)


def centroid(result):
    east, north = sky_offsets(len(result.image), result.ps)
    return result.image.sum(axis=0) @ east, result.image.sum(axis=1) @ north


def misplaced(result, truth=None, **options):
    truth = blob() if truth is None else truth
    return of.misplaced(result.image, truth, result.ps, result.data.resolution, truth_ps=PS, **options)


def assert_sound(result):
    assert result.image.min() >= 0 and result.image.sum() == pytest.approx(1)
    assert np.isfinite([result.fdata, result.noise.chi2]).all() and "nan" not in str(result)
