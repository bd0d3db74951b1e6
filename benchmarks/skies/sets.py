"""The named sets, and writing one as a folder."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import organic_fast as of
from organic_fast.files import atomic, refuse_existing
from organic_fast.io.images import write_image

from . import familiar, sealed
from .canvas import NPIX, Family
from .observing import CAMPAIGNS, DIRT, FAIR, GOOD, PRECISE, Campaign, Precision, observe


@dataclass(frozen=True)
class CaseDesign:
    """All that decides one case."""

    name: str
    family: Family
    star: bool
    campaign: Campaign
    precision: Precision
    seed: tuple[int, ...]
    dirty: bool = False

    def files(self, folder: Path) -> list[Path]:
        return [folder / f"{self.name}{ending}" for ending in (".oifits.gz", ".json", "_truth.fits")]

    def write(self, folder: Path, overwrite: bool = False) -> None:
        source, array, starlight, noise, dirt = np.random.default_rng(self.seed).spawn(5)
        truth, coverage = self.family.image(source).astype(np.float32), self.campaign.coverage(array)
        beam = round(coverage.resolution, 4)
        ps, stars = round(beam * self.family.width / NPIX, 5), {"fstar": 0.0}
        if self.star:
            values = starlight.uniform((0.15, 0.1 * beam, -1), (0.65, 0.4 * beam, 2)).round(2).tolist()
            stars = dict(zip(("fstar", "udstar", "denv"), values, strict=True))
        data = observe(truth, ps, of.SPARCO(**stars), coverage, self.precision, noise)
        data_file, star_file, truth_file = self.files(folder)
        of.write_oifits(DIRT.added(data, dirt) if self.dirty else data, data_file, overwrite)
        with atomic(star_file, overwrite=overwrite) as partial:
            partial.write_text(json.dumps(stars) + "\n")
        cards = {
            "BLUR": (beam, "lambda / 2B in mas"),
            "FLOATS": (not self.star, "no star fixes the position"),
            "FAMILY": self.family.draw.__name__,
        }
        write_image(truth, ps, truth_file, cards, overwrite)


def _designs(cases: Sequence[tuple[Family, bool]], seed: tuple[int, int]) -> list[CaseDesign]:
    """Campaigns and precisions come by turns. Without a star V2 is small, and the floor of `FAIR` would drown it."""
    designs, counts = [], Counter[str]()
    for number, (family, star) in enumerate(cases):
        counts[kind := family.draw.__name__] += 1
        precision = ((FAIR, GOOD, FAIR, GOOD, PRECISE) if star else (GOOD, GOOD, PRECISE))[number % (5 if star else 3)]
        campaign = CAMPAIGNS[(number + seed[1]) % len(CAMPAIGNS)]
        designs.append(CaseDesign(f"{kind}_{counts[kind]}", family, star, campaign, precision, (*seed, number)))
    return designs


def _development(seed: int) -> list[CaseDesign]:
    return _designs(familiar.CASES, (1, seed))


def _development_dirty(seed: int) -> list[CaseDesign]:
    names = "disc_1 disc_2 disc_4 edge_on_1 far_companion_2 pinwheel_1 spiral_2 spotted_1 eclipse_2 halo_1".split()
    return [replace(design, dirty=True) for design in _development(seed) if design.name in names]


def _numbered(designs: Sequence[CaseDesign]) -> list[CaseDesign]:
    """Names that do not give the family away."""
    return [replace(design, name=f"{n:02}" + "_dirty" * design.dirty) for n, design in enumerate(designs, 1)]


def _sealed(seed: int) -> list[CaseDesign]:
    return _numbered(_designs(sealed.CASES, (2, seed)))


def _sealed_errors(seed: int) -> list[CaseDesign]:
    designs = _designs(sealed.CASES_WITH_STARS, (3, seed))
    return _numbered([replace(design, dirty=number % 2 == 1) for number, design in enumerate(designs)])


SETS: dict[str, Callable[[int], list[CaseDesign]]] = {
    "dev": _development,
    "dev_dirty": _development_dirty,
    "sealed": _sealed,
    "sealed_errors": _sealed_errors,
}


def write_set(name: str, folder: Path, seed: int = 0, dirty: bool = False, overwrite: bool = False) -> None:
    """Another `seed` gives other sources of the same families. `dirty` adds the hidden errors to every case."""
    designs = [replace(design, dirty=design.dirty or dirty) for design in SETS[name](seed)]
    if not overwrite:
        refuse_existing([file for design in designs for file in design.files(folder)])
    for design in designs:
        design.write(folder, overwrite)
