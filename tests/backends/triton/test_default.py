"""The default recipe on a stand-in for a card that really computes: its results, and what it asks of the card."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from backends.triton.pretence import transfers
from changing_cases import everything
from small_sky import BRIEF, STAR, data, run

from organic_fast.analysis.bootstrap import draws
from organic_fast.analysis.resampling import NOISE
from organic_fast.backends import choice
from organic_fast.backends.cpu import kernels
from organic_fast.backends.descent import Cost
from organic_fast.engine.auto.descent import descend
from organic_fast.engine.auto.ensemble import Member
from organic_fast.engine.auto.laplace import Linear
from organic_fast.engine.auto.learning import learn
from organic_fast.engine.auto.problem import Problem
from organic_fast.engine.planes import descent, drawing, evidence, model
from organic_fast.engine.settings import check_settings
from organic_fast.physics.frame import Frame
from organic_fast.prior.outlines import FORMULAS

pytestmark = pytest.mark.skipif(not kernels.available(), reason="the stand-in needs the C++ kernels")
FIT = {"fit": ("fstar",)}


def settings(backend):
    return check_settings(data(), STAR, **BRIEF | FIT, backend=backend)


def counted(card, work, *arguments, **options):
    found = []
    counts = card.during(lambda: found.append(work(*arguments, **options)))
    return found[0], counts


@pytest.fixture(scope="module")
def on_cpu():
    return run(backend="cpu", **FIT)


def test_a_whole_job(on_cpu, card):
    result, counts = counted(card, run, backend="triton", **FIT)
    # The optimiser amplifies rounding, but to less than a tenth of the 1% of the flux by which draws differ.
    assert abs(result.image - on_cpu.image).sum() / 2 < 1e-3
    assert result.fdata == pytest.approx(on_cpu.fdata, abs=2 / len(data()))
    # The course of a job turns on rounding, so these are bounds. Launching each pass would take ten times as many.
    assert counts["launches"] < 1000 and counts["allocations"] < 5000, counts
    assert counts["captures"] < 12 and sum(transfers(counts)) < 900, card.places


def twins(on_cpu, card):
    """The problem on the CPU and on the card."""
    problems = [Problem(settings(name), data(), on_cpu.ensemble.frame, FORMULAS) for name in ("cpu", "triton")]
    card.during(lambda: [each.alone for each in problems])
    return problems


def test_the_kernels_descend_as_the_cpus_do(on_cpu, device):
    """In the interpreter, or on a real card with real graphs. The second fit reuses the memory of the first."""
    host = Problem(settings("cpu"), data(), Frame(16, 1.0), FORMULAS)
    problem = replace(host, settings=replace(settings("triton"), device=device))
    start, loss = replace(on_cpu.ensemble.members[0].solution, waves=None), on_cpu.ensemble.bars.loss(data())
    for passes in (2, 6) if device.type == "cuda" else (2,):
        ours, truth = (descend(each, [start], loss, passes)[0].costs for each in (problem, host))
        assert ours == pytest.approx(truth, rel=1e-4)


def test_a_fit_replays_its_passes_and_is_looked_at_once_for_each_mix_table(on_cpu, card):
    host, problem = twins(on_cpu, card)
    done, loss = on_cpu.ensemble.members[0].solution, on_cpu.ensemble.bars.loss(data())
    starts = [done, replace(done, waves=done.waves + done.amplitude * np.eye(len(done.waves)) * 30)]
    counted(card, descend, problem, starts, loss, 1)  # which makes the likelihood's buffers
    (_, short), (found, long) = (counted(card, descend, problem, starts, loss, passes) for passes in (24, 72))
    assert [len(each.costs) for each in found] == [24, 72]  # the first has settled
    assert (long["captures"], long["replays"]) == (1, 71) and len(card.graphs[-1]) < 160
    # Each new mix table takes the vectors and the mask down, and the table's four parts and the vectors up.
    assert tuple(np.subtract(transfers(long), transfers(short))) == (2 * 5, 2 * 2)
    for ours, truth in zip(found, descend(host, starts, loss, 24), strict=True):
        assert ours.costs[:8] == pytest.approx(truth.costs[:8], rel=1e-4)


def test_only_vectors_come_back_from_the_posterior(on_cpu, card):
    faulty = replace(
        data().v2, value=data().v2.value * (1 + 0.1 * (data().v2.block % 3) + 0.2 * (data().v2.block > 40))
    )
    problems = [replace(each, data=replace(data(), v2=faulty)) for each in twins(on_cpu, card)]
    truth = learn(Linear(problems[0], on_cpu.ensemble.members[0].solution))[0]
    linear = counted(card, Linear, problems[1], on_cpu.ensemble.members[0].solution)[0]
    (learned, posterior), _ = counted(card, learn, linear)
    assert truth.bars.common.any() and posterior.curvature.is_meta
    assert card.largest_download <= 2 * len(data())
    assert learned.bars.own == pytest.approx(truth.bars.own) and learned.bars.common == pytest.approx(truth.bars.common)


def test_a_bootstraps_draws_share_a_batch_and_their_outlines(on_cpu, card, monkeypatch):
    first = on_cpu.ensemble.members[0].solution
    members = Member(first, 0.5), Member(replace(first, outline=replace(first.outline)), 0.5)
    result = replace(on_cpu, ensemble=replace(on_cpu.ensemble, members=members))
    held, take = [], Cost.take
    monkeypatch.setattr(Cost, "take", lambda cost, mixes: held.append(len(cost.modes)) or take(cost, mixes))

    def drawn(backend, count):
        return list(draws.draw_here(draws.PosteriorMaker(settings(backend), result, NOISE), range(1, count + 1)))

    ((few,), counts), ((many,), more) = (counted(card, drawn, "triton", count) for count in (4, 20))
    assert held == [2 * len(first.latents)] * 2 and len(many.number) == 20
    assert (counts["captures"], counts["replays"], *transfers(counts)) == (1, 47, 58, 15), card.places
    assert counts | {"allocations": 0} == more | {"allocations": 0}
    (truth,) = drawn("cpu", 4)
    assert np.linalg.norm(few.cube - truth.cube) < 0.1 * np.linalg.norm(truth.cube - on_cpu.image)


def test_a_batch_of_draws_is_sized_by_the_memory_of_the_card_and_of_the_host(on_cpu, card, monkeypatch):
    maker, sizes = draws.PosteriorMaker(settings("triton"), on_cpu, NOISE), []
    for on_card, on_host in ((2**36, 2**36), (2**28, 2**36), (2**36, 2**28), (0, 2**36)):
        monkeypatch.setattr(draws, "free_bytes", lambda _, free=on_card: free)
        monkeypatch.setattr(draws, "spare_memory", lambda free=on_host: free)
        sizes.append(counted(card, maker.batch_size)[0])
    assert sizes[0] == 512 and 1 < sizes[1] == sizes[2] < 128 and sizes[3] == 1


def test_planes_are_fitted_without_a_wait_and_finished_together(card):
    (planes, stack, bars), _ = counted(card, everything, "triton")
    host, loss = everything("cpu")[0], bars.loss(planes.problem.data)

    def work(planes, runs, passes):
        stacks = descent.descend(planes, [stack] * runs, loss, passes)
        return stacks[0].costs, model.all_residuals(planes, stacks), list(drawing.all_drawn(planes, stacks, frame))

    frame = planes.problem.frame
    counted(card, model.residuals, planes, stack)  # which sets up each plane's likelihood
    (ours, few), (_, many) = (counted(card, work, planes, *size) for size in ((2, 1), (3, 2)))
    assert transfers(few) == transfers(many), card.places
    for found, truth in zip(ours, work(host, 2, 1), strict=True):
        assert np.asarray(found) == pytest.approx(np.asarray(truth), rel=1e-3, abs=1e-5)


def test_the_evidence_of_planes_is_that_of_the_cpu(card):
    def judged(backend):
        planes, stack, bars = everything(backend)
        found = evidence.Evidence(evidence.parts_of(planes, planes.problem.settings.vary), stack, bars, False)
        found.choose_amplitudes()
        return found.value, found.gain([1, 2]), *found.needless_knots()

    assert counted(card, judged, "triton")[0] == pytest.approx(judged("cpu"), rel=1e-4)


def test_a_card_that_cannot_run_the_kernels_is_left_for_the_cpu_unless_it_was_named(on_cpu, card, monkeypatch):
    monkeypatch.setattr(choice, "unavailable", lambda _: "it is too old")
    make = partial(Problem, data=data(), frame=on_cpu.ensemble.frame, bodies=FORMULAS)
    problems = [make(replace(settings("auto"), device=device)) for device in (None, "cuda")]
    found = counted(card, lambda: [(each.likelihood.name, each.likelihood.device.type) for each in problems])[0]
    assert found == [("cpu", "cpu"), ("reference", "meta")]
