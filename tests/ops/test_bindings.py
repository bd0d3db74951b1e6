"""The C++ bindings take raw buffers, so they must refuse whatever they would misread."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cases import random_data

from organic_fast.backends.cpu import layout
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.observations import Observations

DATA = random_data()
GEOMETRY = Geometry(DATA, 8, 1.0)
IMAGE, PAIRS, POINTS = (8, 8), (len(DATA.sampling), 2), (len(DATA),)
MIX, LOSS = (3, len(DATA.sampling)), (2, len(DATA))
RECORDER = SimpleNamespace(Geometry=lambda *given: given)
# The shapes of each method's arrays, and the places of those that it writes.
METHODS = {
    "evaluate": ((IMAGE, MIX, LOSS, IMAGE, MIX), (3, 4)),
    "transform": ((IMAGE, MIX, PAIRS, PAIRS, IMAGE, MIX), (2, 4, 5)),
    "evaluate_samples": ((PAIRS, LOSS, PAIRS), (2,)),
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
    return build.Likelihood(layout.geometry(build, GEOMETRY))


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


@pytest.mark.parametrize("rows", [1, 4])
def test_a_loss_table_with_other_rows(kernel, rows):
    with pytest.raises(ValueError, match="2 or 3 rows"):
        kernel.evaluate_samples(1, np.ones(PAIRS, np.float32), np.ones((rows, len(DATA)), np.float32), None)


def test_a_wrong_geometry(build):
    arguments = layout.geometry(RECORDER, GEOMETRY)

    def make(i, wrong):
        return build.Geometry(*arguments[:i], wrong, *arguments[i + 1 :])

    for i in range(1, 5):
        for error, wrong in spoiled(arguments[i]):
            with pytest.raises(error, match=r"C-contiguous|wrong shape|wide"):
                make(i, wrong)
    for shift in ((-1, 0), (1, 0), (0, -100), (0, 100)):
        with pytest.raises(ValueError, match="outside the grid"):
            make(3, arguments[3] + np.int32(shift))
    for wrong in ([], [1 / PAIRS[0]] * (PAIRS[0] + 1)):
        with pytest.raises(ValueError, match="as many nodes"):
            make(5, wrong)


def test_wrong_links(build):
    geometry = Geometry(Observations(visphi=replace(DATA.v2, order=np.ones(DATA.n_v2, np.int16))), 8, 1.0)
    *before, ((links, summed, scale, *tables, trends),), low_cp = layout.geometry(RECORDER, geometry)
    arrays = [links, *tables, *trends]

    def make(i, wrong):
        links, blocks, by_block, *trends = *arrays[:i], wrong, *arrays[i + 1 :]
        return build.Geometry(*before, [(links, summed, scale, blocks, by_block, tuple(trends))], low_cp)

    make(0, links)
    for i, array in enumerate(arrays):
        for error, wrong in spoiled(array):
            if array is not tables[0] and array is not trends[0]:  # a shorter list of starts only leaves a group out
                with pytest.raises(error, match=r"C-contiguous|wrong shape|outside"):
                    make(i, wrong)
        for outside in (-1, 2 * DATA.n_v2) if array.dtype == np.int32 else ():
            with pytest.raises(ValueError, match="points outside"):
                make(i, np.full_like(array, outside))
