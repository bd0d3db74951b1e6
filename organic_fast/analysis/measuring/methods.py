"""The measurements that a result and a bootstrap both offer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

import numpy as np

from ...engine.combine import best_match, half_turn_is_free, origin_is_free
from ...engine.result import Reconstruction
from ...errors import InputError, check_choice, check_number, check_positive, checks_flags
from ...physics.beam import Beam
from ...physics.convolution import Convolution
from ...physics.frame import Frame
from ...physics.parameters import ANGLE, INCLINATION, OFFSET, SIZE
from ...physics.pixels import MAX_NPIX, regrid
from ...physics.units import Array
from ..symmetry import best_ellipses
from . import points, profiles, rings, surfaces
from .profiles import Plane
from .quantities import (
    Difference,
    ErrorEllipse,
    Estimate,
    Estimates,
    Measure,
    Measurement,
    Profile,
    Quantities,
    Source,
    ratio,
)

if TYPE_CHECKING:
    from astropy.table import Table

KINDS = ("fitted", "ring", "diameter", "points")
_UNITS = ((SIZE, "mas"), (OFFSET, "mas"), (ANGLE, "deg"), (INCLINATION, "deg"))
_ELLIPSE_NPIX = 128  # a wider image is binned to this, to find its ellipses
BeamLike = Beam | float | tuple[float, float, float] | None


class Measuring(ABC):
    """docs/measuring.md defines each quantity."""

    _difference_type = Difference

    @property
    @abstractmethod
    def _measured(self) -> Reconstruction: ...

    @abstractmethod
    def _estimates(self, measure: Measure, of_brightness: bool = False) -> Estimates:
        """A measure `of_brightness` is a sum over pixels. Their size, and flux that may lie unseen, add errors."""

    @property
    @abstractmethod
    def _fitted(self) -> Mapping[str, float | Estimate]: ...

    @abstractmethod
    def _threshold(self, frame: Frame) -> float:
        """What the peak of a map of sigmas must pass to be real."""

    def _quantities(self, measurement: Measurement) -> tuple[Quantities, ...]:
        """Of each thing that it measures."""
        found = self._estimates(measurement.measure).with_least_noise(measurement.least_noise)
        return tuple(_named(measurement.units, *rows) for rows in zip(*map(np.atleast_2d, found), strict=True))

    def _convolved(self, convolution: Convolution, stars: bool) -> Estimates:
        scene = self._measured.fit.scene
        return self._estimates(
            lambda images, values: convolution(images, list(map(scene.at, values)) if stars else None),
            of_brightness=True,
        )

    @checks_flags
    def convolved(self, beam: BeamLike = None, *, stars: bool = False) -> Any:
        """The image seen through a Gaussian: an array or, from a bootstrap, the arrays (value, error, noise).

        beam: its FWHM in mas, or (major, minor, pa). By default it is the data's beam.
        stars: whether to draw the stars and components in. Pixels are then shares of the total flux at `wave0`.
        """
        frame = self._measured.frame
        found = self._convolved(Convolution(_beam(beam, self._measured.beam), frame, frame), stars)
        found = found._replace(value=found.value.clip(0))
        return found.value if np.isnan(found.error).all() else found

    def ring(self) -> Quantities:
        """The brightest ring: radius, width, east, north, inclination, pa, flux, lopsidedness and brightest."""
        return self.rings()[0]

    def rings(self) -> tuple[Quantities, ...]:
        """The same for each of up to three rings with gaps between them, brightest first."""
        return self._quantities(rings.rings(self._measured))

    @checks_flags
    def diameter(self, *, of_image: bool = False) -> Quantities:
        """Of a stellar surface: diameter, darkening, uniform, oblateness and pa. Of an unresolved star: uniform.

        Where there are both, it is of the brighter. `of_image` asks for the surface in any case.
        """
        if of_image or not self._measured.sparco.fstar:
            return self._quantities(surfaces.stellar_disc(self._measured))[0]
        if self._image_outshines_star:
            with suppress(InputError):  # the image is no surface, but such as a ring
                return self.diameter(of_image=True)
        if "udstar" not in self._fitted:
            raise InputError("The star's diameter was given, not measured. Reconstruct with fit=['udstar'].")
        return Quantities({"uniform": self._fitted["udstar"]}, {"uniform": "mas"})

    def points(self, at: object = None) -> tuple[Source, ...]:
        """The stars and compact sources, brightest first.

        Each has its flux, and the others their ratio, east, north, separation and pa from the first, and from a
        bootstrap the error `ellipse` of that place. One whose size was measured has a diameter.

        `at` lists (east, north) or (east, north, diameter) in mas: peaks of the image to
        measure in place of those that were found.
        """
        (known, measurement), sources = points.points(self._measured, at), []
        for found, names in zip(self._quantities(measurement), known, strict=True):
            sources.append(source := Source({name: found[name] for name in names}, found.units))
            if "east" in names and isinstance(found.east, Estimate):
                source.ellipse = ErrorEllipse.of(found.east.error, found.north.error, found.north_east.error)
        return tuple(sources)

    def profile(
        self,
        kind: str = "radial",
        *,
        centre: tuple[float, float] | None = None,
        inclination: float | None = None,
        pa: float | None = None,
        radii: Any = None,
    ) -> Profile:
        """The mean brightness by radius, or with "azimuthal" by azimuth, in an inclined plane.

        centre (east, north), inclination and pa: by default those of `ring`, or else of the image's own ellipses.
        radii: the edges in mas of the annuli, or of the one annulus whose sectors are taken.
        """
        check_choice("kind", kind, ("radial", "azimuthal"))
        result, frame, step = (
            self._measured,
            self._measured.frame,
            max(self._measured.data.resolution / 2, self._measured.ps),
        )
        plane = _plane(result, centre, inclination, pa)
        edges = np.arange(0, plane.reach(frame), step) if radii is None else _edges(radii, kind)
        if len(edges) < 2 or edges[-1] > plane.reach(frame):
            raise InputError(
                f"The image holds circles about that centre only out to {max(plane.reach(frame), 0):.3g} mas."
            )
        x, means = (edges[1:] + edges[:-1]) / 2, profiles.annuli(frame, plane, edges)
        if kind == "azimuthal":
            brightness = means @ result.image.ravel()
            bright = np.flatnonzero(brightness >= brightness.max() / 2)
            x, means = profiles.sectors(frame, plane, edges[bright[0]], edges[bright[-1] + 1])
        return Profile(
            x, *self._estimates(lambda images, _: (means @ images.reshape(len(images), -1).T).T, of_brightness=True)
        )

    @checks_flags
    def difference(self, other: "Measuring", beam: BeamLike = None, *, stars: bool = False) -> Difference:
        """This image less another's, on these pixels, both seen through the smallest beam that covers their own.

        The other is first moved or turned onto this one, as far as the data leave that free.
        `stars` is as in `convolved`.
        """
        if not isinstance(other, Measuring):
            raise InputError(f"other must be a result or a bootstrap's errors, not {other!r:.80}.")
        ours, theirs = self._measured, other._measured
        if not stars and bool(ours.fit.scene.shapes) != bool(theirs.fit.scene.shapes):
            raise InputError("One image has its star taken out, and the other has not. Compare them with stars=True.")
        common, both = _beam(beam, ours.beam.covering(theirs.beam)), (ours, theirs)
        extra = 2 * math.ceil(max(theirs.frame.width / ours.ps - len(ours.image), 0) / 2 - 1e-6)
        frame = Frame(min(len(ours.image) + extra, MAX_NPIX), ours.ps)
        views = [
            Convolution(common, each.frame, frame)(each.image[None], [each.fit.scene] if stars else None)[0]
            for each in both
        ]
        free = (
            any(is_free(each.data, each.fit.scene) for each in both) for is_free in (origin_is_free, half_turn_is_free)
        )
        turned, (rows, columns) = best_match(views[1], views[0], *free)
        first = self._convolved(Convolution(common, ours.frame, frame), stars)
        second = other._convolved(
            Convolution(common, theirs.frame, frame, (-columns * frame.ps, rows * frame.ps), turned), stars
        )
        change, error = first.value - second.value, np.hypot(first.error, second.error)
        threshold = float(np.maximum(self._threshold(frame), other._threshold(frame)))
        significance = ratio(change, error) if math.isfinite(threshold) else error
        return self._difference_type(
            change, frame.ps, common, float(abs(change).sum() / 2), error, significance, threshold
        )

    def table(self, *kinds: str) -> "Table":
        """An astropy table of any of "fitted", "ring", "diameter" and "points"; by default, of all that suit."""
        from astropy.table import Table

        groups: dict[str, Quantities] = {}
        for kind in kinds:
            check_choice("A kind of measurement", kind, KINDS)
            groups |= self._groups(kind)
        for kind in () if kinds else KINDS:
            with suppress(InputError):  # the image is of another kind
                found = self._groups(kind) if kind != "diameter" or self._image_outshines_star else {}
                found = {} if kind == "diameter" and "diameter" not in found.get("star.", {}) else found  # it is udstar
                groups |= {} if kind == "points" and len(found) < 2 else found
        rows = [
            (prefix + name, *(value if isinstance(value, Estimate) else (value, math.nan, math.nan)), group.units[name])
            for prefix, group in groups.items()
            for name, value in group.items()
        ]
        table = Table(
            rows=rows or None, names=("quantity", "value", "error", "noise", "unit"), dtype=(str, *[float] * 3, str)
        )
        has_errors = np.isfinite(table["error"]).any()
        for name, form in (("value", ".6g"), ("error", ".2g"), ("noise", ".2g")):
            table[name] = np.ma.masked_invalid(table[name].data) if np.isnan(table[name]).any() else table[name]
            table[name].format = form
        return table if has_errors else table[["quantity", "value", "unit"]]

    @property
    def _image_outshines_star(self) -> bool:
        return self._measured.fit.scene.image_flux > self._measured.sparco.fstar

    def _groups(self, kind: str) -> dict[str, Quantities]:
        """Each under the beginning of its quantities' names."""
        if kind == "fitted":
            kinds = self._measured.fit.scene.kinds
            units = {name: next((unit for each, unit in _UNITS if kinds[name] is each), "") for name in self._fitted}
            return {"": Quantities(self._fitted, units)}
        if kind == "ring":
            return {f"ring{number if number > 1 else ''}.": each for number, each in enumerate(self.rings(), 1)}
        if kind == "diameter":
            return {"star.": self.diameter()}
        groups: dict[str, Quantities] = {}
        for number, source in enumerate(self.points(), 1):
            groups[f"source{number}."] = source
            if source.ellipse:
                units = {"major": "mas", "minor": "mas", "pa": "deg"}
                groups[f"source{number}.ellipse."] = Quantities(source.ellipse._asdict(), units)
        return groups


