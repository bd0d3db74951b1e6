"""What a user asked for, as Python that asks for it again."""

import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from ..engine.result import Call, Reconstruction
from ..engine.settings import AUTO, is_word
from ..invocation import COMMAND
from ..physics.sparco import NotGiven

_LONGEST = 64  # items that are written out


def with_call(result: Reconstruction, star: object, options: Mapping[str, Any]) -> Reconstruction:
    given = (f"{name}={_source(value)}" for name, value in options.items() if name != "progress")
    named = (text for text in given if text != "components=[]")  # which the command line always passes
    arguments = ["data", *[_source(star)] * (not is_word(star, AUTO)), *named]
    return replace(result, call=Call(", ".join(arguments), COMMAND.get()))


def _source(value: Any) -> str:
    """An image, a prior or another result cannot be written out, and becomes `...`."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= _LONGEST:
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, list | tuple) and len(value) <= _LONGEST:
        items = ", ".join(map(_source, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if is_dataclass(value) and type(value).__eq__ is not object.__eq__:  # settings compare by value; data do not
        given = ((field, getattr(value, field.name)) for field in fields(value) if field.init)
        changed = (
            f"{field.name}={_source(each)}"
            for field, each in given
            if _source(each) != _source(field.default)
            or isinstance(each, NotGiven) != isinstance(field.default, NotGiven)
        )
        return f"of.{type(value).__name__}({', '.join(changed)})"
    return "..."
