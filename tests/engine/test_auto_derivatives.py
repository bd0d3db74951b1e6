"""The "auto" recipe's hand-written derivatives and its optimiser."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import relative_error
from small_sky import STAR, data, observed

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.backends.cpu.descent import CpuDescent
from organic_fast.backends.cpu.likelihood import CpuEvaluator
from organic_fast.backends.descent import PlainDescent
from organic_fast.backends.lbfgs import Lbfgs
from organic_fast.engine.auto.descent import Centre, Run, descend
from organic_fast.engine.auto.problem import Problem
from organic_fast.engine.auto.solution import Solution
from organic_fast.engine.settings import check_settings
from organic_fast.physics.frame import Frame
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainMisfit
from organic_fast.physics.noise import Bars
from organic_fast.physics.tangents import Tangents
from organic_fast.prior.outlines import FORMULAS, HALO, SHARED, SURFACE, Outline


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).normal(size=shape))


@pytest.mark.parametrize("order", [-1, 1])
def test_tangents_are_those_of_autograd(order):
    v2, cp = data().v2[:24], data().cp[:16]
    other = replace(v2, order=0 * v2.order + order)
    flux = replace(v2, uv=0 * v2.uv, value=0 * v2.value + 1, order=0 * v2.order)
    every = {"v2": v2, "cp": cp, "t3amp": cp, "visamp": replace(other, correlated=v2.block < 3), "visphi": other}
    geometry = Geometry(observed(like=of.Observations(**every, flux=flux, use=(*every, "flux"))), 16, 0.5)
    misfit, parts = PlainMisfit(geometry, torch.float64), 0.1 * normal(2, len(geometry.data.sampling))
    parts[0] += 0.6

    def model(parts):
        return misfit.observables(torch.complex(*parts))

    jacobian = torch.autograd.functional.jacobian(model, parts, vectorize=True).flatten(1)
    tangents = Tangents(geometry, torch.complex(*parts), model(parts))
    changes, slopes = normal(jacobian.shape[1], 3), normal(len(jacobian))
    assert relative_error(tangents(changes), jacobian @ changes) < 1e-9
    assert relative_error(tangents.transposed(slopes).flatten(), slopes @ jacobian) < 1e-9


def two_runs(drawn, npix=32):
    """They differ in outline and unknowns, under errors that rows share."""
    settings = check_settings(data(), STAR, prior="none", precision="fp64", fit=["fstar", "udstar"])
    problem, runs, bars = Problem(settings, data(), Frame(npix, 0.6), FORMULAS), [], Bars.quoted(data())
    loss = replace(bars, common=2 * bars.own).softened(data(), 0.3).loss(data())
    for seed, (kind, knots) in enumerate(((HALO, [[0.1, 3, -2, 0.4]]), (SURFACE, np.empty((0, 4))))):
        outline = Outline(kind, 3.0, 0.3 * normal(SHARED + FORMULAS[kind].latent).numpy())
        centre = Centre(normal(*problem.field.steps.shape, seed=seed), normal(len(outline.latents), seed=1))
        solution = Solution(outline, settings.scene, settings.fit, 0.8, np.array(knots))
        runs.append(Run(problem, solution, loss, centre if drawn else None, problem.seen(solution)))
    return problem, runs


def begun(kind, likelihood, problem, runs):
    descent = kind(likelihood, problem.field.basis, [run.terms for run in runs], 3.0, 200)
    descent.begin([run.start for run in runs], [run.mix for run in runs])
    return descent


@pytest.mark.parametrize("drawn", [False, True])
def test_the_costs_gradient_is_its_slope(drawn):
    problem, runs = two_runs(drawn)
    descent = begun(PlainDescent, problem.likelihood, problem, runs)
    x = descent.optimiser.x + 0.1 * normal(*descent.optimiser.x.shape)
    sizes, mix = descent.cost.sizes, descent.cost.mix
    x[:, -sizes[2] :] = 0.1 * (mix.low.clamp(min=-1) + 2 * mix.high.clamp(max=1))
    gradient = descent.cost(x)[1]
    for part in torch.arange(x.shape[1]).split(sizes):  # the field, the outline and the unknowns
        step = torch.zeros_like(x).index_copy_(1, part, 1e-5 * normal(2, len(part)))
        slope = (descent.cost(x + step)[0] - descent.cost(x - step)[0]) / 2
        assert (gradient * step).sum(dim=1).numpy() == pytest.approx(slope.numpy(), rel=1e-5)


@pytest.mark.parametrize("build", kernels.available())
@pytest.mark.parametrize(("drawn", "npix"), [(False, 32), (True, 27)])
def test_the_kernels_descend_as_the_reference_does(build, drawn, npix):
    problem, runs = two_runs(drawn, npix)
    fused = CpuEvaluator(problem.geometry, torch.device("cpu"), torch.float32, True, build)
    twins = begun(CpuDescent, fused, problem, runs), begun(PlainDescent, problem.likelihood, problem, runs)

    def agree(passes, moving):  # single precision's rounding grows with each pass
        assert relative_error(*(each.advance(passes, moving).double() for each in twins)) < 1e-4
        for ours, reference in zip(*(each.vectors() for each in twins), strict=True):
            assert relative_error(ours.double(), reference) < 1e-3

    agree(6, [0, 1])
    resting = twins[0].vectors()[0]
    agree(3, [1])
    assert torch.equal(twins[0].vectors()[0], resting)
    vectors = twins[1].vectors()
    for run, x in zip(runs, vectors, strict=True):
        run.relinearise(x)
    for each in twins:
        each.begin(vectors, [run.mix for run in runs])
    agree(4, [0, 1])
    ours, reference = (each.advance(400, [0, 1])[:, -1] for each in twins)  # past the end of their memory
    assert ours.numpy() == pytest.approx(reference.numpy(), rel=1e-3)


def test_a_start_that_is_not_finite_stops_no_other_run():
    problem, (run, _) = two_runs(False)
    sound = run.unknowns.solution
    broken = replace(sound, waves=np.full(problem.field.steps.shape, np.nan))
    lost, kept = descend(problem, [broken, sound], run.terms.loss, 4)
    assert np.isnan(lost.costs).all()
    assert kept.costs == pytest.approx(descend(problem, [sound], run.terms.loss, 4)[0].costs, rel=1e-9)


def minimised(function, x, passes, reach=3.0, memory=None, fixed=False):
    def objective(x):
        values = function(x := x.detach().requires_grad_())
        return values.detach(), torch.autograd.grad(values.sum(), x)[0]

    optimiser = Lbfgs(x, reach, passes if memory is None else memory, fixed)
    optimiser.begin(objective)
    return torch.stack([optimiser.step() for _ in range(passes)]), optimiser.x


def rosenbrock(x):
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(dim=1)


def test_lbfgs_finds_rosenbrocks_minimum_and_no_run_affects_another():
    starts = torch.tensor([[-1.2, 1], [3, -2], [1, 1]], dtype=torch.float64)
    values, x = minimised(rosenbrock, starts, 150)  # past the end of its memory
    assert x.numpy() == pytest.approx(1, abs=1e-6)
    assert (values[1:] <= values[:-1] * (1 + 1e-6)).all()
    assert minimised(rosenbrock, starts[:1], 20)[0][:, 0].numpy() == pytest.approx(values[:20, 0].numpy(), rel=1e-6)


def test_lbfgs_takes_the_same_steps_with_fixed_shapes():
    starts = torch.tensor([[-1.2, 1, 0.5], [3, -2, 1]], dtype=torch.float64)
    growing, fixed = (minimised(rosenbrock, starts, 20, memory=6, fixed=each)[0] for each in (False, True))
    assert fixed.numpy() == pytest.approx(growing.numpy(), rel=1e-8)


def test_lbfgs_solves_a_stiff_quadratic_in_single_precision():
    stiffness, target = torch.logspace(0, 4, 20), normal(2, 20).float()
    x = minimised(lambda x: (stiffness * (x - target) ** 2).sum(dim=1), torch.zeros(2, 20), 120)[1]
    assert relative_error(x, target) < 1e-3


def test_lbfgs_keeps_to_its_reach_and_backs_away_from_what_is_not_finite():
    start = torch.zeros(1, 1, dtype=torch.float64)
    assert minimised(lambda x: ((x - 100) ** 2).sum(dim=1), start, 5, reach=1)[1].item() <= 5
    assert minimised(lambda x: -(10 * x + (2 - x).log()).sum(dim=1), start, 60)[1].item() == pytest.approx(1.9)
