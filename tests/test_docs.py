"""The Python and the commands in the README and the docs run, shortened, on a simulated observation."""

import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
from astropy.io import fits
from cases import random_prior
from matplotlib import pyplot
from truths import PS, paper_case

import organic_fast as of
from organic_fast import plots
from organic_fast.backends.cpu import kernels
from organic_fast.cli import main
from organic_fast.engine.auto import ranking
from organic_fast.io.images import image_hdu, write_image
from organic_fast.prior import prior as priors

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHORTER = {r"nboot=\d+": "nboot=4", r'name="run"': 'name="run", nrestart=6, epochs=5'}
COMMAND = re.compile(r"^(?:    )?organic-fast (.*)", re.MULTILINE)
# Options that shorten a command. They go first, and the numbers that the docs give for them are cut down.
QUICK = "--nrestart 2 --epochs 2"
SHORT_OPTIONS = {
    **dict.fromkeys(("demo", "reconstruct", "grid"), f"{QUICK} --no-plots"),
    "bootstrap": f"{QUICK} --no-plots --nboot 2",
    "oimaging": QUICK,
    "train": "--emulate 2 --critique 1 --batch 2 --models 1",
    "check": "--quick",
}
LONG_NUMBER = re.compile(r"(--(?:nrestart|epochs|nboot|emulate|critique|adversarial|models)) [1-9]\d*")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("docs")):
        write_files()
    return folder


@pytest.fixture
def workplace(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    for name, recipe in of.RECIPES.items():
        monkeypatch.setitem(of.RECIPES, name, shortened(recipe))
    descend = ranking.descend
    monkeypatch.setattr(ranking, "descend", lambda *given: descend(*given[:3], min(given[3], 8)))
    figures = plots.run_figures  # tests/test_plots.py draws them all
    monkeypatch.setattr(plots, "run_figures", lambda *given, **options: islice(figures(*given, **options), 1))
    yield
    pyplot.close("all")


def shortened(recipe):
    """It goes through all the same stages. tests/engine/test_images.py checks what the whole recipes give."""

    def brief(stage):
        return replace(stage, steps=min(stage.steps, 3), warmup=0, cooldown=0)

    search = recipe.search and replace(recipe.search, stage=brief(recipe.search.stage), candidates=1, trial_steps=1)
    return replace(
        recipe,
        stages=tuple(map(brief, recipe.stages)),
        nrestart=3,
        folds=min(recipe.folds, 2),
        search=search,
        passes=recipe.passes and 3,
    )


def write_files():
    """Every file that the docs speak of."""
    case = paper_case("C")
    data = replace(
        case.data, v2=case.data.v2[case.data.v2.block % 18 < 6], cp=case.data.cp[case.data.cp.block % 12 < 4]
    )
    data = replace(data, provenance=replace(case.data.provenance, target="HD 45677"))
    for name in ("obs/night.fits", "demo/observation.oifits", "in.fits"):
        of.write_oifits(data, name)
    write_image(case.truth, PS, "model.fits")
    write_image([case.truth, case.truth.T], PS, "my_models.fits")
    settings = {"INIT_IMG": "START", "MAXITER": 20}
    with fits.open("in.fits", "append") as hdus:
        hdus.append(image_hdu(case.truth, PS, {"HDUNAME": "START"}, name="START"))
        hdus.append(fits.BinTableHDU(header=fits.Header(settings), name="IMAGE-OI INPUT PARAM"))
    gan = of.GAN.pretrained("disc")
    gan.save_dir = "."
    gan.save_model("finalModel.h5")


@pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")
@each([page for page in PAGES if BLOCK.search(page.read_text())])
def test_examples_run(page, workplace):
    text = page.read_text().partition("## Four kinds of source")[0]  # tests/paper/test_tutorial.py runs those
    code, names = "\n".join(BLOCK.findall(text)), {}
    for pattern, shorter in SHORTER.items():
        code = re.sub(pattern, shorter, code)
    exec(code, names)
    assert any(type(value).__module__.startswith("organic_fast") for value in names.values())


@pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")
@each([page for page in PAGES if COMMAND.search(page.read_text())])
def test_commands_run(page, workplace, tmp_path, monkeypatch, capsys):
    replace(random_prior(), name="disc").save(tmp_path / "disc.safetensors")  # a small one stands in for the shipped
    monkeypatch.setattr(priors, "_SHIPPED", tmp_path)
    for line in COMMAND.findall(page.read_text()):
        command, *words = shlex.split(LONG_NUMBER.sub(r"\1 2", line.replace("[options]", "")), comments=True)
        words += ["--npix", "32"] if command == "train" and "--start" not in words else []
        assert main([command, *SHORT_OPTIONS.get(command, "").split(), *words]) == 0, (line, capsys.readouterr().err)


@each(PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_of_0_2_0_finds_the_plots():
    from organic_fast.io import plots as old
    from organic_fast.io.plots.errors import draw_contours

    assert all(getattr(old, name) is getattr(plots, name) for name in plots.__all__)
    assert draw_contours is plots.errors.draw_contours


def test_every_public_name_is_listed():
    assert [name for name in of.__all__ if f"`{name}`" not in (ROOT / "docs" / "api.md").read_text()] == []
