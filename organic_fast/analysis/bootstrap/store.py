"""A bootstrap's folder. Every file appears whole, so a run can stop at any moment and go on later.

cube.fits ...       the reconstruction of the full data, as `Result.save` writes it
plan.safetensors    the format version, what the run is of, and where draws begin and stop
draws/              the draws, a file for each batch
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ...backends.interface import Rates, Stage
from ...engine.reconstruction import Plan
from ...engine.search import Starts
from ...errors import InputError
from ...files import atomic
from .draws import Draws

FORMAT_VERSION = 1
PLAN_FILE = "plan.safetensors"
_KEY = "organic_fast.bootstrap"


def digest(*arrays: np.ndarray) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


def _packed(arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    """safetensors copies an array's memory as it lies, which would scramble a transposed or sliced one."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)


@dataclass(frozen=True, eq=False)
class Stored:
    identity: Mapping[str, Any]  # all that determines the draws
    ps: float
    plan: Plan


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its holder ends, however it ends."""
        (self.folder / "draws").mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(f"Another process is running a bootstrap in {self.folder}.") from None
        with lock:
            yield

    def write_plan(self, stored: Stored) -> None:
        starts, stages = stored.plan.starts, [asdict(stage) for stage in stored.plan.stages]
        header = {"version": FORMAT_VERSION, "identity": stored.identity, "ps": stored.ps, "stages": stages}
        arrays = {"latents": starts.latents.numpy(), "sparco": starts.sparco.numpy()}
        with atomic(self.folder / PLAN_FILE, overwrite=False) as partial:
            partial.write_bytes(_packed(arrays, {_KEY: json.dumps(header)}))

    def read_plan(self) -> Stored | None:
        path = self.folder / PLAN_FILE
        if not path.exists():
            return None
        try:
            with safe_open(path, "np") as file:
                header = json.loads((file.metadata() or {})[_KEY])
                if header["version"] > FORMAT_VERSION:
                    raise InputError(f"{path} was written by a newer release. Upgrade organic_fast.")
                starts = Starts(*(torch.tensor(file.get_tensor(name)) for name in ("latents", "sparco")))
        except (SafetensorError, KeyError) as error:
            raise InputError(f"{path} is not a bootstrap's plan, or is damaged ({error}).") from None
        stages = (Stage(**s | {"rates": Rates(**s["rates"]), "fit": tuple(s["fit"])}) for s in header["stages"])
        return Stored(header["identity"], header["ps"], Plan(starts, tuple(stages)))

    def write_draws(self, draws: Draws) -> None:
        with atomic(self.folder / "draws" / f"{draws.number[0]:07}.safetensors", overwrite=True) as partial:
            partial.write_bytes(_packed(draws.arrays(), {"digest": digest(*draws.arrays().values())}))

    def read_draws(self) -> Iterator[Draws]:
        """A file that a power cut has damaged counts as missing, so its draws are made again."""
        for path in sorted((self.folder / "draws").glob("[0-9]*.safetensors")):
            try:
                with safe_open(path, "np") as file:
                    expected = (file.metadata() or {}).get("digest")
                draws = Draws(**load_file(path))
            except (SafetensorError, TypeError):
                continue
            if digest(*draws.arrays().values()) == expected:
                yield draws
