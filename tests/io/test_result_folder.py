import errno
import itertools
import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from result_cases import make_result

from organic_fast import InputError, load, plots
from organic_fast.files import atomic
from organic_fast.io.results import check_free
from organic_fast.io.results.folder import staged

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
DATA = {
    "cube.fits",
    "convolved_image.fits",
    "model.oifits",
    "report.html",
    *(name + end for name in IMAGES for end in (".fits", *(f"{array}.npy" for array in ARRAYS))),
}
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
    monkeypatch.setattr(plots.canvas, "save_pictures", fail(OSError(errno.ENOSPC, "No space left on device")))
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


def write_set(folder, overwrite, mark):
    with staged(folder, overwrite) as new:
        for name in DATA:
            (new / name).write_text(mark)


def write_one(folder, overwrite, mark):
    with atomic(folder / "cube.fits", overwrite=overwrite) as partial:
        partial.write_text(mark)


def race(write, folder, overwrite, mark, start):
    replace = Path.replace

    def slowly(source, target):
        time.sleep(0.003)
        return replace(source, target)

    Path.replace = slowly
    start.wait()
    try:
        write(folder, overwrite, mark)
    except InputError:
        os._exit(7)


@pytest.mark.parametrize("overwrite", [True, False])
@pytest.mark.parametrize(("write", "names"), [(write_set, DATA), (write_one, {"cube.fits"})])
def test_processes_that_save_to_one_folder_take_turns(write, names, overwrite, tmp_path):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(3)
    racers = {mark: context.Process(target=race, args=(write, tmp_path, overwrite, mark, start)) for mark in "abc"}
    for step in ("start", "join"):
        for racer in racers.values():
            getattr(racer, step)()
    assert sorted(racer.exitcode for racer in racers.values()) == ([0, 0, 0] if overwrite else [0, 7, 7])
    (mark,) = set(contents(tmp_path).values())
    assert set(contents(tmp_path)) == names and racers[mark.decode()].exitcode == 0


def killed(write, folder):
    Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    write(folder, True, "lost")


@pytest.mark.parametrize("write", [write_set, write_one])
def test_what_a_killed_save_left_goes_with_the_next_and_a_live_ones_stays(write, tmp_path):
    with atomic(tmp_path / "other.fits", overwrite=False) as live:
        live.write_text("live")
        process = multiprocessing.get_context("fork").Process(target=killed, args=(write, tmp_path))
        process.start(), process.join()
        assert process.exitcode == -signal.SIGKILL and len(list(tmp_path.iterdir())) > 2
        write_set(tmp_path, False, "next")
    assert set(contents(tmp_path)) == DATA | {"other.fits"}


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
    monkeypatch.setattr(Path, "mkdir", fail(OSError(errno.EROFS, "Read-only file system")))
    with pytest.raises(InputError, match=r"Cannot write.*Read-only"):
        check_free(tmp_path / "out")
