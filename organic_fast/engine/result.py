"""What a reconstruction gives. Images are NumPy arrays in FITS orientation, each summing to 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..files import PathLike
from ..physics.observations import Observations
from ..physics.sparco import SPARCO
from ..physics.units import Array, Indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEPT, STRAY, NOT_FINITE = "kept", "stray", "not finite"


@dataclass(frozen=True, eq=False)
class Fit:
    """How one image, with its stars, fits all of the data. A reduced chi2 over no points is NaN."""

    model: Array  # (points,) V2, then closure phases in radians
    chi2_v2: float
    chi2_cp: float
    fdata: float  # the reduced chi2 over both
    frgl: float  # -log D of the image scaled to a peak of 1, without dropout; NaN if the prior has no discriminator
    ftot: float  # fdata + mu * frgl, or fdata where mu is zero
    sparco: SPARCO


@dataclass(frozen=True, eq=False)
class Restarts:
    """A row for every restart, kept or not. `fdata`, `frgl` and `ftot` are those of its final image, as in `Fit`."""

    status: tuple[str, ...]  # KEPT, STRAY or NOT_FINITE
    fdata: Array
    frgl: Array
    ftot: Array
    latents: Array  # (restarts, latent)
    sparco: Array  # (restarts, 13), in the order of `PARAMETERS`
    losses: NDArray[np.float32]  # (restarts, steps, 2) fdata and frgl before each update, as the optimiser saw them

    @property
    def kept(self) -> Indices:
        """The restart behind each plane of the cube."""
        return np.flatnonzero(np.array(self.status) == KEPT)


@dataclass(frozen=True)
class Settings:
    """How a result was made. Every value is one that JSON can hold."""

    recipe: str
    stages: tuple[Mapping[str, Any], ...]  # each `Stage` as it was run; their "steps" add up to those of the losses
    nrestart: int
    mu: float
    seed: int
    fourier: str
    use_low_cp_approx: bool
    fit: tuple[str, ...]
    prior: str
    prior_digest: str
    backend: str
    backend_reason: str  # why this backend ran, as a sentence
    precision: str
    device: str
    versions: Mapping[str, str]  # package -> version


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    data: Observations
    ps: float  # mas
    image: Array  # the pixel median of the restarts kept
    cube: NDArray[np.float32]  # (kept, n, n)
    fit: Fit  # of `image`
    best_fit: Fit  # of `best_image`
    restarts: Restarts
    settings: Settings
    notes: tuple[str, ...] = ()  # what a user must know before trusting the image

    @property
    def best_image(self) -> NDArray[np.float32]:
        """The kept restart with the lowest total loss."""
        return self.cube[np.argmin(self.restarts.ftot[self.restarts.kept])]

    @property
    def fdata(self) -> float:
        return self.fit.fdata

    @property
    def chi2_v2(self) -> float:
        return self.fit.chi2_v2

    @property
    def chi2_cp(self) -> float:
        return self.fit.chi2_cp

    @property
    def sparco(self) -> SPARCO:
        """The stars of `image`, with any fitted values."""
        return self.fit.sparco

    @property
    def backend(self) -> str:
        return self.settings.backend

    # The two shortcuts below load astropy and matplotlib only when called; the engine itself needs neither.
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
        """Write the FITS files, the arrays and the plots. `organic_fast.load` reads them back."""
        import_module("organic_fast.io.results").save(self, folder, overwrite=overwrite, plots=plots)

    def plot(self) -> "Figure":
        """The image, and the fit to V2 and closure phases, as one figure."""
        return import_module("organic_fast.io.plots").overview(self)

    def __repr__(self) -> str:
        return f"<Result for {self.data.provenance.target!r}: {len(self.cube)} restarts, reduced chi2 {self.fdata:.3f}>"

    def __str__(self) -> str:
        settings, npix = self.settings, len(self.image)
        parts = {"V2": (self.data.n_v2, self.chi2_v2), "closure phases": (self.data.n_cp, self.chi2_cp)}
        rows = {
            "Image": f"{npix} x {npix} pixels of {self.ps:.4g} mas, prior {settings.prior!r}",
            "Reduced chi2": f"{self.fdata:.3f} ({', '.join(f'{k} {v:.3f}' for k, (n, v) in parts.items() if n)})",
            "Fitted": ", ".join(f"{name} = {getattr(self.sparco, name):.4g}" for name in settings.fit),
            "Recipe": f"{settings.recipe}: {len(self.cube)} of {settings.nrestart} restarts kept, "
            f"{self.restarts.losses.shape[1]} steps each",
            "Backend": f"{settings.backend}, {settings.precision}. {settings.backend_reason}",
        }
        lines = [f"{name + ':':16}{text}" for name, text in rows.items() if text]
        return "\n".join([*lines, *(f"{'Note:':16}{note}" for note in self.notes)])
