"""Runs the tests against C++ kernels that were built for another processor, in an emulator that has only NumPy.

As a pytest plugin, it sends each call of the kernels to the command in EMULATED_PYTHON, which runs this same file.
The tests, PyTorch and the reference stay on this machine.
"""

import dataclasses
import os
import pickle
import shlex
import subprocess
import sys
import threading
from enum import IntEnum
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import IO, Any

import numpy as np


class Remote:
    """The module, or an object that it made, by its place in the emulator's list."""

    def __init__(self, emulator: "Emulator", place: int) -> None:
        self._emulator, self._place = emulator, place

    def __getattr__(self, name: str) -> Any:
        return partial(self._emulator.call, self, name)


class _Sender(pickle.Pickler):
    """Arrays go by their place in `arrays`, so that what the kernels write into them can be copied back."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.arrays: list[np.ndarray] = []

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return pickle.dumps((value, value.flags.c_contiguous))
        return value._place if isinstance(value, Remote) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, IntEnum):
            return int, (value.value,)
        return (SimpleNamespace, (), vars(value)) if dataclasses.is_dataclass(type(value)) else NotImplemented


class Emulator:
    def __init__(self, command: str) -> None:
        self.process = subprocess.Popen(
            [*shlex.split(command), __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.lock, self.calls = threading.Lock(), 0

    def call(self, owner: Remote, name: str, *given: Any, **named: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        with self.lock:
            (sender := _Sender(self.process.stdin)).dump((owner, name, given, named))
            self.process.stdin.flush()
            answer, place, changed = pickle.load(self.process.stdout)
            self.calls += 1
        for number, array in changed.items():
            sender.arrays[number][...] = array
        if isinstance(answer, Exception):
            raise answer
        return answer if place is None else Remote(self, place)


def pytest_configure(config: Any) -> None:
    from organic_fast.backends.cpu import kernels

    config.emulator = emulator = Emulator(os.environ["EMULATED_PYTHON"])
    module = Remote(emulator, 0)
    kernels.load, kernels.available = lambda _: module, lambda: tuple(module.instruction_sets())


def pytest_terminal_summary(terminalreporter: Any, config: Any) -> None:
    machine = config.emulator.call(Remote(config.emulator, 1), "machine")
    terminalreporter.write_line(f"{config.emulator.calls:,} calls of the kernels ran on {machine}")
    config.emulator.process.communicate()


class _Receiver(pickle.Unpickler):
    def __init__(self, objects: list[Any]) -> None:
        super().__init__(sys.stdin.buffer)
        self.objects, self.arrays = objects, []

    def persistent_load(self, sent: Any) -> Any:
        if isinstance(sent, int):
            return self.objects[sent]
        array, contiguous = pickle.loads(sent)
        array = array.copy() if contiguous else np.stack([array, array], axis=-1)[..., 0]  # which the kernels refuse
        self.arrays.append((array, array.tobytes()))
        return array


def serve() -> None:
    objects = [import_module("_portable"), import_module("platform")]
    while sys.stdin.buffer.peek(1):
        owner, name, given, named = (receiver := _Receiver(objects)).load()
        try:
            answer, place = getattr(owner, name)(*given, **named), None
        except (TypeError, ValueError) as error:
            answer, place = error, None
        if type(answer).__module__ == "_portable":
            objects.append(answer)
            answer, place = None, len(objects) - 1
        changed = {number: array for number, (array, was) in enumerate(receiver.arrays) if array.tobytes() != was}
        pickle.dump((answer, place, changed), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
