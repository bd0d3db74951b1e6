"""Fast optical-interferometry imaging with a generative prior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

# Names load on first use, so that `import organic_fast` and `--help` need neither torch nor astropy.
_HOMES = {
    "InputError": "errors",
    "Measurements": "physics.observations",
    "Observations": "physics.observations",
    "SPARCO": "physics.sparco",
    "load": "io.results",
    "read_image": "io.images",
    "read_oifits": "io.oifits",
    "simulate": "analysis.simulation",
    "write_oifits": "io.oifits",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .analysis.simulation import simulate as simulate
    from .errors import InputError as InputError
    from .io.images import read_image as read_image
    from .io.oifits import read_oifits as read_oifits
    from .io.oifits import write_oifits as write_oifits
    from .io.results import load as load
    from .physics.observations import Measurements as Measurements
    from .physics.observations import Observations as Observations
    from .physics.sparco import SPARCO as SPARCO


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
