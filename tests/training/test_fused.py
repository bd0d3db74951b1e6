"""The C++ training kernels against their PyTorch twins, on random architectures, in each fp32 build."""

import copy

import numpy as np
import pytest
import torch
from cases import random_prior, relative_error
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from organic_fast.backends.cpu import kernels, layout
from organic_fast.backends.cpu.training import FusedNetworks, FusedRegression
from organic_fast.training import adversarial, emulation

few = settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(params=[name for name in kernels.available() if "bf16" not in name])
def build(request, monkeypatch):
    monkeypatch.setenv("ORGANIC_FAST_ISA", request.param)
    for module in (adversarial, emulation):
        monkeypatch.setattr(module, "mixed_precision", lambda _: torch.autocast("cpu", enabled=False))
    return kernels.load(request.param)


@st.composite
def priors(draw):
    widths, critic = (draw(st.lists(st.sampled_from([16, 32, 48]), min_size=n, max_size=n + 2)) for n in (2, 1))
    unit = 2 ** max(len(widths) - 1, len(critic))
    npix = unit * draw(st.integers(8 // unit, 40 // unit))
    return random_prior(npix, widths, critic, 12, draw(st.sampled_from([2, 3, 5])))


def assert_same_gradients(ours, twin):
    for a, b in zip(ours.parameters(), twin.parameters(), strict=True):
        assert relative_error(a.grad, b.grad) < 1e-4


@few
@given(priors(), st.lists(st.booleans(), min_size=1, max_size=5))
def test_regression(build, prior, own):
    ours, count, own = prior.generator.requires_grad_(True), len(own), torch.tensor(own)
    twin, random = copy.deepcopy(ours), torch.Generator().manual_seed(0)
    z, targets, importance = (torch.rand(count, *rest, generator=random) for rest in ([12], [prior.npix] * 2, []))
    losses = FusedRegression(ours)(ours.dense(z), targets, importance, own)
    assert relative_error(losses, emulation.plain_regression(twin, twin.dense(z), targets, importance, own)) < 1e-4
    assert_same_gradients(ours, twin)


@pytest.mark.parametrize("learner", ["generator", "discriminator"])
@few
@given(ours=priors(), count=st.integers(2, 5))
def test_adversarial_gradients(build, learner, ours, count):
    getattr(ours, learner).requires_grad_(True)
    twin, random = copy.deepcopy(ours), torch.Generator().manual_seed(0)
    z = torch.randn(count, 12, generator=random)
    masks = ours.discriminator.masks(torch.rand(count, sum(ours.discriminator.spec.widths), generator=random))
    both = (
        FusedNetworks(ours.generator, ours.discriminator, count),
        adversarial.PlainNetworks(twin.generator, twin.discriminator),
    )
    images = [networks.generate(z) for networks in both]
    assert relative_error(*(flux.detach() for flux in images)) < 1e-4
    assert (
        relative_error(*(networks.judge(flux, masks, 0.9) for networks, flux in zip(both, images, strict=True))) < 1e-4
    )
    assert_same_gradients(getattr(ours, learner), getattr(twin, learner))
    for a, b in zip(ours.generator.norms, twin.generator.norms, strict=True):
        assert relative_error(a.running_mean, b.running_mean) < 1e-5
        assert relative_error(a.running_var, b.running_var) < 1e-5


def test_the_bindings_refuse_what_they_would_misread(build):
    def ones(*shape):
        return np.ones(shape, np.float32)

    prior = random_prior()
    spec, critic = prior.generator.spec, layout.discriminator(prior.discriminator)
    weights = tuple(map(layout.floats, layout.generator_weights(prior.generator).values()))
    generator, features, images = build.Generator(spec, 2), ones(2, spec.features), ones(2, 32, 32)
    calls = {
        generator.forward: [1, weights, ones(64), features, images, ones(64)],
        generator.backward: [1, weights, images, copy.deepcopy(weights), features],
        build.judge: [critic, images, ones(2, 48), 1.0, ones(2), copy.deepcopy(critic[1]), images.copy()],
    }
    for call, arguments in calls.items():
        call(*arguments)
        for i, given_value in enumerate(arguments):
            if isinstance(given_value, np.ndarray):
                wrong = given_value.astype(np.float64), given_value[..., :-1].copy(), given_value[..., ::-1]
            elif isinstance(given_value, tuple) and given_value is not critic:
                wrong = given_value[::-1], (*given_value[:-1], given_value[-1][:-1])
            else:
                continue
            for value in wrong:
                with pytest.raises((TypeError, ValueError), match=r"C-contiguous|wrong shape"):
                    call(*arguments[:i], value, *arguments[i + 1 :])
