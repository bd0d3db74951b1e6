"""Compile the launches of whole recipes for a card that need not be there, and print a JSON report.

    python -m backends.triton.compile_kernels CAPABILITY CASE...

Run it from `tests`, without TRITON_INTERPRET. Triton's own launch path specialises the arguments.
"""

import io
import json
import re
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import triton
from cases import random_data, random_prior, random_runs
from triton.backends.compiler import GPUTarget

from organic_fast.backends.interface import Job, Rates, Stage
from organic_fast.backends.triton import TritonBackend
from organic_fast.backends.triton.launch import Launch
from organic_fast.physics.geometry import Geometry

EVERYTHING = Rates(dense=2e-4, convs=2e-4, norms=2e-4, output=2e-4)
PAPER = {"npix": 128, "widths": (256, 128, 64, 32), "critic": (32, 64, 128), "latent": 100}
EMULATOR = {"npix": 128, "widths": (128, 64, 32, 16), "latent": 24}
ODD = {"npix": 10, "widths": (48, 80), "critic": (48,), "latent": 1, "output_kernel": 2}
FAST = (
    Stage(1, Rates(latent=0.08), "frozen", log_data=True),
    Stage(1, Rates(features=0.01, norms=0.01, output=0.01, sparco=0.01), "frozen", log_data=True, fit=("fstar",)),
)
# Networks, stages, runs, mu, Fourier mode, precision. A case with AMSGrad is a chain.
CASES = {
    "paper": (PAPER, (Stage(1, EVERYTHING),), 3, 5.0, "bilinear", "bf16"),
    "default": (EMULATOR, FAST, 8, 0.0, "exact", "bf16"),
    "upstream": (PAPER | {"output_kernel": 2}, (Stage(1, EVERYTHING, amsgrad=True),), 1, 1.0, "exact", "bf16"),
    "paper-fp32": (PAPER, (Stage(1, EVERYTHING, amsgrad=True),), 3, 5.0, "bilinear", "fp32"),
    "default-fp32": (EMULATOR, FAST, 8, 0.0, "exact", "fp32"),
    "odd": (ODD, (*FAST, Stage(1, EVERYTHING)), 1, 1.0, "exact", "bf16"),
    "odd-fp32": (ODD, (Stage(1, EVERYTHING, amsgrad=True),), 1, 1.0, "exact", "fp32"),
}


def record(case):
    """The launches that a batch makes, none of which is run."""
    networks, stages, count, mu, fourier, precision = CASES[case]
    prior, data, launches = random_prior(**networks), random_data(), []
    Launch.__call__ = lambda launch: launches.append(launch)
    chained = stages[0].amsgrad
    backend = TritonBackend(
        Job(prior, Geometry(data, prior.npix, 0.6, fourier, fourier == "bilinear"), stages, chained)
    )
    backend.precision = precision
    runs = random_runs(prior, data, count, mu)
    batch = backend.prepare(runs)
    for stage in stages:
        batch.advance(stage, 0, 1)
    batch.images(stages[-1].norm)
    if chained:
        batch.restart(runs)
    return launches


def describe(kernel, launch, log):
    ptx = kernel.asm["ptx"]
    return {
        "name": kernel.name,
        "options": launch.options,
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
        "spills": sum(map(int, re.search(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log).groups())),
        "warnings": [line for line in log.splitlines() if re.search("warning|Performance Loss", line)],
        "shared": kernel.metadata.shared,
        "scratch": kernel.metadata.global_scratch_size,
        "uses": [
            word for word in ("wgmma.mma", "mma.sync", ".tf32", "atom.", "sin.approx", "st.global.b16") if word in ptx
        ],
    }


def main(capability, *cases):
    target = GPUTarget("cuda", int(capability), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    triton.knobs.compilation.always_compile = triton.knobs.nvidia.dump_ptxas_log = True
    report = {}
    for case in cases:
        for launch in record(case):
            with redirect_stdout(io.StringIO()) as log:
                kernel = launch.kernel.run(*launch.args, grid=launch.grid, warmup=True, **launch.options)
            if kernel.hash not in report:
                report[kernel.hash] = describe(kernel, launch, log.getvalue())
    print(json.dumps(list(report.values())))


if __name__ == "__main__":
    main(*sys.argv[1:])
