import runpy
from pathlib import Path

import numpy as np
import pytest

from organic_fast.backends.cpu import kernels


def script(path):
    return runpy.run_path(str(Path(__file__).parents[2] / path))


def test_the_imager_recovers_its_ring():
    image, truth = script("examples/total_variation.py")["main"]()
    assert image.min() >= 0
    assert image.sum() == pytest.approx(1)
    assert np.corrcoef(image.ravel(), truth.ravel())[0, 1] > 0.95  # the truth turned half round scores 0.6


def test_the_total_variations_gradient():
    variation = script("examples/total_variation.py")["total_variation"]
    image, step = np.random.default_rng(0).random((2, 6, 6))
    slope = (variation(image + 1e-6 * step)[0] - variation(image - 1e-6 * step)[0]) / 2e-6
    assert (variation(image)[1] * step).sum() == pytest.approx(slope, rel=1e-6)


def test_the_fit_finds_its_companion():
    example = script("examples/model_fit.py")
    assert example["main"]() == pytest.approx(example["TRUTH"], rel=0.01)


@pytest.mark.skipif(not kernels.available(), reason=kernels.NOT_BUILT)
def test_the_benchmark_runs_every_rival():
    pytest.importorskip("finufft")
    benchmark = script("benchmarks/likelihood.py")
    rows = benchmark["measure"](twin_points=[100], points=[100], sizes=[32], bands=[1.0], seconds=0.001)
    assert [(row["suite"], row["fourier"], row["finufft"] is None) for row in rows] == [
        ("twin", "exact", True),
        ("twin", "bilinear", True),
        ("finufft", "exact", False),
    ]
    assert rows[2]["ratio"] == min(rows[2]["plain"], rows[2]["finufft"]) / rows[2]["ours"]
    assert benchmark["report"](rows).count("synthetic") == 3
