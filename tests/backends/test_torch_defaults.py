"""PyTorch's global defaults change no result."""

from functools import partial

import numpy as np
import pytest
import torch
from cases import BINARY, QUICK, random_data, random_prior

import organic_fast as of
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.prior.networks import Generator
from organic_fast.torch_state import exact_products

DATA, PRIOR = random_data(), random_prior(16, (16, 16), (16,))
OPTIONS = {"prior": PRIOR, "ps": 1.0, "recipe": QUICK, "device": "cpu"}
IMAGE = torch.rand(16, 16, generator=torch.Generator().manual_seed(0))


def likelihood(backend):
    like = of.Likelihood(DATA, BINARY, 16, 1.0, weights=np.arange(len(DATA)), backend=backend)
    values = like.values()
    return [like(IMAGE).item(), like(IMAGE, values).item(), like.value_and_gradient(IMAGE.numpy())[0]]


CALLS = {
    "reconstruct": lambda: of.reconstruct(DATA, BINARY, fit=["fstar"], **OPTIONS).image,
    "reference": lambda: of.reconstruct(DATA, BINARY, backend="reference", epochs=2, **OPTIONS).image,
    "bootstrap": lambda: of.bootstrap(DATA, BINARY, nboot=2, **OPTIONS).cube,
    "simulate": lambda: of.simulate(IMAGE.numpy(), 1.0, BINARY, like=DATA).v2.value,
    "likelihood": lambda: likelihood("auto") + likelihood("reference"),
}


@pytest.mark.parametrize("call", CALLS)
def test_another_default_device(call):
    """The meta device stands for a card: its tensors mix with no others, and hold no values."""
    expected = CALLS[call]()
    with torch.device("meta"):
        np.testing.assert_array_equal(CALLS[call](), expected)


@pytest.mark.parametrize(("owner", "method"), [(Generator, "logits"), (PlainLikelihood, "visibilities")])
def test_the_reference_keeps_all_of_fp32s_bits(monkeypatch, request, owner, method):
    seen, original, setting = set(), getattr(owner, method), torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, setting, "fp32_precision", setting.fp32_precision))
    setting.fp32_precision = "bf16"
    monkeypatch.setattr(owner, method, lambda *a, **k: seen.add(setting.fp32_precision) or original(*a, **k))
    CALLS["reference"]()
    assert (seen, setting.fp32_precision) == ({"ieee"}, "bf16")


def test_tf32_stays_off_until_the_last_user_leaves():
    setting, first, second = torch.backends.cudnn.conv, *(exact_products(torch.device("cuda")) for _ in range(2))
    assert setting.fp32_precision == "tf32"
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert setting.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert setting.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32
