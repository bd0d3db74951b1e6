"""The features, `z W + offset`, and the three ways to move them."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from ..collapsed import POLES, collapse
from .adam import Adam, StepKind, advance_moments
from .launch import Launch, Memory, cdiv, run
from .linear import matmul, sum_parts
from .norms import Layer
from .schedule import EPS, RATE
from .settings import BATCH_ROWS, LATENT_PARTS, tile

_MIN_DEPTH = 256  # features; a shorter piece of the latent gradient's sum is not worth a program


@triton.jit
def collapsed_adam_bwd(
    grad_ptr: tl.tensor, product_ptr: tl.tensor, offset_ptr: tl.tensor, operand_ptr: tl.tensor,
    poles_ptr: tl.tensor, weights_ptr: tl.tensor, sums_ptr: tl.tensor,
    m_ptr: tl.tensor, v_ptr: tl.tensor, peak_ptr: tl.tensor, now_ptr: tl.tensor,
    SLOT: tl.constexpr, FEATURES: tl.constexpr, TERMS: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the reference's `_update` for the dense layer, as its effect on `z W`: see `collapsed`."""
    run = tl.program_id(1).to(tl.int64)
    feature = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    at, inside = run * FEATURES + feature, feature < FEATURES
    product = tl.load(product_ptr + at, inside, 0.0)
    m, root = advance_moments(tl.load(grad_ptr + at, inside, 0.0), at, inside, m_ptr, v_ptr, peak_ptr, now_ptr)
    rate, eps = tl.load(now_ptr + SLOT), tl.load(now_ptr + EPS)
    change = tl.full((BLOCK_M,), 0, tl.float32)
    for k in tl.static_range(TERMS):
        term = rate * (m / (root + eps * tl.load(poles_ptr + run * TERMS + k)))
        change += term * tl.load(weights_ptr + run * TERMS + k)
        if sums_ptr is not None:
            sum_ptr = sums_ptr + (run * TERMS + k) * FEATURES + feature
            tl.store(sum_ptr, tl.load(sum_ptr, inside, 0.0) + term, inside)
    product -= change
    tl.store(product_ptr + at, product, inside)
    features = product + tl.load(offset_ptr + at, inside, 0.0)
    tl.store(operand_ptr + at, features.to(operand_ptr.dtype.element_ty), inside)


class Dense:
    """Keeps `layer.y` equal to the features between steps. Only a chain that tunes W has a copy of it for each run."""

    def __init__(self, memory: Memory, adam: Adam, dense: nn.Linear, layer: Layer, chained: bool) -> None:
        weight = dense.weight
        (features, latent), size = weight.shape, layer.size
        self.adam, self.device = adam, memory.device
        self.operand, self.grad = layer.y.view(size, features), layer.grad.view(size, features)
        self.initial = memory.constant(weight.T)
        self.bias = memory.constant(torch.zeros(features) if dense.bias is None else dense.bias)
        self.z = adam.track("latent", memory.empty(size, latent))
        self.product = adam.track("dense", memory.empty(size, features))  # z W, except during a latent stage
        self.offset = adam.track("features", memory.empty(size, features))
        self.collapsed = False  # whether `poles`, `weights` and `mix` are those of the present z
        self.poles, self.weights = memory.empty(size, POLES), memory.empty(size, POLES)
        self.mix = memory.empty(size, latent, POLES)
        own = chained and adam.tunes("dense")
        self.matrix = memory.empty(size, latent, features) if own else self.initial
        self.sums = memory.empty(size, POLES, features) if own else None
        if adam.tunes("latent"):
            most = min(LATENT_PARTS, cdiv(features, _MIN_DEPTH))
            parts = max(count for count in range(1, most + 1) if features // 16 % count == 0)
            self.pieces = memory.constant(weight).view(parts, -1, latent)
            self.z_parts, self.z_grad = memory.empty(size, parts, latent), memory.empty(size, latent)

    def reset(self) -> None:
        self.offset.copy_(self.bias)
        self.collapsed = False
        if self.sums is not None:
            self.matrix.copy_(self.initial)

    def begin(self, latents: Tensor) -> None:
        """Take new latent vectors, after folding into W what the last ones did to it."""
        if self.sums is not None:
            if self.collapsed:
                run([matmul(self.mix, self.sums, self.matrix, plus=self.matrix)], self.device)
            self.sums.zero_()
        elif self.collapsed:
            raise ValueError("Only a chained job can restart after tuning the dense layer.")
        self.z.copy_(latents)
        self.refresh()

    def refresh(self) -> None:
        """Catch up with a change of z."""
        self.collapsed = False
        run([self._multiply(self.product), self._multiply(self.operand, self.offset)], self.device)

    def collapse(self) -> None:
        """Get ready to tune W."""
        if not self.collapsed:
            terms = collapse(self.z)
            self.poles.copy_(terms.poles)
            self.weights.copy_(terms.weights)
            self.mix.copy_(-terms.mix)
            self.collapsed = True

    def _multiply(self, out: Tensor, plus: Tensor | None = None) -> Launch:
        if self.sums is None:
            return matmul(self.z, self.matrix, out, plus, BATCH_ROWS)
        return matmul(self.z[:, None], self.matrix, out[:, None], plus)

    def update(self, kind: StepKind) -> list[Launch]:
        size, features = self.grad.shape
        if "latent" in kind.groups:
            grad = self.grad.view(size, len(self.pieces), -1).transpose(0, 1)
            return [
                matmul(grad, self.pieces, self.z_parts.transpose(0, 1), block_rows=BATCH_ROWS),
                sum_parts(self.z_parts, self.z_grad),
                self.adam.update(kind, "latent", self.z, self.z_grad),
                self._multiply(self.operand, self.offset),
            ]
        if "features" in kind.groups:
            return [self.adam.update(kind, "features", self.offset, self.grad, self.operand, self.product)]
        t = tile("elementwise")
        return [
            Launch(
                collapsed_adam_bwd, (cdiv(features, t.m), size), self.grad, self.product, self.offset, self.operand,
                self.poles, self.weights, self.sums, *self.adam.state(self.product, kind),
                SLOT=RATE["dense"], FEATURES=features, TERMS=POLES, **t.options,
            )
        ]  # fmt: skip
