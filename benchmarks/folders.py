"""Users' own benchmark cases: a folder in which each X.oifits (or X.fits) lies beside its X_truth.fits."""

import json
from pathlib import Path

from truths import NPIX, Case

import organic_fast as of
from organic_fast.errors import check_number, check_positive
from organic_fast.io.sources import find_files
from organic_fast.physics.scene import Scene

_TRUTH = "_truth"


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _settings(path: Path) -> tuple[of.SPARCO, float | None]:
    """From X.json, or else the folder's star.json: SPARCO's values and, if wanted, the `ps` to compare at."""
    files = [file for name in (_stem(path), "star") if (file := path.with_name(f"{name}.json")).exists()]
    if not files:
        raise of.InputError(f'{path} needs its stars in {_stem(path)}.json or star.json, such as {{"fstar": 0.6}}.')
    try:
        given = dict(json.loads(files[0].read_bytes()))
        ps = given.pop("ps", None)
        star = of.SPARCO(**{name: check_number(name, given[name]) for name in ("fstar", *given)})
        return star, None if ps is None else check_positive("ps", ps)
    except KeyError:
        raise of.InputError(f'{files[0]} needs "fstar"; 0 means no star.') from None
    except (TypeError, ValueError) as error:
        raise of.InputError(f"{files[0]} must be a JSON object of SPARCO's values ({error}).") from None


def folder_cases(folder: Path) -> list[Case]:
    """Each truth is moved to 128 pixels, which by default span its field."""
    files: dict[str, Path] = {}
    for path in find_files(folder):
        if files.setdefault(_stem(path), path) != path:
            raise of.InputError(f"{files[_stem(path)]} and {path.name} would be one case. Rename one of them.")
    cases = []
    for name, path in files.items():
        if name.endswith(_TRUTH):
            continue
        if name + _TRUTH not in files:
            raise of.InputError(f"{path} has no {name}{_TRUTH}.fits beside it.")
        truth, data, (star, ps) = of.read_image(files[name + _TRUTH]), of.read_oifits(path), _settings(path)
        if star.fenv < 1:  # every imager is told the wavelength at which the fractions hold, even if the file is not
            star = Scene.of(star, (), data.sampling.wave).star
        if truth.ps is None:
            raise of.InputError(f"The header of {files[name + _TRUTH]} gives no pixel size. Give it CDELT1 and CDELT2.")
        ps = min(truth.ps * len(truth.pixels) / NPIX, data.resolution) if ps is None else ps
        pixels = of.regrid(truth.pixels, truth.ps, NPIX, ps)
        if not pixels.sum() > 0:
            raise of.InputError(f"{files[name + _TRUTH]} has no flux within the field of {NPIX * ps:.3g} mas.")
        cases.append(Case(f"{folder.resolve().name}/{name}", pixels, data, star, ps, truth))
    if not cases:
        raise of.InputError(f"{folder} holds truths, but no OIFITS files.")
    return cases
