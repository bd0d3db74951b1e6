import pytest
import torch
from cases import random_data
from ops.twins import at_nyquist, compare, random_images

import organic_fast as of

pytest.importorskip("triton")


@pytest.fixture
def device(monkeypatch):
    """The card, or else the interpreter. Either way, fresh buffers hold NaN."""
    from backends.triton import interpreter

    from organic_fast.backends.triton.launch import Memory

    empty = Memory.empty
    monkeypatch.setattr(Memory, "empty", lambda *args, **options: empty(*args, **options).fill_(torch.nan))
    if torch.cuda.is_available():
        return "cuda"
    interpreter.hasten(monkeypatch)
    return "cpu"


@pytest.mark.parametrize(("fourier", "low_cp"), [("exact", False), ("bilinear", True)])
def test_both_fourier_modes_and_closure_phase_terms(device, fourier, low_cp):
    compare(random_data(), 7, "triton", device=device, fourier=fourier, use_low_cp_approx=low_cp)


@pytest.mark.parametrize(("n_v2", "n_cp", "npix"), [(1, 0, 2), (0, 7, 5)])
def test_awkward_shapes(device, n_v2, n_cp, npix):
    compare(random_data(n_v2, n_cp), npix, "triton", batch=(), device=device)


def test_no_star_at_the_nyquist_limit(device):
    compare(at_nyquist(), 6, "triton", star=None, batch=(), device=device)


def test_a_batch_in_pieces(device, monkeypatch):
    monkeypatch.setattr("organic_fast.backends.triton.stock.MAX_BATCH", 2)
    compare(random_data(5, 3), 4, "triton", batch=(3, 1), device=device, fourier="bilinear")


def test_results_outlast_later_calls_in_any_mode(device):
    like, images = of.Likelihood(random_data(5, 3), None, 4, 1.0, backend="triton"), random_images(2, 4, 4)
    with torch.inference_mode():
        first = like.visibilities(images.to(device, torch.float32))
    kept = first.clone()
    last = like.visibilities(images[1:].to(device, torch.float32))
    assert torch.equal(first, kept) and torch.equal(last, kept[1:])
