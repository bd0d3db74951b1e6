import json
from itertools import pairwise

import pytest
import torch
from cases import random_prior
from safetensors.torch import save_file

import organic_fast as of
from organic_fast.prior.architecture import DiscriminatorSpec, GeneratorSpec
from organic_fast.prior.networks import Discriminator, Generator
from organic_fast.prior.prior import shipped_priors
from organic_fast.prior.sources import FAMILIES


def test_the_papers_parameter_counts():
    counts = [
        sum(w.numel() for w in net.parameters())
        for net in (Generator(GeneratorSpec()), Discriminator(DiscriminatorSpec()))
    ]
    assert counts == [7_242_976, 125_441]


def test_a_file_holds_the_prior_exactly(tmp_path):
    prior = random_prior(npix=24, output_kernel=2)
    prior.save(path := tmp_path / "é b.safetensors")
    assert of.Prior.load(path).digest == prior.digest
    with pytest.raises(of.InputError, match="already exists"):
        random_prior(seed=1).save(path)
    assert of.Prior.load(path).digest == prior.digest


def test_wrong_files_are_named(tmp_path):
    random_prior().save(whole := tmp_path / "whole")
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:5000])
    (tmp_path / "text").write_text("not weights")
    save_file({"x": torch.zeros(1)}, tmp_path / "foreign")
    save_file({}, tmp_path / "newer", {"organic_fast.prior": json.dumps({"version": 99})})
    causes = {"cut": "damaged", "text": "not an organic_fast prior", "foreign": "not an organic_fast prior"}
    for name, cause in (
        causes | {"newer": "newer than this release", "absent": "neither a file nor one of broad, disc"}
    ).items():
        with pytest.raises(of.InputError, match=cause):
            of.Prior.load(tmp_path / name)


@pytest.mark.parametrize("name", FAMILIES)
def test_shipped_priors_draw_their_families(name):
    prior, family = of.Prior.load(name), FAMILIES[name]
    latents = family.draw(24, torch.Generator().manual_seed(123))
    pairs = zip(prior.generator(latents) + 1, family.render(latents, prior.npix), strict=True)
    assert torch.tensor([of.ncc(image, model) for image, model in pairs]).median() > 0.98
    assert prior.discriminator is not None


def test_the_broad_prior_ships_too_and_draws_varied_images():
    prior = of.Prior.load("broad")
    assert shipped_priors() == sorted([*FAMILIES, "broad"]) and (prior.npix, prior.discriminator) == (64, None)
    latents = torch.randn(13, prior.generator.spec.latent, generator=torch.Generator().manual_seed(123))
    images = prior.generator(latents) + 1
    assert torch.tensor([of.ncc(*pair) for pair in pairwise(images)]).median() < 0.8
