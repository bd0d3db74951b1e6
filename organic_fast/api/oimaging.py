"""`oimaging`: answer an input file of JMMC's OImaging protocol."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.auto.redrawing import redrawn
from ..engine.combine import origin_is_free
from ..engine.recipes import Recipe, choose_recipe
from ..engine.reconstruction import execute, plan, reconstruction, settle
from ..engine.scoring import measure, observables, plain_likelihood
from ..engine.settings import AUTO, NONE, Settings, check_settings, is_word
from ..engine.task import Task
from ..errors import InputError, check_positive, checks_flags
from ..files import PathLike, as_path, refuse_existing
from ..io.oimaging import (
    Parameters,
    Request,
    StartGrid,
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
from .given_images import with_given_images
from .result import Result

# A recipe that tunes the generator works on the start image's pixels if its own choice is within this factor of them.
# At a factor of 2, the FKV1137 sample fitted worse on them (chi2 2.1) than on the prior's, regridded (1.4).
_SAME_PIXELS = 1.25
_GUI_MAXITERS = (50, 200)  # its defaults, now and in early releases, which are meant for other programs
_NOTABLE_LOSS = 0.01  # of the flux
_NOTABLE_RISE = 1.2  # of the reduced chi2


@dataclass(frozen=True, eq=False)
class Answer:
    result: Result  # on the pixels that it was fitted on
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
    if options.get("vary"):
        raise InputError("OImaging's answer is one grey image, so it takes no vary. Use reconstruct.")
    path = as_path(out)
    overwrite = _check_output(path, overwrite)
    request = read_request(as_path(source))
    request = replace(request, data=request.data.using(options.get("use")))
    data, parameters, stars = request.data, request.parameters, request.stars
    flux = check_positive("FLUX", parameters.number("FLUX", 1))
    if (grid := StartGrid.of(request.start, anchored=False)).ps > data.resolution:
        raise InputError(
            f"The pixels of INIT_IMG, {grid.ps:.3g} mas, are too coarse for the longest baseline. "
            f"Give it pixels below {data.resolution:.3g} mas."
        )
    chosen, capped = _options(parameters, with_given_images(options))
    chosen |= {"components": stars.beside(options.get("components", ())), "fit": stars.renamed(options.get("fit"))}
    settings = check_settings(data, stars.star, **chosen)
    start = StartGrid.of(request.start, not origin_is_free(data, settings.scene)).start(request.start)
    if started := settings.recipe.is_auto and settings.start is None and start is not None:
        settings = replace(settings, start=start)
    result = _reconstruct(settings, grid.ps)
    steps, limit = result.settings.stages[-1]["steps"], _limit(settings.recipe)
    if capped and steps == limit:
        result = _cut_short(result, limit)

    grid, image, scene = _on_start_grid(request, settings, result)
    if not (inside := float(image.sum())) > 0:
        raise InputError("None of the image's flux falls within INIT_IMG. Give it a wider field.")
    image, lost = image * flux / inside, abs(round(1 - inside, 9))
    models, chisq = _models(result.data, grid, image, scene, result.settings.smearing)
    # The GUI needs each of these keys.
    parameters.used |= {"FLUX": flux, "FLUXERR": 0.0, "RGL_WGT": result.settings.mu, "RGL_PRIO": ""}
    parameters.used |= {"RGL_NAME": settings.prior_name} | use_cards(data.used)
    parameters.used |= star_cards(scene, stars, parameters)
    notes = (*result.notes, *data.notes, *_notes(request, result, lost, chisq, started, ignored))
    scores = {"NITER": steps, "CONVERGE": steps < limit} | _scores(result)
    scores |= {"CHISQ": chisq, "FLUX": flux, "FLUXLOST": lost}
    scores |= component_cards(scene, stars)
    scores["UNUSED"] = " ".join([*parameters.unused(), *ignored])
    write_answer(request, grid, image, models, scores, notes, path, overwrite)
    return Answer(result, grid.as_stored(image), chisq, notes)


def _check_output(path: Path, overwrite: bool) -> bool:
    """Whether `path` may be replaced. An empty file is a caller's way to reserve the name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the output file.")
    check_free(path.parent, overwrite=True)
    if overwrite or (path.is_file() and not path.stat().st_size):
        return True
    refuse_existing([path])
    return False


def _limit(recipe: Recipe) -> int:
    """The steps that MAXITER counts."""
    return recipe.steps if recipe.is_auto else recipe.stages[-1].steps


