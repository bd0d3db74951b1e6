"""The fused likelihood on given images or visibilities. Importing this imports Triton."""

import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ..likelihood import BOTH_GRADIENTS, SCALAR_ROUTES, VALUE, Evaluation, Evaluator, Tables
from .launch import Memory, run
from .layout import Layout
from .likelihood import FusedLikelihood
from .settings import MAX_BATCH

_MOST_BYTES = 1 << 30  # of buffers for one piece of a batch


class TritonEvaluator(Evaluator):
    """Each call has buffers of its own, from torch's cache, so threads and streams share only constants."""

    def __init__(self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool) -> None:
        super().__init__(geometry, device, dtype, mirrored)
        self.layout, counted = Layout(geometry, device), Memory(torch.device("meta"))
        FusedLikelihood(self.layout, 1, 3, counted)
        self._capacity = max(1, min(MAX_BATCH, _MOST_BYTES // counted.used))

    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        mix, loss = (table.expand(len(x), -1, -1) for table in tables)
        pieces = [slice(first, first + self._capacity) for first in range(0, len(x), self._capacity)]
        parts = [
            self._piece(route, x[p], mix[p], loss[p], wanted, None if slopes is None else slopes[p]) for p in pieces
        ]
        return Evaluation(*(torch.cat(same) if len(same) > 1 else same[0] for same in zip(*parts, strict=True)))

    def _piece(
        self, route: str, x: Tensor, mix: Tensor, loss: Tensor, wanted: int, slopes: Tensor | None
    ) -> Evaluation:
        device = self.layout.device
        fused, from_image = (
            FusedLikelihood(self.layout, len(x), loss.shape[1], Memory(device)),
            route in ("fdata", "visibilities"),
        )
        if from_image:
            fused.flux.copy_(x.detach().flip(-1) if self.mirrored else x.detach()), fused.mix.copy_(mix)
            run(fused.to_visibilities(), device)
        else:
            fused.visibilities.copy_(x.detach())
        y = fused.visibilities
        if route in SCALAR_ROUTES:
            fused.loss.copy_(loss)
            run(fused.to_loss(), device)
            y = fused.fdata
        elif route == "observables":
            run(fused.to_observables(), device)
            y = fused.observables
        if not wanted:
            return Evaluation(y, x.new_empty(0), x.new_empty(0))

        if slopes is not None and from_image:
            fused.visibility_grad.copy_(slopes.detach())
        else:
            if slopes is not None:
                torch.mul(slopes.detach(), fused.rises, out=fused.slopes)
            run(fused.back_to_visibilities(), device)
        if not from_image:
            return Evaluation(y, fused.visibility_grad, x.new_empty(0))
        run([fused.back_through_mix(wanted == BOTH_GRADIENTS), *fused.back_to_flux()], device)
        of_mix = fused.mix_grad if wanted == BOTH_GRADIENTS else x.new_empty(0)
        return Evaluation(y, fused.flux_grad.flip(-1) if self.mirrored else fused.flux_grad, of_mix)
