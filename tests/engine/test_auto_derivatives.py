"""The "auto" recipe's hand-written derivatives and its optimiser."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import relative_error
from small_sky import STAR, data, observed

import organic_fast as of
from organic_fast.engine.auto.descent import Centres, _Batch
from organic_fast.engine.auto.lbfgs import Lbfgs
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


@pytest.mark.parametrize("drawn", [False, True])
def test_the_objectives_gradient_is_its_slope(drawn):
    """Two runs that differ in outline and unknowns, under errors that rows share."""
    settings = check_settings(data(), STAR, prior="none", precision="fp64", fit=["fstar", "udstar"])
    problem, solutions = Problem(settings, data(), Frame(32, 0.6), FORMULAS), []
    for kind, knots in ((HALO, [[0.1, 3, -2, 0.4]]), (SURFACE, np.empty((0, 4)))):
        outline = Outline(kind, 3.0, 0.3 * normal(SHARED + FORMULAS[kind].latent).numpy())
        solutions.append(Solution(outline, settings.scene, settings.fit, 0.8, np.array(knots)))
    bars, side = Bars.quoted(data()), problem.field.waves
    centres = Centres(normal(2, side, side), [normal(len(each.latents), seed=1) for each in solutions])
    batch = _Batch(problem, solutions, replace(bars, common=2 * bars.own).loss(data()), centres if drawn else None)
    batch.linearise()
    x = batch.start + 0.1 * normal(*batch.start.shape)
    x[:, -batch.sizes[2] :] = 0.1 * (batch.low.clamp(min=-1) + 2 * batch.high.clamp(max=1))
    gradient = batch(x)[1]
    for part in torch.arange(x.shape[1]).split(batch.sizes):  # the field, the outline and the unknowns
        step = torch.zeros_like(x).index_copy_(1, part, 1e-5 * normal(2, len(part)))
        slope = (batch(x + step)[0] - batch(x - step)[0]) / 2
        assert (gradient * step).sum(dim=1).numpy() == pytest.approx(slope.numpy(), rel=1e-5)


def minimised(function, x, passes, reach=3.0):
    def objective(x):
        values = function(x := x.detach().requires_grad_())
        return values.detach(), torch.autograd.grad(values.sum(), x)[0]

    optimiser = Lbfgs(x, reach, passes)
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


def test_lbfgs_solves_a_stiff_quadratic_in_single_precision():
    stiffness, target = torch.logspace(0, 4, 20), normal(2, 20).float()
    x = minimised(lambda x: (stiffness * (x - target) ** 2).sum(dim=1), torch.zeros(2, 20), 120)[1]
    assert relative_error(x, target) < 1e-3


def test_lbfgs_keeps_to_its_reach_and_backs_away_from_what_is_not_finite():
    start = torch.zeros(1, 1, dtype=torch.float64)
    assert minimised(lambda x: ((x - 100) ** 2).sum(dim=1), start, 5, reach=1)[1].item() <= 5
    assert minimised(lambda x: -(10 * x + (2 - x).log()).sum(dim=1), start, 60)[1].item() == pytest.approx(1.9)
