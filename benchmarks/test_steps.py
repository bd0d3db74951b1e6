"""`pytest benchmarks`: each kind of step under pytest-benchmark. Divide a time by its `steps` to compare."""

import pytest
from workloads import STEPS, steps


@pytest.mark.parametrize("name", STEPS)
def test_step(benchmark, name):
    work, count = steps(name)
    outcomes = benchmark.pedantic(work, rounds=3, warmup_rounds=1)
    benchmark.extra_info |= {"steps": count, "ms per step": 1e3 * benchmark.stats["median"] / count}
    print(f"\n{name}: {benchmark.extra_info['ms per step']:.2f} ms per step")
    assert all(outcome.flux.isfinite().all() for outcome in outcomes)
