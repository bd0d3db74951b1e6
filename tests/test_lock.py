"""constraints.txt is in step with pyproject.toml and the Makefile. If it is not, run `make lock`."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LOCK = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def test_every_requirement_is_locked_at_a_version_that_it_allows():
    project = PROJECT["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["dev"], *PROJECT["build-system"]["requires"]]
    for requirement in map(Requirement, wanted):
        assert LOCK[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_makefile_knows_the_oldest_and_the_locked_torch():
    versions = dict(re.findall(r"^(\w+) := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert f"torch>={versions['OLDEST'].removesuffix('.0')}" in PROJECT["project"]["dependencies"]
    assert versions["LOCKED"] == LOCK["torch"]
