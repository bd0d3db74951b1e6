"""Checks and times everything on a card, the most valuable first, and saves each row as it comes.

It makes its own data, and needs no astropy. With TRITON_INTERPRET=1, --rehearse runs it all at a toy size on the CPU.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from gpu_tables import TABLES, Row, Scale, Table
from report import RESULTS, print_table

from organic_fast.files import atomic


def send_rows(table: Table, scale: Scale, pipe: Connection) -> None:
    try:
        for row in table(scale):
            pipe.send(row)
    except Exception:
        pipe.send({"passed": False, "error": traceback.format_exc()[-1500:]})


def rows_of(table: Table, scale: Scale, seconds: float) -> Iterator[Row]:
    """Each table has a process of its own, so a kernel that faults or hangs costs only that table.

    This process never starts CUDA, which is what lets it fork.
    """
    context, deadline = multiprocessing.get_context("fork"), time.monotonic() + seconds
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=send_rows, args=(table, scale, theirs))
    process.start()
    theirs.close()
    try:
        while ours.poll(max(0, deadline - time.monotonic())):
            yield ours.recv()
        yield {"passed": False, "error": f"stopped after {seconds:.0f} s"}
    except EOFError:
        process.join(10)
        if process.exitcode:
            yield {"passed": False, "error": f"the process ended with status {process.exitcode}"}
    finally:
        process.kill()
        process.join()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_gpu.json")
    parser.add_argument("--seconds", type=float, default=540, help="for all the tables together (default: 540)")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args(arguments)
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(unknown)}")
    if args.rehearse and args.out == parser.get_default("out"):
        parser.error("a rehearsal's times mean nothing, so give it an --out of its own")
    end, figures, failed = time.monotonic() + args.seconds, dict[str, list[Row]](), []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache  # so that a first call really compiles
        for name, (table, most_seconds) in TABLES.items():
            if args.tables and name not in (*args.tables, "machine"):
                continue
            left = min(most_seconds, end - time.monotonic())
            unrun = [{"passed": False, "error": "no time was left"}]
            for row in rows_of(table, Scale(args.rehearse), left) if left > 0 else unrun:
                figures.setdefault(name, []).append(row)
                with atomic(args.out, overwrite=True) as partial:
                    partial.write_text(json.dumps(figures, indent=1) + "\n")
            print(f"{name}\n")
            print_table(figures[name])
            failed += [name] * (not all(row.get("passed", True) for row in figures[name]))
            if failed == ["machine"]:
                break
    print(f"Failed or unfinished: {', '.join(failed)}." if failed else "Every table is whole, and every check passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
