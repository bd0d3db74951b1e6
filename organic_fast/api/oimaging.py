"""`oimaging`: answer an input file of JMMC's OImaging protocol."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.combine import origin_is_free
from ..engine.recipes import choose_recipe
from ..engine.reconstruction import execute, plan, settle
from ..engine.scoring import measure, observables, plain_likelihood
from ..engine.settings import check_settings
from ..engine.task import Task
from ..errors import InputError, check_positive, checks_flags
from ..files import PathLike, as_path, refuse_existing
from ..io.oimaging import (
    Canvas,
    Parameters,
    Request,
    component_cards,
    read_request,
    star_cards,
    use_cards,
    write_answer,
)
from ..io.results import check_free
from ..physics.components import Shape
from ..physics.geometry import Geometry
from ..physics.observations import Observations
from ..physics.scene import Scene
from ..physics.units import MAS, Array
from ..prior.prior import Prior, shipped_priors
from ..torch_state import default_torch_state
from ..version import __version__
from .result import Result

# The start image's pixels serve the prior if its own choice is within this factor of them. At a factor of 2, the
# FKV1137 sample fitted worse on them (chi2 2.1) than on the prior's, regridded (1.4).
_SAME_PIXELS = 1.25
_GUI_MAXITERS = (50, 200)  # its defaults, now and in early releases, which are meant for other programs
_NOTABLE_LOSS = 0.01  # of the flux
_NOTABLE_RISE = 1.2  # of the reduced chi2


@dataclass(frozen=True, eq=False)
class Answer:
    result: Result  # on the prior's own grid
    image: Array  # as written: on the start image's grid, in its orientation
    chisq: float  # reduced, of `image`
    notes: tuple[str, ...]


@default_torch_state()
@checks_flags
def oimaging(
    source: PathLike, out: PathLike, *, overwrite: bool = False, ignored: Sequence[str] = (), **options: Any
) -> Answer:
    """Reconstruct as the file `source` asks, and write `out` whole or not at all.

    `options` are those of `reconstruct`, and win over the file's settings. `ignored` are another program's options,
    to be recorded as not used.
    """
    path = as_path(out)
    overwrite = _check_output(path, overwrite)
    request = read_request(as_path(source))
    request = replace(request, data=request.data.using(options.get("use")))
    data, parameters, stars = request.data, request.parameters, request.stars
    flux = check_positive("FLUX", parameters.number("FLUX", 1))
    if (canvas := Canvas.of(request.start, anchored=False)).ps > data.resolution:
        raise InputError(
            f"The pixels of INIT_IMG, {canvas.ps:.3g} mas, are too coarse for the longest baseline. "
            f"Give it pixels below {data.resolution:.3g} mas."
        )
    chosen, cap = _options(parameters, options)
    chosen |= {"components": stars.beside(options.get("components", ())), "fit": stars.renamed(options.get("fit"))}
    task = settle(check_settings(data, stars.star, **chosen))
    if options.get("ps") is None and abs(math.log(task.geometry.ps / canvas.ps)) < math.log(_SAME_PIXELS):
        task = Task(replace(task.settings, ps=canvas.ps))  # regridding then blurs nothing
    result = Result.of(execute(task, planned := plan(task)))
    if planned.stages[-1].steps == cap:
        result = _cut_short(result, cap)

    anchored = not origin_is_free(result.data, result.fit.scene)
    canvas = Canvas.of(request.start, anchored)
    image = canvas.regrid(result.image, result.ps, anchored)
    if not (inside := float(image.sum())) > 0:
        raise InputError("None of the image's flux falls within INIT_IMG. Give it a wider field.")
    image, lost = image * flux / inside, abs(round(1 - inside, 9))
    models, chisq = _models(result.data, canvas, image, result.fit.scene, result.settings.smearing)
    # The GUI needs each of these keys.
    parameters.used |= {"FLUX": flux, "FLUXERR": 0.0, "RGL_WGT": result.settings.mu, "RGL_PRIO": ""}
    parameters.used |= use_cards(data.used) | star_cards(result.fit.scene, stars, parameters)
    notes = (*result.notes, *data.notes, *_notes(request, result, lost, chisq, ignored))
    scores = _scores(task, result, planned.stages[-1].steps) | {"CHISQ": chisq, "FLUX": flux, "FLUXLOST": lost}
    scores |= component_cards(result.fit.scene, stars)
    scores["UNUSED"] = " ".join([*parameters.unused(), *ignored])
    write_answer(request, canvas, image, models, scores, notes, path, overwrite)
    return Answer(result, canvas.as_stored(image), chisq, notes)


def _check_output(path: Path, overwrite: bool) -> bool:
    """Whether `path` may be replaced. An empty file is a caller's way to reserve the name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the output file.")
    check_free(path.parent, overwrite=True)
    if overwrite or (path.is_file() and not path.stat().st_size):
        return True
    refuse_existing([path])
    return False


