"""What a bootstrap is of, so that a folder's draws are never mixed with other data, settings or results.

The keys here are stored in users' folders. A new one must be None for a bootstrap that does without it.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ...backends.interface import Rates, Stage
from ...engine.recipes import Recipe, Search
from ...engine.result import GIVEN, Reconstruction
from ...engine.settings import AUTO, FOUND, Settings
from ...physics.catalogue import describe
from ...physics.frame import Picture
from ...physics.measurements import ABSOLUTE
from ...physics.observations import Observations
from ...physics.scene import Scene
from ...physics.sparco import PARAMETERS

Identity = dict[str, Any]


def digest(*arrays: np.ndarray) -> str:
    """Of the numbers alone, whatever their layout and byte order."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array, array.dtype.newbyteorder("=")).data)
    return hashed.hexdigest()[:16]


def identity_of(settings: Settings, resample: str) -> Identity:
    """All that decides the draws, beyond rounding."""
    common = settings.data.column("common")
    return {
        "smearing": settings.smearing,
        **data_identity(settings.data, settings.smearing),
        **_scene_identity(settings.scene),
        "prior": settings.prior_name,
        "prior.digest": settings.prior_digest,
        "ps": settings.ps,
        **recipe_identity(settings.recipe),
        "fourier": settings.fourier,
        "use_low_cp_approx": settings.use_low_cp_approx,
        "fit": sorted(settings.fit),
        "seed": settings.seed,
        "latents": None if settings.latents is None else digest(settings.latents.numpy()),
        "resample": resample,
        "star": AUTO if settings.find_star else None,
        "noise": AUTO if settings.learn_noise else None,
        "npix": settings.npix,
        "data.common": digest(common) if settings.recipe.is_auto and common.any() else None,
        "vary": settings.vary and settings.vary.along,
        "planes": settings.vary
        and digest(settings.vary.axes.wavelengths, settings.vary.axes.breaks, *settings.vary.lines),
        **{name: _picture_identity(getattr(settings, name)) for name in ("start", "support")},
    }


def _picture_identity(picture: Picture | None) -> str | None:
    return None if picture is None else digest(picture.pixels, np.array(picture.ps))


def result_identity(result: Reconstruction) -> Identity:
    """The part of an identity that a finished result still shows."""
    made, scene = result.settings, _scene_identity(result.fit.scene)
    shown = {
        "recipe.name": made.recipe,
        "smearing": made.smearing,
        **data_identity(result.data, made.smearing),
        "prior": made.prior,
        "prior.digest": made.prior_digest,
        **{name: getattr(made, name) for name in ("fourier", "use_low_cp_approx", "seed")},
    }
    if result.ensemble:  # which may have found a star and further components
        found = FOUND if result.choices["star"].reason != GIVEN else ()
        return shown | {key: scene[key] for key in PARAMETERS if key not in (*made.fit, *found)}
    shown |= {f"recipe.{name}": getattr(made, name) for name in ("nrestart", "mu")} | {"fit": sorted(made.fit)}
    return shown | {key: value for key, value in scene.items() if key not in made.fit}


def data_identity(data: Observations, smearing: bool) -> Identity:
    columns = (getattr(points, name) for points in data.used.values() for name in ("value", "error", "uv", "wave"))
    relative = (data.column("order") != ABSOLUTE).any() or data.column("correlated").any()
    return {
        "data.points": {name: len(points) for name, points in data.used.items()},
        "data.digest": digest(*columns, data.blocks),
        "data.bandwidths": digest(data.column("band")) if smearing else None,
        "data.references": digest(*map(data.column, ("order", "correlated", "instrument"))) if relative else None,
    }


def _scene_identity(scene: Scene) -> Identity:
    """What each component is, and then every value under the name by which it is fitted."""
    kinds = []
    for component in scene.components:
        whole = describe(component)
        fixed = whole | {f"spectrum.{key}": value for key, value in whole.pop("spectrum").items()}
        values = {"spectrum", *component.kinds(), *(f"spectrum.{key}" for key in component.spectrum.kinds())}
        kinds.append({key: value for key, value in fixed.items() if key not in values})
    return {"components": kinds or None, **scene.named}


def recipe_identity(recipe: Recipe) -> Identity:
    """`as_published` only sets defaults, which have keys of their own."""
    return {f"recipe.{name}": value for name, value in asdict(recipe).items() if name != "as_published"}


def stored_stage(stored: Mapping[str, Any]) -> Stage:
    return Stage(**{**stored, "rates": Rates(**stored["rates"])})


def stored_recipe(identity: Identity) -> Recipe:
    """Any fields that recipes and stages have gained since it was stored take their defaults."""
    given = {key.removeprefix("recipe."): value for key, value in identity.items() if key.startswith("recipe.")}
    given["stages"] = tuple(map(stored_stage, given["stages"]))
    if search := given["search"]:
        given["search"] = Search(**search | {"stage": stored_stage(search["stage"])})
    return Recipe(**given)


def first_difference(ours: Identity, theirs: Identity) -> str | None:
    """The first of our keys whose value differs in `theirs`, once both have been through JSON."""
    ours, theirs = json.loads(json.dumps([ours, theirs]))
    return next((key for key in ours if ours[key] != theirs.get(key)), None)
