"""Stand-ins for a card: CUDA graphs that are lists of launches, and a device that counts what is asked of it."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from organic_fast.backends.triton import launch

CARD = torch.device("meta")


def pretend_graphs(patch, while_capturing=lambda: None, replayed=None):
    """A capture records launches without running them, and a replay runs the record. Returns the list of graphs."""
    graphs, recording, execute = [], [], launch.Launch.__call__

    class Graph(list):
        def replay(self):
            for each in self:
                execute(each)

    @contextmanager
    def capture(graph, **_):
        graphs.append(graph), recording.append(graph)
        while_capturing()
        assert len(recording) == 1, "torch allows one capture at a time"
        yield
        recording.pop()

    Graph.replay = replayed or Graph.replay
    patch.setattr(launch.Launch, "__call__", lambda each: recording[0].append(each) if recording else execute(each))
    patch.setattr(launch, "on_card", lambda _: True)
    for name, stand_in in {"CUDAGraph": Graph, "graph": capture, "Stream": lambda _: None}.items():
        patch.setattr(torch.cuda, name, stand_in)
    return graphs


class Traffic(TorchDispatchMode):
    """Tensors on the meta device stand for those on a card. No kernel runs, and all that is read back is 1."""

    def __init__(self, patch):
        super().__init__()
        self.counts = Counter()
        patch.setattr(launch.Launch, "__call__", lambda _: self.counts.update(["launches"]))
        self.graphs = pretend_graphs(patch, replayed=lambda _: self.counts.update(["replays"]))

    def during(self, work):
        self.counts.clear()
        with self:
            work()
        return dict(self.counts)

    def __torch_dispatch__(self, function, types, args=(), options=None):
        aten, options = torch.ops.aten, options or {}
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["downloads"] += 1
            return 1
        if function in (aten.copy_.default, aten._to_copy.default):
            source = args[-1] if function is aten._to_copy.default else args[1]
            target = options.get("device", args[0].device)
            if source.is_meta != (target == CARD):
                self.counts["downloads" if source.is_meta else "uploads"] += 1
            if source.is_meta and target != CARD:
                ones = torch.ones(source.shape, dtype=options.get("dtype") or source.dtype)
                return ones if function is aten._to_copy.default else args[0].copy_(ones)
        result = function(*args, **options)
        is_new = not any(returned.alias_info for returned in function._schema.returns)
        if is_new and any(isinstance(x, torch.Tensor) and x.is_meta and x.numel() for x in tree_leaves(result)):
            self.counts["allocations"] += 1
        return result
