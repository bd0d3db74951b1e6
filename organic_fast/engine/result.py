"""What a reconstruction gives. Images are NumPy arrays in FITS orientation, each summing to 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..physics.beam import Beam, fit_beam
from ..physics.components import Component
from ..physics.frame import Frame
from ..physics.geometry import Geometry
from ..physics.noise import Noise
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.planes import check_place
from ..physics.scene import Scene
from ..physics.sparco import PARAMETERS, SPARCO
from ..physics.units import Array, Indices
from ..version import __version__
from .auto.ensemble import Ensemble
from .planes.result import Planes

KEPT, STRAY, NOT_FINITE = "kept", "stray", "not finite"
GIVEN = "It was given."
RIVAL, OUTRANKED = "rival", "outranked"  # in another mode, and of too little evidence to be in any


@dataclass(frozen=True, eq=False)
class Fit:
    """How one image, with its stars, fits all of the data."""

    model: Array  # (points,) of the observables that were fitted, with phases in radians
    chi2: Mapping[str, float]  # the reduced chi2 of each of them
    fdata: float  # the reduced chi2 over all
    frgl: float  # -log D of the image scaled to a peak of 1, without dropout; NaN if the prior has no discriminator
    ftot: float  # fdata + mu * frgl, or fdata where mu is zero
    scene: Scene

    @property
    def sparco(self) -> SPARCO:
        return self.scene.star

    @property
    def chi2_v2(self) -> float:
        return self.chi2.get("v2", math.nan)

    @property
    def chi2_cp(self) -> float:
        return self.chi2.get("cp", math.nan)


@dataclass(frozen=True, eq=False)
class Restarts:
    """A row for every restart, kept or not. `fdata`, `frgl` and `ftot` are those of its final image, as in `Fit`."""

    status: tuple[str, ...]  # KEPT, or why not
    fdata: Array
    frgl: Array
    ftot: Array
    latents: Array  # (restarts, latent)
    values: Array  # (restarts, values) vectors of the `Scene`
    losses: NDArray[np.float32]  # (restarts, steps, 2) fdata and frgl before each update, as the optimiser saw them

    @property
    def sparco(self) -> Array:
        """(restarts, 13), in the order of `SPARCO.values`."""
        return self.values[:, : len(PARAMETERS)]

    @property
    def kept(self) -> Indices:
        """The restart behind each plane of the cube."""
        return np.flatnonzero(np.array(self.status) == KEPT)


@dataclass(frozen=True)
class Record:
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
    smearing: bool = False


@dataclass(frozen=True)
class Call:
    """What the user asked for. Each is empty where it is not known."""

    arguments: str = ""  # of `reconstruct`, as Python
    command: str = ""  # for a shell


def versions_of(backend: str) -> dict[str, str]:
    """For `Record.versions`."""
    packages = ("torch", "numpy", *(["triton"] if backend == "triton" else []))
    return {"organic_fast": __version__} | {package: version(package) for package in packages}


@dataclass(frozen=True)
class Choice:
    value: float | str
    reason: str

    @property
    def value_text(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:.5g}"


@dataclass(frozen=True, eq=False)
class Mode:
    """Another image that the data allow, on the same pixels as the one delivered."""

    image: Array
    fit: Fit
    prior: str
    weight: float  # its share of the evidence
    difference: float  # the share of its flux that lies elsewhere than in the image delivered, at lambda / 2B


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    data: Observations
    ps: float  # mas
    image: Array  # of the restarts kept: their mean by evidence, or with any recipe but "auto" their median
    cube: NDArray[np.float32]  # (kept, n, n)
    fit: Fit  # of `image`
    best_fit: Fit  # of `best_image`
    restarts: Restarts
    settings: Record
    notes: tuple[str, ...] = ()  # what a user must know before trusting the image
    choices: Mapping[str, Choice] = field(default_factory=dict)
    modes: tuple[Mode, ...] = ()
    noise: Noise = field(default_factory=Noise)
    ensemble: Ensemble | None = None  # what a bootstrap draws from
    call: Call = field(default_factory=Call)
    planes: Planes | None = None  # with `vary`. `image` is then the continuum at `wave0`, averaged over the epochs.

    def at(self, wavelength: float | None = None, mjd: float | str | None = None) -> Array:
        """The image at a wavelength in metres and a date, summing to 1. An axis that does not vary is ignored."""
        if self.planes:
            return self.planes.at(wavelength, mjd)
        check_place(wavelength, mjd)
        return self.image

    @property
    def best_image(self) -> NDArray[np.float32]:
        """The kept restart with the lowest total loss."""
        return self.cube[np.argmin(self.restarts.ftot[self.restarts.kept])]

    @property
    def kind(self) -> str:
        """What `image` is, in a word."""
        return "image" if self.ensemble else "median"

    @property
    def frame(self) -> Frame:
        return Frame(len(self.image), self.ps)

    @cached_property
    def beam(self) -> Beam:
        return fit_beam(self.data)

    @property
    def knots(self) -> Array:
        """(points, 4) the compact sources that were found and are drawn in the image, as in `Solution.knots`."""
        drawn = self.ensemble and not self.ensemble.knots_apart
        return self.ensemble.members[0].solution.knots if self.ensemble and drawn else np.empty((0, 4))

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
    def geometry(self) -> Geometry:
        """The measurement model under which `image` was fitted."""
        made = self.settings
        return Geometry(self.data, len(self.image), self.ps, made.fourier, made.use_low_cp_approx, made.smearing)

    @property
    def backend(self) -> str:
        return self.settings.backend

    @property
    def components(self) -> tuple[Component, ...]:
        """Those that were given, with any fitted values."""
        return self.fit.scene.components

    def __repr__(self) -> str:
        return f"<Result for {self.data.provenance.target!r}: {len(self.cube)} restarts, reduced chi2 {self.fdata:.3f}>"

    def __str__(self) -> str:
        settings, npix = self.settings, len(self.image)
        scene, parts = self.fit.scene, (f"{OBSERVABLES[name].label} {chi2:.3f}" for name, chi2 in self.fit.chi2.items())
        rows = {
            "Image": f"{npix} x {npix} pixels of {self.ps:.4g} mas, prior {settings.prior!r}",
            "Reduced chi2": f"{self.fdata:.3f} ({', '.join(parts)})",
            "Fluxes": scene.fluxes_text(),
            "Fitted": ", ".join(scene.text(name) for name in settings.fit),
            "Recipe": f"{settings.recipe}: {len(self.cube)} of {settings.nrestart} restarts kept, "
            f"{self.restarts.losses.shape[1]} steps each",
            "Backend": f"{settings.backend}, {settings.precision}. {settings.backend_reason}",
        }
        lines = [f"{name + ':':16}{text}" for name, text in rows.items() if text]
        chosen = (f"{name} = {x.value_text}: {x.reason}" for name, x in self.choices.items() if x.reason != GIVEN)
        for label, texts in (("Chose", chosen), ("Errors", self.noise.lines()), ("Note", self.notes)):
            lines += [f"{label + ':':16}{text}" for text in texts]
        return "\n".join(lines)
