"""The options by which every command reads and prepares its data."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..physics.observables import OBSERVABLES

if TYPE_CHECKING:
    from ..physics.observations import Observations


def _date(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _by_observable(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        return name.lower(), float(number)
    except ValueError:
        raise ArgumentTypeError(f"expected an observable and a number, such as v2=0.02, not {text!r}") from None


_RANGE: dict[str, Any] = {"action": "append", "nargs": 2, "type": float, "metavar": ("MIN", "MAX")}
_NAMES: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "NAME"}
BY_OBSERVABLE: dict[str, Any] = {"action": "extend", "nargs": "+", "type": _by_observable, "metavar": "OBS=X"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"action": "append", "metavar": "NAME", "help": "the star to take; repeated, exactly those names"},
    "insname": {"action": "append", "metavar": "NAME", "help": "an INSNAME to keep, or its beginning; may be repeated"},
    "wavelength": _RANGE | {"help": "range to keep, in metres; may be repeated"},
    "mjd": _RANGE | {"type": _date, "help": "dates to keep, as MJD or as 2020-01-31; may be repeated"},
    "baseline": _RANGE | {"help": "projected lengths to keep, in metres; may be repeated"},
    "with_stations": _NAMES | {"help": "keep the points that use only these stations"},
    "without_stations": _NAMES | {"help": "leave out the points that use any of these"},
    "bin": {"type": float, "metavar": "R", "help": "average channels to this lambda / delta lambda"},
    "error_scale": BY_OBSERVABLE | {"help": "multiply error bars, as in v2=2"},
    "error_floor": BY_OBSERVABLE | {"help": "the least error bars, as in v2=0.01 cp=1; phases in degrees"},
    "error_relative": BY_OBSERVABLE | {"help": "the least error bars as fractions of the values, as in v2=0.05"},
    "use": {"nargs": "+", "choices": OBSERVABLES, "help": "the observables to fit (default: v2 cp)"},
}


def add_data(
    parser: ArgumentParser, option: str | None = None, purpose: str = "OIFITS files, folders or globs"
) -> None:
    """The files, positional or behind `option`, and how to select and prepare them."""
    group = parser.add_argument_group("data")
    if option is None:
        group.add_argument("files", nargs="+", metavar="FILE", help=purpose)
    else:
        group.add_argument(option, dest="files", nargs="+", metavar="FILE", help=purpose)
    for name, settings in _OPTIONS.items():
        group.add_argument(_flag(name), **settings)


def read_data(args: Namespace) -> "Observations":
    """Select, then bin, then set the error bars, so that floors hold for the binned points."""
    from ..io.oifits import read_oifits

    target = args.target[0] if args.target and len(args.target) == 1 else args.target
    data = read_oifits(args.files, target, args.insname, args.wavelength).select(
        mjd=args.mjd, baseline=args.baseline, stations=args.with_stations, without_stations=args.without_stations
    )
    if args.bin is not None:
        data = data.bin(args.bin)
    errors = {name: dict(getattr(args, f"error_{name}") or ()) for name in ("floor", "relative", "scale")}
    return data.with_errors(**errors).using(args.use)


def show_data(data: "Observations") -> None:
    """Before the long work, so that a user can stop it."""
    print(data, *(f"{'Note:':19}{note}" for note in data.notes), sep="\n", flush=True)


def refuse_data_options(args: Namespace, reason: str) -> None:
    """For a command that was given no files."""
    if given := [_flag(name) for name in _OPTIONS if getattr(args, name) is not None]:
        raise InputError(f"{', '.join(given)}: {reason}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
