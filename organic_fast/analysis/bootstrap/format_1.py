"""Bringing the plan of a bootstrap folder of format 1 up to date, in memory. The file stays as it is."""

import re
from typing import Any

import numpy as np
import torch

from ...engine.combine import half_turn_is_free, origin_is_free
from ...engine.result import Reconstruction
from ...engine.scoring import chi2_terms, observables, plain_likelihood
from ...physics.sparco import H_BAND
from ..resampling import resample
from .draws import Draws
from .identity import Identity, digest

# What a call meant by leaving an option out, or by not having it.
_DEFAULTS = {"recipe": "fast", "prior": "disc", "smearing": False, "wave0": float(H_BAND)}


def upgraded(header: dict[str, Any], latents: np.ndarray) -> dict[str, Any]:
    identity = {key.replace("recipe's ", "recipe."): value for key, value in header["identity"].items()}
    n_v2, n_cp, data = re.findall(r"(\d+) V2 and (\d+) closure phases \((\w+)\)", identity.pop("data set"))[0]
    points = {name: int(count) for name, count in (("v2", n_v2), ("cp", n_cp)) if int(count)}
    prior, _, weights = identity["prior"].removesuffix(")").rpartition(" (")
    identity |= {"data.points": points, "data.digest": data, "prior": prior, "prior.digest": weights, "smearing": False}
    search = identity["recipe.search"]
    for stage in (*header["stages"], *identity["recipe.stages"], *([search["stage"]] if search else [])):
        del stage["fit"]
    if search:
        search["trial_steps"] = search.pop("heat")

    closed = ""
    if identity["fit"]:
        closed = "release 0.2.0 fitted the stars in another way, so new draws would not repeat its restarts"
    elif identity["latents"] not in (None, digest(latents)):
        closed = "release 0.2.0 stored its latents in the wrong order"
    return header | {"identity": identity, "defaults": _DEFAULTS | {"use": list(points)}, "closed": closed}


def drawn_from(draws: Draws, result: Reconstruction, identity: Identity) -> bool:
    """Whether the result's data give a draw the chi2 that was stored with it.

    Format 1 hashed the data's bytes as they lay in memory, so its digest cannot vouch for big-endian columns.
    """
    data, likelihood, row = result.data, plain_likelihood(result.geometry), int(np.isfinite(draws.fdata).argmax())
    scene = result.fit.scene.at(draws.values[row])
    terms = chi2_terms(likelihood, observables(likelihood, draws.cube[row], result.geometry.mix(scene)))
    weights = resample(data, identity["seed"], int(draws.number[row]), identity["resample"]).to(torch.float64)
    # An image that was aligned, or is the median of a chain, is not quite the one that was scored.
    altered = identity["recipe.chained"] or origin_is_free(data, scene) or half_turn_is_free(data, scene)
    ratio = np.average(terms, weights=weights.numpy()) / draws.fdata[row]
    return bool(abs(np.log(ratio)) < (0.5 if altered else 1e-3))
