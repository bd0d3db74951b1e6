"""The Python in the README and the docs runs, on a simulated observation."""

import re
from pathlib import Path

import pytest
from truths import paper_case

import organic_fast as of
from organic_fast.backends.cpu import kernels

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/reconstructing.md", "docs/errors.md", "docs/other-tools.md"]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")
@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    of.write_oifits(paper_case("C").data, tmp_path / "obs" / "night.fits")
    code = "\n".join(BLOCK.findall((ROOT / page).read_text())).replace("nboot=1000", "nboot=8")
    names = {}
    exec(code, names)
    assert isinstance(names["data"], of.Observations)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
