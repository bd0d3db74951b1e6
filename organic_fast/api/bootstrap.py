"""`bootstrap` and `load_bootstrap`."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from tqdm.auto import tqdm

from ..analysis.bootstrap.draws import Drawer, Draws, draw_here, draw_on_cluster
from ..analysis.bootstrap.errors import Errors
from ..analysis.bootstrap.identity import check_identity, identity_of, own_result
from ..analysis.bootstrap.products import PRODUCTS, last_draw
from ..analysis.bootstrap.store import PLAN_FILE, Store, Stored
from ..analysis.resampling import UNITS
from ..engine.pixel_size import choose_pixel_size
from ..engine.reconstruction import execute, plan
from ..engine.result import Result
from ..errors import InputError, check_choice, check_integer, checks_flags
from ..files import PathLike, as_path
from ..io.results import check_free
from ..io.results.folder import CUBE
from ..machine import check_memory
from ..modes import usual_modes
from ..physics.observations import Observations
from ..physics.sparco import PARAMETERS, SPARCO, check_fit_matters
from .reconstruct import Options, check, result_bytes

_MAX_DRAWS = 9_999_999  # the files of draws are named with seven digits
_FEWEST_GROUPS = 10


@usual_modes()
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
    **options: Unpack[Options],
) -> Errors:
    """Reconstruct the data, then `nboot` resamples of them. It takes `reconstruct`'s options too.

    out: a folder that gets each draw as it is finished, then the maps. The same call resumes or extends the run there.
        A smaller `nboot` than its maps have gives those maps again.
    executor: a `dask.distributed.Client`, whose workers then make the draws.
    resample: "blocks" (the channels of one baseline or triangle at one epoch, together) or "points".
    """
    task, latents = check(data, star, **options)
    check_fit_matters(task.fit, task.star)
    nboot = check_integer("nboot", nboot, 2, _MAX_DRAWS)
    check_choice("resample", resample, UNITS)
    if (groups := int(data.blocks.max()) + 1 if resample == "blocks" else len(data)) < _FEWEST_GROUPS:
        raise InputError(f"The data hold only {groups} {resample}, too few to resample; {_FEWEST_GROUPS} are needed.")
    if executor is not None and not hasattr(executor, "nthreads"):
        raise InputError(f"executor must be a dask.distributed.Client, not {executor!r:.80}.")
    identity = identity_of(task, latents, options.get("ps"), resample)
    store = None if out is None else Store(as_path(out))
    if store:
        resuming = (store.folder / PLAN_FILE).exists()
        if not resuming and (store.folder / CUBE).exists():
            raise InputError(
                f"{store.folder / CUBE} already exists, and is no part of a bootstrap. Choose another folder."
            )
        check_free(store.folder, resuming)
        check_free(store.folder, resuming, names=PRODUCTS)
        nboot = max(nboot, last_draw(store.folder))
    check_memory(f"{nboot:,} draws", 4 * nboot * task.prior.npix**2 + result_bytes(data, task.prior, task.recipe))

    with store.locked() if store else nullcontext():
        stored = store.read_plan() if store else None
        if store and stored:
            check_identity(identity, stored, store.folder)
        task = task.with_pixels(stored.ps if stored else identity["ps"] or choose_pixel_size(task))
        if stored is None:
            stored = Stored(identity, task.geometry.ps, plan(task, latents))
            if store:
                store.write_plan(stored)
        if store and (store.folder / CUBE).exists():
            result = own_result(store.folder, stored)
        else:
            result = execute(task, stored.plan)
            if store:
                result.save(store.folder, overwrite=True, plots=plots)

        collected = _Collected(result, nboot, store.read_draws() if store else ())
        if missing := collected.missing():
            device = options.get("device")
            drawer = Drawer(replace(task), stored.plan, result, resample, None if device is None else str(device))
            shown = None if task.progress else True
            with tqdm(desc="bootstrap", total=nboot, initial=nboot - len(missing), unit=" draws", disable=shown) as bar:
                for draws in draw_on_cluster(drawer, missing, executor) if executor else draw_here(drawer, missing):
                    if store:
                        store.write_draws(draws)
                    collected.add(draws)
                    bar.update(len(draws.number))
        errors = collected.errors(identity)
        if store:
            errors.save(store.folder, overwrite=True, plots=plots)
    return errors


def load_bootstrap(folder: PathLike) -> Errors:
    """The errors from all the draws in a bootstrap's folder, even if its run is unfinished."""
    store = Store(as_path(folder))
    if (stored := store.read_plan()) is None:
        raise InputError(f"{folder} holds no bootstrap: there is no {PLAN_FILE}.")
    last = max((int(draws.number.max()) for draws in store.read_draws()), default=0)
    return _Collected(own_result(store.folder, stored), last, store.read_draws()).errors(stored.identity)


class _Collected:
    """Draws 1 to `nboot`, in one cube that they fill in any order."""

    def __init__(self, result: Result, nboot: int, earlier: Iterable[Draws]) -> None:
        self.result, self.made = result, np.zeros(nboot, dtype=bool)
        self.cube = np.empty((nboot, *result.image.shape), dtype=np.float32)
        self.fdata, self.sparco = np.full(nboot, np.nan), np.empty((nboot, len(PARAMETERS)))
        for draws in earlier:
            self.add(draws)

    def add(self, draws: Draws) -> None:
        wanted = draws.number <= len(self.made)
        rows = draws.number[wanted] - 1
        self.made[rows], self.cube[rows] = True, draws.cube[wanted]
        self.fdata[rows], self.sparco[rows] = draws.fdata[wanted], draws.sparco[wanted]

    def missing(self) -> list[int]:
        return (np.flatnonzero(~self.made) + 1).tolist()

    def errors(self, identity: Any) -> Errors:
        finite = np.flatnonzero(np.isfinite(self.fdata))
        if len(finite) < 2:
            raise InputError(f"Errors need at least 2 finite draws, but there are {len(finite)}.")
        for place, row in enumerate(finite):  # in place, so that there is never a second cube
            self.cube[place] = self.cube[row]
        draws = finite + 1, self.cube[: len(finite)], self.fdata[finite], self.sparco[finite]
        return Errors(self.result, *draws, int(self.made.sum()), identity["resample"], identity["recipe's chained"])
