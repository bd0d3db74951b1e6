"""Times organic_fast beside upstream ORGANIC, plain PyTorch and the best that PyTorch alone can do, in one run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytorch_alone
import torch
import workloads
from report import RESULTS, print_table, seconds, store
from truths import PS, STAR

import organic_fast as of
from organic_fast.backends.cpu import kernels

HERE = Path(__file__).parent.resolve()
DIRECT_GFLOP = 2.65  # in a step of the paper recipe, if its convolutions were done directly

OUR_CHAIN = """
import organic_fast as org
gan = org.GAN(gen="generator.h5", dis="discriminator.h5")
gan.image_reconstruction({name!r}, org.SPARCO(fstar=0.597, udstar=0.5, denv=0.42), data_dir={folder!r}, name="ours")
"""
OUR_MEMORY = """
import organic_fast as of, organic_fast.api.reconstruct, workloads
from truths import PS, STAR
from matrix.exchange import megabytes
data, before = workloads.observations(), megabytes("VmRSS")
of.reconstruct(data, STAR, prior=workloads.paper_networks(), ps=PS, recipe="paper", epochs=10, progress=False)
print(megabytes() - before)
"""


def step_ms(name: str) -> float:
    work, count = workloads.steps(name)
    work()
    return 1e3 * seconds(work, 5) / count


def peak_gflops(precision: str) -> float:
    """The micro-kernel on every core at once, with its operands in the first cache."""
    spin, cores = kernels.load(kernels.choose(precision)).spin, torch.get_num_threads()
    with ThreadPoolExecutor(cores) as pool:
        return cores * spin(1) * 200_000 / seconds(lambda: list(pool.map(spin, [200_000] * cores)), 3) / 1e9


def process(*command: Any, folder: Path) -> str:
    environment = os.environ | {"PYTHONPATH": str(HERE), "MPLBACKEND": "Agg"}
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def upstream(python: Path, data: Path, folder: Path) -> tuple[float, list[dict[str, Any]]]:
    """Its step in ms; and its default job and ours, each a whole process from its imports to its files and plots."""
    process(python, HERE / "upstream_job.py", "weights", folder=folder)
    start = time.time()
    process(python, HERE / "upstream_job.py", "job", data, folder=folder)
    theirs = json.loads((folder / "step.json").read_text())
    script = OUR_CHAIN.format(name=data.name, folder=str(data.parent))
    return theirs["ms"], [
        {"job": "upstream's default job, in upstream", "seconds": theirs["finished"] - start},
        {
            "job": "upstream's default job, here",
            "seconds": seconds(lambda: process(sys.executable, "-c", script, folder=folder)),
        },
    ]


def steps_table(upstream_ms: float | None) -> list[dict[str, Any]]:
    times = {"upstream": upstream_ms} if upstream_ms else {}
    times |= {
        f"PyTorch alone, {how}": pytorch_alone.milliseconds_per_step(how == "compiled") for how in ("eager", "compiled")
    }
    best = min(ms for name, ms in times.items() if name.startswith("PyTorch alone"))
    times |= {name: step_ms(name) for name in workloads.STEPS}
    peaks = {"paper": peak_gflops("auto"), "paper, fp32": peak_gflops("fp32")}

    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    times["paper, one core"] = step_ms("paper")
    torch.set_num_threads(cores)
    if "avx2" in kernels.available():
        os.environ["ORGANIC_FAST_ISA"] = "avx2"
        times["paper, AVX2 only"], peaks["paper, AVX2 only"] = step_ms("paper, fp32"), peak_gflops("fp32")
        del os.environ["ORGANIC_FAST_ISA"]
    return [
        {"step": name, "ms": ms, "x upstream": upstream_ms and upstream_ms / ms, "x PyTorch alone": best / ms}
        | (
            {"peak GFLOP/s": peaks[name], "share of peak": 1e3 * DIRECT_GFLOP / ms / peaks[name]}
            if name in peaks
            else {}
        )
        for name, ms in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="one OIFITS file (default: a simulated one of 1,260 points)")
    parser.add_argument("--upstream", type=Path, metavar="PYTHON", help="the interpreter of upstream's environment")
    parser.add_argument("--out", type=Path, default=RESULTS / "speed.json")
    args = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # speed_gpu.py times a card

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        path = args.data.resolve() if args.data else folder / "simulated.fits"
        if not args.data:
            of.write_oifits(workloads.observations(), path)
        os.environ[workloads.DATA_VARIABLE] = str(path)
        data = workloads.observations()

        upstream_ms, jobs = upstream(args.upstream.absolute(), path, folder) if args.upstream else (None, [])
        steps = steps_table(upstream_ms)
        print_table(steps)

        command = (sys.executable, "-m", "organic_fast", "reconstruct", path, "--out", "out", "--overwrite")
        stars = ("--fstar", STAR.fstar, "--udstar", STAR.udstar, "--denv", STAR.denv)
        quiet = {"device": "cpu", "progress": False}
        timed = {
            "default reconstruction": lambda: of.reconstruct(data, STAR, **quiet),
            "the same, finding the star": lambda: of.reconstruct(data, **quiet),
            "the fast recipe, given ps": lambda: of.reconstruct(data, STAR, ps=PS, recipe="fast", **quiet),
            "the whole command, with plots": lambda: process(*command, *stars, folder=folder),
            "--help": lambda: process(*command[:3], "--help", folder=folder),
        }
        jobs += [{"job": name, "seconds": seconds(work, 3)} for name, work in timed.items()]
        draws = seconds(lambda: of.bootstrap(data, STAR, nboot=100, **quiet))
        jobs.append({"job": "bootstrap of 100 draws", "seconds": draws})
        if upstream_ms:
            jobs = [job | {"x upstream's job": jobs[0]["seconds"] / job["seconds"]} for job in jobs]
        print_table(jobs)
        megabytes = float(process(sys.executable, "-c", OUR_MEMORY, folder=folder))
        print(f"200 restarts of the paper's networks peak at {megabytes:.0f} MB above the imported libraries.")
    described = f"{data.provenance.target}: {data.n_v2} V2, {data.n_cp} closure phases"
    figures = {"data": described, "steps": steps, "jobs": jobs, "megabytes for 200 restarts": megabytes}
    store(args.out, figures)


if __name__ == "__main__":
    main()
