"""Stand-ins for a card: CUDA graphs that are lists of launches, and a device that counts what is asked of it."""

import traceback
from collections import Counter
from contextlib import nullcontext

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from organic_fast.analysis.bootstrap import draws
from organic_fast.backends import choice
from organic_fast.backends import triton as package
from organic_fast.backends.interface import Batch
from organic_fast.backends.triton import launch, stock
from organic_fast.engine import task
from organic_fast.engine.auto import problem

CARD = torch.device("meta")
WAITS = "uploads", "downloads"


def transfers(counts):
    return counts.get("uploads", 0), counts.get("downloads", 0)


def pretend_graphs(patch, while_capturing=lambda: None, replayed=None):
    """A capture records launches without running them, and a replay runs the record. Returns the list of graphs."""
    graphs, recording, execute = [], [], launch.Launch.__call__

    class Graph(list):
        def capture_begin(self, pool, capture_error_mode):
            graphs.append(self), recording.append(self)
            while_capturing()
            assert len(recording) == 1, "torch allows one capture at a time"

        def capture_end(self):
            recording.pop()

        def replay(self):
            for each in self:
                execute(each)

    Graph.replay = replayed or Graph.replay
    patch.setattr(launch.Launch, "__call__", lambda each: recording[0].append(each) if recording else execute(each))
    patch.setattr(launch, "on_card", lambda _: True)
    for name, stand_in in {"CUDAGraph": Graph, "stream": nullcontext, "Stream": lambda _: None}.items():
        patch.setattr(torch.cuda, name, stand_in)
    return graphs


def _on_card(tree):
    return any(isinstance(x, torch.Tensor) and x.is_meta and x.numel() for x in tree_leaves(tree))


class _PythonNumbers(TorchFunctionMode):
    """Numbers and lists that become tensors on the meta device pass no operator, though a card would be sent them."""

    def __init__(self, count):
        super().__init__()
        self.count = count

    def __torch_function__(self, function, types, args=(), options=None):
        result = function(*args, **options or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            if isinstance(args[function is torch.Tensor.new_tensor], int | float | list | tuple) and _on_card(result):
                self.count("uploads")
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            for index in args[1] if isinstance(args[1], tuple) else args[1:2]:
                if hasattr(index, "__len__") and getattr(index, "ndim", 1) and not getattr(index, "is_meta", False):
                    self.count("uploads")
        return result


class Traffic(TorchDispatchMode):
    """Tensors on the meta device stand for those on a card with 64 GB free, where the Triton backend can run.

    No kernel runs, and all that is read back is 1. `during(work)` gives the counts of launches, graphs' replays,
    PyTorch's own allocating operations, uploads and downloads. `places` then says which lines made the host wait.
    """

    def __init__(self, patch):
        super().__init__()
        self.counts, self.places = Counter(), Counter()
        patch.setattr(launch.Launch, "__call__", lambda _: self.count("launches"))
        self.graphs = pretend_graphs(patch, replayed=lambda _: self.count("replays"))
        for module in (package, choice):
            patch.setattr(module, "unavailable", lambda _: None)
        for module in (task, problem):
            patch.setattr(module, "choose_device", lambda _, backend: torch.device("cpu") if backend == "cpu" else CARD)
        for module in (stock, draws):
            patch.setattr(module, "free_bytes", lambda _: 2**36)
        values = Batch.values  # which have to describe possible stars
        patch.setattr(Batch, "values", lambda batch: 0 * values(batch) + batch._owner.job.scene.vector())

    def count(self, kind):
        self.counts[kind] += 1
        if kind in WAITS:
            lines = (f"{frame.f_globals['__name__']}:{line}" for frame, line in traceback.walk_stack(None))
            self.places[kind, next((line for line in lines if line.startswith("organic_fast")), "the test")] += 1

    def during(self, work):
        self.counts.clear(), self.places.clear()
        with self, _PythonNumbers(self.count):
            work()
        return dict(self.counts)

    def __torch_dispatch__(self, function, types, args=(), options=None):
        aten, options = torch.ops.aten, options or {}
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.count("downloads")
            return 1
        if function in (aten.copy_.default, aten._to_copy.default):
            source = args[-1] if function is aten._to_copy.default else args[1]
            target = options.get("device", args[0].device)
            if source.numel() and source.is_meta != (target == CARD):
                self.count("downloads" if source.is_meta else "uploads")
            if source.is_meta and target != CARD:
                ones = torch.ones(source.shape, dtype=options.get("dtype") or source.dtype)
                return ones if function is aten._to_copy.default else args[0].copy_(ones)
        result = function(*args, **options)
        if not any(returned.alias_info for returned in function._schema.returns) and _on_card(result):
            self.count("allocations")
        return result
