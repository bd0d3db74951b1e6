"""The tutorial's four short programs, on bootstraps that are at hand. benchmarks/measurements.py makes whole ones."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from paper_cases import drawn, star_image
from result_cases import make_result

import organic_fast as of
from organic_fast.engine.planes.result import Planes
from organic_fast.engine.result import KEPT
from organic_fast.physics.planes import Axes

SECTION = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text().partition("## Four kinds of source")[2]
PROGRAMS = {
    re.search(r'read_oifits\("(\w+)/', code)[1]: code for code in re.findall(r"```python\n(.*?)```", SECTION, re.S)
}


def surface(errors):
    result = make_result(errors.result.data, star_image(9), 0.25, of.SPARCO(fstar=0), (KEPT,))
    return drawn(replace(result, image=star_image(9)), [star_image(8.9), star_image(9.1)])


def in_bands(errors):
    axes, ones, images = Axes.of([1.5e-6, 4e-6], None), np.ones(2), np.array([[errors.image] * 2], np.float32)
    planes = Planes(axes, images, ones[None], ones, 1.65e-6, errors.ps, ones)
    return replace(errors, result=replace(errors.result, planes=planes))


@pytest.mark.parametrize(
    ("kind", "quantity", "truth"),
    [
        ("disc", "ring.radius", 6),
        ("star", "star.diameter", 9),
        ("binary", "source2.ratio", 0.16),
        ("bands", "ring.pa", 60),
    ],
)
def test_files_become_a_figure_and_a_table(kind, quantity, truth, errors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    of.write_oifits(errors.result.data, f"{kind}/night.fits")
    made = {"star": surface, "bands": in_bands}.get(kind, lambda same: same)(errors)
    monkeypatch.setattr(of, "bootstrap", lambda data, nboot, out, vary=None: made)
    exec(PROGRAMS[kind], {})
    assert len(PROGRAMS[kind].splitlines()) <= 10 and Path(f"{kind}.pdf").read_bytes().startswith(b"%PDF")
    rows = {name: rest for name, *rest in Table.read(min(Path().glob("*.tex"))).iterrows()}
    value, error, *_ = rows[quantity]
    assert abs(value - truth) < 4 * error < 0.1 * truth