def _options(parameters: Parameters, given: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The options of `reconstruct`, and whether MAXITER allows fewer steps than the recipe does."""
    named, mu = str(parameters.given.get("RGL_NAME", "")).lower(), given.get("mu")
    prior = given.get("prior", named if named in (*shipped_priors(), NONE) else AUTO)
    if not (is_word(prior, AUTO) or is_word(prior, NONE)):
        prior = Prior.load(prior)
        # The weight of another program's regulariser, often 1e6, says nothing about ours.
        is_ours = named == prior.name.lower() and prior.discriminator is not None
        if mu is None and is_ours and not parameters.logical("AUTO_WGT", False):
            mu = parameters.number("RGL_WGT", low=0) if "RGL_WGT" in parameters.given else None
    recipe = choose_recipe(given.get("recipe"), None, given.get("epochs"), mu)
    limit = parameters.integer("MAXITER", -1, -1, 2**63) if given.get("epochs") is None else -1
    limit = -1 if limit in _GUI_MAXITERS else limit
    if capped := 0 <= limit < _limit(recipe):
        recipe = replace(recipe.ending_after(limit), folds=recipe.folds)
    parameters.used |= {"MAXITER": limit if limit >= 0 else _limit(recipe), "AUTO_WGT": mu is None}
    return given | {"prior": prior, "recipe": recipe, "epochs": None}, capped


def _reconstruct(settings: Settings, grid_ps: float) -> Result:
    if settings.recipe.is_auto:
        return Result.of(reconstruction(settings))
    task = settle(settings)
    if settings.ps is None and abs(math.log(task.geometry.ps / grid_ps)) < math.log(_SAME_PIXELS):
        task = Task(replace(task.settings, ps=grid_ps))  # regridding then blurs nothing
    return Result.of(execute(task, plan(task)))


def _cut_short(result: Result, steps: int) -> Result:
    """A poor fit then says nothing against the prior."""
    cause = f"MAXITER = {steps} ended the fit early. Set it to -1 for the usual image."
    return replace(result, notes=(cause, *(note for note in result.notes if not note.startswith("No image fits"))))


def _on_start_grid(request: Request, settings: Settings, result: Result) -> tuple[StartGrid, Array, Scene]:
    """The start image's grid, the flux that falls on it, and the stars beside that."""
    scene = result.fit.scene
    scene = Scene(scene.star, scene.components[: len(settings.scene.components)])  # less any that were found
    anchored = not origin_is_free(result.data, scene) or settings.support is not None
    grid = StartGrid.of(request.start, anchored)
    if not settings.recipe.is_auto:
        return grid, grid.regrid(result.image, result.ps, anchored), scene
    picture = redrawn(settings, result, grid.ps, grid.off_centre * anchored)
    return grid, replace(grid, centre=grid.centre.round()).regrid(*picture, anchored), scene


def _models(
    data: Observations, grid: StartGrid, image: Array, scene: Scene, smearing: bool
) -> tuple[dict[str, Array], float]:
    """Each observable at the points fitted, and the reduced chi2 that follows from them."""
    square, (east, north) = grid.squared(image)
    # The stars move with the image by its fraction of a pixel. Of the observables, only phases on one baseline notice.
    places = [names for part, names in scene.parts if isinstance(part, Shape)]
    steps = {"east": east, "north": north}
    scene = scene.changed(**{p[key]: scene.named[p[key]] + step for p in places for key, step in steps.items()})
    turn = 2 * np.pi * MAS * data.visphi.uv @ (east, north)
    moved = replace(data, visphi=replace(data.visphi, value=data.visphi.value - turn))
    geometry = Geometry(moved, len(square), grid.ps, use_low_cp_approx=True, smearing=smearing)
    fit = measure(plain_likelihood(geometry), square, scene, None, 0)
    models = data.split(fit.model)
    if "visphi" in models:
        models["visphi"] = np.angle(np.exp(1j * (models["visphi"] + turn)))
    if "cp" in models and "t3amp" not in models:
        triangles = replace(geometry, data=Observations(t3amp=data.cp))
        models["t3amp"] = observables(plain_likelihood(triangles), square, triangles.mix(scene)).numpy()
    return models, fit.fdata


def _scores(result: Result) -> dict[str, object]:
    settings, used = result.settings, result.data.used
    return {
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


def _notes(
    request: Request, result: Result, lost: float, chisq: float, started: bool, ignored: Sequence[str]
) -> list[str]:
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
    unused = [] if started else ["the pixel values of INIT_IMG"]
    return [*notes, *(f"Not used: {what}" for what in (*unused, *changes, *ignored))]
