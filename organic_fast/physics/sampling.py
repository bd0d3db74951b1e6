"""The distinct spatial frequencies behind a data set: closure triangles mostly reuse the V2 baselines."""

from dataclasses import dataclass

import numpy as np

from .units import Array, Indices

# Samples closer than this share of the highest frequency are one. It moves a phase by under 1e-6 radians at the edge
# of 512 pixels, and is far above the rounding of u1 + u2.
_MERGE_TOLERANCE = 2.0**-30


@dataclass(frozen=True, eq=False)
class Sampling:
    """Distinct samples, all with u >= 0, since a real image has V(-u, -v) = conj V(u, v)."""

    uv: Array  # (samples, 2) cycles per radian
    wave: Array  # (samples,) metres
    v2_index: Indices  # (n_v2,) the sample of each V2
    cp_index: Indices  # (3, n_cp) the samples of each triangle
    cp_sign: Array  # (3, n_cp) +1 or -1: the closure phase is the sum of sign * arg V

    def __len__(self) -> int:
        return len(self.wave)


def merge_samples(v2_uv: Array, v2_wave: Array, cp_uv: Array, cp_wave: Array) -> Sampling:
    uv = np.concatenate([v2_uv, cp_uv[:, 0], cp_uv[:, 1], -cp_uv.sum(axis=1)])
    wave = np.concatenate([v2_wave, cp_wave, cp_wave, cp_wave])
    u, v = np.rint(uv.T / (_MERGE_TOLERANCE * max(np.abs(uv).max(), 1.0))).astype(np.int64)
    sign = np.where((u < 0) | ((u == 0) & (v < 0)), -1, 1)
    cell = sign * (u * 2**32 + v)

    order = np.lexsort((wave, cell))
    is_new = np.concatenate([[True], (np.diff(cell[order]) != 0) | (np.diff(wave[order]) != 0)])
    # Samples are numbered in order of first use, so the points of a file walk through them nearly in sequence.
    first_use = order[is_new]
    kept = np.sort(first_use)
    number = np.empty(len(wave), dtype=np.int64)
    number[kept] = np.arange(len(kept))
    index = np.empty_like(number)
    index[order] = number[first_use][np.cumsum(is_new) - 1]

    distinct = uv[kept] * sign[kept, None]
    distinct[:, 0] = np.abs(distinct[:, 0])
    n_v2 = len(v2_wave)
    return Sampling(distinct, wave[kept], index[:n_v2], index[n_v2:].reshape(3, -1), sign[n_v2:].reshape(3, -1) * 1.0)
