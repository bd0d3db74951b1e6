"""The best that PyTorch alone does with the paper's step.

The dense layer is collapsed, the networks are compiled and in bf16, and Adam is fused. On a CPU each core runs a
restart in a process of its own. On a GPU all restarts are the groups of one convolution, inside a CUDA graph.
"""

import copy
import itertools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import paper_task

from organic_fast.backends.collapsed import collapse
from organic_fast.engine.task import Task
from organic_fast.training.phase import mixed_precision

_STEPS, _ROUNDS = 60, 5


class Restarts:
    """`count` generators side by side in the channels of one image, so that batch norm takes each one's statistics."""

    def __init__(self, task: Task, count: int, layout: torch.memory_format = torch.channels_last) -> None:
        self.task, self.count, self.stage = task, count, task.settings.recipe.stages[0]
        generator, device, stage = task.settings.prior.generator, task.job.device, self.stage
        self.spec, self.likelihood = generator.spec, task.runner.backend.likelihood.plain
        self.critic = copy.deepcopy(task.settings.prior.discriminator).to(device, memory_format=layout)
        tables = task.geometry.mix(task.settings.scene), task.geometry.loss()
        self.tables = [table.to(device, torch.float32) for table in tables]

        def tuned(values: Tensor) -> Tensor:
            return (values.to(device, memory_format=layout) if values.ndim == 4 else values.to(device)).requires_grad_()

        def for_each(weight: Tensor) -> Tensor:
            return tuned(torch.cat([weight] * count))

        def by_channel(values: Tensor) -> Tensor:
            return values.T.repeat_interleave(self.spec.widths[0], dim=1)[..., None, None].to(device)

        z, base = task.random_latents(torch.arange(count)).float(), self.spec.base
        self.features = tuned(generator.dense(z).view(count, base, base, -1).permute(0, 3, 1, 2).flatten(0, 1)[None])
        self.poles, self.shares = (by_channel(getattr(collapse(z), name)) for name in ("poles", "weights"))
        self.m, self.v = torch.zeros_like(self.features), torch.zeros_like(self.features)
        pairs = zip(generator.convs, generator.norms, strict=True)
        self.layers = [[for_each(w) for w in (conv.weight, norm.weight, norm.bias)] for conv, norm in pairs]
        self.output = for_each(generator.output.weight)
        settings = stage.rates.convs, (stage.beta1, stage.beta2), stage.eps
        weights = [*itertools.chain(*self.layers), self.output]
        self.adam = torch.optim.Adam(weights, *settings, fused=True, capturable=device.type == "cuda")
        self.rate = torch.zeros((), device=device)
        with mixed_precision(device):  # which torch.compile cannot trace
            self.bf16 = torch.is_autocast_enabled(device.type)

    def networks(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        spec, edge = self.spec, 1 - self.spec.output_kernel % 2
        with torch.autocast(masks.device.type, torch.bfloat16, enabled=self.bf16):
            x = F.leaky_relu(self.features, spec.slope)
            for kernel, scale, shift in self.layers:
                x = F.conv_transpose2d(x, kernel, None, 2, 1, groups=self.count)
                x = F.leaky_relu(F.batch_norm(x, None, None, scale, shift, True, 0, spec.norm_eps), spec.slope)
            x = F.conv2d(x, self.output, padding=spec.output_kernel // 2, groups=self.count)
            flux = torch.sigmoid(2 * x[0, :, edge:, edge:].float())
            return flux, F.softplus(-self.critic(2 * flux - 1, masks).float())

    @torch.no_grad()
    def move_features(self, gradient: Tensor) -> None:
        self.m.lerp_(gradient, 1 - self.stage.beta1), self.v.lerp_(gradient**2, 1 - self.stage.beta2)
        gain = sum(w / (self.v.sqrt() + p * self.stage.eps) for p, w in zip(self.poles, self.shares, strict=True))
        self.features.sub_(self.rate * self.m * gain)

    def stepper(self, compiled: bool) -> Callable[[], Tensor]:
        """A function that takes the next step, and gives each restart's fdata before it."""
        wrap = (lambda function: torch.compile(function, fullgraph=True)) if compiled else (lambda function: function)
        networks, move_features, device = wrap(self.networks), wrap(self.move_features), self.task.job.device

        def work() -> Tensor:
            self.adam.zero_grad()
            self.features.grad = None
            flux, frgl = networks(
                self.critic.masks(torch.rand(self.count, sum(self.critic.spec.widths), device=device))
            )
            fdata = self.likelihood(flux, *self.tables)
            (fdata + self.task.settings.recipe.mu * frgl).sum().backward()
            self.adam.step()
            move_features(self.features.grad)
            return fdata.detach()

        taken, run = itertools.count(), _graphed(work) if device.type == "cuda" else work

        def step() -> Tensor:
            self.rate.fill_(self.stage.rates.dense * self.stage.scale(0, next(taken)))
            return run()

        return step


def _graphed(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The three steps that a capture needs first are not undone, since only the time is wanted."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _one_core(compiled: bool, barrier: Any) -> list[float]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    step, seconds = Restarts(paper_task(backend="reference", device="cpu"), 1).stepper(compiled), []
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
