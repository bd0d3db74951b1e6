"""The paper's Tables 4 to 6: its recipe on data sets like A, B and C over a range of `mu`, with the L-curves."""

import argparse
from pathlib import Path

from report import RESULTS, print_table, store
from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast.plots import save_figure

PAPER_MU = [1e-6, 1e-4, 1e-3, 0.01, 0.1, 1, 2, 5, 10, 50, 100]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nrestart", type=int, default=200)
    parser.add_argument("--mu", type=float, nargs="+", default=PAPER_MU)
    parser.add_argument("--cases", default="ABC")
    parser.add_argument("--prior", default="disc")
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--out", type=Path, default=RESULTS / "mu_scan.json")
    args = parser.parse_args()

    tables = {}
    for case in map(paper_case, args.cases):
        grid = of.grid(case.data, STAR, mu=args.mu, ps=PS, prior=args.prior, recipe=args.recipe, nrestart=args.nrestart)
        tables[case.name] = [
            {"case": case.name, "MSE": of.mse(result.image, case.truth), "NCC": of.ncc(result.image, case.truth)} | row
            for row, result in zip(grid.table, grid.results, strict=True)
        ]
        print_table(tables[case.name])
        save_figure(grid.l_curve(), args.out.with_name(f"{args.out.stem}_{case.name}.png"), overwrite=True)
    store(args.out, {"prior": Path(args.prior).stem, "recipe": args.recipe, "nrestart": args.nrestart, **tables})


if __name__ == "__main__":
    main()
