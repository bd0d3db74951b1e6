"""A bootstrap's folder. Every file appears whole, so a run can stop at any moment and go on later.

cube.fits ...       the reconstruction of the full data, as `Result.save` writes it
plan.safetensors    the format version, what the run is of, and where draws begin and stop
draws/              the draws, a file for each batch
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ...engine.reconstruction import Plan
from ...engine.result import Reconstruction
from ...engine.search import Starts
from ...errors import InputError
from ...files import atomic
from ...io.results.folder import CUBE
from ...io.results.reader import read_result
from . import format_1
from .draws import Draws
from .identity import (
    Identity,
    data_identity,
    digest,
    first_difference,
    recipe_identity,
    result_identity,
    stored_recipe,
    stored_stage,
)

FORMAT_VERSION = 2
PLAN_FILE = "plan.safetensors"
_KEY = "organic_fast.bootstrap"


def _packed(arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    """safetensors copies an array's memory as it lies, which would scramble a transposed or sliced one."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    """In format 1, the values were SPARCO's alone, and were named so."""
    return {"values" if name == "sparco" else name: array for name, array in load_file(path).items()}


@dataclass(frozen=True, eq=False)
class StoredPlan:
    identity: Identity
    defaults: Mapping[str, Any]  # what the options that the first call left out then meant
    ps: float | None  # both are None with the "auto" recipe, whose result holds all that draws need
    plan: Plan | None
    closed: str = ""  # why no draws can be added, as a clause


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write_plan(self, stored: StoredPlan) -> None:
        header = {"version": FORMAT_VERSION, "identity": stored.identity, "defaults": stored.defaults, "ps": stored.ps}
        arrays = {}
        if stored.plan:
            header["stages"] = [asdict(stage) for stage in stored.plan.stages]
            arrays = {"latents": stored.plan.starts.latents.numpy(), "values": stored.plan.starts.values.numpy()}
        with atomic(self.folder / PLAN_FILE, overwrite=False) as partial:
            partial.write_bytes(_packed(arrays, {_KEY: json.dumps(header)}))

    def read_plan(self) -> StoredPlan | None:
        path = self.folder / PLAN_FILE
        if not path.exists():
            return None
        try:
            with safe_open(path, "np") as file:
                header = json.loads((file.metadata() or {})[_KEY])
                if header["version"] > FORMAT_VERSION:
                    raise InputError(f"{path} was written by a newer release. Upgrade organic_fast.")
            arrays = _arrays(path)
            if is_format_1 := header["version"] == 1:
                header = format_1.upgraded(header, arrays["latents"])
            planned, identity = None, header["identity"] | recipe_identity(stored_recipe(header["identity"]))
            if identity["recipe.passes"] is None:
                starts = Starts(torch.tensor(arrays["latents"]), torch.tensor(arrays["values"]))
                planned = Plan(starts, tuple(map(stored_stage, header["stages"])))
        except (SafetensorError, LookupError) as error:
            raise InputError(f"{path} is not a bootstrap's plan, or is damaged ({error}).") from None
        stored = StoredPlan(identity, header["defaults"], header["ps"], planned, header.get("closed", ""))
        return self._with_native_digest(stored) if is_format_1 and (self.folder / CUBE).exists() else stored

    def _with_native_digest(self, stored: StoredPlan) -> StoredPlan:
        result = read_result(self.folder)
        identity = stored.identity | {"data.digest": data_identity(result.data, False)["data.digest"]}
        if identity == stored.identity or first_difference(result_identity(result), identity):
            return stored
        draws = next((draws for draws in self.read_draws() if np.isfinite(draws.fdata).any()), None)
        return replace(stored, identity=identity) if draws and format_1.drawn_from(draws, result, identity) else stored

    def check_identity(self, identity: Identity, stored: StoredPlan) -> None:
        if key := first_difference(identity, stored.identity):
            raise InputError(
                f"{self.folder} holds a bootstrap whose {key} is {stored.identity.get(key)!s:.300}, not "
                f"{identity[key]!s:.300}. Repeat its settings to resume it, or choose another folder."
            )

    def read_result(self, stored: StoredPlan) -> Reconstruction:
        """The folder's reconstruction, which a later `save` there may have replaced with another."""
        result = read_result(self.folder)
        shown: Identity = {}
        planned: Identity = {}
        if stored.plan and not result.ensemble:
            shown = {"ps": result.ps, "stages": [asdict(stored_stage(stage)) for stage in result.settings.stages]}
            planned = {"ps": stored.ps, "stages": [asdict(stage) for stage in stored.plan.stages]}
        if key := first_difference(result_identity(result) | shown, stored.identity | planned):
            raise InputError(
                f"{self.folder / CUBE} is not the reconstruction that this bootstrap's draws belong to: it differs in "
                f"{key}. Move that result away, and the same bootstrap makes its own again."
            )
        return result

    def write_draws(self, draws: Draws) -> None:
        with atomic(self.folder / "draws" / f"{draws.number[0]:07}.safetensors", overwrite=True) as partial:
            partial.write_bytes(_packed(draws.arrays(), {"digest": digest(*draws.arrays().values())}))

    def read_draws(self) -> Iterator[Draws]:
        """A file that a power cut has damaged counts as missing, so its draws are made again."""
        for path in sorted((self.folder / "draws").glob("[-0-9]*.safetensors")):
            try:
                with safe_open(path, "np") as file:
                    expected = (file.metadata() or {}).get("digest")
                draws = Draws(**_arrays(path))
            except (SafetensorError, TypeError):
                continue
            if digest(*draws.arrays().values()) == expected:
                yield draws
