"""Makes Triton's interpreter a stricter and quicker stand-in for a card."""

import dataclasses

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle

from organic_fast.backends.triton.launch import Launch
from organic_fast.backends.triton.settings import TILES, Tile

NOBODY, SEVERAL = -1, -2


class _Buffer:
    """Which program has read, and which has written, each element during one launch."""

    def __init__(self, tensor):
        storage = tensor.untyped_storage()
        self.start, self.end, self.item = storage.data_ptr(), storage.data_ptr() + storage.nbytes(), tensor.itemsize
        self.reader, self.writer = np.full((2, storage.nbytes() // self.item), NOBODY, np.int32)


class _Sanitiser:
    """The interpreter runs programs one after another and checks no address, so it hides races and overruns."""

    def __init__(self):
        self.buffers = []

    def watch(self, args):
        tensors = {arg.untyped_storage().data_ptr(): arg for arg in args if isinstance(arg, torch.Tensor)}
        self.buffers = [_Buffer(tensor) for tensor in tensors.values()]

    def access(self, builder, pointers, mask, writing):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].astype(np.int64)
        if not addresses.size:
            return
        low, high = addresses.min(), addresses.max()
        buffer = next((b for b in self.buffers if b.start <= low and high < b.end), None)
        assert buffer is not None, "out of bounds"
        at, me = (addresses - buffer.start) // buffer.item, np.ravel_multi_index(builder.grid_idx, builder.grid_dim)
        reader, writer = buffer.reader[at], buffer.writer[at]
        # Without a barrier, not even the threads of one program see each other's writes.
        assert (writer == NOBODY).all(), "race: already written in this launch"
        unshared = (reader == NOBODY) | (reader == me)
        if writing:
            assert unshared.all(), "race: read by another program"
            order = np.arange(len(at))
            buffer.writer[at] = order
            assert (buffer.writer[at] == order).all(), "race: written twice by one store"
        else:
            buffer.reader[at] = np.where(unshared, me, SEVERAL)


def sanitise(patch):
    """Fail any launch that races with itself or strays outside its arguments."""
    sanitiser, launch = _Sanitiser(), Launch.__call__
    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def watched_launch(self):
        sanitiser.watch(self.args)
        launch(self)

    def watched_load(self, pointers, mask, *args):
        sanitiser.access(self, pointers, mask, writing=False)
        return load(self, pointers, mask, *args)

    def watched_store(self, pointers, value, mask, *args):
        sanitiser.access(self, pointers, mask, writing=True)
        return store(self, pointers, value, mask, *args)

    patch.setattr(Launch, "__call__", watched_launch)
    patch.setattr(InterpreterBuilder, "create_masked_load", watched_load)
    patch.setattr(InterpreterBuilder, "create_masked_store", watched_store)


def emulate_bf16(patch):
    """The interpreter holds bf16 as uint16 and computes on those integers. Convert and multiply as a card does."""
    cast, dot, binary = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot, InterpreterBuilder.binary_op

    def widen(value):
        if value.dtype != tl.bfloat16:
            return value
        return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounded_cast(self, value, to):
        if to.scalar != tl.bfloat16:
            return cast(self, widen(value), to)
        return TensorHandle(torch.tensor(value.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    def checked_binary(self, left, right, operation):
        assert tl.bfloat16 not in (left.dtype, right.dtype), "arithmetic in bf16"
        return binary(self, left, right, operation)

    patch.setattr(InterpreterBuilder, "cast_impl", rounded_cast)
    patch.setattr(InterpreterBuilder, "create_dot", lambda self, a, b, *args: dot(self, widen(a), widen(b), *args))
    patch.setattr(InterpreterBuilder, "binary_op", checked_binary)


def deepen_tiles(patch):
    """The time goes by a loop's passes, so these tiles take a small layer's whole sum in one."""
    deep = {
        "upsample": Tile(64, 64, 64),
        "downsample": Tile(64, 64, 256),
        "weight_gradient": Tile(64, 256, 64),
        "output_fwd": Tile(16, 0, 1024),
        "output_bwd": Tile(64, 32),
        "matmul": Tile(64, 64, 64),
        "samples": Tile(128),
        "spread": Tile(16, 0, 128),
    }
    for name, tile in deep.items():
        patch.setitem(TILES, name, (tile,))


def _remember_types(patch):
    """Each operation builds its result's type and shape anew, which takes longer than the arithmetic."""
    block, tensor, broadcast = tl.block_type.__init__, tl.tensor.__init__, TritonSemantic.broadcast_impl_value
    blocks, tensors = {}, {}

    def quick_block(self, element_ty, shape):
        if (key := (element_ty.name, *shape)) not in blocks:
            block(self, element_ty, shape)
            blocks[key] = vars(self).copy()
        self.__dict__ = blocks[key].copy()

    def quick_tensor(self, handle, type):
        if type.name not in tensors:
            tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        self.__dict__ = tensors[type.name] | {"handle": handle}

    def quick_broadcast(self, left, right):
        is_same = left.type.is_block() and right.type.is_block() and left.type.shape.values == right.type.shape.values
        return (left, right) if is_same else broadcast(self, left, right)

    patch.setattr(tl.block_type, "__init__", quick_block)
    patch.setattr(tl.tensor, "__init__", quick_tensor)
    patch.setattr(TritonSemantic, "broadcast_impl_value", quick_broadcast)
    find, found = interpreter._get_np_dtype, {}
    patch.setattr(interpreter, "_get_np_dtype", lambda t: found.get(t.name) or found.setdefault(t.name, find(t)))


def hasten(patch):
    """Skip the slowest chores: types, overflow checks that are never read, and patching each call."""
    _remember_types(patch)
    builder, call, patched = interpreter.interpreter_builder, InterpretedFunction.__call__, set()

    def quick_call(self, *args, **kwargs):
        if self.fn.__module__.startswith("organic_fast") or self.fn in patched:
            return self.rewrite()(*args, **kwargs)
        patched.add(self.fn)
        return call(self, *args, **kwargs)

    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
    patch.setattr(InterpretedFunction, "__call__", quick_call)
