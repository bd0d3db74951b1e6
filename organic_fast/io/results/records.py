"""Dataclasses as JSON under the names of their fields, with each array in an extension of its own.

A new field is stored without any change here. It needs a default, which files written before it then give it.
"""

from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from astropy.io import fits

from ...physics.catalogue import build_scene, describe_scene
from ...physics.scene import Scene
from .tables import native, table_hdu

_ARRAY = "in extension"


def pack(value: Any, hdus: list[Any], elsewhere: Collection[str] = (), path: str = "") -> Any:
    """`value` for JSON. Arrays are added to `hdus`. Fields whose path is in `elsewhere`, as "fit.model", stay out."""
    if isinstance(value, Scene):
        return describe_scene(value)
    if isinstance(value, np.ndarray):
        hdus.append(table_hdu(f"ARRAY{len(hdus)}", {"value": value.ravel()}))
        return {_ARRAY: hdus[-1].name, "shape": value.shape}
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        kept = (key for key in value if path + key not in elsewhere)
        return {key: pack(value[key], hdus, elsewhere, f"{path}{key}.") for key in kept}
    return [pack(item, hdus, elsewhere, path) for item in value] if isinstance(value, tuple | list) else value


def unpack(kind: Any, stored: Any, hdus: fits.HDUList, elsewhere: Mapping[str, Any], path: str = "") -> Any:
    """The reverse of `pack`, for a value annotated as `kind`. `elsewhere` holds the fields that were left out."""
    if get_origin(kind) is UnionType:
        kind = next(option for option in get_args(kind) if option is not NoneType)
    if isinstance(stored, tuple):
        return tuple(unpack((*get_args(kind), Any)[0], item, hdus, elsewhere, path) for item in stored)
    if not isinstance(stored, Mapping):
        return stored
    if kind is Scene:
        return build_scene(stored)
    if _ARRAY in stored:
        return native(hdus[stored[_ARRAY]].data["value"]).reshape(stored["shape"])
    hints = get_type_hints(kind) if is_dataclass(kind) else dict.fromkeys(stored, (Any, *get_args(kind))[-1])
    values = {key: unpack(hints[key], item, hdus, elsewhere, f"{path}{key}.") for key, item in stored.items()}
    values |= {key: elsewhere[path + key] for key in hints if path + key in elsewhere}
    return kind(**values) if isinstance(kind, type) and is_dataclass(kind) else values
