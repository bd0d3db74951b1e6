"""The operators under PyTorch's own checks and transforms."""

import pytest
import torch
from cases import BINARY, random_data
from ops.twins import compare, random_images
from torch.testing import assert_close

import organic_fast as of
from organic_fast.ops.library import evaluate, pull_back

DATA = random_data(7, 5)
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture
def like():
    return of.Likelihood(DATA, BINARY, 5, 1.0)


def inputs(dtype, *batch):
    sparco = torch.tensor(BINARY.values()) * (1 - 0.2 * random_images(*batch, 1, seed=1))
    return random_images(*batch, 5, 5).to(dtype), sparco.to(dtype)


def everything(like, images, sparco):
    """A number for each image, by way of every route."""
    v2, phase = like.observables(images)
    return like(images, sparco) + like.misfit(like.visibilities(images, sparco).conj()) + v2.sum(-1) + phase.sum(-1)


@each_dtype
def test_the_reference_backend(dtype):
    compare(random_data(), 11, "reference", dtype=dtype)


@each_dtype
@pytest.mark.parametrize("route", ["fdata", "visibilities", "misfit", "observables"])
def test_opcheck(like, route, dtype):
    x, sparco = inputs(dtype, 2)
    if route in ("misfit", "observables"):
        x, sparco = torch.view_as_real(like.visibilities(x)).clone(), None
    size, key = len(DATA) if route == "observables" else len(DATA.sampling), like.handle.key
    slopes = torch.ones_like(evaluate(x, sparco, key, route, size, False)[0])
    results = torch.library.opcheck(pull_back, (x, sparco, slopes, key, route))
    assert set(results.values()) == {"SUCCESS"}
    leaves = x.requires_grad_(), None if sparco is None else sparco.requires_grad_()
    results = torch.library.opcheck(evaluate, (*leaves, key, route, size, route in ("fdata", "misfit")))
    assert set(results.values()) == {"SUCCESS"}


def test_gradcheck(like):
    images, sparco = inputs(torch.float64, 2)
    fitted = torch.tensor([name in like.scene.kinds for name in like.scene.named])

    def with_fitted(function):
        return lambda x, values: function(x, values.where(fitted, sparco[0]))

    leaves = images.requires_grad_(), sparco[0].clone().requires_grad_()
    for function in (like, like.visibilities, like.observables):
        assert torch.autograd.gradcheck(with_fitted(function), leaves, fast_mode=True)
    assert torch.autograd.gradcheck(like, images, check_batched_grad=True)
    assert torch.autograd.gradcheck(like.misfit, like.visibilities(images).detach().requires_grad_())


@each_dtype
def test_vmap_and_func_grad(like, dtype):
    images, sparco = (x.requires_grad_() for x in inputs(dtype, 3))
    expected = everything(like, images, sparco)
    gradients = torch.autograd.grad(expected.sum(), (images, sparco))

    def one(x, p):
        return everything(like, x, p)

    mapped = torch.vmap(one, in_dims=(2, 0))(images.movedim(0, 2), sparco)
    assert_close(mapped, expected)
    assert_close(torch.autograd.grad(mapped.sum(), (images, sparco)), gradients)
    assert_close(torch.vmap(torch.func.grad(one, (0, 1)))(images, sparco), gradients)
    assert_close(torch.vmap(like, in_dims=(None, 0))(images[0], sparco), like(images[0], sparco))
    assert_close(torch.vmap(torch.vmap(like))(images[None]), like(images)[None])


def test_jacobians(like):
    image = inputs(torch.float32)[0]
    assert_close(
        torch.func.jacrev(like.observables)(image), torch.autograd.functional.jacobian(like.observables, image)
    )


@each_dtype
def test_one_compiled_graph_serves_every_likelihood_of_a_size(dtype):
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for seed, stance in enumerate(("default", "fail_on_recompile")):
        like = of.Likelihood(random_data(7, 5, seed=seed), BINARY, 5, 1.0)
        leaves = [x.requires_grad_() for x in inputs(dtype, 2)]
        with torch.compiler.set_stance(stance):
            found, expected = compiled(like, *leaves), everything(like, *leaves)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found.sum(), leaves), torch.autograd.grad(expected.sum(), leaves))


@each_dtype
def test_inference_mode_and_autocast_change_nothing(dtype):
    images, sparco = inputs(dtype, 2)
    for backend in ("auto", "reference"):
        with torch.inference_mode(), torch.autocast("cpu"):
            like = of.Likelihood(DATA, BINARY, 5, 1.0, backend=backend)
            value = like(images.clone(), sparco)
        x = images.clone().requires_grad_()
        assert torch.equal(like(x, sparco), value)
        assert torch.autograd.grad(like(x).sum(), x)[0].isfinite().all()


def test_other_derivatives_are_refused_rather_than_zero(like):
    image = inputs(torch.float32)[0].requires_grad_()
    (gradient,) = torch.autograd.grad(like(image), image, create_graph=True)
    assert_close(gradient, torch.autograd.grad(like(image), image)[0])
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.square().sum().backward()
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(like, (image,), (image,))
