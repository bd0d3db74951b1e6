"""What a user of MiRA or SQUEEZE does by hand: fit a simple model to V2 for a start, and run the program."""

import math
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import j1

from organic_fast import SPARCO, Observations
from organic_fast.physics.units import MAS, Array, sky_offsets

MISFIT = 2.0  # a reduced chi2 above this makes a user try another start


def single_star(values: dict[str, float]) -> SPARCO:
    """Both programs' SPARCO, as it is run here, is one Rayleigh-Jeans star at the origin."""
    star = SPARCO(**values)
    if star.fsec or star.fbkg or (star.fstar and (star.xstar or star.ystar or star.dstar != -4)):
        raise SystemExit("This rival takes one star, at the origin and with dstar = -4, and no background.")
    return star


def _disc(x: Array) -> Array:
    """The visibility of a uniform disc, at its diameter times the spatial frequency."""
    x = np.maximum(math.pi * x, 1e-9)
    return 2 * j1(x) / x


def start_image(shape: str, data: Observations, star: SPARCO, npix: int, ps: float) -> Array:
    """The "gaussian" or uniform "disc" that fits V2 best beside the star, on these pixels.

    A tenth of the Gaussian's flux is put in the central pixel, or its visibilities would vanish on long baselines.
    """
    v2, sizes = data.v2, np.geomspace(0.3, 30, 400)[:, None] * data.resolution
    frequency, colour = np.hypot(*v2.uv.T) * MAS, v2.wave / star.wave0
    direct, around = star.fstar * colour**star.dstar, star.fenv * colour**star.denv
    source = (
        _disc(sizes * frequency) if shape == "disc" else np.exp(-((math.pi * sizes * frequency) ** 2) / math.log(16))
    )
    model = ((direct * _disc(star.udstar * frequency) + around * source) / (direct + around)) ** 2
    # Without a floor under the errors, the precise points near the nulls would decide the size alone.
    size = sizes[np.argmin(((model - v2.value) ** 2 / (v2.error**2 + 0.01**2)).sum(axis=1)), 0]
    east, north = sky_offsets(npix, ps)
    r = np.hypot(east, north[:, None])
    image = np.clip((size / 2 - r) / ps + 0.5, 0, 1) if shape == "disc" else 0.5 ** ((2 * r / size) ** 2)
    return image / image.sum() if shape == "disc" else 0.9 * image / image.sum() + 0.1 * (r == 0)


def run(program: str, arguments: Sequence[str], result: Path) -> None:
    """In the folder of the file that it must write. Its last words become the failure's, if it does not."""
    result.unlink(missing_ok=True)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([program, *arguments], cwd=result.parent, text=True, errors="replace", **streams)
    if done.returncode or not result.exists():
        raise SystemExit(f"{Path(program).name} gave no image (exit status {done.returncode}). {done.stdout.strip()}")
