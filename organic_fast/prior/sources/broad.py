"""The broad family: mixtures of many shapes. No short vector describes its members, so an encoder has to find one."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from . import shapes
from .family import REFERENCE_NPIX
from .shapes import Shape, blob, log_uniform, turned

# How often each shape is the main one, and how often it is added to another.
_CHANCES: dict[Shape, tuple[float, float]] = {
    shapes.shell: (0.09, 0.08),
    shapes.lobes: (0.09, 0.1),
    shapes.jet: (0.14, 0.14),
    shapes.edge_on: (0.1, 0.04),
    shapes.spiral: (0.11, 0.04),
    shapes.rings: (0.13, 0.15),
    shapes.clumps: (0.08, 0.25),
    shapes.filaments: (0.06, 0.08),
    shapes.star: (0.13, 0.12),
    shapes.halo: (0.07, 0.0),
}
_KNOTS = 12  # across the field, of the smooth pattern that mottles a source


def _mottling(axis: ndarray, random: Generator) -> ndarray:
    """A smooth random pattern of unit variance, with no preferred direction."""
    spacing = REFERENCE_NPIX / (_KNOTS - 1)
    weights = blob(
        axis[:, None] - spacing * (np.arange(_KNOTS, dtype=np.float32) - (_KNOTS - 1) / 2), axis[:1] * 0, spacing
    )
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return weights @ random.standard_normal((_KNOTS, _KNOTS), dtype=np.float32) @ weights.T


def draw_broad(npix: int, random: Generator) -> ndarray:
    """One (npix, npix) member with a peak of 1: a shape, and perhaps a second one, a halo and a compact core."""
    pixel = REFERENCE_NPIX / npix
    axis = (np.arange(npix, dtype=np.float32) - npix // 2) * pixel

    def part(shape: Shape, size: float, wander: float) -> ndarray:
        east, north = (axis / size - random.normal(0, wander) for _ in range(2))
        image = shape(*turned(east[None], north[:, None], random), pixel / size, random)
        return image / image.sum()

    main, second = (list(_CHANCES)[random.choice(len(_CHANCES), p=p)] for p in zip(*_CHANCES.values(), strict=True))
    size = log_uniform(random, 22, 46)
    image = part(main, size, 0.04)
    if random.random() < 0.3:
        image += log_uniform(random, 0.1, 1) * part(second, min(size * log_uniform(random, 0.35, 1.4), 46), 0.08)
    if random.random() < 0.4:
        image += log_uniform(random, 0.08, 1.2) * part(shapes.halo, min(size * random.uniform(1, 2.2), 60), 0.04)
    image *= np.exp(log_uniform(random, 0.03, 0.4) * _mottling(axis, random))
    if random.random() < 0.2:
        core = blob(axis[None], axis[:, None], max(log_uniform(random, 1.5, 5), pixel))
        image += log_uniform(random, 0.03, 0.6) * image.sum() / core.sum() * core
    return np.maximum(image / image.max(), 1e-9)
