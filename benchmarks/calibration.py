"""Whether the bootstrap's errors are honest: against fresh noise, against the truth, and on discs with no blob."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from report import RESULTS, print_table, store
from scipy.ndimage import binary_dilation
from truths import BLOB, PS, STAR, inside_truth, outside_truth, paper_truth

import organic_fast as of
from organic_fast.physics.units import Array

SOURCE = 0.05  # of the peak: the pixels that count as the source


def errors_of(truth: Array, seed: int, nboot: int) -> of.Errors:
    return of.bootstrap(of.simulate(truth, PS, STAR, seed=seed), STAR, ps=PS, nboot=nboot, seed=seed, progress=False)


def calibrate(name: str, truth: Array, nboot: int, realisations: int) -> dict[str, Any]:
    errors = errors_of(truth, 0, nboot)
    fresh = [of.simulate(truth, PS, STAR, seed=seed) for seed in range(1, realisations)]
    images = np.array([errors.image, *(of.reconstruct(data, STAR, ps=PS, progress=False).image for data in fresh)])
    source, smooth = truth > SOURCE * truth.max(), errors.smoothed(truth)
    elements = smooth > SOURCE * smooth.max()
    scatter = images.std(axis=0, ddof=1)
    # One error map against every realisation: one alone has too few resolution elements to count on.
    return {
        "source": name,
        "noise / true scatter": float(np.sqrt(np.mean(errors.noise[source] ** 2) / np.mean(scatter[source] ** 2))),
        "truth within 1 sigma: pixels": float((abs(images - truth) < errors.std)[:, source].mean()),
        "resolution elements": float((abs(errors.smoothed(images) - smooth) < errors.smoothed_std)[:, elements].mean()),
    } | ({"blob sigma": float(errors.contrast[errors.circle(*BLOB) > 0.5].max())} if name == "C" else {})


def false_blob(truth: Array, seed: int, nboot: int) -> float:
    """The highest `contrast` anywhere that the truth is not itself brighter than its surroundings."""
    errors = errors_of(truth, seed, nboot)
    ridge = binary_dilation(errors.excess(truth) > 0.01 * errors.excess(truth).max(), iterations=2)
    return float(errors.contrast[~ridge].max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nboot", type=int, default=96)
    parser.add_argument("--realisations", type=int, default=12, help="of the noise, for the true scatter")
    parser.add_argument("--blank", type=int, default=50, help="simulations with no blob, of 36 draws each")
    parser.add_argument("--out", type=Path, default=RESULTS / "calibration.json")
    args = parser.parse_args()

    sources = {name: paper_truth(name) for name in "AC"} | {"member 1": inside_truth(1)}
    sources |= {"soft ring": outside_truth(0), "spiral arms": outside_truth(3), "crescent": outside_truth(4)}
    rows = [calibrate(name, truth, args.nboot, args.realisations) for name, truth in sources.items()]
    print_table(rows)
    plain = paper_truth("C", blob=False)
    highest = [false_blob(plain if seed % 2 else inside_truth(seed), seed, 36) for seed in range(100, 100 + args.blank)]
    print(f"{sum(value > 5 for value in highest)} of {len(highest)} simulations with no blob show one above 5 sigma.")
    store(args.out, {"nboot": args.nboot, "realisations": args.realisations, "sources": rows, "false blobs": highest})


if __name__ == "__main__":
    main()
