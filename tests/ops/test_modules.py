import copy
import gc
import pickle
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import BINARY, random_data, random_prior, relative_error
from ops.twins import compare, on_zero_baselines, random_images
from torch.testing import assert_close

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.backends.reference.likelihood import ReferenceEvaluator

DATA = random_data()


@pytest.fixture
def like():
    return of.Likelihood(DATA, BINARY, 9, 1.0)


def test_auto_follows_the_images(like, monkeypatch):
    image = random_images(9, 9)
    assert like.backend_for(image) == "reference"
    assert like.backend_for(image.float()) == ("cpu" if kernels.available() else "reference")
    assert like(image).dtype == torch.float64
    monkeypatch.setattr(kernels, "available", tuple)
    plain = of.Likelihood(DATA, BINARY, 9, 1.0)
    assert plain.backend_for(image.float()) == "reference"
    assert_close(plain(image.float()), like(image).float(), rtol=1e-4, atol=0)


def test_a_named_backend_that_cannot_run_raises(build, monkeypatch):
    with pytest.raises(of.InputError, match=r"cpu backend cannot run this: .*single precision"):
        of.Likelihood(DATA, None, 9, 1.0, backend="cpu")(random_images(9, 9))
    monkeypatch.setattr(kernels, "available", tuple)
    with pytest.raises(of.InputError, match="were not built"):
        of.Likelihood(DATA, None, 9, 1.0, backend="cpu")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(of.InputError, match="triton backend cannot run"):
        of.Misfit(DATA, backend="triton")


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_numpy_function(backend):
    like, image = of.Likelihood(DATA, BINARY, 9, 1.0, backend=backend), random_images(9, 9).requires_grad_()
    truth = like(image)
    expected, array = torch.autograd.grad(truth, image)[0], image.detach().numpy()
    for given in (array, array.ravel(), array.astype(np.float32), np.asfortranarray(array), array.astype(">f4")):
        value, gradient = like.value_and_gradient(given)
        assert isinstance(value, float)
        assert value == pytest.approx(truth.item(), rel=1e-4)
        assert (gradient.shape, gradient.itemsize) == (given.shape, given.itemsize)
        assert relative_error(gradient.reshape(9, 9), expected) < 1e-4


def test_strided_broadcast_and_empty_batches(like):
    images, sparco = random_images(9, 9, 4).float().permute(2, 1, 0), torch.tensor(BINARY.values(), dtype=torch.float64)
    assert torch.equal(like(images), like(images.contiguous()))
    assert torch.equal(like(images, sparco.expand(2, 1, -1)), like(images).expand(2, -1))
    empty = images[:0].requires_grad_()
    assert [x.shape for x in (like(empty), *like.observables(empty))] == [(0,), (0, DATA.n_v2), (0, DATA.n_cp)]
    assert torch.autograd.grad(like(empty).sum() + like.observables(empty)[0].sum(), empty)[0].shape == (0, 9, 9)


@pytest.mark.parametrize("limit", ["ops.handle._MOST_SAMPLES", "backends.reference.likelihood._MOST_VALUES"])
def test_a_batch_too_large_for_memory_goes_in_pieces(monkeypatch, limit):
    sizes, value = [], ReferenceEvaluator._value
    monkeypatch.setattr(f"organic_fast.{limit}", 1)
    monkeypatch.setattr(ReferenceEvaluator, "_value", lambda *args: sizes.append(len(args[2])) or value(*args))
    like = of.Likelihood(DATA, BINARY, 9, 1.0)
    like(random_images(3, 9, 9), like.values())
    assert sizes == [1, 1, 1]
    compare(DATA, 9, "reference", batch=(3,), dtype=torch.float64)


def test_a_misfit_alone_needs_no_pixels(like):
    image = random_images(9, 9).float()
    assert_close(of.Misfit(DATA)(like.visibilities(image)), like(image))
    v2, phase = of.Misfit(on_zero_baselines()).observables(torch.tensor([0.5 + 0j]))
    assert (v2.tolist(), phase.tolist()) == ([0.25, 0.25], [0])


def test_a_weight_of_zero_leaves_a_point_out():
    weights, image = np.arange(len(DATA)) < DATA.n_v2, random_images(9, 9).float()
    weighted = of.Likelihood(DATA, BINARY, 9, 1.0, weights=weights)
    assert_close(weighted(image), of.Likelihood(of.Observations(DATA.v2), BINARY, 9, 1.0)(image))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_copies_outlive_their_originals(duplicate):
    image = random_images(32, 32).float()
    modules = [of.Likelihood(DATA, BINARY, 32, 1.0, weights=range(len(DATA))), of.PriorPenalty(random_prior())]
    expected, copies = [module(image) for module in modules], duplicate(modules)
    del modules
    gc.collect()
    assert [module(image) for module in copies] == expected
    assert_close(copies[0].misfit(copies[0].visibilities(image)), expected[0])


