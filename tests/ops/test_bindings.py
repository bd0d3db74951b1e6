"""The C++ bindings take raw buffers, so they must refuse whatever they would misread."""

from types import SimpleNamespace

import numpy as np
import pytest
from cases import BINARY, random_data

from organic_fast.backends.cpu import layout
from organic_fast.physics.likelihood import Geometry

DATA = random_data()
GEOMETRY = Geometry(DATA, 8, 1.0)
IMAGE, PAIRS, POINTS, STARS = (8, 8), (len(DATA.sampling), 2), (len(DATA),), (16,)
# The shapes of each method's arrays, and the places of those that it writes.
METHODS = {
    "evaluate": ((IMAGE, POINTS, IMAGE, STARS), (2, 3)),
    "transform": ((IMAGE, PAIRS, PAIRS, IMAGE, STARS), (1, 3, 4)),
    "evaluate_samples": ((PAIRS, POINTS, PAIRS), (2,)),
    "observe_samples": ((PAIRS, POINTS, POINTS, PAIRS), (1, 3)),
}


def spoiled(array):
    """(error, a version of `array` that cannot be used)"""
    yield TypeError, array.astype(np.float64)
    yield TypeError, array.astype(array.dtype.newbyteorder())
    yield TypeError, np.repeat(array, 2, axis=-1)[..., ::2]
    yield TypeError, array.tolist()
    yield ValueError, array[..., :-1].copy()
    yield ValueError, array[..., None]


@pytest.fixture
def kernel(build):
    kernel = build.Likelihood(layout.geometry(build, GEOMETRY))
    kernel.set_stars(np.array([*BINARY.values(), 0, 0, 0], np.float32), np.ones(PAIRS[0], np.float32))
    return kernel


@pytest.mark.parametrize("name", METHODS)
def test_wrong_dtypes_shapes_and_strides(kernel, name):
    (shapes, written), method = METHODS[name], getattr(kernel, name)
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    method(1, *arrays)
    for i, array in enumerate(arrays):
        for error, wrong in spoiled(array):
            with pytest.raises(error, match=r"C-contiguous|wrong shape"):
                method(1, *arrays[:i], wrong, *arrays[i + 1 :])
    for i in written:
        arrays[i].flags.writeable = False
        with pytest.raises(ValueError, match="not writeable"):
            method(1, *arrays)
        arrays[i].flags.writeable = True
    with pytest.raises(ValueError, match="threads"):
        method(0, *arrays)


def test_wrong_stars(kernel):
    sparco, disc = np.ones(STARS, np.float32), np.ones(PAIRS[0], np.float32)
    for (error, wrong_sparco), (_, wrong_disc) in zip(spoiled(sparco), spoiled(disc), strict=True):
        for arguments in ((wrong_sparco, disc), (sparco, wrong_disc)):
            with pytest.raises(error, match=r"C-contiguous|wrong shape"):
                kernel.set_stars(*arguments)


def test_a_wrong_geometry(build):
    arguments = layout.geometry(SimpleNamespace(Geometry=lambda *given: given), GEOMETRY)

    def make(i, wrong):
        return build.Geometry(*arguments[:i], wrong, *arguments[i + 1 :])

    for i in range(1, 6):
        for error, wrong in spoiled(arguments[i]):
            with pytest.raises(error, match=r"C-contiguous|wrong shape|wide"):
                make(i, wrong)
    for shift in ((-1, 0), (1, 0), (0, -100), (0, 100)):
        with pytest.raises(ValueError, match="outside the grid"):
            make(3, arguments[3] + np.int32(shift))
    value, error, links = arguments[7]
    for link in (-1, 2 * PAIRS[0]):
        with pytest.raises(ValueError, match="outside the samples"):
            make(7, (value, error, np.full_like(links, link)))
