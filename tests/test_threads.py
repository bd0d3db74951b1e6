"""Sharing the cores among tasks."""

import threading

import numpy as np
import pytest
import torch
from small_sky import BRIEF, STAR, data

import organic_fast as of
from organic_fast import threads
from organic_fast.threads import by_tasks, side_by_side, usable_threads


@pytest.fixture
def cores(monkeypatch):
    usual = torch.get_num_threads()
    monkeypatch.setattr(threads, "cpu_quota", lambda: None)
    yield torch.set_num_threads
    torch.set_num_threads(usual)


def test_tasks_run_at_once_each_with_its_share_of_the_cores(cores):
    cores(4)
    both = threading.Barrier(2)

    def work(item):
        both.wait(60)
        return item, usable_threads(), torch.get_num_threads(), torch.is_grad_enabled()

    assert side_by_side(work, "ab") == [("a", 2, 1, False), ("b", 2, 1, False)]
    assert side_by_side(lambda _: usable_threads(), "a") == [4] and torch.get_num_threads() == 4


def test_the_callers_count_comes_back_after_a_failure(cores):
    cores(3)
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda item: 1 / item, [1, 0, 2])
    assert torch.get_num_threads() == usable_threads() == 3


def test_a_job_that_begins_during_another_gets_all_the_cores(cores):
    cores(3)
    seen = []

    def job():
        with by_tasks():
            seen.append(usable_threads())
        seen.append(torch.get_num_threads())

    with by_tasks():
        (other := threading.Thread(target=job)).start(), other.join()
        assert torch.get_num_threads() == 1
    assert seen == [3, 3]


def test_the_image_and_its_draws_do_not_depend_on_the_cores(cores):
    found = []
    for count in (1, 3):
        cores(count)
        found.append(of.bootstrap(data(), STAR, nboot=20, progress=False, **BRIEF))
    assert np.array_equal(found[0].image, found[1].image)
    assert found[0].cube == pytest.approx(found[1].cube, abs=0.02 * found[0].std.max())