def _named(units: Mapping[str, str], values: Array, errors: Array, noises: Array) -> Quantities:
    each = (Estimate(*map(float, row)) for row in zip(values, errors, noises, strict=True))
    return Quantities({name: x.value if math.isnan(x.error) else x for name, x in zip(units, each, strict=True)}, units)


def _beam(given: object, usual: Beam) -> Beam:
    if given is None:
        return usual
    values = astuple(given) if isinstance(given, Beam) else given
    if not isinstance(values, tuple | list):
        values = values, values, 0
    if len(values) != 3:
        raise InputError(f"beam must be an FWHM in mas, or (major, minor, pa), not {given!r:.80}.")
    (major, minor), pa = (check_positive("The beam's FWHM", axis) for axis in values[:2]), check_number("pa", values[2])
    return Beam(major, minor, pa) if major >= minor else Beam(minor, major, pa + 90)


def _edges(radii: Any, kind: str) -> Array:
    edges = np.array([check_number("A radius", radius, 0) for radius in np.ravel(radii).tolist()])
    if len(edges) < 2 or (np.diff(edges) <= 0).any() or (kind == "azimuthal" and len(edges) > 2):
        raise InputError("radii must rise, and be at least two; for an azimuthal profile, (inner, outer).")
    return edges


def _plane(result: Reconstruction, centre: Any, inclination: float | None, pa: float | None) -> Plane:
    given: dict[str, float] = {}
    if centre is not None:
        if np.shape(centre) != (2,):
            raise InputError(f"centre must be (east, north) in mas, not {centre!r:.80}.")
        given |= {"east": check_number("east", centre[0]), "north": check_number("north", centre[1])}
    if inclination is not None:
        given["inclination"] = check_number("inclination", inclination, 0, 89.9)
    if pa is not None or inclination == 0:
        given["pa"] = check_number("pa", pa or 0)
    return Plane(**given) if len(given) == len(Plane._fields) else _own_plane(result)._replace(**given)


def _own_plane(result: Reconstruction) -> Plane:
    with suppress(InputError):  # it is no ring
        found = dict(zip(rings.UNITS, rings.rings(result).measure(result.image[None], np.empty(0))[0, 0], strict=True))
        return Plane(*(found[name] for name in Plane._fields))
    npix = min(len(result.image), _ELLIPSE_NPIX)
    frame = Frame(npix, result.frame.width / npix)
    image = regrid(result.image, result.ps, npix, frame.ps)
    ellipses = best_ellipses(image, frame.ps, result.data.resolution, Convolution(result.beam, frame, frame))
    return Plane(ellipses.east, ellipses.north, ellipses.inclination, ellipses.pa)
