"""Which observables USE_VIS, USE_VIS2 and USE_T3 ask for."""

from collections.abc import Collection
from typing import Any

from ...errors import InputError
from ...physics.observations import Observations
from .parameters import Parameters

_PAIRS = {"USE_VIS": ("visamp", "visphi"), "USE_T3": ("t3amp", "cp")}
_WORDS = {"NONE": (False, False), "ALL": (True, True), "AMP": (True, False), "PHI": (False, True)}


def read_use(parameters: Parameters, data: Observations) -> tuple[str, ...]:
    """The GUI says ALL for every table in a file, though amplitudes only repeat V2, and VISPHI is seldom as sound as
    closure phases. So ALL offers a table to the usual choice of observables, while AMP and PHI demand that part."""
    offered, demanded = {"v2"} if parameters.logical("USE_VIS2", True) else set(), set[str]()
    for key, names in _PAIRS.items():
        word = parameters.choice(key, tuple(_WORDS), "ALL")
        chosen = {name for name, wanted in zip(names, _WORDS[word], strict=True) if wanted}
        offered, demanded = offered | chosen, demanded if word == "ALL" else demanded | chosen
    held: dict[str, Any] = {name: points for name, points in data.held.items() if name in offered}
    if not held:
        raise InputError(f"USE_VIS, USE_VIS2 and USE_T3 select nothing: the file holds only {', '.join(data.held)}.")
    usual = Observations(**held).used
    return tuple(name for name in held if name in usual or name in demanded)


def use_cards(used: Collection[str]) -> dict[str, Any]:
    words = {parts: word for word, parts in _WORDS.items()}
    return {"USE_VIS2": "v2" in used} | {
        key: words[amplitude in used, phase in used] for key, (amplitude, phase) in _PAIRS.items()
    }
