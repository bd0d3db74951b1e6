import subprocess
import sys
from argparse import ArgumentParser

import pytest
from oifits_cases import save

from organic_fast import SPARCO, __version__
from organic_fast.cli import COMMANDS, build_parser, info, main
from organic_fast.cli.options import add_sparco, read_sparco
from organic_fast.physics.sparco import PARAMETERS


def imported_by(*argv):
    command = [sys.executable, "-X", "importtime", "-m", "organic_fast", *argv]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "argparse" in modules and not modules & {"numpy", "torch", "astropy", "scipy", "matplotlib"}


def test_info_does_without_torch(tmp_path):
    modules = imported_by("info", save(tmp_path / "a.fits"))
    assert "astropy" in modules and "torch" not in modules


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"usage: organic-fast {command}" in capsys.readouterr().out


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"organic-fast {__version__}\n"


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        ([], 2, "COMMAND"),
        (["info", "a.fits", "--wavelength", "x", "y"], 2, "invalid float"),
        (["simulate", "a.fits", "--out", "b.fits"], 2, "--fstar"),
        (["simulate", "a.fits", "--out", "b.fits", "--fstar", "0.7", "--fsec", "0.4"], 1, "must sum below 1"),
        (["simulate", "a.fits", "--out", "b.fits", "--fstar", "nan"], 1, "finite"),
        (["info", "no\nsuch.fits"], 1, "No file matches"),
    ],
)
def test_errors_are_one_line(argv, status, message, capsys):
    assert main(argv) == status
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1) and err.startswith("organic-fast: error: ") and message in err


@pytest.mark.parametrize(
    ("error", "status", "err"),
    [(KeyboardInterrupt(), 130, ""), (OSError(28, "Disk full"), 1, "organic-fast: error: [Errno 28] Disk full\n")],
)
def test_interruptions(monkeypatch, capsys, error, status, err):
    def fail(args):
        raise error

    monkeypatch.setattr(info, "run", fail)
    assert (main(["info", "a.fits"]), capsys.readouterr().err) == (status, err)


def test_negative_values_parse():
    args = build_parser().parse_args(
        ["simulate", "a", "--out", "b", "--fstar", "0", "--dsec", "-2", "--xsec", "-4e-1", "--hour-angles", "-.5", "-1"]
    )
    assert (read_sparco(args), args.hour_angles) == (SPARCO(fstar=0, dsec=-2, xsec=-0.4), [-0.5, -1])


def test_every_sparco_value_has_its_option():
    add_sparco(parser := ArgumentParser())
    values = {name: (index + 1) / 1000 for index, name in enumerate(PARAMETERS)}
    assert read_sparco(parser.parse_args([f"--{name}={value}" for name, value in values.items()])) == SPARCO(**values)
