"""The generator for a batch of runs: its layers, and the order of their launches."""

from typing import cast

import torch
from torch import Tensor

from ..interface import Job
from .adam import Adam, StepKind
from .convs import Convolution
from .dense import Dense
from .launch import Launch, Memory
from .norms import Layer, NormedLayer
from .output import Output


class FusedGenerator:
    """Writes (runs, n, n) `flux`, with convolutions whose operands are of `dtype`."""

    def __init__(self, memory: Memory, adam: Adam, job: Job, flux: Tensor, dtype: torch.dtype) -> None:
        network, spec, size = job.prior.generator, job.prior.generator.spec, len(flux)
        slope = float(spec.slope)
        below = Layer(memory, (size, spec.base, spec.base, spec.widths[0]), dtype, torch.float32)
        self.dense = Dense(memory, adam, network.dense, below, job.chained)
        self.convs: list[Convolution] = []
        for conv, norm, width in zip(network.convs, network.norms, spec.widths[1:], strict=True):
            shape = size, 2 * below.side, 2 * below.side, width
            above = NormedLayer(memory, adam, norm, shape, dtype)
            self.convs.append(Convolution(memory, adam, cast(Tensor, conv.weight), below, above, slope))
            below = above
        self.output = Output(memory, adam, network.output.weight, self.convs[-1].above, flux, slope)

    def reset(self) -> None:
        """Go back to the prior's weights."""
        self.dense.reset()
        for conv in self.convs:
            conv.weights.reset()
            conv.above.reset()
        self.output.weights.reset()

    def forward(self, norm: str) -> list[Launch]:
        return [*(launch for conv in self.convs for launch in conv.forward(norm)), self.output.forward()]

    def backward(self, kind: StepKind, data_grad: Tensor, critic_grad: Tensor | None) -> list[Launch]:
        """Update the groups in `kind`, each after the last launch that reads its old values."""
        launches = self.output.backward(kind, data_grad, critic_grad)
        moves_features = bool(kind.groups & {"latent", "dense", "features"})
        for conv in reversed(self.convs):
            if moves_features or (conv is not self.convs[0] and kind.groups & {"convs", "norms"}):
                launches += conv.backward_data(kind)
            if "convs" in kind.groups:
                launches.append(conv.update(kind))
        return launches + (self.dense.update(kind) if moves_features else [])
