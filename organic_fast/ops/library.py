"""The operators `organic_fast::evaluate` and `organic_fast::pull_back`, registered with `torch.library`.

Both take a `Handle`'s key and a route of backends/likelihood.py. `size` counts the value's samples or points.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..backends.likelihood import SCALAR_ROUTES, value_shape
from .handle import Outputs, find

# `custom_op` would import the compiler at the first call, which takes seconds, and costs more in each.
_LIBRARY = torch.library.Library("organic_fast", "DEF")
_LIBRARY.define(
    "evaluate(Tensor x, Tensor? sparco, Tensor key, str route, SymInt size, bool gradient) -> (Tensor, Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_LIBRARY.define(
    "pull_back(Tensor x, Tensor? sparco, Tensor slopes, Tensor key, str route) -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
evaluate, pull_back = torch.ops.organic_fast.evaluate.default, torch.ops.organic_fast.pull_back.default


def _evaluate(x: Tensor, sparco: Tensor | None, key: Tensor, route: str, size: int, gradient: bool) -> Outputs:
    """The value and, with `gradient`, a scalar route's gradients, which spare the backward pass a second forward."""
    if not x.numel():
        return _evaluate_shapes(x, sparco, key, route, size, gradient)
    return find(key, x)(route, x, sparco, None, gradient)


def _pull_back(x: Tensor, sparco: Tensor | None, slopes: Tensor, key: Tensor, route: str) -> tuple[Tensor, Tensor]:
    """The gradients of `sum(slopes * value)`."""
    if not x.numel():
        return _pull_back_shapes(x, sparco)
    if route in SCALAR_ROUTES:
        return _scaled(slopes, *find(key, x)(route, x, sparco, None, True)[1:])
    return find(key, x)(route, x, sparco, slopes, True)[1:]


def _scaled(slopes: Tensor, of_x: Tensor, of_sparco: Tensor) -> tuple[Tensor, Tensor]:
    of_x = of_x * (slopes[..., None, None] if slopes.ndim else slopes)
    return of_x, of_sparco if of_sparco.shape == (0,) else of_sparco * slopes[..., None]


def _evaluate_shapes(x: Tensor, sparco: Tensor | None, key: Tensor, route: str, size: int, gradient: bool) -> Outputs:
    of_x, of_sparco = _pull_back_shapes(x, sparco) if gradient else (x.new_empty(0), x.new_empty(0))
    return x.new_empty(x.shape[:-2] + value_shape(route, size)), of_x, of_sparco


def _pull_back_shapes(x: Tensor, sparco: Tensor | None, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(0) if sparco is None else sparco.new_empty(sparco.shape)


def _batched(operator: Callable[..., tuple[Tensor, ...]], tensors: int) -> Callable[..., Any]:
    """vmap's rule: the mapped axis leads the batch shape of the first `tensors` arguments."""

    def rule(info: Any, axes: tuple[int | None, ...], *args: Any) -> Any:
        leading = [
            x if x is None else x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(args[:tensors], axes, strict=False)
        ]
        outputs = operator(*leading, *args[tensors:])
        return outputs, tuple(None if output.shape == (0,) else 0 for output in outputs)

    return rule


class _PullBack(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Any:
        return pull_back(*args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is kept, since `backward` only refuses."""

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        raise NotImplementedError(
            "These operators have first derivatives only. organic_fast.physics.likelihood.PlainLikelihood has all."
        )


class _Evaluate(torch.autograd.Function):
    """`torch.func.grad` cannot use the formula registered with an operator, so eager calls take it from here."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Any:
        return evaluate(*args)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Outputs) -> None:
        x, sparco, key, ctx.route, _, ctx.has_gradient = inputs
        ctx.save_for_backward(x, sparco, key, *output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor | None, *_: Any) -> Any:
        if slopes is None:
            return (None,) * 6
        x, sparco, key, of_x, of_sparco = ctx.saved_tensors
        # While a graph of the gradient is recorded, the kept one would pass for a constant, of zero curvature.
        if ctx.has_gradient and not torch.is_grad_enabled():
            of_x, of_sparco = _scaled(slopes, of_x, of_sparco)
        else:
            of_x, of_sparco = _PullBack.apply(x, sparco, slopes, key, ctx.route)
        return of_x, None if sparco is None else of_sparco, None, None, None, None


# `apply` asks for this at every call, and working it out takes longer than the rest of `apply`.
_Evaluate.forward.__signature__ = inspect.signature(_Evaluate.forward)  # type: ignore[attr-defined]

for _operator, _run, _shapes, _formula, _tensors in (
    (evaluate, _evaluate, _evaluate_shapes, _Evaluate, 2),
    (pull_back, _pull_back, _pull_back_shapes, _PullBack, 3),
):
    _LIBRARY.impl(_operator, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(_operator, _shapes, lib=_LIBRARY)
    torch.library.register_vmap(_operator, _batched(_operator, _tensors), lib=_LIBRARY)
    torch.library.register_autograd(_operator, _formula.backward, setup_context=_formula.setup_context, lib=_LIBRARY)


def call(route: str, x: Tensor, sparco: Tensor | None, key: Tensor, size: int = 0) -> Tensor:
    """The route's value, differentiably. `x` and `sparco` share their batch shape and device."""
    wanted = torch.is_grad_enabled() and (x.requires_grad or (sparco is not None and sparco.requires_grad))
    operator = evaluate if torch.compiler.is_compiling() else _Evaluate.apply
    return operator(x, sparco, key, route, size, wanted and route in SCALAR_ROUTES)[0]
