"""Running an imager on a case, in a process of its own, and keeping a rival's answer for later runs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from report import machine
from truths import Case

import organic_fast as of
from organic_fast.analysis.bootstrap.identity import digest
from organic_fast.files import atomic

from .exchange import Candidate, read_answer
from .picks import Pick

HERE = Path(__file__).parent
_CACHE_VERSION = 1  # part of each cached file's name
# Result files and the cache recognise a case by these values, in this order.
_STAR = "wave0 fstar dstar xstar ystar denv udstar fsec dsec xsec ysec fbkg dbkg".split()


class ImagerError(Exception):
    """An imager gave no answer."""


@dataclass(frozen=True)
class Imager:
    script: str
    picks: Mapping[str, Pick]  # for each of its rows in the results, the rule that chooses among its candidates
    options: Mapping[str, Any] = field(default_factory=dict)
    python: Path = Path(sys.executable)
    given_pixels: bool = False  # it cannot choose its own, and is told the truth's
    cache: Path | None = None


def star_values(star: of.SPARCO) -> dict[str, float]:
    return {name: getattr(star, name) for name in _STAR}


def answer(imager: Imager, case: Case) -> tuple[list[Candidate], dict[str, float]]:
    """The candidates, and what they cost in all."""
    request = {"star": star_values(case.star), **imager.options}
    if imager.given_pixels:
        request |= {"npix": len(case.truth), "ps": case.ps}
    cached = imager.cache and imager.cache / _cache_name(imager, case.data, request)
    if cached and cached.exists():
        return read_answer(cached)
    with tempfile.TemporaryDirectory() as scratch:
        path, reply = Path(scratch, "data.fits"), Path(scratch, "answer.npz")
        of.write_oifits(case.data, path)
        command = [imager.python, HERE / imager.script, json.dumps(request | {"path": str(path)}), reply]
        search = os.pathsep.join(str(HERE.parents[1] / folder) for folder in ("examples", "."))
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": search}, capture_output=True, text=True)
        if done.returncode:
            raise ImagerError((done.stderr.splitlines() or [f"exit status {done.returncode}"])[-1])
        if cached:
            with atomic(cached, overwrite=True) as partial:
                shutil.copyfile(reply, partial)
        return read_answer(reply)


def _cache_name(imager: Imager, data: of.Observations, request: Mapping[str, Any]) -> str:
    """It depends on what the rival is given and runs on, but not on our version or on the order of the points."""
    setting = json.dumps([request, machine()["cpu"], machine()["threads"]], sort_keys=True)
    columns = [column for points in (data.v2, data.cp) for column in (points.value, points.error, np.abs(points.uv))]
    identity = digest(np.frombuffer(setting.encode(), np.uint8), *(np.sort(c, None).astype("<f4") for c in columns))
    return f"{Path(imager.script).stem}_v{_CACHE_VERSION}_{identity}.npz"
