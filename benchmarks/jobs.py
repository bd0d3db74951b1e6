"""Times the default recipe's whole jobs on one observation, on all of the machine's cores."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from report import RESULTS, print_table, seconds, store

import organic_fast as of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an OIFITS file or folder")
    parser.add_argument("--out", type=Path, default=RESULTS / "jobs.json")
    args = parser.parse_args()

    data = of.read_oifits(args.data)
    star = of.reconstruct(data, progress=False).sparco  # which also warms up
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "organic_fast", "reconstruct", args.data, "--out", folder]
        jobs = {
            "Stars given, warm": lambda: of.reconstruct(data, star, progress=False),
            'The same with recipe="fast"': lambda: of.reconstruct(data, star, recipe="fast", progress=False),
            "The whole command, nothing given": lambda: subprocess.run(command, check=True, capture_output=True),
            "1,000 draws, stars given": lambda: of.bootstrap(data, star, nboot=1000, progress=False),
        }
        rows = [{"job": name, "seconds": seconds(job)} for name, job in jobs.items()]
    print_table(rows)
    store(args.out, {"points": len(data), "jobs": rows})


if __name__ == "__main__":
    main()
