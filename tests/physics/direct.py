"""The measurement model as a direct sum in NumPy, sharing no formula with the package.

Every source is a cloud of points, every channel a set of wavenumbers, and every observable its definition.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial import hermite_e, legendre

import organic_fast as of

MAS = np.pi / 180 / 3600 / 1000
WAVE = np.linspace(1.5e-6, 1.8e-6, 6)
KINDS = {  # name: the observable, and what its points say of themselves
    "v2": ("v2", {}),
    "cp": ("cp", {}),
    "t3amp": ("t3amp", {}),
    "visamp": ("visamp", {}),
    "correlated visamp": ("visamp", {"correlated": True}),
    "visphi": ("visphi", {}),
    "flux": ("flux", {}),
    **{f"{name} of order {n}": (name, {"order": n}) for name in ("visamp", "visphi", "flux") for n in range(3)},
}


def coverage(*kinds, rows=3, band=5e-8, seed=0):
    """Data of those `KINDS` with no values yet. The points are shuffled, so that no block lies together."""
    random, parts = np.random.default_rng(seed), {}
    for number, (name, labels) in enumerate(KINDS[kind] for kind in kinds):
        baselines = random.uniform(-45, 45, (rows, 1, *((2, 2) if name in ("cp", "t3amp") else (2,))))
        uv = np.concatenate(np.moveaxis(np.moveaxis(baselines, 1, -1) / WAVE, -1, 1)) * (name != "flux")
        block, wave = np.repeat(np.arange(rows), len(WAVE)) + rows * number, np.tile(WAVE, rows)
        points = of.Measurements.of(0 * wave, random.uniform(0.01, 0.04, len(uv)), uv, wave, block, band=band, **labels)
        parts.setdefault(name, []).append(points[random.permutation(len(points))])
    return of.Observations(**{name: of.Measurements.joined(own) for name, own in parts.items()}, use=tuple(parts))


def _disc(diameter, darkening):
    place, weight = legendre.leggauss(12)
    mu, azimuth = (place + 1) / 2, np.exp(2j * np.pi * np.arange(24) / 24)
    brightness = weight * mu * (1 - darkening * (1 - mu))
    return np.outer(diameter / 2 * np.sqrt(1 - mu**2), azimuth).ravel(), np.repeat(brightness, 24)


def _gaussian(fwhm):
    place, weight = hermite_e.hermegauss(14)
    return fwhm / np.sqrt(8 * np.log(2)) * (place[:, None] + 1j * place).ravel(), np.outer(weight, weight).ravel()


def _clouds(kind, p):
    """The clouds whose convolution is the source: places as (major axis) + i (minor axis), and brightnesses."""
    if kind == "Ring":
        return [(p["diameter"] / 2 * np.exp(2j * np.pi * np.arange(32) / 32), np.ones(32)), _gaussian(p["width"])]
    if kind == "Gaussian":
        return [_gaussian(p["fwhm"])]
    return [] if kind == "Point" else [_disc(p["diameter"], p.get("darkening", 0))]


def _spectrum(spectrum, p, wave):
    if isinstance(spectrum, of.Tabulated):
        return np.interp(wave, spectrum.wave, spectrum.flux)
    if isinstance(spectrum, of.BlackBody):
        return wave**-5 / (np.exp(1.438776877e-2 / wave / p["temperature"]) - 1)
    return wave ** p["index"]


class Direct:
    """Images are in FITS orientation, and values are by name, as in `Scene.named`."""

    def __init__(self, data, components, npix, ps, smearing=True):
        self.data, self.components = data, components
        legs = [
            (uv, points)
            for points in data.used.values()
            for uv in ([points.uv] if points.uv.ndim == 2 else [*points.uv.swapaxes(0, 1), -points.uv.sum(axis=1)])
        ]
        self.wave, band = (np.concatenate([getattr(points, key) for _, points in legs]) for key in ("wave", "band"))
        self.is_flux = np.concatenate([np.full(len(uv), points is data.flux) for uv, points in legs])
        place, self.shares = legendre.leggauss(10)
        stretch = 1 + smearing * place / 2 * (band / self.wave)[:, None]
        self.u, self.v = np.concatenate([uv for uv, _ in legs]).T[..., None] * stretch * MAS
        row, column = np.indices((npix, npix)).reshape(2, -1)
        self.pixels = self._mean(self._phasors(((npix - 1) // 2 - column) * ps, (row - npix // 2) * ps))
        self._source = cache(self._source)

    def _phasors(self, east, north):
        return np.exp(-2j * np.pi * (np.multiply.outer(east, self.u) + np.multiply.outer(north, self.v)))

    def _mean(self, values):
        return values @ self.shares / 2

    def _source(self, kind, **p):
        if kind == "Background":
            return self.is_flux
        visibility, pa = self._phasors(p["east"], p["north"]), np.radians(p.get("pa", 0))
        for place, brightness in _clouds(kind, p):
            major, minor = place.real, place.imag * np.cos(np.radians(p.get("inclination", 0)))
            phasors = self._phasors(major * np.sin(pa) + minor * np.cos(pa), major * np.cos(pa) - minor * np.sin(pa))
            visibility = visibility * np.tensordot(brightness / brightness.sum(), phasors, 1)
        return self._mean(visibility)

    def visibilities(self, image, v):
        star = {"flux": v["fstar"], "index": v["dstar"], "east": v["xstar"], "north": v["ystar"]}
        sources = [
            ("UniformDisc", None, star | {"diameter": v["udstar"]}),
            ("Point", None, {"flux": v["fsec"], "index": v["dsec"], "east": v["xsec"], "north": v["ysec"]}),
            ("Background", None, {"flux": v["fbkg"], "index": v["dbkg"]}),
        ]
        own = None, {"index": v["denv"]}
        for c in self.components:
            p = {name.partition(".")[2]: value for name, value in v.items() if name.startswith(f"{c.name}.")}
            if isinstance(c, of.Image):
                own = c.spectrum, p
            else:
                sources.append((type(c).__name__, c.spectrum, p))

        def colour(spectrum, p):
            return _spectrum(spectrum, p, self.wave) / _spectrum(spectrum, p, v["wave0"])

        total = (1 - sum(p["flux"] for *_, p in sources)) * colour(*own)
        coherent = total * (image.ravel() @ self.pixels) / image.sum()
        for kind, spectrum, p in sources:
            shape = {key: value for key, value in p.items() if key not in ("flux", "index", "temperature")}
            flux = p["flux"] * colour(spectrum, p)
            total, coherent = total + flux, coherent + flux * self._source(kind, **shape)
        return np.where(self.is_flux, coherent, coherent / total)

    def absolute(self, image, values):
        """Each observable, with nothing removed."""
        rest, found = self.visibilities(image, values), {}
        for name, points in self.data.used.items():
            own, rest = np.split(rest, [len(points) * (1 if points.uv.ndim == 2 else 3)])
            product = own.reshape(-1, len(points)).prod(axis=0)
            found[name] = np.angle(product) if name in ("cp", "visphi") else abs(product) ** (1 + (name == "v2"))
        return found

    def observables(self, image, values):
        found = self.absolute(image, values)
        return np.concatenate([_with_the_datas_trend(name, self.data.used[name], x) for name, x in found.items()])

    def residuals(self, image, values):
        is_phase = np.concatenate([np.full(len(own), name in ("cp", "visphi")) for name, own in self.data.used.items()])
        difference = self.observables(image, values) - self.data.column("value")
        return np.where(is_phase, 2 * np.sin(np.angle(np.exp(1j * difference)) / 2), difference)

    def fdata(self, image, values):
        return np.mean((self.residuals(image, values) / self.data.column("error")) ** 2)


def _with_the_datas_trend(name, points, model):
    groups = [(points.block == block) & (points.order >= 0) for block in set(points.block)]
    groups += [(points.wave == wave) & points.correlated for wave in WAVE]
    model = model.copy()
    for group in filter(np.any, groups):
        at = np.flatnonzero(group)[np.argsort(points.wave[group])]
        value, error, x = points.value[at], points.error[at], 1e-6 / points.wave[at]
        if name == "visphi":
            d, weight = np.unwrap(model[at] - value), 1 / error
        else:
            d, weight = np.log(model[at] / value), value / error
        trend = np.polyval(np.polyfit(x, d, max(points.order[at][0], 0), w=weight), x)
        model[at] = np.angle(np.exp(1j * (model[at] - trend))) if name == "visphi" else model[at] / np.exp(trend)
    return model


def observed(data, components, image, ps, values, seed=0):
    """`data` with noisy values, which also hold a large random trend wherever their kind leaves one free."""
    random, parts = np.random.default_rng(seed), {}
    for name, model in Direct(data, components, len(image), ps).absolute(image, values).items():
        points = data.used[name]
        powers = (1e-5 / points.wave[:, None] - 6) ** np.arange(3) * (np.arange(3) <= points.order[:, None])
        trend = (random.uniform(-1, 1, (points.block.max() + 1, 3))[points.block] * powers).sum(axis=1)
        if name in ("cp", "visphi"):
            value, error = np.angle(np.exp(1j * (model + 5 * trend + random.normal(0, points.error)))), points.error
        else:
            value = model * np.exp(trend + points.correlated * (3 + np.sin(3e7 * points.wave)))
            value, error = value * random.normal(1, points.error), value * points.error
        parts[name] = replace(points, value=value, error=error)
    return replace(data, **parts)


def derivatives(function, x, steps):
    """By central differences, for each element of `x`, which is the first axis of the result."""
    shifts = np.diag(np.broadcast_to(steps, x.size)).reshape(-1, *x.shape)
    return np.array([(function(x + shift) - function(x - shift)) / (2 * shift.sum()) for shift in shifts])
