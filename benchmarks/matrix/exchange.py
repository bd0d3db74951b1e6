"""An imager's side of the suite. Each runs as a script in a process of its own, so that its memory can be measured."""

import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Candidate:
    """An image that an imager offers: square, in FITS orientation, without the stars."""

    image: np.ndarray
    ps: float
    settings: Mapping[str, Any] = field(default_factory=dict)  # what tells it from the imager's other candidates
    chi2: float | None = None  # reduced, by the imager's own account


def serve(imager: Callable[..., Sequence[Candidate]]) -> None:
    """The arguments are the imager's keywords as JSON, and a file for the answer.

    Imports are not timed. Programs that the imager starts count toward its CPU time and its memory.
    """
    request, answer = sys.argv[1:]
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    candidates = imager(**json.loads(request))
    costs = {
        "seconds": time.perf_counter() - start,
        "CPU seconds": sum(os.times()[:4]) - cpu,
        "MB": max(megabytes(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024),
    }
    facts = [(float(each.ps), each.settings, each.chi2) for each in candidates]
    images = (np.asarray(each.image, np.float32) for each in candidates)
    np.savez_compressed(answer, *images, facts=json.dumps(facts), costs=json.dumps(costs))


def read_answer(path: Path) -> tuple[list[Candidate], dict[str, float]]:
    with np.load(path) as found:
        facts, costs = (json.loads(str(found[name])) for name in ("facts", "costs"))
        return [Candidate(found[f"arr_{number}"], *rest) for number, rest in enumerate(facts)], costs


def megabytes(key: str = "VmHWM") -> float:
    """This process's peak memory, or with "VmRSS" what it holds now. getrusage would include the parent's peak."""
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
