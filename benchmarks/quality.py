"""How close reconstructions come to known truths, with default settings and only the star and the pixel size given."""

import argparse
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from folders import folder_cases
from report import RESULTS, print_table, store
from truths import BLOB, NPIX, PS, Case, paper_case, random_case

import organic_fast as of
from organic_fast.physics.units import Array, sky_offsets
from organic_fast.plots import sample_sheet, save_figure


def with_errors_times(case: Case, factor: float) -> Case:
    v2, cp = (replace(points, error=points.error * factor) for points in (case.data.v2, case.data.cp))
    return replace(case, name=f"{case.name}, error bars x {factor:g}", data=replace(case.data, v2=v2, cp=cp))


def blob(image: Array) -> tuple[float, Array]:
    """The flux and the centroid within two sigma of data set C's blob."""
    east, north = np.meshgrid(*sky_offsets(NPIX, PS))
    inside = image / image.sum() * (np.hypot(east - BLOB[0], north - BLOB[1]) < 2 * BLOB[2])
    return inside.sum(), np.array([np.average(axis, weights=inside) for axis in (east, north)])


def score(cases: Iterable[Case], pictures: list[tuple[Array, Array]], **options: Any) -> list[dict[str, Any]]:
    rows = []
    for case in cases:
        start = time.perf_counter()
        result = of.reconstruct(case.data, case.star, ps=case.ps, progress=False, **options)
        row = {"case": case.name, "NCC": of.ncc(result.image, case.truth), "MSE": of.mse(result.image, case.truth)}
        row |= {"chi2": result.fdata, "steps": result.restarts.losses.shape[1], "seconds": time.perf_counter() - start}
        if case.name.endswith("C"):
            (flux, place), (true_flux, true_place) = blob(result.image), blob(case.truth)
            row |= {"blob flux / truth": flux / true_flux, "blob offset (mas)": float(np.hypot(*(place - true_place)))}
        rows.append(row)
        pictures.append((case.truth, result.image))
    print_table(rows)
    if len(rows) > 3:
        print(
            f"NCC: median {np.median([row['NCC'] for row in rows]):.4f}, worst {min(row['NCC'] for row in rows):.4f}\n"
        )
    return rows


def untuned(case: Case, **options: Any) -> dict[str, Any]:
    """With the pixel size left open, and fstar and denv to be fitted from a poor start."""
    start = replace(case.star, fstar=0.5, denv=0.0)
    result = of.reconstruct(case.data, start, fit=("fstar", "denv"), progress=False, **options)
    image = of.regrid(result.image, result.ps, NPIX, case.ps)
    row = {"case": case.name, "ps": result.ps, "fstar": result.sparco.fstar, "denv": result.sparco.denv}
    return row | {"NCC": of.ncc(image, case.truth), "chi2": result.fdata}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, metavar="FOLDER", help="your own cases, as for suite.py")
    parser.add_argument("--like", type=Path, help="an OIFITS file whose coverage and errors the random cases take")
    parser.add_argument("--random", type=int, default=24, help="cases outside the family; a third as many inside")
    parser.add_argument("--prior", default="auto")
    parser.add_argument("--recipe", default="auto", choices=of.RECIPES)
    parser.add_argument("--out", type=Path, default=RESULTS / "quality.json")
    args = parser.parse_args()

    like, paper = args.like and of.read_oifits(args.like), [paper_case(name) for name in "ABC"]
    given = folder_cases(args.cases) if args.cases else []
    groups = {
        "paper": paper,
        "outside the family": [random_case(number, False, like) for number in range(args.random)],
        "inside the family": [random_case(number, True, like) for number in range(args.random // 3)],
        "wrong error bars": [with_errors_times(paper[2], factor) for factor in (0.5, 2)],
    } | ({"given": given} if given else {})
    pictures: list[tuple[Array, Array]] = []
    options = {"prior": args.prior, "recipe": args.recipe}
    figures = {name: score(cases, pictures, **options) for name, cases in groups.items()}
    figures["untuned"] = [untuned(case, **options) for case in (paper[0], *given[:1])]
    print_table(figures["untuned"])
    store(args.out, figures)
    truths, images = (np.array(side)[:, 24:-24, 24:-24] for side in zip(*pictures[:11], strict=True))
    save_figure(sample_sheet({"Truth": truths, "Reconstruction": images}), args.out.with_suffix(".png"), overwrite=True)


if __name__ == "__main__":
    main()
