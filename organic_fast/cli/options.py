"""Groups of options that several commands share."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any, Literal

from ..errors import InputError
from ..physics.sparco import PARAMETERS, SPARCO
from .components import add_components, read_components

_SPARCO_HELP = {
    "wave0": "wavelength in metres at which the flux fractions hold",
    "fstar": "flux fraction of the primary star, 0 for none",
    "dstar": "spectral index of the primary",
    "xstar": "offset of the primary toward the east, in mas",
    "ystar": "offset of the primary toward the north, in mas",
    "denv": "spectral index of the image",
    "udstar": "uniform-disc diameter of the primary, in mas",
    "fsec": "flux fraction of the secondary star",
    "dsec": "spectral index of the secondary",
    "xsec": "offset of the secondary toward the east, in mas",
    "ysec": "offset of the secondary toward the north, in mas",
    "fbkg": "flux fraction of the over-resolved background",
    "dbkg": "spectral index of the background",
}
_WAVE0 = "default: 1.65e-6 for data that reach the H band, else their middle"


def add_sparco(parser: ArgumentParser, lists: bool = False, required: bool = False) -> None:
    """`required` is for --fstar, whose default in Python suits no star in particular."""
    group = parser.add_argument_group("stars and background (SPARCO)")
    unusual = {"wave0": _WAVE0, "fstar": "required" if required else "default: a star is looked for"}
    for field in fields(SPARCO):
        text = f"{_SPARCO_HELP[field.name]} ({unusual.get(field.name, f'default {field.default:g}')})"
        option: dict[str, Any] = {"type": float, "nargs": "+" if lists else None, "metavar": "X", "help": text}
        group.add_argument(f"--{field.name}", default=SUPPRESS, required=required and field.name == "fstar", **option)


def read_sparco(args: Namespace) -> SPARCO:
    return SPARCO(**{name: getattr(args, name) for name in PARAMETERS if name in args})


def read_star(args: Namespace) -> SPARCO | Literal["auto"]:
    if "fstar" in args:
        return read_sparco(args)
    if given := [f"--{name}" for name in PARAMETERS if name in args]:
        raise InputError(
            f"--fstar must be given with {', '.join(given)}. To have it measured, give a guess and add --fit fstar, "
            "or leave out all of the stars' options."
        )
    return "auto"


# Only the options given are passed on, so the defaults are those of `reconstruct`.
_IMAGING: dict[str, dict[str, Any]] = {
    "prior": {"help": "auto (the default), broad, disc, pinwheel, star, none (pixels alone) or a weights file"},
    "ps": {"type": float, "metavar": "MAS", "help": "pixel size (default: from the coverage and the source's size)"},
    "npix": {"type": int, "metavar": "N", "help": "width in pixels (default: the source's, or 128 with --ps)"},
    "start": {"metavar": "FILE", "help": "a FITS image to begin from"},
    "support": {"metavar": "FILE", "help": "a FITS mask, outside which there is no flux"},
    "noise": {"choices": ("auto", "quoted"), "help": "default auto: learn the true errors from the data"},
    "fit": {"nargs": "+", "metavar": "NAME", "help": "values to fit with the image, such as fstar denv point1.east"},
    "recipe": {"choices": ("auto", "fast", "paper", "upstream"), "help": "default auto, or fast with --mu"},
    "nrestart": {"type": int, "metavar": "N", "help": "default: the recipe's"},
    "epochs": {"type": int, "metavar": "N", "help": "steps of the last stage (default: the recipe's, or its rule)"},
    "mu": {"type": float, "metavar": "X", "help": "weight of the discriminator (default: the recipe's)"},
    "fourier": {"choices": ("exact", "bilinear"), "help": "default exact; bilinear is the paper's"},
    "use_low_cp_approx": {"action": "store_true", "help": "the paper's closure-phase term"},
    "smearing": {"action": BooleanOptionalAction, "help": "average over each channel (default: unless as published)"},
    "seed": {"type": int, "metavar": "N", "help": "default 0"},
    "backend": {"choices": ("auto", "reference", "cpu", "triton"), "help": "default auto: the fastest that can run"},
    "device": {"help": "cpu, cuda or cuda:N (default: a GPU if there is one)"},
    "precision": {"choices": ("auto", "fp32", "fp64"), "help": "default auto: bf16 convolutions where they are fast"},
}
_CHANGING: dict[str, dict[str, Any]] = {
    "vary": {"nargs": "+", "choices": ("wavelength", "time"), "help": "let the image change along these"},
    "lines": {
        "type": float,
        "nargs": 2,
        "action": "append",
        "metavar": ("MIN", "MAX"),
        "help": "a line, in metres; repeat for more (default: they are looked for)",
    },
    "epoch_length": {"type": float, "metavar": "DAYS", "help": "the longest epoch (default: from the dates)"},
}


def add_imaging(parser: ArgumentParser, lists: bool = False) -> None:
    group = parser.add_argument_group("imaging")
    for name, option in _IMAGING.items():
        several: dict[str, Any] = {"nargs": "+"} if lists and name in ("mu", "ps") else {}
        group.add_argument(f"--{name.replace('_', '-')}", default=SUPPRESS, **option | several)
    add_components(group)
    group.add_argument("--quiet", action="store_true", help="show no progress bars")


def add_changing(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("images that change")
    for name, option in _CHANGING.items():
        group.add_argument(f"--{name.replace('_', '-')}", default=SUPPRESS, **option)


def read_imaging(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in _IMAGING | _CHANGING if name in args}
    return given | {"components": read_components(args.component), "progress": not args.quiet}


def add_output(parser: ArgumentParser, default: str | None = None) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", default=default, required=not default, metavar="FOLDER", help="where the files go")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier result there")
    group.add_argument("--no-plots", dest="plots", action="store_false", help="write no PNG files")
