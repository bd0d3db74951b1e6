"""`Data`: observations from OIFITS files, or from a folder of arrays."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..analysis.resampling import resample
from ..errors import InputError, check_integer, checks_flags
from ..files import PathLike, as_path
from ..io.oifits import read_oifits
from ..io.sources import Source
from ..physics.measurements import Measurements
from ..physics.observations import Observations, Provenance
from ..physics.units import Array
from ..rng import MAX_SEED

_ARRAYS = ("V2", "V2err", "CP", "CPerr", "waveV2", "waveCP", "u", "u1", "u2", "u3", "v", "v1", "v2", "v3")
_V2_ARRAYS = ("V2", "V2err", "waveV2", "u", "v")
_CP_ARRAYS = ("CP", "CPerr", "waveCP", "u1", "v1", "u2", "v2", "u3", "v3")
_CLOSURE = 1e-4  # of the longest baseline: room for coordinates stored in float32 or with few digits


def inside(folder: PathLike, files: Source) -> list[Path]:
    """Names or globs inside a folder, which may hold environment variables."""
    names = files if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    try:
        return [Path(os.path.expandvars(folder), name) for name in names]
    except TypeError:
        raise InputError(f"Expected a folder and a name or glob in it, not {folder!r:.80} and {files!r:.80}.") from None


class Data:
    """The V2 and closure phases of the files that match `file` in `dir`, or of the arrays in `synth_obs_dir`.

    `file` may also be what `read_oifits` returned, which is the way to choose a target or a wavelength range.
    With `boot`, `get_data` gives the resample that `image_reconstruction(boot=True)` fits under the same `seed`.
    Each of its arrays is also an attribute, such as `V2`.
    """

    @checks_flags
    def __init__(
        self,
        dir: PathLike,
        file: Source | Observations,
        boot: bool,
        *,
        synth_obs_dir: PathLike | None = None,
        seed: int = 0,
    ) -> None:
        self.dir, self.file, self.boot, self.seed = dir, file, boot, check_integer("seed", seed, 0, MAX_SEED)
        if synth_obs_dir is not None:
            self.observations = _read_arrays(as_path(synth_obs_dir))
        else:
            self.observations = file if isinstance(file, Observations) else read_oifits(inside(dir, file))
        self.nV2, self.nCP = self.observations.n_v2, self.observations.n_cp
        self.target = self.observations.provenance.target
        vars(self).update(zip(_ARRAYS, self._arrays(), strict=True))

    def get_data(self) -> tuple[Array, ...]:
        """V2, V2err, CP, CPerr, waveV2, waveCP, u, u1, u2, u3, v, v1, v2, v3: radians, metres, metres / wavelength."""
        return tuple(getattr(self, name) for name in _ARRAYS)

    def _arrays(self) -> tuple[Array, ...]:
        held = self.observations
        data = held.using([name for name in ("v2", "cp") if name in held.held] or "v2")
        counts = resample(data, self.seed, 1, "points").long().numpy() if self.boot else np.ones(len(data), int)
        v2 = data.v2[np.repeat(np.arange(data.n_v2), counts[: data.n_v2])]
        cp = data.cp[np.repeat(np.arange(data.n_cp), counts[data.n_v2 :])]
        baselines = (v2.uv, cp.uv[:, 0], cp.uv[:, 1], cp.uv.sum(axis=1))
        coordinates = (baseline[:, axis] for axis in (0, 1) for baseline in baselines)
        return v2.value, v2.error, cp.value, cp.error, v2.wave, cp.wave, *coordinates


def _read_arrays(folder: Path) -> Observations:
    value, error, wave, u, v = _columns(folder, _V2_ARRAYS)
    phase, phase_error, phase_wave, *coordinates = _columns(folder, _CP_ARRAYS)
    if (folder / "V2.npy").samefile(folder / "v2.npy"):
        raise InputError(f"V2.npy and v2.npy are one file in {folder}. Keep them on a disk that tells case apart.")
    legs = np.column_stack(coordinates).reshape(-1, 3, 2)
    if (abs(legs[:, :2].sum(axis=1) - legs[:, 2]) > _CLOSURE * abs(legs).max(initial=0)).any():
        raise InputError(f"In {folder}, (u3, v3) must be (u1 + u2, v1 + v2), or the triangles do not close.")
    return Observations(
        Measurements.of(value, error, np.column_stack([u, v]), wave),
        Measurements.of(np.radians(phase), np.radians(phase_error), legs[:, :2], phase_wave),
        Provenance(files=(str(folder),)),
    )


def _columns(folder: Path, names: tuple[str, ...]) -> list[Array]:
    columns: list[Array] = []
    for name in names:
        path = folder / f"{name}.npy"
        try:
            columns.append(np.load(path).astype(np.float64, casting="same_kind").ravel())
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise InputError(f"synth_obs_dir needs {path}, an array of real numbers ({error}).") from None
        if len(columns[-1]) != len(columns[0]):
            raise InputError(f"{path} holds {len(columns[-1])} values, but {names[0]}.npy holds {len(columns[0])}.")
    return columns