def _options(parameters: Parameters, given: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """The options of `reconstruct`, and MAXITER if it allows fewer steps than the recipe does."""
    named = str(parameters.given.get("RGL_NAME", "")).lower()
    prior = Prior.load(given.get("prior", named if named in shipped_priors() else "disc"))
    mu = given.get("mu")
    # The weight of another program's regulariser, often 1e6, says nothing about ours.
    if mu is None and named == prior.name.lower() and not parameters.logical("AUTO_WGT", False):
        mu = parameters.number("RGL_WGT", low=0) if "RGL_WGT" in parameters.given else None
    recipe = choose_recipe(given.get("recipe", "fast"), None, given.get("epochs"), mu)
    limit = parameters.integer("MAXITER", -1, -1, 2**63) if given.get("epochs") is None else -1
    limit = -1 if limit in _GUI_MAXITERS else limit
    if capped := 0 <= limit < recipe.stages[-1].steps:
        recipe = replace(recipe.ending_after(limit), folds=recipe.folds)
    parameters.used |= {"MAXITER": limit if limit >= 0 else recipe.stages[-1].steps}
    parameters.used |= {"RGL_NAME": prior.name, "AUTO_WGT": mu is None}
    return given | {"prior": prior, "recipe": recipe, "epochs": None}, limit if capped else None


def _cut_short(result: Result, steps: int) -> Result:
    """A poor fit then says nothing against the prior."""
    cause = f"MAXITER = {steps} ended the fit early. Set it to -1 for the usual image."
    return replace(result, notes=(cause, *(note for note in result.notes if "could not fit" not in note)))


def _models(
    data: Observations, canvas: Canvas, image: Array, scene: Scene, smearing: bool
) -> tuple[dict[str, Array], float]:
    """Each observable at the points fitted, and the reduced chi2 that follows from them."""
    square, (east, north) = canvas.squared(image)
    # The stars move with the image by its fraction of a pixel. Of the observables, only phases on one baseline notice.
    places = [names for part, names in scene.parts if isinstance(part, Shape)]
    steps = {"east": east, "north": north}
    scene = scene.changed(**{p[key]: scene.named[p[key]] + step for p in places for key, step in steps.items()})
    turn = 2 * np.pi * MAS * data.visphi.uv @ (east, north)
    moved = replace(data, visphi=replace(data.visphi, value=data.visphi.value - turn))
    geometry = Geometry(moved, len(square), canvas.ps, use_low_cp_approx=True, smearing=smearing)
    fit = measure(plain_likelihood(geometry), square, scene, None, 0)
    models = data.split(fit.model)
    if "visphi" in models:
        models["visphi"] = np.angle(np.exp(1j * (models["visphi"] + turn)))
    if "cp" in models and "t3amp" not in models:
        triangles = replace(geometry, data=Observations(t3amp=data.cp))
        models["t3amp"] = observables(plain_likelihood(triangles), square, triangles.mix(scene)).numpy()
    return models, fit.fdata


def _scores(task: Task, result: Result, steps: int) -> dict[str, object]:
    settings, used = result.settings, result.data.used
    return {
        "NITER": steps,
        "CONVERGE": steps < task.settings.recipe.stages[-1].steps,
        "PROCSOFT": f"organic-fast {__version__}",
        "USE": ", ".join(used),
        "NV2": len(used.get("v2", ())),
        "NCP": len(used.get("cp", ())),
        "PRIORPS": result.ps,
        "PRIORCHI": result.fdata,
        "PRIORSUM": settings.prior_digest,
        "RECIPE": settings.recipe,
        "NRSTARTS": settings.nrestart,
        "SEED": settings.seed,
        "FOURIER": settings.fourier,
        "BACKEND": settings.backend,
    }


def _notes(request: Request, result: Result, lost: float, chisq: float, ignored: Sequence[str]) -> list[str]:
    notes = []
    if lost > _NOTABLE_LOSS:
        notes.append(f"{100 * lost:.0f} per cent of the flux fell outside INIT_IMG. Give it a wider field.")
    if chisq > _NOTABLE_RISE * result.fdata:
        notes.append(
            f"The reduced chi2 is {result.fdata:.3g} on the pixels of {result.ps:.3g} mas that were fitted, "
            f"and {chisq:.3g} on those of INIT_IMG."
        )
    used = request.parameters.used
    changes = [
        f"{key} = {value}" + (f" (used {used[key]})" if key in used else "")
        for key, value in request.parameters.unused().items()
    ]
    return [*notes, *(f"Not used: {what}" for what in ("the pixel values of INIT_IMG", *changes, *ignored))]
