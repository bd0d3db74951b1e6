"""Time the likelihood with its gradient beside its plain PyTorch twin and beside FINUFFT.

python benchmarks/likelihood.py [--threads N] [--out FILE] [OIFITS ...]
"""

import argparse
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import finufft
import numpy as np
import torch
from report import RESULTS, store
from torch import Tensor

import organic_fast as of
from organic_fast.physics.fourier import MODES
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import MAS

STAR = of.SPARCO(fstar=0.6, udstar=0.5, denv=0.4)
BANDS = (0.5, 1.0)  # the highest frequency over the Nyquist limit; our transform's cost grows with it, FINUFFT's not
LARGEST_PLAIN_SUM = 2e7  # samples times npix, beyond which one plain exact sum takes several seconds
AGREEMENT = 1e-3  # of a rival's gradient with ours, without which its time would mean nothing

Row = dict[str, Any]
Calls = dict[str, Callable[[], object]]


def synthetic(points: int) -> of.Observations:
    """Snapshots of four telescopes at random places, in five channels: six V2 and four closure phases in each."""
    random = np.random.default_rng(0)
    wave = np.linspace(1.5e-6, 1.8e-6, 5)
    shape = (4, max(1, points // 50), 1)
    stations = 65 * np.sqrt(random.random(shape)) * np.exp(2j * math.pi * random.random(shape)) / wave

    def baseline(a: int, b: int) -> np.ndarray:
        return (stations[b] - stations[a]).reshape(-1, 1).view(np.float64)

    def measured(uv: np.ndarray, low: float, high: float) -> of.Measurements:
        return of.Measurements.of(random.uniform(low, high, len(uv)), 0.05, uv, np.resize(wave, len(uv)))

    pairs = [baseline(a, b) for a, b in combinations(range(4), 2)]
    triangles = [np.stack([baseline(a, b), baseline(b, c)], axis=1) for a, b, c in combinations(range(4), 3)]
    return of.Observations(measured(np.concatenate(pairs), 0.1, 0.9), measured(np.concatenate(triangles), -0.5, 0.5))


def best_times(calls: Calls, seconds: float) -> dict[str, float]:
    """The quickest of each call. They take turns in three rounds, so that a busy spell falls on all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _, (name, call) in product(range(3), calls.items()):
        if best[name] < math.inf and best[name] > 10 * seconds:
            continue
        end = time.perf_counter() + seconds / 3
        while True:
            start = time.perf_counter()
            call()
            best[name] = min(best[name], (now := time.perf_counter()) - start)
            if now > end:
                break
    return best


class Finufft:
    """Both transforms, planned once, in single precision."""

    def __init__(self, geometry: Geometry, upsampling: float, threads: int) -> None:
        u, v = (2 * math.pi * geometry.nodes()[0]).T.astype(np.float32, order="C")
        options: dict[str, Any] = {"eps": 1e-6, "dtype": "complex64", "upsampfac": upsampling, "nthreads": threads}
        options |= {"allow_tol_too_small": 1, "showwarn": 0}  # or it refuses wherever rounding keeps it from 1e-6
        self.forward = finufft.Plan(2, (geometry.npix,) * 2, isign=-1, **options)
        self.adjoint = finufft.Plan(1, (geometry.npix,) * 2, isign=1, **options)
        self.forward.setpts(v, u)
        self.adjoint.setpts(v, u)

    def there_and_back(self, modes: np.ndarray) -> np.ndarray:
        return self.adjoint.execute(self.forward.execute(modes))


class Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flux: Tensor, plans: Finufft) -> Tensor:
        ctx.plans = plans
        return torch.from_numpy(plans.forward.execute(flux.numpy(force=True).astype(np.complex64)))

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.plans.adjoint.execute(slopes.contiguous().numpy(force=True))).real, None


def quickest_finufft(geometry: Geometry, modes: np.ndarray, seconds: float) -> tuple[Finufft, Callable[[], object]]:
    """The best plans over upsampling factors and thread counts, and a call of their two transforms alone."""
    choices = product((2.0, 1.25), {1, torch.get_num_threads()})
    plans = {f"{upsampling} {threads}": Finufft(geometry, upsampling, threads) for upsampling, threads in choices}
    calls: Calls = {name: partial(pair.there_and_back, modes) for name, pair in plans.items()}
    times = best_times(calls, seconds / 2)
    name = min(times, key=times.__getitem__)
    return plans[name], calls[name]


def compare(data: of.Observations, npix: int, band: float, fourier: str, with_finufft: bool, seconds: float) -> Row:
    """Seconds for a value and its gradient by each method; None for one that was left out."""
    ps = band * (0.5 - 1e-9) / (np.abs(data.sampling.uv).max() * MAS)
    geometry, like = (
        Geometry(data, npix, ps, fourier),
        of.Likelihood(data, STAR, npix, ps, fourier, smearing=False, backend="cpu"),
    )
    array = np.random.default_rng(0).random((npix, npix), dtype=np.float32) ** 8
    image = torch.tensor(array, requires_grad=True)
    copies = {name: torch.tensor(array).flip(-1).requires_grad_() for name in ("plain", "finufft")}  # their orientation
    start = time.perf_counter()
    expected = torch.from_numpy(like.value_and_gradient(array)[1]).flip(-1)
    set_up = time.perf_counter() - start

    def with_gradient(fdata: Callable[[Tensor], Tensor], x: Tensor) -> Callable[[], None]:
        def call() -> None:
            x.grad = None
            fdata(x).backward()

        return call

    calls: Calls = {"ours": with_gradient(like, image), "ours_numpy": lambda: like.value_and_gradient(array)}
    plain = PlainLikelihood(geometry)
    mix, loss = geometry.mix(Scene.of(STAR, (), data.sampling.wave)).float(), geometry.loss().float()
    share, offset = mix[0], torch.complex(mix[1], mix[2])
    if fourier == "bilinear" or len(data.sampling) * npix <= LARGEST_PLAIN_SUM:
        calls["plain"] = with_gradient(lambda x: plain(x, mix, loss), copies["plain"])
    if with_finufft:
        plans, calls["finufft_transforms"] = quickest_finufft(geometry, array.astype(np.complex64), seconds)

        def on_finufft(x: Tensor) -> Tensor:
            return plain.misfit(share * Transform.apply(x / x.sum(), plans) + offset, loss)

        calls["finufft"] = with_gradient(on_finufft, copies["finufft"])
    times = best_times(calls, seconds)
    for name, x in copies.items():
        if x.grad is not None and not (x.grad - expected).norm() < AGREEMENT * expected.norm():
            raise RuntimeError(f"The {name} gradient is not ours, at {len(data):,} points and {npix} pixels.")

    rival = min((times[name] for name in ("plain", "finufft") if name in times), default=None)
    row: Row = {"points": len(data), "samples": len(data.sampling), "npix": npix, "band": band, "fourier": fourier}
    row |= {"threads": torch.get_num_threads(), "set_up": set_up}
    row |= dict.fromkeys(("plain", "finufft", "finufft_transforms")) | times
    return row | {"ratio": rival and rival / times["ours"], "ratio_numpy": rival and rival / times["ours_numpy"]}


def measure(
    files: Iterable[str | Path] = (),
    twin_points: Sequence[int] = (1_300, 125_000),
    points: Sequence[int] = (1_000, 10_000, 100_000, 1_000_000),
    sizes: Sequence[int] = (64, 128, 256, 512),
    bands: Sequence[float] = BANDS,
    seconds: float = 0.1,
) -> list[Row]:
    """A row for each case: times in seconds, and `ratio`, the faster rival's time over that of `like(x).backward()`.

    The suite "twin" has both Fourier modes at 128 pixels, on `files` or else on `twin_points` synthetic points. The
    suite "finufft" has the exact mode for each of `points`, `sizes` and `bands`. Each call is timed for `seconds`.
    """
    named = [(Path(file).name, of.read_oifits(file)) for file in files]
    rows = []
    for (name, data), fourier in product(named or [("synthetic", synthetic(n)) for n in twin_points], MODES):
        rows.append({"suite": "twin", "data": name} | compare(data, 128, BANDS[0], fourier, False, 3 * seconds))
    for data in map(synthetic, points):
        for npix, band in product(sizes, bands):
            rows.append({"suite": "finufft", "data": "synthetic"} | compare(data, npix, band, "exact", True, seconds))
    return rows


def report(rows: list[Row]) -> str:
    times = {"set_up": "set-up", "ours": "ours", "ours_numpy": "NumPy", "plain": "plain", "finufft": "FINUFFT"}
    times["finufft_transforms"] = "alone"
    heads = ["points", "npix", "band", "fourier", *times.values(), "ratio", "NumPy"]
    lines = ["".join(f"{head:>10}" for head in heads) + "  data"]
    for row in rows:
        cells = [f"{row['points']:,}", row["npix"], row["band"], row["fourier"]]
        cells += ["-" if row[name] is None else f"{row[name] * 1e3:.3f}" for name in times]
        cells += ["-" if row[name] is None else f"{row[name]:.1f}x" for name in ("ratio", "ratio_numpy")]
        lines.append("".join(f"{cell:>10}" for cell in cells) + f"  {row['data']}")
    return "\n".join([
        *lines,
        "Milliseconds for a value and its gradient. 'ours' goes through autograd, and 'NumPy' is value_and_gradient.",
        "'FINUFFT' has the plain likelihood on top of its two transforms, which are also timed 'alone'.",
        "Ratios are to the faster of 'plain' and 'FINUFFT'. Plain sums that would take many seconds are left out.",
    ])  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="OIFITS files or folders, each a data set to time beside the twin")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--out", type=Path, default=RESULTS / "likelihood.json")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rows = measure(options.files)
    print(report(rows))
    store(options.out, {"rows": rows})


if __name__ == "__main__":
    main()
