"""What a job asks of a card, counted without one. Each transfer makes the host wait."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from backends.triton.pretence import CARD, Traffic, pretend_graphs
from cases import BINARY, STARS, random_runs

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.backends import choice
from organic_fast.backends import triton as package
from organic_fast.backends.interface import Job
from organic_fast.backends.triton import TritonBackend, launch, stock
from organic_fast.backends.triton.likelihood import FusedLikelihood
from organic_fast.ops import library
from organic_fast.physics.geometry import Geometry

DATA = tracks()
FAST = of.RECIPES["fast"]


@pytest.fixture
def traffic(monkeypatch):
    for module in (package, choice):
        monkeypatch.setattr(module, "unavailable", lambda _: None)
    return Traffic(monkeypatch)


def fast_backend(fit=()):
    geometry = Geometry(DATA, 128, 0.55, smearing=True)
    return TritonBackend(Job(of.Prior.load("disc"), geometry, STARS, FAST.all_stages, fit, device=CARD))


@pytest.mark.parametrize(("stage", "launches"), [(FAST.search.stage, 32), (FAST.stages[0], 29)])
def test_a_chunk_of_steps_is_one_upload_a_replay_for_each_step_and_one_download(traffic, stage, launches):
    backend, batches = fast_backend(), []
    traffic.during(lambda: batches.append(backend.prepare(random_runs(backend.job.prior, DATA, 16, mu=0))))
    traffic.during(partial(batches[0].advance, stage, 0, 1))
    counts = traffic.during(partial(batches[0].advance, stage, 1, 30))
    assert [len(graph) for graph in traffic.graphs] == [launches]
    # After a latent stage, two launches work out the features of the new vectors.
    assert counts == {"uploads": 1, "replays": 30, "downloads": 1} | ({"launches": 2} if stage.rates.latent else {})


def test_fitting_the_stars_goes_through_the_host_every_five_steps(traffic):
    backend = fast_backend(("fstar",))
    runs, stage, batches = random_runs(backend.job.prior, DATA, 2, mu=0), FAST.stages[0], []
    traffic.during(lambda: batches.append(backend.prepare(runs)) or batches[0].advance(stage, 0, 5))
    assert traffic.during(partial(batches[0].advance, stage, 5, 10)) == {"uploads": 8, "replays": 10, "downloads": 4}


def test_batches_of_every_size_share_one_set_of_buffers_and_keep_their_graphs(traffic):
    backend = fast_backend()

    def job(sizes):
        for count in sizes:
            backend.prepare(random_runs(backend.job.prior, DATA, count, mu=0)).advance(FAST.stages[0], 0, 2)

    traffic.during(partial(job, [32]))
    counts = traffic.during(partial(job, [16, 6, 16, 32, 6]))
    assert len(traffic.graphs) == 3
    # Each batch sends its latent vectors, keys, mu, two tables and a chunk's rates. Only the keys need new memory.
    assert (counts["uploads"], counts["allocations"]) == (5 * 6, 5)


def test_a_whole_fast_job(traffic, monkeypatch):
    monkeypatch.setattr("organic_fast.engine.task.choose_device", lambda *_: CARD)
    monkeypatch.setattr(stock, "free_bytes", lambda _: 2**36)
    made, build = [], stock.Buffers.__init__
    monkeypatch.setattr(stock.Buffers, "__init__", lambda *args: made.append(args[2]) or build(*args))
    counts = traffic.during(partial(of.reconstruct, DATA, BINARY, ps=0.55, recipe="fast", backend="triton"))
    # The networks and the likelihood each measure one run, and then allocate once, for the search's candidates.
    assert made == [1, 768, 1, 768]
    assert len(traffic.graphs) == 4  # the search's two rounds, the folds and the restarts
    assert counts["replays"] > 3 * counts["downloads"]


def value_and_gradient(like, images, *values):
    """torch would send meta tensors to the operator's shape function, so this calls what a card would reach."""
    return library._evaluate(images, *values or [None], like.handle.key, "fdata", 0, True)


def test_the_likelihood_allocates_only_its_results(traffic):
    like, images = of.Likelihood(DATA, BINARY, backend="triton"), torch.empty(8, 128, 128, device=CARD)
    traffic.during(partial(value_and_gradient, like, images))
    for count in (8, 3, 8):
        assert traffic.during(partial(value_and_gradient, like, images[:count])) == {"launches": 14, "allocations": 2}


@pytest.mark.parametrize(("smearing", "downloads"), [(False, 0), (True, 1)])
def test_given_the_stars_the_likelihood_reads_back_only_how_far_they_reach(traffic, smearing, downloads):
    shapes = of.LimbDarkenedDisc(0.05, 2), of.Ring(0.05, 8, spectrum=of.BlackBody(1500))
    like = of.Likelihood(DATA, BINARY, components=shapes, smearing=smearing, backend="triton")
    call = partial(value_and_gradient, like, torch.empty(2, 128, 128, device=CARD), like.values().repeat(2, 1).to(CARD))
    traffic.during(call)
    counts = traffic.during(call)
    assert (counts["launches"], counts.get("uploads", 0), counts.get("downloads", 0)) == (14, 0, downloads)


def test_the_likelihood_splits_a_batch_by_the_memory_that_is_free(traffic, monkeypatch):
    monkeypatch.setattr(stock, "free_bytes", lambda _: 20_000_000)
    held, build = [], FusedLikelihood.__init__
    monkeypatch.setattr(FusedLikelihood, "__init__", lambda *args: held.append(args[-1].buffers) or build(*args))
    like = of.Likelihood(DATA, BINARY, backend="triton")
    counts = traffic.during(partial(value_and_gradient, like, torch.empty(100, 128, 128, device=CARD)))
    assert 4e6 < max(sum(buffer.nbytes for buffer in buffers) for buffers in held) <= 6e6
    assert counts["launches"] > 5 * 14


def test_threads_capture_one_at_a_time(monkeypatch):
    graphs, together = pretend_graphs(monkeypatch, while_capturing=lambda: time.sleep(0.02)), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (together.wait(), launch.Replay([], CARD)(1)), range(4)))
    assert len(graphs) == 4


def test_threads_never_hold_the_same_buffers():
    shelf, together = stock.Stock(lambda size, memory: memory.empty(size, 4), CARD), threading.Barrier(4)

    def borrow(_):
        together.wait()
        buffers = shelf.take(1)
        together.wait()
        shelf.give_back(buffers)
        return buffers

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(borrow, range(4)))) == 4
