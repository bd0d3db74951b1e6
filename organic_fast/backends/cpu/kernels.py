"""Choosing among the builds of the C++ kernels, one for each instruction set."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ...errors import check_choice

INSTRUCTION_SETS = ("avx512bf16", "avx512", "avx2", "portable")  # fastest first; all but the first compute in fp32
NOT_BUILT = "its C++ kernels were not built (install a C++17 compiler, then reinstall organic_fast)"


@cache
def available() -> tuple[str, ...]:
    """The builds that exist and that this processor can run, fastest first."""
    built = [name for name in INSTRUCTION_SETS if find_spec(f"{__package__}._{name}")]
    if "portable" not in built:
        return ()
    return tuple(name for name in load("portable").instruction_sets() if name in built)


def choose(precision: str) -> str:
    """The fastest build for `precision`. ORGANIC_FAST_ISA names the most advanced one that may be used."""
    ceiling = os.environ.get("ORGANIC_FAST_ISA", INSTRUCTION_SETS[0])
    check_choice("ORGANIC_FAST_ISA", ceiling, INSTRUCTION_SETS)
    allowed = INSTRUCTION_SETS[max(INSTRUCTION_SETS.index(ceiling), precision != "auto") :]
    return next(name for name in available() if name in allowed)


def load(name: str) -> ModuleType:
    return import_module(f"{__package__}._{name}")
