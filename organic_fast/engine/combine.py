"""From restarts to one image: aligning them, setting strays aside, and taking the median."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.scene import Scene
from ..physics.units import Array

Cube = NDArray[np.float32]

# A stray lies this many times further from the median image than the typical restart does,
_STRAY_DISTANCE = 3.0
# or has a reduced chi2 this many times the typical one.
_STRAY_CHI2 = 1.5


def median_image(cube: Cube) -> Array:
    image = np.stack([np.median(cube[:, row], axis=0) for row in range(cube.shape[1])]).astype(np.float64)
    return image / image.sum()


def strays(cube: Cube, fdata: Array) -> NDArray[np.bool_]:
    """Which restarts ended far from the others. More than half are always kept."""
    if len(cube) < 3:
        return np.zeros(len(cube), dtype=bool)
    middle = median_image(cube)
    distance = np.sqrt([np.square(plane - middle).sum() for plane in cube])
    badness = np.maximum(
        distance / (_STRAY_DISTANCE * np.median(distance) + 0.02 * np.sqrt(np.square(middle).sum())),
        fdata / (_STRAY_CHI2 * np.median(fdata) + 1e-12),
    )
    return badness > max(1, np.sort(badness)[len(cube) // 2])


def origin_is_free(data: Observations, scene: Scene) -> bool:
    """Only absolute phases change when everything moves. Without them, only a star ties the image down."""
    return not scene.shapes and not ("visphi" in data.used and (data.visphi.order < 1).any())


def half_turn_is_free(data: Observations, scene: Scene) -> bool:
    """Amplitudes do not change when everything is turned by 180 degrees, so only phases or an offset star can tell."""
    has_phases = any(OBSERVABLES[name].is_phase for name in data.used)
    return not has_phases and not any(shape["east"] or shape["north"] for shape in scene.shapes)


def half_turned(image: np.ndarray) -> np.ndarray:
    """About the origin, which in an image of even size lies half a pixel off the middle."""
    return np.roll(image[::-1, ::-1], (1, -1), axis=(0, 1)) if len(image) % 2 == 0 else image[::-1, ::-1]


def _best_shift(image: np.ndarray, reference: np.ndarray) -> tuple[float, np.ndarray]:
    """The highest cross-correlation, and the shift of `image` that gives it, refined by a paraboloid."""
    n = len(image)
    correlation = fft.irfft2(fft.rfft2(reference) * fft.rfft2(image).conj(), image.shape)
    peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
    around = np.roll(correlation, 1 - peak, axis=(0, 1))[:3, :3]
    slope = np.array([around[2, 1] - around[0, 1], around[1, 2] - around[1, 0]]) / 2
    twist = (around[2, 2] + around[0, 0] - around[2, 0] - around[0, 2]) / 4
    curvature = [[np.diff(around[:, 1], 2)[0], twist], [twist, np.diff(around[1], 2)[0]]]
    refinement = -np.linalg.lstsq(curvature, slope, rcond=None)[0].clip(-1, 1)
    return float(around[1, 1]), (peak + n // 2) % n - n // 2 + refinement


def best_match(image: np.ndarray, reference: np.ndarray, shift: bool, turn: bool) -> tuple[bool, np.ndarray]:
    """Whether to turn `image`, and then by how many rows and columns to move it, so that it lies on `reference`."""
    views = [image, *([half_turned(image)] if turn else [])]
    matches = [_best_shift(view, reference) if shift else (np.vdot(view, reference), np.zeros(2)) for view in views]
    best = max(range(len(views)), key=lambda i: matches[i][0])
    return best == 1, matches[best][1]


def align(cube: Cube, reference: np.ndarray, *, shift: bool, turn: bool) -> None:
    """Move and turn each image onto `reference`, in place, as far as the data leave that free."""
    for plane in cube if shift or turn else ():
        turned, offset = best_match(view := plane.astype(np.float64), reference, shift, turn)
        view = half_turned(view) if turned else view
        # Flux that leaves at one edge enters at the other: a faint, even halo then stays as it was.
        moved = ndimage.shift(view, offset, mode="grid-wrap").clip(min=0) if shift else view
        plane[:] = moved / moved.sum()


def mean_scene(scene: Scene, values: Array, weights: Array | None = None) -> Scene:
    """The mean, which keeps the fractions' sum below 1. Taken about the first row, it leaves fixed values exact."""
    return scene.at(values[0] + np.average(values - values[0], axis=0, weights=weights))
