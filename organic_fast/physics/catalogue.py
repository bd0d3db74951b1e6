"""Components and spectra as plain descriptions, for files and the command line. Every subclass is known here."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..errors import InputError
from .components import Component
from .parameters import Parametric
from .scene import Scene
from .sparco import SPARCO
from .spectra import Spectrum


def catalogue(base: Any) -> dict[str, Any]:
    """The kinds of `Component` or of `Spectrum`, under their names in lower case."""
    found = {} if inspect.isabstract(base) or base is Component else {base.__name__.lower(): base}
    for subclass in base.__subclasses__():
        found |= catalogue(subclass)
    return found


def describe(part: Parametric) -> dict[str, Any]:
    """A component or a spectrum in values that JSON can hold."""
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    own = {key: describe(value) if isinstance(value, Parametric) else value for key, value in values.items()}
    return {"kind": type(part).__name__.lower(), **own}


def build(description: Mapping[str, Any], base: type = Component) -> Any:
    """The reverse of `describe`."""
    values, known = dict(description), catalogue(base)
    if (kind := values.pop("kind")) not in known:
        raise InputError(f"There is no {base.__name__.lower()} of the kind {kind!r}. The kinds are {', '.join(known)}.")
    if "spectrum" in values:
        values["spectrum"] = build(values["spectrum"], Spectrum)
    return known[kind](**values)


def describe_scene(scene: Scene) -> dict[str, Any]:
    return {"sparco": dict(vars(scene.star)), "components": [describe(part) for part in scene.components]}


def build_scene(description: Mapping[str, Any]) -> Scene:
    return Scene(SPARCO(**description["sparco"]), tuple(map(build, description["components"])))
