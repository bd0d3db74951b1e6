"""`bootstrap` and `load_bootstrap`."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..analysis.bootstrap.collected import Collected, draw_shapes
from ..analysis.bootstrap.draws import DrawMaker, Maker, PosteriorMaker, draw_here, draw_on_cluster
from ..analysis.bootstrap.identity import Identity, identity_of, stored_recipe
from ..analysis.bootstrap.products import PRODUCTS, last_draw
from ..analysis.bootstrap.store import PLAN_FILE, Store, StoredPlan
from ..analysis.resampling import NOISE, UNITS
from ..engine.reconstruction import execute, plan, reconstruction, settle
from ..engine.settings import AUTO, Settings, Star, check_settings, is_word
from ..engine.task import Task
from ..errors import InputError, check_choice, check_integer, checks_flags
from ..files import PathLike, as_path, sole_use
from ..io.results import check_free
from ..io.results.folder import CUBE
from ..machine import check_memory
from ..physics.observations import Observations, check_data
from ..physics.sparco import SPARCO, NotGiven, check_star
from ..torch_state import default_torch_state
from ..view import USUAL
from .calls import with_call
from .errors import Errors, save_errors
from .given_images import with_given_images
from .result import Result, save_result

_MAX_DRAWS = 9_999_999  # the files of draws are named with seven digits
_FEWEST_GROUPS = 10


@default_torch_state()
@checks_flags
def bootstrap(
    data: Observations,
    star: Star = AUTO,
    *,
    nboot: int = 1000,
    out: PathLike | None = None,
    executor: Any = None,
    resample: str | None = None,
    plots: bool = True,
    **options: Any,
) -> Errors:
    """Reconstruct the data, then make `nboot` draws for the errors. It takes `reconstruct`'s options too.

    out: a folder that gets each draw as it is finished, then the maps. The same call resumes or extends the run there.
        A smaller `nboot` than its maps have gives those maps again.
    executor: a `dask.distributed.Client`, whose workers then make the draws.
    resample: how the data vary from draw to draw. "noise" adds the noise that was learned, and is the default with the
        "auto" recipe. The others resample "blocks" (a baseline's or triangle's channels at one epoch) or "points".
    """
    store, view = None if out is None else Store(as_path(out)), USUAL if plots else None
    earlier = store.read_plan() if store else None
    settings, defaults = _settings(data, star, with_given_images(options), earlier)
    data = settings.data
    nboot = check_integer("nboot", nboot, 2, _MAX_DRAWS)
    units = (NOISE, *UNITS) if (is_auto := settings.recipe.is_auto) else UNITS
    check_choice("resample", resample := units[0] if resample is None else resample, units)
    groups = int(data.blocks.max()) + 1 if resample == "blocks" else len(data)
    if resample != NOISE and groups < _FEWEST_GROUPS:
        raise InputError(f"The data hold only {groups} {resample}, too few to resample; {_FEWEST_GROUPS} are needed.")
    if executor is not None and not hasattr(executor, "nthreads"):
        raise InputError(f"executor must be a dask.distributed.Client, not {executor!r:.80}.")
    if store:
        _check_folder(store.folder)
        nboot = max(nboot, last_draw(store.folder))
    check_memory(f"{nboot:,} draws", 4 * nboot * settings.pixels + settings.result_bytes)

    with sole_use(store.folder, "running a bootstrap") if store else nullcontext():
        stored, identity = earlier or (store.read_plan() if store else None), identity_of(settings, resample)
        if store and stored:
            store.check_identity(identity, stored)
        task = None if is_auto else Task(replace(settings, ps=stored.ps)) if stored else settle(settings)
        if not stored:
            stored = StoredPlan(identity, defaults, task.geometry.ps if task else None, plan(task) if task else None)
            if store:
                store.write_plan(stored)
        pictures = None
        if store and (store.folder / CUBE).exists():
            result = Result.of(store.read_result(stored))
        else:
            _check_open(stored, out)
            made = execute(task, stored.plan) if task and stored.plan else reconstruction(settings)
            result = Result.of(with_call(made, star, options))
            if store:
                pictures = save_result(result, store.folder, True, view)

        pixels = sum(map(math.prod, draw_shapes(result)))
        check_memory(f"{nboot:,} draws of {len(result.image)} pixels", 4 * nboot * pixels)
        collected = Collected(result, nboot, store.read_draws() if store else ())
        if missing := collected.missing():
            _check_open(stored, out)
            maker: Maker = PosteriorMaker(settings, result, resample)
            if task and stored.plan:
                maker = DrawMaker(task.settings, stored.plan, result, resample)
            total, shown = len(collected.made), None if settings.progress else True
            with tqdm(desc="bootstrap", total=total, initial=total - len(missing), unit=" draws", disable=shown) as bar:
                for draws in draw_on_cluster(maker, missing, executor) if executor else draw_here(maker, missing):
                    if store:
                        store.write_draws(draws)
                    collected.add(draws)
                    bar.update(len(draws.number))
        errors = _errors(result, collected, identity)
        if store:
            save_errors(errors, store.folder, True, view, pictures)
    return errors


def _check_folder(folder: Path) -> None:
    """It must be free, or hold a bootstrap to go on with."""
    resuming = (folder / PLAN_FILE).exists()
    if not resuming and (folder / CUBE).exists():
        raise InputError(f"{folder / CUBE} already exists, and is no part of a bootstrap. Choose another folder.")
    check_free(folder, resuming)
    check_free(folder, resuming, names=PRODUCTS)


def _settings(
    data: Observations, star: Star, options: Mapping[str, Any], stored: StoredPlan | None
) -> tuple[Settings, dict[str, Any]]:
    """The settings, and what the options that were left out mean. Those of a `stored` bootstrap hold."""
    check_data(data)
    earlier = stored.defaults if stored else {}
    star = star if is_word(star, AUTO) else check_star(star)
    usual_wave0 = isinstance(star, SPARCO) and isinstance(star.wave0, NotGiven)
    given = {name: value for name, value in options.items() if value is not None}
    if data.use is not None:
        given.setdefault("use", data.use)
    chosen = {**options, **earlier, **given}
    if (wave0 := chosen.pop("wave0") if "wave0" in earlier else None) and isinstance(star, SPARCO) and usual_wave0:
        star = replace(star, wave0=wave0)
    if "use" not in given and not data.held.keys() >= set(earlier.get("use", ())):
        del chosen["use"]  # these are other data, which the identity will say
    if stored and is_word(chosen.get("recipe"), "auto") and (recipe := stored_recipe(stored.identity)).name == "auto":
        chosen["recipe"] = recipe  # an earlier release may have given it other steps
    settings = check_settings(data, star, **chosen)
    meant = {"recipe": settings.recipe.name, "prior": settings.prior_name, "smearing": settings.smearing}
    meant |= {"use": list(settings.data.used)}
    defaults = {name: value for name, value in meant.items() if name not in given}
    return settings, defaults | ({"wave0": settings.scene.star.wave0} if usual_wave0 else {})


def _check_open(stored: StoredPlan, folder: PathLike | None) -> None:
    if stored.closed:
        raise InputError(
            f"The bootstrap in {folder} cannot be extended: {stored.closed}. load_bootstrap opens the draws that it "
            "has. For more, choose another folder."
        )


def load_bootstrap(folder: PathLike) -> Errors:
    """The errors from all the draws in a bootstrap's folder, even if its run is unfinished."""
    store = Store(as_path(folder))
    if (stored := store.read_plan()) is None:
        raise InputError(f"{folder} holds no bootstrap: there is no {PLAN_FILE}.")
    last = max((int(draws.number.max(initial=0)) for draws in store.read_draws()), default=0)
    result = Result.of(store.read_result(stored))
    return _errors(result, Collected(result, last, store.read_draws()), stored.identity)


def _errors(result: Result, collected: Collected, identity: Identity) -> Errors:
    made, (draws, of_noise) = int(collected.made[collected.noise_draws :].sum()), collected.finite()
    how = {"resample": identity["resample"], "chained": identity["recipe.chained"]}
    return Errors(result, nboot=made, of_noise=of_noise, **how, **vars(draws))
