"""A result file: JSON with a row for each cell, and beside it an .npz with the truths and the images."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from report import machine, store
from truths import Case

import organic_fast as of
from organic_fast.analysis.bootstrap.identity import digest
from organic_fast.files import atomic

from .answers import star_values
from .picks import Row

FORMAT_VERSION = 2  # rows of version 1 lack misplaced flux, CPU seconds and what the imager chose
TRUTH = "truth"


@dataclass
class Record:
    path: Path
    machine: dict[str, Any] = field(default_factory=machine)
    cases: dict[str, str] = field(default_factory=dict)  # name -> digest of the data
    rows: list[Row] = field(default_factory=list)
    images: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)  # by case, and imager or TRUTH

    @classmethod
    def read(cls, path: Path) -> "Record":
        try:
            stored = json.loads(path.read_bytes())
            version, record = stored["version"], cls(path, stored["machine"], stored["cases"], stored["rows"])
        except (KeyError, TypeError, ValueError):
            raise of.InputError(f"{path} is not a result file of the suite.") from None
        if version > FORMAT_VERSION:
            raise of.InputError(f"{path} was written by a newer release. Upgrade organic_fast.")
        if (pictures := path.with_suffix(".npz")).exists():
            with np.load(pictures) as found:
                record.images = dict(zip(map(tuple, found["names"].tolist()), found["images"], strict=True))
        return record

    @property
    def imagers(self) -> list[str]:
        return list(dict.fromkeys(row["imager"] for row in self.rows))

    def scored(self, imager: str) -> dict[str, Row]:
        """By case, without the failures."""
        return {row["case"]: row for row in self.rows if row["imager"] == imager and "failure" not in row}

    def admit(self, case: Case) -> None:
        data, star = case.data, np.array([*star_values(case.star).values(), case.ps])
        identity = digest(data.v2.value, data.cp.value, data.v2.error, data.cp.error, star, case.truth)
        if self.cases.setdefault(case.name, identity) != identity:
            raise of.InputError(f"{self.path} holds another case named {case.name!r}. Choose another --out.")
        self.images[case.name, TRUTH] = case.truth.astype(np.float32)

    def add(self, row: Row, image: np.ndarray | None) -> None:
        """The files are rewritten at once, so that an interrupted run loses only the cell that it was in."""
        self.rows = [old for old in self.rows if (old["case"], old["imager"]) != (row["case"], row["imager"])] + [row]
        if image is not None:
            self.images[row["case"], row["imager"]] = image
        with atomic(self.path.with_suffix(".npz"), overwrite=True) as partial:
            np.savez_compressed(partial, names=list(self.images), images=list(self.images.values()))
        store(self.path, {"version": FORMAT_VERSION, "cases": self.cases, "rows": self.rows})
