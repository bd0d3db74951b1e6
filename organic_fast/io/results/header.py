"""The header cards that say how an image was made; docs/outputs.md lists them."""

import json
from collections.abc import Sequence

from ...engine.result import Fit, Reconstruction, Record
from ...physics.catalogue import describe
from ...physics.noise import Noise
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from ...physics.scene import Scene
from ...physics.sparco import SPARCO
from ..images import Cards
from .folder import UPSTREAMS
from .sky import PER_PIXEL, beam_cards, celestial_cards, coverage_cards
from .tables import plain

FORMAT = 2
FORMAT_KEY = "OFFORMAT"


def run_cards(result: Reconstruction, scene: Scene, more_notes: Sequence[str] = ()) -> Cards:
    """What every FITS file of a run carries, for `image_hdu`. `scene` has the stars of the file's own image."""
    data = result.data
    return {
        FORMAT_KEY: (FORMAT, "organic_fast result format"),
        "LONGSTRN": ("OGIP 1.0", "long strings go on in CONTINUE cards"),
        **_data_cards(data),
        **PER_PIXEL,
        **celestial_cards(data, len(result.image), result.ps),
        **coverage_cards(data),
        **beam_cards(result.beam),
        **_sparco_cards(scene.star),
        **_component_cards(scene),
        **_settings_cards(result.settings),
        "NKEPT": (len(result.cube), "restarts kept: the planes of cube.fits"),
        "NMODES": (len(result.modes), "other images that the data allow"),
        **_numbered("CHOICE", [f"{name} = {each.value}. {each.reason}" for name, each in result.choices.items()]),
        **_noise_cards(result.noise),
        **_numbered("NOTE", [*result.notes, *more_notes]),
    }


def _numbered(key: str, texts: Sequence[str]) -> Cards:
    """As many as a key of eight characters can count."""
    return {f"{key}{number}": text for number, text in enumerate(texts[: 10 ** (8 - len(key)) - 1], 1)}


def _noise_cards(noise: Noise) -> Cards:
    if not noise.levels:
        return {"NOISE": ("quoted", "the errors that the fit assumed")}
    return {
        "NOISE": ("learned", "the errors that the fit assumed"),
        "X2NOISE": (noise.chi2, "reduced chi2 under the learned errors"),
        "NSUSPECT": (len(noise.distrusted), "nights, rows and points distrusted"),
        **_numbered("NOISE", list(map(str, noise.levels))),
    }


def fit_cards(fit: Fit) -> Cards:
    return {
        "FTOT": (fit.ftot, "FDATA + MU * FRGL"),
        "FDATA": (fit.fdata, "reduced chi2 of this image, all points"),
        "FRGL": (fit.frgl, "-log D of this image scaled to a peak of 1"),
        "CHI2V2": (fit.chi2_v2, "reduced chi2 of the squared visibilities"),
        "CHI2CP": (fit.chi2_cp, "reduced chi2 of the closure phases"),
        **{
            f"X2{name.upper():.6}": (chi2, f"reduced chi2 of the {OBSERVABLES[name].label}")
            for name, chi2 in fit.chi2.items()
            if name not in UPSTREAMS
        },
    }


def _data_cards(data: Observations) -> Cards:
    origin = data.provenance
    position = {"RA": (origin.ra, "[deg] of the target"), "DEC": (origin.dec, "[deg] of the target")}
    return {
        "OBJECT": origin.target,
        **{key: card for key, card in position.items() if card[0] is not None},
        "INSTRUME": ", ".join(origin.instruments),
        "NFILES": (len(origin.files), "OIFITS files read"),
        "NV2": (data.n_v2, "squared visibilities kept"),
        "NV2DROP": (sum(origin.dropped_v2.values()), "squared visibilities dropped"),
        "NCP": (data.n_cp, "closure phases kept"),
        "NCPDROP": (sum(origin.dropped_cp.values()), "closure phases dropped"),
        **{
            f"N{name.upper():.7}": (len(points), f"{OBSERVABLES[name].label} kept")
            for name, points in data.held.items()
            if name not in UPSTREAMS
        },
        "USE": (", ".join(data.used), "the observables that were fitted"),
    }


def _sparco_cards(star: SPARCO) -> Cards:
    power_law = ("pow", "flux goes as (wavelength / SWAVE0) ** index")
    return {
        "SWAVE0": (star.wave0, "[m] wavelength of the SPARCO flux fractions"),
        "SPEC0": power_law,
        "SIND0": (star.denv, "spectral index of the image"),
        "SNMODS": (3, "SPARCO components beside the image"),
        "SMOD1": ("UD", "the primary is a uniform disc"),
        "SFLU1": (star.fstar, "flux fraction of the primary"),
        "SPEC1": power_law,
        "SDEX1": (star.xstar, "[mas] east offset of the primary"),
        "SDEY1": (star.ystar, "[mas] north offset of the primary"),
        "SIND1": (star.dstar, "spectral index of the primary"),
        "SUD1": (star.udstar, "[mas] diameter of the primary"),
        "SMOD2": ("star", "the secondary is a point"),
        "SFLU2": (star.fsec, "flux fraction of the secondary"),
        "SPEC2": power_law,
        "SDEX2": (star.xsec, "[mas] east offset of the secondary"),
        "SDEY2": (star.ysec, "[mas] north offset of the secondary"),
        "SIND2": (star.dsec, "spectral index of the secondary"),
        "SMOD3": ("background", "the background has zero visibility"),
        "SFLU3": (star.fbkg, "flux fraction of the background"),
        "SPEC3": power_law,
        "SIND3": (star.dbkg, "spectral index of the background"),
    }


def _component_cards(scene: Scene) -> Cards:
    described = {f"COMP{number}": json.dumps(describe(part)) for number, part in enumerate(scene.components, 1)}
    return {"NCOMP": (len(described), "further components, each as JSON in COMPn"), **described}


def _settings_cards(settings: Record) -> Cards:
    return {
        "SFITTED": (", ".join(settings.fit), "values fitted with the image"),
        "FOURIER": (settings.fourier, "how visibilities come from the image"),
        "LOWCP": (settings.use_low_cp_approx, "closure-phase term: T d^2, F 2 (1 - cos d)"),
        "SMEARING": (settings.smearing, "whether channels average over their width"),
        "RECIPE": settings.recipe,
        "NEPOCHS": (sum(stage["steps"] for stage in settings.stages), "steps of each restart"),
        "NRSTARTS": (settings.nrestart, "restarts run"),
        "MU": (settings.mu, "weight of the discriminator"),
        "SEED": settings.seed,
        "PRIOR": settings.prior,
        "PRIORSUM": settings.prior_digest,
        "BACKEND": settings.backend,
        "BACKWHY": settings.backend_reason,
        "PRECISIO": (settings.precision, "of the convolutions"),
        "DEVICE": settings.device,
        "VERSIONS": ", ".join(f"{package} {version}" for package, version in settings.versions.items()),
        **{f"STAGE{number}": json.dumps(stage, default=plain) for number, stage in enumerate(settings.stages, 1)},
    }
