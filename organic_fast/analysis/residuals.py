"""The residuals of a result under the errors that its fit assumed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..engine.auto.laplace import Weights
from ..engine.auto.reduction import reduced
from ..engine.result import Reconstruction
from ..engine.settings import check_settings
from ..physics.likelihood import PlainMisfit
from ..physics.noise import Bars
from ..physics.observations import Observations
from ..physics.units import Array


@dataclass(frozen=True, eq=False)
class Residuals:
    data: Observations
    misfit: PlainMisfit
    model: Array  # (points,)
    bars: Bars

    def _misses(self, values: Array) -> Array:
        return self.misfit.residuals(torch.from_numpy(values), torch.from_numpy(self.model)).numpy()

    def whitened(self, columns: Array) -> Array:
        """(points, count) in sigma. An error that a row shares is divided out, which leaves them independent."""
        return Weights(self.bars, torch.from_numpy(self.data.blocks)).whitened(torch.from_numpy(columns)).numpy()

    @cached_property
    def quoted(self) -> Array:
        """(points,) the data less the model, over their error bars."""
        return self._misses(self.data.column("value")) / self.data.column("error")

    @cached_property
    def learned(self) -> Array:
        """The same under `bars`, once each night's miscalibration is taken off."""
        return self.whitened(self._misses(self.data.column("value") - self.bars.offset)[:, None])[:, 0]


_KNOWN: "WeakKeyDictionary[Reconstruction, Residuals | None]" = WeakKeyDictionary()


def of_all_data(result: Reconstruction) -> Residuals:
    """Under the quoted errors."""
    return _residuals(result, result.data, result.fit.model, Bars.quoted(result.data))


def as_fitted(result: Reconstruction) -> Residuals | None:
    """Of the points that the default recipe fitted, which for large data are binned.

    It is None where those are not known, as with the other recipes.
    """
    if result not in _KNOWN:
        _KNOWN[result] = _as_fitted(result)
    return _KNOWN[result]


def as_learned(result: Reconstruction) -> Residuals | None:
    """The same, if the fit found the errors to differ from those quoted."""
    return None if result.noise.as_quoted else as_fitted(result)


def _as_fitted(result: Reconstruction) -> Residuals | None:
    if result.ensemble is None:
        return None
    data, model, bars = result.data, result.fit.model, result.ensemble.bars
    if len(bars.own) != len(data):
        noise = "auto" if result.noise.levels else "quoted"
        settings = check_settings(
            data, None, prior="none", smearing=result.settings.smearing, noise=noise, device="cpu"
        )
        modelled: dict[str, Any] = {
            name: replace(data.used[name], value=values) for name, values in data.split(model).items()
        }
        wave, lines = np.unique(data.sampling.wave), result.planes.lines if result.planes else ()
        kept = sorted(each for line in lines for each in wave[(line[0] < wave) & (wave < line[-1])])
        data, of_model = (reduced(replace(settings, data=each), kept) for each in (data, replace(data, **modelled)))
        model = of_model.column("value")
    return _residuals(result, data, model, bars) if len(bars.own) == len(data) else None


def _residuals(result: Reconstruction, data: Observations, model: Array, bars: Bars) -> Residuals:
    misfit = PlainMisfit(replace(result.geometry, data=data), torch.float64)
    return Residuals(data, misfit, np.ascontiguousarray(model, np.float64), bars)
