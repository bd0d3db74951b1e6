"""A stand-in for a card that really computes, for work whose course depends on its numbers.

Its tensors are CPU tensors in disguise. As on a card, they cannot meet the host's or become arrays, and a graph replays
the operations that it captured on the memory that they had. The C++ likelihood answers for the Triton one.
"""

from contextlib import contextmanager
from functools import partial

import torch
from backends.triton.pretence import CARD, Traffic
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from organic_fast.backends.cpu.likelihood import CpuEvaluator
from organic_fast.backends.likelihood import VALUE
from organic_fast.backends.triton import launch
from organic_fast.backends.triton.evaluator import TritonEvaluator

aten, HOST = torch.ops.aten, torch.device("cpu")
_READ_BACK = aten._local_scalar_dense.default, aten._linalg_check_errors.default, aten.nonzero.default
_INDEXING = aten.index.Tensor, aten.index_put_.default, aten.index_put.default  # which take the host's indices


class Disguised(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=CARD)
        tensor.real_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, *_):
        raise AssertionError(f"{function} was called outside `during`")


bare = partial(tree_map_only, Disguised, lambda x: x.real_values)
disguised = partial(tree_map_only, torch.Tensor, Disguised)


@contextmanager
def unwatched():
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class ComputingTraffic(Traffic):
    """Each of `graphs` is the list of its operations and launches. `largest_download` counts numbers."""

    def __init__(self, patch):
        super().__init__(patch)
        self.capturing, card, launches, twins = None, self, TritonEvaluator.__call__, {}

        class Graph(list):
            def capture_begin(self, pool, capture_error_mode):
                card.count("captures"), card.graphs.append(self)
                card.capturing = self

            def capture_end(self):
                card.capturing = None

            def pool(self):
                return None

            def replay(self):
                card.count("replays")
                with unwatched():
                    for work, outputs in self:
                        for output, values in zip(outputs, tree_leaves(work()), strict=False):
                            output.copy_(values)

        def likelihood(self, route, x, tables, wanted=VALUE, slopes=None):
            launches(self, route, x, tables, wanted, slopes)
            with unwatched():
                if self not in twins:
                    twins[self] = CpuEvaluator(self.geometry, HOST, self.dtype, self.mirrored)
                return disguised(card.done(partial(twins[self], *bare((route, x, tables, wanted, slopes)))))

        def launched(_):
            self.count("launches") if self.capturing is None else self.capturing.append((list, ()))

        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(launch.Launch, "__call__", launched)
        patch.setattr(TritonEvaluator, "__call__", likelihood)

    def during(self, work):
        self.largest_download = 0
        return super().during(work)

    def done(self, work):
        result = work()
        if self.capturing is not None:
            self.capturing.append((work, tree_leaves(result)))
        return result

    def wait(self, kind):
        assert self.capturing is None, "a capture cannot wait for the card"
        self.count(kind)

    def __torch_dispatch__(self, function, types, args=(), options=None):
        options = options or {}
        if not types and options.get("device") != CARD:
            return function(*args, **options)
        tensors = [x for x in tree_leaves((args, options)) if isinstance(x, torch.Tensor)]
        stays = options.get("device", args[0].device if function is aten.copy_.default else CARD) == CARD
        if function in _READ_BACK or (not stays and function in (aten.copy_.default, aten._to_copy.default)):
            self.wait("downloads")
            self.largest_download = max(self.largest_download, tensors[-1].numel())
        elif any(x.numel() and not x.is_meta and (x.ndim or function is aten._to_copy.default) for x in tensors):
            assert function in (aten.copy_.default, aten._to_copy.default, *_INDEXING), f"{function} mixes devices"
            assert function not in _INDEXING or args[0].is_meta, "the host's tensor is indexed by the card's"
            self.wait("uploads")
        work = partial(function, *bare(args), **bare(options) | ({"device": HOST} if "device" in options else {}))
        if function._schema.is_mutable:
            work() if self.capturing is None else self.capturing.append((work, ()))
            return options.get("out", args[0])
        if function.is_view:
            return disguised(work())
        result = self.done(work)
        if stays and function not in _READ_BACK[:2] and self.capturing is None:
            self.count("allocations")
        return disguised(result) if stays else result