def test_kernels_live_as_long_as_a_graph_needs_them():
    like, image = of.Likelihood(DATA, BINARY, 9, 1.0), random_images(9, 9).float().requires_grad_()
    alive, total = weakref.ref(like.handle.placements), like.observables(image)[0].sum()
    del like
    gc.collect()
    total.backward()
    assert image.grad.any()
    del total
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "file.fits"}, "read_oifits"),
        ({"star": 0.6}, "SPARCO or None"),
        ({"npix": 1}, "npix"),
        ({"npix": 10**6}, "npix"),
        ({"ps": 5}, "too coarse"),
        ({"ps": -1}, "ps"),
        ({"fourier": "fft"}, "fourier"),
        ({"backend": "gpu"}, "backend"),
        ({"weights": [1, 2]}, "60 real numbers"),
        ({"weights": np.zeros(60)}, "not all zero"),
        ({"weights": np.arange(60) - 1}, "below zero"),
        ({"weights": np.full(60, np.nan)}, "finite"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(of.InputError, match=message):
        of.Likelihood(**{"data": DATA, "star": None} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda like: like(np.ones((9, 9))), "torch tensor"),
        (lambda like: like(torch.ones(9)), r"\(\.\.\., 9, 9\), not \(9,\)"),
        (lambda like: like.observables(torch.ones(9, 8)), "shape"),
        (lambda like: like(torch.ones(9, 9).half()), "float16"),
        (lambda like: like(torch.ones(9, 9).int()), "int32"),
        (lambda like: like(torch.ones(9, 9), torch.ones(12)), r"\(\.\.\., 13\)"),
        (lambda like: like(torch.ones(2, 9, 9), torch.ones(3, 13)), "do not broadcast"),
        (lambda like: like.misfit(torch.ones(like.misfit.samples)), "complex64"),
        (lambda like: like.misfit.observables(torch.ones(3) * 1j), "shape"),
        (lambda like: like.value_and_gradient(np.ones(80)), r"\(81,\)"),
        (lambda like: like.value_and_gradient(np.ones((9, 9), int)), "int64"),
    ],
)
def test_bad_arguments(like, call, message):
    with pytest.raises(of.InputError, match=message):
        call(like)


def test_the_penalty_is_the_discriminators_on_the_generators_own_images(tmp_path):
    prior = random_prior()
    made = prior.generator(torch.randn(6, 12, generator=torch.Generator().manual_seed(0)))
    made[:, 3, 5] = 1
    expected = -F.logsigmoid(prior.discriminator(made)).reshape(2, 3)
    images = 7 * (made + 1).flip(-1).reshape(2, 3, 32, 32)
    prior.save(tmp_path / "prior.safetensors")
    for penalty in (of.PriorPenalty(prior), of.PriorPenalty(tmp_path / "prior.safetensors")):
        assert_close(penalty(images), expected)
    assert_close(penalty(images[0, 0].double()), expected[0, 0].double(), rtol=1e-5, atol=0)
    assert_close(torch.vmap(penalty)(images), expected)
    assert_close(torch.compile(penalty, fullgraph=True, backend="eager")(images), expected)


def test_the_penaltys_gradient_and_dtype_are_its_own():
    prior = random_prior()
    penalty = of.PriorPenalty(prior).double()
    assert torch.autograd.gradcheck(penalty, random_images(32, 32).requires_grad_(), fast_mode=True)
    assert prior.discriminator.dense.weight.dtype == torch.float32


def test_the_penalty_refuses_what_it_cannot_score():
    prior = random_prior()
    with pytest.raises(of.InputError, match="32, 32"):
        of.PriorPenalty(prior)(torch.ones(16, 16))
    with pytest.raises(of.InputError, match="on meta"):
        of.PriorPenalty(prior)(torch.ones(32, 32, device="meta"))
    with pytest.raises(of.InputError, match="no discriminator"):
        of.PriorPenalty(replace(prior, discriminator=None))


def test_the_operators_need_no_heavy_imports():
    code = """
import sys, torch, organic_fast as of
data = of.Observations(of.Measurements.of([0.5], 0.1, [[1e7, 2e7]], 1.6e-6))
of.Likelihood(data, None, 8)(torch.rand(8, 8, requires_grad=True)).backward()
print([name for name in ("astropy", "matplotlib", "triton", "torch._dynamo") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
