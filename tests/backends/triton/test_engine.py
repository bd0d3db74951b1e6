"""The default recipe's search, cross-validation and draws, on the Triton backend."""

from dataclasses import replace

from cases import BINARY, QUICK, random_data, random_prior, relative_error

import organic_fast as of
from organic_fast.engine import search, stopping


def test_a_bootstrap_with_the_fast_recipe_matches_the_reference(device, deep_tiles, monkeypatch):
    # The interpreter is slow, so every part takes as few steps as it can.
    monkeypatch.setattr(search.tournament, "__defaults__", (1,))
    monkeypatch.setattr(stopping, "_CHECK", 1)
    recipe = replace(
        QUICK,
        nrestart=2,
        stages=(replace(QUICK.stages[0], steps=2, warmup=0, cooldown=0),),
        search=of.Search(replace(QUICK.search.stage, steps=1, cooldown=0), candidates=2, contenders=1, trial_steps=1),
    )
    options = {"prior": random_prior(8, (16, 16), (16,)), "ps": 1.0, "recipe": recipe, "fit": ["fstar"], "nboot": 2}
    ours = of.bootstrap(random_data(), BINARY, backend="triton", device=device, precision="fp32", **options)
    truth = of.bootstrap(random_data(), BINARY, backend="reference", device="cpu", precision="fp64", **options)
    assert ours.result.backend == "triton"
    assert relative_error(ours.image, truth.image) < 1e-4
    assert relative_error(ours.cube, truth.cube) < 1e-4
    assert relative_error(ours.sparco, truth.sparco) < 1e-4
