"""Writes a seeded set of simulated observations, with their stars and truths, as a folder that suite.py reads."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from skies.sets import SETS, write_set

import organic_fast as of
from organic_fast.errors import check_integer


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS), parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="other sources of the same families")
    parser.add_argument("--dirty", action="store_true", help="add errors that the error bars do not show")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    args = parser.parse_args(argv)
    try:
        write_set(args.set, args.folder, check_integer("--seed", args.seed, 0, 2**32), args.dirty, args.overwrite)
    except (of.InputError, OSError) as error:
        print(f"make_cases.py: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
