"""Choosing among the builds of the C++ kernels, one for each instruction set."""

import os
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ...errors import check_choice

INSTRUCTION_SETS = ("avx512bf16", "avx512", "avx2", "portable")  # fastest first; all but the first compute in fp32
NOT_BUILT = "its C++ kernels were not built, or will not load (install a C++17 compiler, then reinstall organic_fast)"


@cache
def available() -> tuple[str, ...]:
    """The builds that load and that this processor can run, fastest first."""
    return tuple(filter(_loads, load("portable").instruction_sets())) if _loads("portable") else ()


def _loads(name: str) -> bool:
    """A build can exist and still fail, as when it was made on a machine with a newer C++ library."""
    try:
        return bool(find_spec(f"{__package__}._{name}") and load(name))
    except ImportError as error:
        warnings.warn(f"The {name} C++ kernels will not load, so slower code runs instead: {error}", stacklevel=2)
        return False


def choose(precision: str) -> str:
    """The fastest build for `precision`. ORGANIC_FAST_ISA names the most advanced one that may be used."""
    ceiling = os.environ.get("ORGANIC_FAST_ISA", INSTRUCTION_SETS[0])
    check_choice("ORGANIC_FAST_ISA", ceiling, INSTRUCTION_SETS)
    allowed = INSTRUCTION_SETS[max(INSTRUCTION_SETS.index(ceiling), precision != "auto") :]
    return next(name for name in available() if name in allowed)


def load(name: str) -> ModuleType:
    return import_module(f"{__package__}._{name}")
