"""What every benchmark stores beside its figures, and how it prints them."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from cpuinfo import get_cpu_info

import organic_fast as of
from organic_fast.backends.cpu import kernels

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    cpu = get_cpu_info()
    return {
        "cpu": f"{cpu.get('brand_raw')} (family {cpu.get('family')})",
        "threads": torch.get_num_threads(),
        "kernels": kernels.choose("auto") if kernels.available() else None,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"organic_fast": of.__version__, "python": platform.python_version()}
        | {package: version(package) for package in ("torch", "numpy")},
    }


def store(path: Path, figures: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine(), **figures}, indent=1) + "\n")


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """As Markdown."""
    names = list(dict.fromkeys(name for row in rows for name in row))

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    lines = [names, ["---"] * len(names), *([cell(row.get(name)) for name in names] for row in rows)]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
