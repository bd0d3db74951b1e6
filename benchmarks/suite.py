"""Runs a matrix of cases x recipes x backends, beside rival imagers, and writes JSON and a report with plots."""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from folders import folder_cases
from matrix.answers import Imager
from matrix.cells import run_cells
from matrix.pages import write_report
from matrix.picks import MIRA_BEST, MIRA_PICK, best, lowest_chi2, users_pick
from matrix.record import Record
from matrix.summary import against_others, changes, medians
from report import machine, print_table
from skies.sets import SETS, write_set
from truths import OUTSIDE, Case, paper_case, random_case

import organic_fast as of
from organic_fast.backends.choice import BACKENDS

_FIRST_RANDOM = 1000  # far from the cases of quality.py
_OUTCOME = "{misplaced:.1%} misplaced, chi2 {chi2:.2f}, {CPU seconds:.1f} CPU s"


def chosen_cases(names: Sequence[str], count: int) -> list[Case]:
    cases, numbers = [], range(_FIRST_RANDOM, _FIRST_RANDOM + count)
    for name in dict.fromkeys(names):
        if name == "paper":
            cases += map(paper_case, "ABC")
        elif name in ("outside", "inside"):
            cases += (random_case(number, name == "inside") for number in numbers)
        elif name in SETS:
            with tempfile.TemporaryDirectory() as scratch:
                write_set(name, Path(scratch, name))
                cases += folder_cases(Path(scratch, name))
        else:
            cases += folder_cases(Path(name))
    return cases


def chosen_imagers(args: argparse.Namespace) -> list[Imager]:
    given = {name: getattr(args, name) for name in ("prior", "nrestart", "epochs") if getattr(args, name) is not None}
    changed = "".join(f", {name}={Path(value).name if name == 'prior' else value}" for name, value in given.items())
    imagers = []
    for recipe, backend in itertools.product(args.recipes, args.backends):
        options = given | {"backend": backend} | ({} if recipe == "default" else {"recipe": recipe})
        imagers.append(Imager("our_imager.py", {f"{recipe} on {backend}{changed}": lowest_chi2}, options))
    if args.tv:
        imagers.append(Imager("tv_imager.py", {"total variation": lowest_chi2}, given_pixels=True))
    if args.virgil:
        options = {"python": args.virgil.absolute(), "cache": args.cache, "given_pixels": True}
        imagers.append(Imager("virgil_imager.py", {"virgil": lowest_chi2}, **options))
    for script, picks, program in (
        ("mira_imager.py", {MIRA_PICK: users_pick, MIRA_BEST: best}, args.mira),
        ("squeeze_imager.py", {"SQUEEZE": lowest_chi2}, args.squeeze),
    ):
        if program:
            if not (found := shutil.which(program)):
                raise of.InputError(f"{program} is not a program that can be run.")
            imagers.append(Imager(script, picks, {"program": str(Path(found).absolute())}, cache=args.cache))
    if not imagers:
        raise of.InputError("There is no imager to run. Name a recipe or a rival.")
    return imagers


def run(args: argparse.Namespace) -> int:
    if args.out.suffix != ".json":
        raise of.InputError(f"--out must end in .json, unlike {args.out}.")
    record = Record.read(args.out) if args.out.exists() else Record(args.out)
    if record.machine != machine():
        raise of.InputError(f"{args.out} is from other hardware, threads or versions. Choose another --out.")
    imagers, cases = chosen_imagers(args), chosen_cases(args.cases, args.random)
    if not cases:
        raise of.InputError("There are no cases: --random must be at least 1.")
    for case in cases:
        record.admit(case)
    for case, imager in itertools.product(cases, imagers):
        if all(case.name in record.scored(name) for name in imager.picks):
            continue
        for row, image in run_cells(imager, case):
            record.add(row, image)
            outcome = row.get("failure") or _OUTCOME.format_map(row)
            print(f"{case.name}: {row['imager']}: {outcome}", flush=True)
    print()
    print_table(medians(record))
    if len(record.imagers) > 1:
        print_table(against_others(record))
    print(f"Wrote {args.out} and {write_report(record)}")
    return int(any("failure" in row for row in record.rows))


def compare(args: argparse.Namespace) -> int:
    old, new = Record.read(args.old), Record.read(args.new)
    imagers, cells = changes(old, new)
    if not cells:
        raise of.InputError(f"{args.old} and {args.new} share no imager on the same case.")
    print_table(cells), print_table(imagers)
    print("Ratios are new over old." + " The machines or versions differ." * (old.machine != new.machine))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("run", help="run the cells that the result file does not hold yet")
    command.set_defaults(command=run)
    add = command.add_argument
    named = ", ".join(["paper", "outside", "inside", *SETS])
    add("--cases", nargs="+", default=["paper", "outside"], help=f"{named}, or folders of your own")
    add("--random", type=int, default=len(OUTSIDE), metavar="N", help="cases in each of outside and inside")
    add("--recipes", nargs="*", default=["default"], choices=["default", *of.RECIPES], help="none runs only rivals")
    add("--backends", nargs="+", default=["auto"], choices=["auto", *BACKENDS])
    add("--prior"), add("--nrestart", type=int, metavar="N"), add("--epochs", type=int, metavar="N")
    add("--tv", action="store_true", help="add the total-variation example")
    add("--virgil", type=Path, metavar="PYTHON", help="add virgil-astro, in the environment of this interpreter")
    add("--mira", metavar="PROGRAM", help="add MiRA: the path of ymira")
    add("--squeeze", metavar="PROGRAM", help="add SQUEEZE: the path of squeeze")
    add("--cache", type=Path, default=Path("suite/cache"), metavar="FOLDER", help="rivals' images; default %(default)s")
    add("--out", type=Path, default=Path("suite/suite.json"), metavar="FILE", help="default %(default)s")
    command = commands.add_parser("compare", help="compare two result files")
    command.set_defaults(command=compare)
    command.add_argument("old", type=Path), command.add_argument("new", type=Path)
    args = parser.parse_args(argv)
    try:
        return args.command(args)
    except (of.InputError, OSError) as error:
        print(f"suite.py: error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
