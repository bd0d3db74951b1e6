"""The likelihood in plain PyTorch: for float64, and where there are no kernels."""

from functools import partial

import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ...physics.likelihood import PlainLikelihood
from ...torch_state import exact_products, recording
from ..likelihood import VALUE, Evaluation, Evaluator, Tables, in_pieces

_MOST_VALUES = 1 << 24  # of the partial transforms of all the images that are worked on together


class ReferenceEvaluator(Evaluator):
    name = "reference"

    def __init__(self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool) -> None:
        super().__init__(geometry, device, dtype, mirrored)
        with recording():
            self.plain = PlainLikelihood(geometry, dtype).to(device)

    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        sums = len(self.plain.fourier.frequency) * (x.shape[-1] if self.geometry.fourier == "exact" else 1)
        most = _MOST_VALUES // (sums + x[0].numel())
        with recording(), exact_products(self.device):
            return Evaluation(*in_pieces(partial(self._piece, route, wanted), most, x, *tables, slopes))

    def _piece(
        self, route: str, wanted: int, x: Tensor, mix: Tensor, loss: Tensor, slopes: Tensor | None
    ) -> Evaluation:
        given = [part.detach().clone() for part in (x, mix.expand(len(x), -1, -1), loss)]
        leaves = [leaf.requires_grad_() for leaf in given[:wanted]]
        y = self._value(route, *given)
        found = torch.autograd.grad(y, leaves, torch.ones_like(y) if slopes is None else slopes) if wanted else ()
        gradients = (found[i].contiguous() if i < wanted else x.new_empty(0) for i in range(2))
        return Evaluation(y.detach().contiguous(), *gradients)

    def _value(self, route: str, x: Tensor, mix: Tensor, loss: Tensor) -> Tensor:
        if route in ("misfit", "observables"):
            visibilities = torch.complex(*x.unbind(-1))
        else:
            visibilities = self.plain.visibilities(x.flip(-1) if self.mirrored else x, mix)
        if route == "visibilities":
            return torch.view_as_real(visibilities)
        misfit = self.plain.misfit
        return misfit.observables(visibilities) if route == "observables" else misfit(visibilities, loss)
