"""Fast optical-interferometry imaging with a generative prior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

# Names load on first use, so that `import organic_fast` and `--help` need neither torch nor astropy.
_HOMES = {
    "Background": "physics.components",
    "BlackBody": "physics.spectra",
    "Cube": "organic",
    "Data": "organic",
    "Errors": "api.errors",
    "GAN": "organic",
    "Gaussian": "physics.components",
    "Grid": "api.grid",
    "Image": "physics.components",
    "InputError": "errors",
    "InputImages": "organic",
    "Likelihood": "ops",
    "LimbDarkenedDisc": "physics.components",
    "Measurements": "physics.measurements",
    "Misfit": "ops",
    "Observations": "physics.observations",
    "Point": "physics.components",
    "PowerLaw": "physics.spectra",
    "Prior": "prior.prior",
    "PriorPenalty": "ops",
    "RECIPES": "engine.recipes",
    "Rates": "backends.interface",
    "Recipe": "engine.recipes",
    "Result": "api.result",
    "Ring": "physics.components",
    "SPARCO": "physics.sparco",
    "Search": "engine.recipes",
    "Stage": "backends.interface",
    "Tabulated": "physics.spectra",
    "UniformDisc": "physics.components",
    "bootstrap": "api.bootstrap",
    "grid": "api.grid",
    "img_get_sky_coordinates": "organic",
    "import_keras": "prior.keras",
    "load": "api.result",
    "load_bootstrap": "api.bootstrap",
    "misplaced": "analysis.metrics",
    "mse": "analysis.metrics",
    "ncc": "analysis.metrics",
    "oimaging": "api.oimaging",
    "read_image": "io.images",
    "read_oifits": "io.oifits",
    "reconstruct": "api.reconstruct",
    "regrid": "physics.pixels",
    "simulate": "analysis.simulation",
    "train": "api.train",
    "write_oifits": "io.oifits",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .analysis.metrics import misplaced as misplaced
    from .analysis.metrics import mse as mse
    from .analysis.metrics import ncc as ncc
    from .analysis.simulation import simulate as simulate
    from .api.bootstrap import bootstrap as bootstrap
    from .api.bootstrap import load_bootstrap as load_bootstrap
    from .api.errors import Errors as Errors
    from .api.grid import Grid as Grid
    from .api.grid import grid as grid
    from .api.oimaging import oimaging as oimaging
    from .api.reconstruct import reconstruct as reconstruct
    from .api.result import Result as Result
    from .api.result import load as load
    from .api.train import train as train
    from .backends.interface import Rates as Rates
    from .backends.interface import Stage as Stage
    from .engine.recipes import RECIPES as RECIPES
    from .engine.recipes import Recipe as Recipe
    from .engine.recipes import Search as Search
    from .errors import InputError as InputError
    from .io.images import read_image as read_image
    from .io.oifits import read_oifits as read_oifits
    from .io.oifits import write_oifits as write_oifits
    from .ops import Likelihood as Likelihood
    from .ops import Misfit as Misfit
    from .ops import PriorPenalty as PriorPenalty
    from .organic import GAN as GAN
    from .organic import Cube as Cube
    from .organic import Data as Data
    from .organic import InputImages as InputImages
    from .organic import img_get_sky_coordinates as img_get_sky_coordinates
    from .physics.components import Background as Background
    from .physics.components import Gaussian as Gaussian
    from .physics.components import Image as Image
    from .physics.components import LimbDarkenedDisc as LimbDarkenedDisc
    from .physics.components import Point as Point
    from .physics.components import Ring as Ring
    from .physics.components import UniformDisc as UniformDisc
    from .physics.measurements import Measurements as Measurements
    from .physics.observations import Observations as Observations
    from .physics.pixels import regrid as regrid
    from .physics.sparco import SPARCO as SPARCO
    from .physics.spectra import BlackBody as BlackBody
    from .physics.spectra import PowerLaw as PowerLaw
    from .physics.spectra import Tabulated as Tabulated
    from .prior.keras import import_keras as import_keras
    from .prior.prior import Prior as Prior


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
