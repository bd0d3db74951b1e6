"""Closure phases of one exposure share their baselines, so noise on the baselines makes them repeat each other."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from .observations import Observations
from .units import Array, Indices

_LEAST_SPARE = 30  # triangles beyond the independent ones, for the test to mean anything
_SIGNIFICANT = 0.6  # the share of independent noise below which the dependence is taken as real
_PROBES = 4
_RIDGE = 1e-10  # against the phases of single telescopes, which no triangle sees
_WILD = 4.0  # typical residuals


def redundancy(data: Observations, points: Indices, residuals: Array) -> float:
    """By how much a fit would overrate these closure phases if it took them as independent: from 1 to telescopes / 3.

    No choice of baseline phases can make the four triangles of four telescopes disagree. How far their residuals do so
    is the share of the noise that is each triangle's own. `points` are numbers among all that are fitted.
    """
    stations, mjd, wave = (data.column(name)[points] for name in ("stations", "mjd", "wave"))
    if (stations < 0).any() or not np.isfinite(mjd).all():
        return 1.0
    exposure = np.unique(mjd + 1j * wave, return_inverse=True)[1][:, None]
    others, count = np.roll(stations, -1, axis=1), int(stations.max()) + 1
    pairs = (exposure * count + np.minimum(stations, others)) * count + np.maximum(stations, others)
    rows, baselines = np.arange(len(points)).repeat(3), np.unique(pairs.ravel(), return_inverse=True)[1]
    sums = sparse.csr_array(
        (np.sign(others - stations).ravel() / data.column("error")[points][rows], (rows, baselines))
    )

    # Baselines tie together only the triangles of one exposure, so this factorises with little fill.
    normal = (sums.T @ sums).tocsc()
    solve = splu(normal + sparse.diags_array(_RIDGE * normal.diagonal() + 1e-300, format="csc")).solve

    def unexplained(values: Array) -> float:
        return float(((values - sums @ solve(sums.T @ values)) ** 2).sum() / (values**2).sum())

    # As independent noise would leave.
    spare = float(
        np.mean([unexplained(probe) for probe in np.random.default_rng(0).normal(size=(_PROBES, len(points)))])
    )
    limit = _WILD * np.median(abs(residuals))
    if spare * len(points) < _LEAST_SPARE or not limit:
        return 1.0
    own = unexplained(residuals.clip(-limit, limit)) / spare
    return (
        round(own + (1 - own) / (1 - spare), 2)
        if own < min(_SIGNIFICANT, 1 - 4 * (2 / spare / len(points)) ** 0.5)
        else 1.0
    )
