"""The best that PyTorch alone does on a CPU with the paper's step.

The dense layer is collapsed, the networks are compiled, channels-last and in bf16, Adam is fused, and each core runs a
restart in a process of its own. As a script it prints its milliseconds per step, over all cores.
"""

import copy
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from workloads import paper_task

from organic_fast.backends.collapsed import collapse
from organic_fast.backends.cpu import kernels

_STEPS, _ROUNDS = 60, 5


def make_step(compiled: bool) -> Callable[[], None]:
    task = paper_task(backend="reference", device="cpu")
    stage, likelihood = task.recipe.stages[0], task.runner.backend.plain
    generator = copy.deepcopy(task.prior.generator).to(memory_format=torch.channels_last).train()
    critic = copy.deepcopy(task.prior.discriminator).to(memory_format=torch.channels_last)
    z, stars = task.random_latents(torch.arange(1)).float(), likelihood.stars(task.stars(1)[0])
    features, collapsed = generator.dense(z).requires_grad_(), collapse(z)
    weights = [w.requires_grad_() for name, w in generator.named_parameters() if not name.startswith("dense")]
    adam = torch.optim.Adam(weights, stage.rates.convs, (stage.beta1, stage.beta2), stage.eps, fused=True)
    m, v, taken = torch.zeros_like(features), torch.zeros_like(features), iter(range(stage.steps * 100))
    has_bf16 = "avx512bf16" in kernels.available()

    def networks(masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16):
            flux = torch.sigmoid(generator.logits(features).float())
            return flux, F.softplus(-critic(2 * flux - 1, masks).float())

    @torch.no_grad()
    def move_features(gradient: torch.Tensor, rate: torch.Tensor) -> None:
        m.lerp_(gradient, 1 - stage.beta1), v.lerp_(gradient**2, 1 - stage.beta2)
        gain = sum(
            w / (v.sqrt() + p * stage.eps) for p, w in zip(collapsed.poles[0], collapsed.weights[0], strict=True)
        )
        features.sub_(rate * m * gain)

    if compiled:
        networks, move_features = (torch.compile(f, fullgraph=True) for f in (networks, move_features))

    def step() -> None:
        flux, frgl = networks(critic.masks(torch.rand(1, sum(critic.spec.widths))))
        (likelihood(flux, stars) + task.recipe.mu * frgl).sum().backward()
        adam.step()
        move_features(features.grad, torch.tensor(stage.rates.dense * stage.scale(0, next(taken))))
        adam.zero_grad()
        features.grad = None

    return step


def _one_core(compiled: bool, barrier: Any) -> list[float]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    step, seconds = make_step(compiled), []
    for _ in range(3):
        step()
    for _ in range(_ROUNDS):
        barrier.wait()
        start = time.perf_counter()
        for _ in range(_STEPS):
            step()
        seconds.append(time.perf_counter() - start)
    return seconds


def milliseconds_per_step(compiled: bool) -> float:
    cores, context = torch.get_num_threads(), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(cores, context) as pool:
        seconds = torch.tensor(list(pool.map(_one_core, [compiled] * cores, [manager.Barrier(cores)] * cores)))
    return 1e3 * float(seconds.mean(dim=0).median()) / (_STEPS * cores)


if __name__ == "__main__":
    print({"eager": milliseconds_per_step(False), "compiled": milliseconds_per_step(True)})
