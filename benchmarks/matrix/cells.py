"""The cells of the matrix: an imager's answer on a case, scored against the truth."""

import numpy as np
from truths import Case

import organic_fast as of
from organic_fast.engine.combine import align, half_turn_is_free, origin_is_free
from organic_fast.physics.scene import Scene

from .answers import Imager, ImagerError, answer
from .exchange import Candidate
from .picks import Row


def run_cells(imager: Imager, case: Case) -> list[tuple[Row, np.ndarray | None]]:
    """For each of the imager's picks, a row of figures and the image. An imager that fails gives rows that say why."""
    labels = {name: {"case": case.name, "imager": name} for name in imager.picks}
    try:
        offered, costs = answer(imager, case)
        candidates = [each for each in offered if np.isfinite(each.image).all() and each.image.sum() > 0]
        if not candidates:
            raise ImagerError("the image is empty or not finite")
        rows, cells = [_figures(each, case) for each in candidates], []
    except (ImagerError, of.InputError) as error:
        return [(label | {"failure": str(error)}, None) for label in labels.values()]
    for name, pick in imager.picks.items():
        row = pick(rows)
        image = _on_truths_pixels(candidates[rows.index(row)], case)
        scores = {"NCC": of.ncc(image, case.truth), "MSE": of.mse(image, case.truth)}
        cells.append((labels[name] | dict.fromkeys(("misplaced", "chi2")) | costs | scores | row, image))
    return cells


def _figures(candidate: Candidate, case: Case) -> Row:
    image, ps, data = candidate.image.astype(np.float64), candidate.ps, case.data
    truth, truth_ps = case.original or (case.truth, case.ps)
    views = [image]
    if half_turn_is_free(data, scene := Scene.of(case.star)):
        views.append(of.regrid(image, ps, len(image) | 1, ps)[::-1, ::-1])  # an odd size has the origin in the middle
    floats = origin_is_free(data, scene)
    return {
        "misplaced": min(of.misplaced(v, truth, ps, data.resolution, truth_ps=truth_ps, align=floats) for v in views),
        "chi2": float(of.Likelihood(data, case.star, len(image), ps).value_and_gradient(image)[0]),
        "own chi2": candidate.chi2,
        "ps": ps,
        **candidate.settings,
    }


def _on_truths_pixels(candidate: Candidate, case: Case) -> np.ndarray:
    """It is aligned in a field three times as wide, so that a source drawn off centre is not cut."""
    npix = len(case.truth)
    wide = of.regrid(candidate.image, candidate.ps, 3 * npix, case.ps).astype(np.float32)
    scene = Scene.of(case.star)
    free = {"shift": origin_is_free(case.data, scene), "turn": half_turn_is_free(case.data, scene)}
    align(wide[None], np.pad(case.truth, npix), **free)
    return wide[npix:-npix, npix:-npix]
