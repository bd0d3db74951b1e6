"""Compile the launches of whole recipes for a card that need not be there, and print a JSON report.

    python -m backends.triton.compile_kernels CAPABILITY[,CAPABILITY...] CASE...

Run it from `tests`, without TRITON_INTERPRET. Triton's own launch path specialises the arguments.
"""

import io
import json
import re
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import torch
import triton
from cases import STARS, random_prior, random_runs
from physics.direct import KINDS, coverage
from triton.backends.compiler import GPUTarget

from organic_fast.analysis.tracks import tracks
from organic_fast.backends import trial as layers
from organic_fast.backends.interface import Job
from organic_fast.backends.likelihood import BOTH_GRADIENTS, GRADIENT, Tables
from organic_fast.backends.reference import ReferenceBackend
from organic_fast.backends.triton import TritonBackend, trial
from organic_fast.backends.triton.launch import Launch
from organic_fast.engine.recipes import RECIPES
from organic_fast.physics.geometry import Geometry
from organic_fast.prior.prior import Prior, shipped_priors

PAPER = {"npix": 128, "widths": (256, 128, 64, 32), "critic": (32, 64, 128), "latent": 100}
ODD = {"npix": 10, "widths": (48, 80), "critic": (48,), "latent": 1, "output_kernel": 2}


def job(prior, recipe, geometry=None, fit=(), precision="auto"):
    chosen = RECIPES[recipe]
    geometry = geometry or Geometry(tracks(), prior.npix, 0.55, smearing=True)
    return Job(prior, geometry, STARS, chosen.all_stages, fit, chosen.chained, precision=precision)


def every_observable(npix):
    data = coverage(*KINDS)
    return Geometry(data, npix, 0.55, smearing=True, common=np.ones(len(data)))


CASES = {
    "paper": lambda: [job(random_prior(**PAPER), "paper", Geometry(tracks(), 128, 0.55, "bilinear", True))],
    "shipped": lambda: [
        *(job(Prior.load(name), "fast") for name in shipped_priors()),
        job(Prior.load("disc"), "fast", every_observable(128), fit=("fstar", "denv")),
        job(Prior.load("disc"), "paper"),
    ],
    # The default searches in bf16, and draws its outlines in fp32. It has no use for a discriminator.
    "default": lambda: [
        job(Prior(Prior.load(name).generator), "auto", precision=precision)
        for name in shipped_priors()
        for precision in ("auto", "fp32")
    ],
    "odd": lambda: [job(random_prior(**ODD), "upstream", fit=("fstar",), precision="fp32")],
}


def use(job):
    """All that the engine and `of.Likelihood` do with a backend, at more than one batch size."""
    backend, geometry = TritonBackend(job), job.geometry
    for count, mu in ((1, 0.0), (16, 0.0), (3, 1.0)):
        runs = random_runs(job.prior, geometry.data, count, mu)
        batch = backend.prepare(runs)
        for stage in job.stages:
            batch.advance(stage, 0, 1)
        images = batch.images(job.stages[-1].norm)
        batch.score(job.stages[-1].norm)
        if job.chained:
            batch.restart(runs)
        tables = Tables(geometry.mix(STARS)[None].float(), geometry.loss()[None].float())
        for wanted in (GRADIENT, BOTH_GRADIENTS):
            backend.likelihood("fdata", images, tables, wanted)
        backend.likelihood("observables", backend.likelihood("visibilities", images, tables).value, tables)


class NoReference(ReferenceBackend):
    """No kernel runs, so the trial has nothing to compare, and need not wait for the reference."""

    def prepare(self, runs):
        zeros = torch.zeros(len(runs), 1, 2)
        return SimpleNamespace(runs=[], images=lambda _: zeros, advance=lambda *_: zeros)


def try_out(job):
    layers.ReferenceBackend, layers.worst_error = NoReference, lambda *_: 0.0
    trial.likelihood_errors(job.geometry, job.device)
    trial.step_errors(job)


def describe(kernel, launch, log):
    ptx = kernel.asm["ptx"]
    return {
        "name": kernel.name,
        "capability": kernel.metadata.target.arch,
        "options": launch.options,
        "bf16": any(getattr(argument, "dtype", None) == torch.bfloat16 for argument in launch.args),
        "untried": False,  # a job launches it, though its first-use trial did not
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
        "spills": sum(map(int, re.search(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log).groups())),
        "warnings": [line for line in log.splitlines() if re.search("warning|Performance Loss", line)],
        "shared": kernel.metadata.shared,
        "scratch": kernel.metadata.global_scratch_size,
        "uses": [
            word for word in ("wgmma.mma", "mma.sync", ".tf32", "atom.", "sin.approx", "st.global.b16") if word in ptx
        ],
    }


def main(capabilities, *cases):
    """Each capability is a device of its own, so the launches are worked out once for all of them."""
    driver = SimpleNamespace(capability=None, get_current_stream=lambda _: 0)
    driver.get_current_device = lambda: driver.capability
    driver.get_current_target = lambda: GPUTarget("cuda", driver.capability, 32)
    triton.runtime.driver.set_active(driver)
    triton.knobs.compilation.always_compile = triton.knobs.nvidia.dump_ptxas_log = True
    TritonBackend.precision_for = staticmethod(lambda job: "bf16" if job.precision == "auto" else "fp32")
    report = {}

    def binaries(work, job):
        """Those that `work` would launch. None is run."""
        found = set()

        def compile_only(launch):
            for driver.capability in map(int, capabilities.split(",")):
                with redirect_stdout(io.StringIO()) as log:
                    kernel = launch.kernel.run(*launch.args, grid=launch.grid, warmup=True, **launch.options)
                if kernel.hash not in report:
                    report[kernel.hash] = describe(kernel, launch, log.getvalue())
                found.add(kernel.hash)

        Launch.__call__ = compile_only
        work(job)
        return found

    tried = set()
    for each in (each for case in cases for each in CASES[case]()):
        tried |= binaries(try_out, each)
        for untried in binaries(use, each) - tried:
            report[untried]["untried"] = True
    print(json.dumps(list(report.values())))


if __name__ == "__main__":
    main(*sys.argv[1:])
