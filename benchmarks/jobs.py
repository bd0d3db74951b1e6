"""Times the default recipe's whole jobs on all of the machine's cores, beside MiRA's scan of the same observation."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matrix.answers import Imager, answer
from report import RESULTS, print_table, seconds, store
from truths import Case

import organic_fast as of


def timed(name: str, job: Callable[[], object], rounds: int) -> dict[str, Any]:
    start = time.process_time()
    row = {"job": name, "seconds": seconds(job, rounds)}
    return row | {"CPU seconds in this process": (time.process_time() - start) / rounds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an OIFITS file or folder")
    parser.add_argument("--large", help="another, to be imaged with nothing given")
    parser.add_argument("--mira", type=Path, metavar="PROGRAM", help="the path of ymira")
    parser.add_argument("--out", type=Path, default=RESULTS / "jobs.json")
    args = parser.parse_args()

    data = of.read_oifits(args.data)
    first = of.reconstruct(data, progress=False)  # which also warms up
    star = first.sparco
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "organic_fast", "reconstruct", args.data, "--out", folder, "--overwrite"]
        rows = [
            timed("Stars given, warm", lambda: of.reconstruct(data, star, progress=False), 5),
            timed('With recipe="fast"', lambda: of.reconstruct(data, star, recipe="fast", progress=False), 1),
            timed("The command, nothing given", lambda: subprocess.run(command, check=True, capture_output=True), 3),
            timed("1,000 draws, stars given", lambda: of.bootstrap(data, star, nboot=1000, progress=False), 1),
        ]
    if args.large:
        large = of.read_oifits(args.large)
        rows.append(timed(f"{len(large):,} points, nothing given", lambda: of.reconstruct(large, progress=False), 1))
    if args.mira:
        mira = Imager("mira_imager.py", {}, {"program": str(args.mira.absolute())})
        scan = answer(mira, Case("given", first.image, data, star))[1]["seconds"]
        rows = [row | {"of MiRA's scan": row["seconds"] / scan} for row in [*rows, {"job": "MiRA", "seconds": scan}]]
    print_table(rows)
    store(args.out, {"points": len(data), "jobs": rows})


if __name__ == "__main__":
    main()
