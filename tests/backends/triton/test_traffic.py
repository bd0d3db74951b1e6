"""What a job asks of a card, counted without one. Each transfer makes the host wait."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from backends.triton.pretence import CARD, pretend_graphs, transfers
from cases import BINARY, STARS, random_prior, random_runs

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.backends.interface import Job
from organic_fast.backends.triton import TritonBackend, launch, stock
from organic_fast.backends.triton.likelihood import FusedLikelihood
from organic_fast.engine import stopping
from organic_fast.engine.search import rounds
from organic_fast.engine.settings import check_settings
from organic_fast.engine.task import Task
from organic_fast.ops import library
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.scene import Scene

DATA = tracks()
FAST, PAPER = of.RECIPES["fast"], of.RECIPES["paper"]
SHAPES = (
    of.LimbDarkenedDisc(0.05, 2, spectrum=of.Tabulated((1e-6, 2e-6), (2, 1))),
    of.Ring(0.05, 8, spectrum=of.BlackBody(1500)),
)
# The networks' size changes only the number of launches in a step, and small ones spare the host's time.
OPTIONS = {"prior": random_prior(16, (16, 16), (16,)), "ps": 0.55, "backend": "triton"}


def disc_backend(recipe=FAST, scene=STARS, fit=()):
    geometry = Geometry(DATA, 128, 0.55, smearing=True)
    return TritonBackend(Job(of.Prior.load("disc"), geometry, scene, recipe.all_stages, fit, device=CARD))


def under_way(traffic, backend, stage, mu=0):
    """A batch that has taken five steps."""
    batches, runs = [], random_runs(backend.job.prior, DATA, 16, mu, scene=backend.job.scene)
    traffic.during(lambda: batches.append(backend.prepare(runs)) or batches[0].advance(stage, 0, 5))
    return batches[0]


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.cpu(),
        lambda x: bool(x.any()),
        lambda x: x.copy_(torch.ones(3)),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.as_tensor(2, device=x.device),
        lambda x: x[[0, 1]],
        lambda x: x.__setitem__(torch.tensor([0, 1]), 0),
    ],
)
def test_the_count_sees_each_way_of_making_the_host_wait(traffic, work):
    assert sum(transfers(traffic.during(partial(work, torch.empty(3, device=CARD))))) == 1


@pytest.mark.parametrize(
    ("recipe", "stage", "launches"),
    [(FAST, FAST.search.stage, 32), (FAST, FAST.stages[0], 29), (PAPER, PAPER.stages[0], 53)],
)
def test_a_chunk_of_steps_is_a_replay_for_each_and_no_transfer(traffic, recipe, stage, launches):
    batch = under_way(traffic, disc_backend(recipe), stage, recipe.mu)
    counts = traffic.during(partial(batch.advance, stage, 5, 30))
    assert [len(graph) for graph in traffic.graphs] == [launches]
    assert counts.pop("allocations") == 1 or recipe.mu  # the losses; PyTorch also draws a chunk's dropout masks
    # After a latent stage, two launches work out the features of the new vectors.
    assert counts == {"replays": 30} | ({"launches": 2} if stage.rates.latent else {})


def test_fitting_every_value_of_the_stars_and_scoring_make_no_transfer(traffic):
    scene, stage = Scene.of(BINARY, SHAPES), FAST.stages[0]
    backend = disc_backend(scene=scene, fit=tuple(scene.kinds))
    batch, loss = under_way(traffic, backend, stage), backend.loss(torch.ones(1, len(DATA)))
    counts = traffic.during(lambda: (batch.advance(stage, 5, 5), batch.score("frozen", loss)))
    assert transfers(counts) == (0, 0), traffic.places


def test_batches_of_every_size_share_one_set_of_buffers_and_keep_their_graphs(traffic):
    backend = disc_backend()

    def job(sizes):
        for count in sizes:
            backend.prepare(random_runs(backend.job.prior, DATA, count, mu=0)).advance(FAST.stages[0], 0, 2)

    traffic.during(partial(job, [32]))
    counts = traffic.during(partial(job, [16, 6, 16, 32, 6]))
    assert len(traffic.graphs) == 3
    # Each batch sends its latent vectors and two tables. Only those tables and its losses need new memory.
    assert (counts["uploads"], counts["allocations"]) == (5 * 3, 5 * 3)


@pytest.fixture
def whole(traffic, monkeypatch):
    """Counts for a call, with its captures and the sizes of its sets of buffers. The folds do best at step 400."""
    sizes, build = [], stock.Buffers.__init__
    monkeypatch.setattr(stock.Buffers, "__init__", lambda *args: sizes.append(args[2]) or build(*args))

    def counts(call, **options):
        checks = itertools.count(1)
        monkeypatch.setattr(stopping, "_score", lambda *_: 1 + abs(next(checks) - 40))
        sizes.clear(), traffic.graphs.clear()
        found = traffic.during(partial(call, DATA, BINARY, **OPTIONS | options))
        # The networks and the likelihood each measure the memory of one run first.
        return found | {"captures": len(traffic.graphs), "buffers": [size for size in sizes if size > 1]}

    return counts


def test_a_whole_fast_job(whole, traffic):
    counts = whole(of.reconstruct, recipe="fast")
    assert counts["buffers"] == [768]  # the search's candidates
    assert (counts["captures"], counts["replays"]) == (6, 1287)
    assert transfers(counts) == (62, 17), traffic.places


def test_a_whole_paper_job_makes_as_many_transfers_as_one_step_of_one_restart(whole):
    counts = whole(of.reconstruct, recipe="paper")
    assert (counts["buffers"], counts["captures"], counts["replays"]) == ([200], 1, 249)
    assert transfers(counts) == transfers(whole(of.reconstruct, recipe="paper", nrestart=1, epochs=1)) == (50, 8)


@pytest.mark.parametrize("recipe", [replace(FAST, search=None), PAPER], ids=["fast", "paper"])
def test_a_bootstraps_draws_share_a_batch(whole, recipe):
    few, many = (whole(of.bootstrap, recipe=recipe, nrestart=2, epochs=10, nboot=count) for count in (3, 40))
    assert (few.pop("buffers"), many.pop("buffers")) == ([2, 3], [2, 40])
    assert few == many


def test_a_chained_bootstraps_draws_go_side_by_side(whole):
    few, many = (whole(of.bootstrap, recipe="upstream", nrestart=3, epochs=10, nboot=count) for count in (2, 6))
    assert (few["buffers"], many["buffers"], few["replays"]) == ([2], [6], many["replays"])


def test_a_generators_search_for_the_default_waits_only_between_its_rounds(traffic):
    def counts(search):
        task = Task(check_settings(DATA, BINARY, **OPTIONS))
        return traffic.during(lambda: list(rounds(task, search, 2, 8, (20, 64))))

    search = of.RECIPES["auto"].search
    brief = replace(search, trial_steps=2, stage=replace(search.stage, steps=3, cooldown=0))
    usual = counts(search)
    assert transfers(usual) == transfers(counts(brief)) == (50, 10), traffic.places
    assert usual["replays"] == search.trial_steps + search.stage.steps - 2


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
    like = of.Likelihood(DATA, BINARY, components=SHAPES, smearing=smearing, backend="triton")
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
        list(pool.map(lambda _: (together.wait(), launch.Replay([], CARD)(2)), range(4)))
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
