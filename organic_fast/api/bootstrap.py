"""`bootstrap` and `load_bootstrap`."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..analysis.bootstrap.draws import DrawMaker, Draws, draw_here, draw_on_cluster
from ..analysis.bootstrap.identity import identity_of
from ..analysis.bootstrap.products import PRODUCTS, last_draw
from ..analysis.bootstrap.store import PLAN_FILE, Store, StoredPlan
from ..analysis.resampling import UNITS
from ..engine.reconstruction import execute, plan, settle
from ..engine.settings import Settings, check_settings
from ..engine.task import Task
from ..errors import InputError, check_choice, check_integer, checks_flags
from ..files import PathLike, as_path
from ..io.results import check_free
from ..io.results.folder import CUBE
from ..machine import check_memory
from ..physics.observations import Observations, check_data
from ..physics.sparco import SPARCO, NotGiven, check_star
from ..torch_state import default_torch_state
from .errors import Errors
from .result import Result

_MAX_DRAWS = 9_999_999  # the files of draws are named with seven digits
_FEWEST_GROUPS = 10


@default_torch_state()
@checks_flags
def bootstrap(
    data: Observations,
    star: SPARCO | None,
    *,
    nboot: int = 1000,
    out: PathLike | None = None,
    executor: Any = None,
    resample: str = "blocks",
    plots: bool = True,
    **options: Any,
) -> Errors:
    """Reconstruct the data, then `nboot` resamples of them. It takes `reconstruct`'s options too.

    out: a folder that gets each draw as it is finished, then the maps. The same call resumes or extends the run there.
        A smaller `nboot` than its maps have gives those maps again.
    executor: a `dask.distributed.Client`, whose workers then make the draws.
    resample: "blocks" (the channels of one baseline or triangle at one epoch, together) or "points".
    """
    store = None if out is None else Store(as_path(out))
    earlier = store.read_plan() if store else None
    settings, defaults = _settings(data, star, options, earlier.defaults if earlier else {})
    data = settings.data
    nboot = check_integer("nboot", nboot, 2, _MAX_DRAWS)
    check_choice("resample", resample, UNITS)
    if (groups := int(data.blocks.max()) + 1 if resample == "blocks" else len(data)) < _FEWEST_GROUPS:
        raise InputError(f"The data hold only {groups} {resample}, too few to resample; {_FEWEST_GROUPS} are needed.")
    if executor is not None and not hasattr(executor, "nthreads"):
        raise InputError(f"executor must be a dask.distributed.Client, not {executor!r:.80}.")
    if store:
        resuming = (store.folder / PLAN_FILE).exists()
        if not resuming and (store.folder / CUBE).exists():
            raise InputError(
                f"{store.folder / CUBE} already exists, and is no part of a bootstrap. Choose another folder."
            )
        check_free(store.folder, resuming)
        check_free(store.folder, resuming, names=PRODUCTS)
        nboot = max(nboot, last_draw(store.folder))
    check_memory(f"{nboot:,} draws", 4 * nboot * settings.prior.npix**2 + settings.result_bytes)

    with store.locked() if store else nullcontext():
        stored, identity = earlier or (store.read_plan() if store else None), identity_of(settings, resample)
        if store and stored:
            store.check_identity(identity, stored)
            task = Task(replace(settings, ps=stored.ps))
        else:
            task = settle(settings)
            stored = StoredPlan(identity, defaults, task.geometry.ps, plan(task))
            if store:
                store.write_plan(stored)
        if store and (store.folder / CUBE).exists():
            result = Result.of(store.read_result(stored))
        else:
            _check_open(stored, out)
            result = Result.of(execute(task, stored.plan))
            if store:
                result.save(store.folder, overwrite=True, plots=plots)

        collected = _Collected(result, nboot, store.read_draws() if store else ())
        if missing := collected.missing():
            _check_open(stored, out)
            maker, shown = DrawMaker(task.settings, stored.plan, result, resample), None if settings.progress else True
            with tqdm(desc="bootstrap", total=nboot, initial=nboot - len(missing), unit=" draws", disable=shown) as bar:
                for draws in draw_on_cluster(maker, missing, executor) if executor else draw_here(maker, missing):
                    if store:
                        store.write_draws(draws)
                    collected.add(draws)
                    bar.update(len(draws.number))
        errors = collected.errors(identity)
        if store:
            errors.save(store.folder, overwrite=True, plots=plots)
    return errors


def _settings(
    data: Observations, star: SPARCO | None, options: Mapping[str, Any], earlier: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The settings, and what the options that were left out mean. A folder's `earlier` meanings hold."""
    check_data(data)
    star, given = check_star(star), {name: value for name, value in options.items() if value is not None}
    if data.use is not None:
        given.setdefault("use", data.use)
    chosen = {**options, **earlier, **given}
    if (wave0 := chosen.pop("wave0") if "wave0" in earlier else None) and isinstance(star.wave0, NotGiven):
        star = replace(star, wave0=wave0)
    if "use" not in given and not data.held.keys() >= set(earlier.get("use", ())):
        del chosen["use"]  # these are other data, which the identity will say
    settings = check_settings(data, star, **chosen)
    meant = {"recipe": settings.recipe.name, "prior": settings.prior.name, "smearing": settings.smearing}
    meant |= {"use": list(settings.data.used)}
    defaults = {name: value for name, value in meant.items() if name not in given}
    return settings, defaults | ({"wave0": settings.scene.star.wave0} if isinstance(star.wave0, NotGiven) else {})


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
    last = max((int(draws.number.max()) for draws in store.read_draws()), default=0)
    return _Collected(Result.of(store.read_result(stored)), last, store.read_draws()).errors(stored.identity)


class _Collected:
    """Draws 1 to `nboot`, in one cube that they fill in any order."""

    def __init__(self, result: Result, nboot: int, earlier: Iterable[Draws]) -> None:
        self.result, self.made = result, np.zeros(nboot, dtype=bool)
        self.cube = np.empty((nboot, *result.image.shape), dtype=np.float32)
        self.fdata, self.values = np.full(nboot, np.nan), np.empty((nboot, result.restarts.values.shape[1]))
        for draws in earlier:
            self.add(draws)

    def add(self, draws: Draws) -> None:
        wanted = draws.number <= len(self.made)
        rows = draws.number[wanted] - 1
        self.made[rows], self.cube[rows] = True, draws.cube[wanted]
        self.fdata[rows], self.values[rows] = draws.fdata[wanted], draws.values[wanted]

    def missing(self) -> list[int]:
        return (np.flatnonzero(~self.made) + 1).tolist()

    def errors(self, identity: Any) -> Errors:
        finite = np.flatnonzero(np.isfinite(self.fdata))
        if len(finite) < 2:
            raise InputError(f"Errors need at least 2 finite draws, but there are {len(finite)}.")
        for place, row in enumerate(finite):  # in place, so that there is never a second cube
            self.cube[place] = self.cube[row]
        draws = finite + 1, self.cube[: len(finite)], self.fdata[finite], self.values[finite]
        return Errors(self.result, *draws, int(self.made.sum()), identity["resample"], identity["recipe.chained"])
