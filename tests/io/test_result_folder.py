import errno
import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from result_cases import make_result

from organic_fast import InputError, load
from organic_fast.io import plots
from organic_fast.io.results import check_free

COORDINATES = [f"_closure_phases_{axis}{number}coord_observed" for axis in "uv" for number in (1, 2, 3)]
ARRAYS = [
    *(
        f"_{kind}{end}"
        for kind in ("visibilities", "closure_phases")
        for end in ("", "_observed", "_observed_err", "_wave_observed")
    ),
    *("_visibilities_ucoord_observed", "_visibilities_vcoord_observed", "_visibility_loss", "_closure_phase_loss"),
    *COORDINATES,
]
IMAGES = ("median_image", "best_image")
DATA = {"cube.fits", *(name + end for name in IMAGES for end in (".fits", *(f"{array}.npy" for array in ARRAYS)))}
PLOTS = {
    "uv_plane.png",
    "lossevol.png",
    *(f"{name}{end}.png" for name in IMAGES for end in ("", "_visibilities", "_closure_phases")),
}


@pytest.fixture(scope="module")
def result():
    return make_result()


@pytest.fixture
def earlier(tmp_path):
    """A folder with another result, its plots, and a file of the user's."""
    make_result(mu=0.0).save(tmp_path, plots=False)
    for name in (*PLOTS, "image_restart7.png", "median_image_mine.png"):
        (tmp_path / name).write_text(name)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fail(error):
    def raiser(*_, **__):
        raise error

    return raiser


def test_save_writes_upstreams_names(result, tmp_path):
    result.save(tmp_path)
    assert set(contents(tmp_path)) == DATA | PLOTS
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in PLOTS)


def test_any_output_name_makes_a_folder_taken(tmp_path):
    for name in DATA | PLOTS | {"lossevol_restart12.png"}:
        (tmp_path / name).touch()
        with pytest.raises(InputError, match=f"{name} already exists"):
            check_free(tmp_path)
        check_free(tmp_path, overwrite=True)
        (tmp_path / name).unlink()


def test_nothing_is_overwritten_unless_asked(result, earlier):
    before = contents(earlier)
    with pytest.raises(InputError, match="overwrite=True"):
        result.save(earlier)
    assert contents(earlier) == before


def test_overwrite_leaves_nothing_of_the_earlier_run(result, earlier):
    result.save(earlier, overwrite=True, plots=False)
    assert set(contents(earlier)) == DATA | {"median_image_mine.png"}
    assert load(earlier).settings.mu == 2


def test_a_full_disk_leaves_the_earlier_result(result, earlier, monkeypatch):
    before = contents(earlier)
    monkeypatch.setattr(plots, "save_figure", fail(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        result.save(earlier, overwrite=True)
    assert contents(earlier) == before


@pytest.mark.parametrize(("move", "error"), [(0, OSError), (20, OSError), (60, KeyboardInterrupt), (86, OSError)])
def test_an_interrupted_swap_is_undone(move, error, result, earlier, monkeypatch):
    before, calls, replace = contents(earlier), itertools.count(), Path.replace

    def faulty(source, target):
        if next(calls) == move:
            assert move == 0 or not (earlier / "cube.fits").exists(), "a killed process would leave a loadable mix"
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", faulty)
    with pytest.raises(error):
        result.save(earlier, overwrite=True, plots=False)
    assert contents(earlier) == before


def test_of_two_threads_saving_to_one_folder_only_one_writes(result, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(result.save, tmp_path, plots=False) for _ in range(2)]
    assert {type(save.exception()) for save in saves} == {InputError, type(None)}
    assert set(contents(tmp_path)) == DATA


def test_check_free_makes_nothing(tmp_path):
    check_free(tmp_path / "a" / "b")
    check_free(tmp_path)
    assert contents(tmp_path) == {}


def test_check_free_refuses_places_that_cannot_hold_a_result(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "cube.fits").mkdir()
    for place, cause in {
        "file": "is a file",
        "file/out": "is a file",
        "new/" + "x" * 300: os.strerror(errno.ENAMETOOLONG),
        ".": "is a folder",
    }.items():
        with pytest.raises(InputError, match=cause):
            check_free(tmp_path / place, overwrite=True)


def test_check_free_refuses_a_read_only_place(tmp_path, monkeypatch):
    # Permission bits would not stop root.
    monkeypatch.setattr(tempfile, "mkdtemp", fail(OSError(errno.EROFS, "Read-only file system")))
    with pytest.raises(InputError, match=r"Cannot write.*Read-only"):
        check_free(tmp_path / "out")
