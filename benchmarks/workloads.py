"""The jobs that the speed benchmarks time."""

import os
from collections.abc import Callable
from dataclasses import replace

import torch
from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast.engine.search import Starts
from organic_fast.engine.settings import check_settings
from organic_fast.engine.task import Task
from organic_fast.prior.architecture import DiscriminatorSpec, GeneratorSpec
from organic_fast.prior.networks import Discriminator, Generator

DATA_VARIABLE = "ORGANIC_FAST_BENCHMARK_DATA"


def observations() -> of.Observations:
    """The OIFITS file that the environment variable names, or else a simulated one of the same size as IRAS08544."""
    return of.read_oifits(path) if (path := os.environ.get(DATA_VARIABLE)) else paper_case("A").data


def paper_networks() -> of.Prior:
    """Tables 1 and 2 of the paper, untrained: a step's time does not depend on the weights."""
    torch.manual_seed(0)
    return of.Prior(
        *(net.eval().requires_grad_(False) for net in (Generator(GeneratorSpec()), Discriminator(DiscriminatorSpec())))
    )


def paper_task(**options: object) -> Task:
    """Algorithm 2 with the paper's networks and likelihood, which is also what upstream computes."""
    given = {"prior": paper_networks(), "ps": PS, "recipe": "paper", "fourier": "bilinear", "progress": False}
    return Task(check_settings(observations(), STAR, **given | options))


def stepper(task: Task, stage: of.Stage, steps: int) -> tuple[Callable[[], object], int]:
    """A function that starts a full batch and takes `steps` steps, as the engine does, and how many steps that is."""
    count = 1 if task.settings.recipe.chained else task.runner.capacity
    starts = Starts(task.random_latents(torch.arange(count)), task.values(count))
    stages = [task.bound(replace(stage, steps=steps))]
    return lambda: list(task.runner.run(lambda piece: starts.runs(task, piece), count, stages)), count * steps


def steps(name: str, device: str = "cpu") -> tuple[Callable[[], object], int]:
    """One of `STEPS`."""
    if name in ("fast: latent", "fast: features"):
        task = Task(check_settings(observations(), STAR, ps=PS, recipe="fast", prior="disc", device=device))
        return stepper(
            task, task.settings.recipe.search.stage if name == "fast: latent" else task.settings.recipe.stages[0], 100
        )
    options, count = {
        "paper": ({}, 250),
        "paper, exact Fourier": ({"fourier": "exact"}, 250),
        "paper, fp32": ({"precision": "fp32"}, 100),
        "chain": ({"recipe": "upstream"}, 100),
        "plain PyTorch": ({"backend": "reference"}, 30),
    }[name]
    task = paper_task(device=device, **options)
    return stepper(task, task.settings.recipe.stages[0], count)


STEPS = ("plain PyTorch", "paper", "paper, exact Fourier", "paper, fp32", "chain", "fast: latent", "fast: features")
