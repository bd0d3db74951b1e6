"""The likelihood in plain PyTorch: for float64, and where there are no kernels."""

import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ...physics.likelihood import PlainLikelihood
from ...torch_state import recording
from ..likelihood import VALUE, Evaluation, Evaluator, Tables


class ReferenceEvaluator(Evaluator):
    def __init__(self, geometry: Geometry, device: torch.device, dtype: torch.dtype, mirrored: bool) -> None:
        super().__init__(geometry, device, dtype, mirrored)
        with recording():
            self.plain = PlainLikelihood(geometry, dtype).to(device)

    def __call__(
        self, route: str, x: Tensor, tables: Tables, wanted: int = VALUE, slopes: Tensor | None = None
    ) -> Evaluation:
        with recording():
            given = [part.detach().clone() for part in (x, tables.mix.expand(len(x), -1, -1), tables.loss)]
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
