"""The fused likelihood on given images or visibilities. Importing this imports Triton."""

from functools import partial

import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ..likelihood import BOTH_GRADIENTS, SCALAR_ROUTES, VALUE, Evaluation, Evaluator, Tables, in_pieces
from .launch import Launch, Memory, run, using
from .layout import Layout
from .likelihood import FusedLikelihood
from .settings import LIKELIHOOD_BYTES
from .stock import Stock

_IMAGE_ROUTES = ("fdata", "visibilities")


class Routes:
    """A `FusedLikelihood`, with the launches of each route planned once."""

    def __init__(self, layout: Layout, rows: int, size: int, memory: Memory) -> None:
        with torch.inference_mode(False):  # or later calls outside that mode could not write to the buffers
            self.fused = FusedLikelihood(layout, size, rows, memory)
        self._planned: dict[tuple[str, int], tuple[list[Launch], list[Launch]]] = {}

    def _plan(self, route: str, wanted: int) -> tuple[list[Launch], list[Launch]]:
        """Forward, then backward."""
        fused, forward, backward = self.fused, [], []
        if route != "visibilities":
            forward = fused.to_loss() if route in SCALAR_ROUTES else fused.to_observables()
            backward = fused.back_to_visibilities()
        if route in _IMAGE_ROUTES:
            forward = fused.to_visibilities() + forward
            backward += [fused.back_through_mix(wanted == BOTH_GRADIENTS), *fused.back_to_flux()]
        return forward, backward

    @torch.no_grad()
    def __call__(self, route: str, wanted: int, x: Tensor, tables: Tables, slopes: Tensor | None) -> Evaluation:
        if (route, wanted) not in self._planned:
            self._planned[route, wanted] = self._plan(route, wanted)
        (forward, backward), fused, from_image = self._planned[route, wanted], self.fused, route in _IMAGE_ROUTES
        (fused.flux if from_image else fused.visibilities).copy_(x)
        if from_image:
            fused.mix.copy_(tables.mix)
        if route in SCALAR_ROUTES:
            fused.loss.copy_(tables.loss)
        run(forward, x.device)
        if wanted:
            if slopes is not None and from_image:
                fused.visibility_grad.copy_(slopes)
            elif slopes is not None:
                torch.mul(slopes, fused.rises, out=fused.slopes)
            run(backward, x.device)
        return Evaluation(
            (fused.fdata if route in SCALAR_ROUTES else getattr(fused, route)).clone(),
            (fused.flux_grad if from_image else fused.visibility_grad).clone() if wanted else x.new_empty(0),
            fused.mix_grad.clone() if from_image and wanted == BOTH_GRADIENTS else x.new_empty(0),
        )


class TritonEvaluator(Evaluator):
    """A call allocates only its results, and never makes the host wait for the card."""

    name = "triton"

    def __init__(self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool) -> None:
        super().__init__(geometry, device, dtype, mirrored)
        self.layout = Layout(geometry, device, mirrored)
        # Buffers come back before the card is done with them, so only later work on the same stream may have them.
        self._stocks: dict[tuple[object, int], Stock[Routes]] = {}

    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        device, rows = self.layout.device, tables.loss.shape[1]
        build = partial(Routes, self.layout, rows)
        with using(device):
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                # The caller's own CUDA graph will go on using these buffers, so they must be its own.
                return build(len(x), Memory(device))(route, wanted, x, tables, slopes)
        key = torch.cuda.current_stream(device) if device.type == "cuda" else None, rows
        stock = self._stocks.get(key) or self._stocks.setdefault(key, Stock(build, device))

        def piece(x: Tensor, mix: Tensor, loss: Tensor, slopes: Tensor | None) -> Evaluation:
            buffers = stock.take(len(x))
            found = buffers.for_batch(len(x))(route, wanted, x, Tables(mix, loss), slopes)
            stock.give_back(buffers)
            return found

        most = min(stock.capacity, LIKELIHOOD_BYTES // stock.run_bytes)
        return Evaluation(*in_pieces(piece, most, x, *tables, slopes))
