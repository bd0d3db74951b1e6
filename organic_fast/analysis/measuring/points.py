"""The fluxes and positions of compact sources, whether they are stars, components or drawn in the image."""

import numpy as np
from scipy import ndimage

from ...engine.result import Reconstruction
from ...errors import InputError
from ...physics.beam import FWHM_PER_SIGMA
from ...physics.components import LimbDarkenedDisc, Point, UniformDisc
from ...physics.units import Array, sky_offsets
from .quantities import Measurement, near

# An aperture reaches past a source's edge by the larger of these: in lambda / 2B, and in pixels. The brightness around
# it is taken from a border that is half as wide again.
_MARGIN = 0.6, 2.0
_SAME = 1.5  # lambda / 2B: a draw's star or component this near to a source is that source
_SIZED = 2.5  # pixels: a smaller source has the size of the pixels that it is shared among
# An island is a patch of the smoothed image above this share of its peak. It is a resolved star if it is under so
# many lambda / 2B across and has this share of the image's flux, and if such islands hold this share together.
_SHORE, _COMPACT, _FAINTEST, _TOGETHER = 0.02, 5.0, 0.03, 0.8
UNITS = {"flux": "", "ratio": "", "east": "mas", "north": "mas", "separation": "mas", "pa": "deg", "diameter": "mas"}
UNITS |= {"north_east": "mas"}  # the offset along that diagonal, whose error completes the error ellipse


class Apertures:
    """Around (sources, 3) places and diameters in mas. A pixel that two could claim goes to the nearer."""

    def __init__(self, result: Reconstruction, sources: Array) -> None:
        self.sources, self.margin = sources, max(_MARGIN[0] * result.data.resolution, _MARGIN[1] * result.ps)
        self.east, self.north = (axis.ravel() for axis in np.meshgrid(*sky_offsets(len(result.image), result.ps)))
        past = np.array([np.hypot(self.east - x, self.north - y) - size / 2 for x, y, size in sources], ndmin=2)
        nearest = past.min(axis=0)
        self.inside = [np.flatnonzero((own < self.margin) & (own == nearest)) for own in past[: len(sources)]]
        self.around = [
            np.flatnonzero((own < 1.5 * self.margin) & (nearest >= self.margin)) for own in past[: len(sources)]
        ]

    def _background(self, pixels: np.ndarray, number: int) -> Array:
        around = pixels[:, self.around[number]]
        return np.median(around, axis=1, keepdims=True) if around.size else np.zeros((len(pixels), 1))

    def without(self, images: np.ndarray) -> np.ndarray:
        """The images with each aperture as bright as its surroundings."""
        pixels = images.reshape(len(images), -1).copy()
        for number, inside in enumerate(self.inside):
            pixels[:, inside] = self._background(pixels, number)
        return pixels.reshape(images.shape)

    def __call__(self, images: np.ndarray) -> Array:
        """(count, sources, 4) the flux above the surroundings, its centroid, and the uniform disc of its spread."""
        pixels, found = images.reshape(len(images), -1), np.zeros((len(images), len(self.sources), 4))
        for number, (inside, (x, y, size)) in enumerate(zip(self.inside, self.sources, strict=True)):
            excess = pixels[:, inside] - self._background(pixels, number)
            offsets, flux = np.stack([self.east[inside] - x, self.north[inside] - y], axis=1), excess.sum(axis=1)
            shares, reach = excess / np.maximum(flux, 1e-12)[:, None], size / 2 + self.margin
            centroid = (shares @ offsets).clip(-reach, reach)
            spread = (shares @ np.square(offsets).sum(axis=1) - np.square(centroid).sum(axis=1)).clip(0, reach**2)
            found[:, number] = np.column_stack([flux, centroid + np.array([x, y]), np.sqrt(8 * spread)])
        return found


def _in_pixels(result: Reconstruction) -> Array:
    """(sources, 3) the knots and, in an image that is a group of stars, those stars that are too large to be knots."""
    image, knots, unit = result.image, result.knots, result.data.resolution
    seen = ndimage.gaussian_filter(image, unit / FWHM_PER_SIGMA / result.ps)
    islands, count = ndimage.label(seen > _SHORE * seen.max())
    places = np.stack(np.meshgrid(*sky_offsets(len(image), result.ps)), axis=-1)
    stars = np.array([(shape["east"], shape["north"]) for shape in result.fit.scene.shapes]).reshape(-1, 2)
    found, compact = [], 0.0
    for number in np.flatnonzero(np.bincount(islands.ravel(), image.ravel(), count + 1)[1:] > _FAINTEST) + 1:
        own, fluxes = places[islands == number], image[islands == number]
        centre = np.average(own, axis=0, weights=fluxes)
        diameter = np.sqrt(8 * np.average(np.square(own - centre).sum(axis=1), weights=fluxes))
        on_it = np.linalg.norm(knots[:, 1:3] - centre, axis=1) < diameter / 2 + unit / 2
        if diameter < _COMPACT * unit:
            compact += fluxes.sum()
            around_star = (np.linalg.norm(stars - centre, axis=1) < diameter / 2 + unit / 2).any()
            if not around_star and knots[on_it, 0].sum() < fluxes.sum() / 2:
                found.append((*centre, diameter))
                knots = knots[~on_it]
    return np.array([*knots[:, 1:], *found]).reshape(-1, 3) if compact > _TOGETHER else result.knots[:, 1:]


def _checked(at: object, result: Reconstruction) -> Array:
    try:
        places = np.array(at, dtype=np.float64, ndmin=2)
    except (TypeError, ValueError):
        places = np.empty((0, 0))
    if places.ndim != 2 or places.shape[1] not in (2, 3) or not np.isfinite(places).all() or (places[:, 2:] < 0).any():
        raise InputError(f"at must list places in mas, each (east, north) or (east, north, diameter), not {at!r:.80}.")
    if abs(places[:, :2]).max(initial=0) > (edge := result.frame.width / 2):
        raise InputError(f"at names a place beyond the image, which ends {edge:.3g} mas from the origin.")
    return np.pad(places, [(0, 0), (0, 3 - places.shape[1])])


def points(result: Reconstruction, at: object = None) -> tuple[list[list[str]], Measurement]:
    """The names of what is known of each source, brightest first, and (count, sources, quantities) of them.

    A draw may hold as a star what the image delivered has in its pixels, or the reverse. So sources are told by their
    places, and not by their names.
    """
    scene = result.fit.scene
    stars = [names for part, names in scene.parts if isinstance(part, Point | UniformDisc | LimbDarkenedDisc)]
    keys = ("flux", "east", "north", "diameter")
    # A point has no diameter, and takes the zero that is put after the last value.
    columns = np.array([[scene.places([names[key]])[0] if key in names else -1 for key in keys] for names in stars])
    shining = [number for number, names in enumerate(stars) if scene.named[names["flux"]] > 0]
    delivered, drawn = scene.vector().numpy(), _in_pixels(result) if at is None else _checked(at, result)
    places = np.concatenate([np.append(delivered, 0)[columns[shining, 1:]].reshape(-1, 3), drawn])
    if not len(places):
        raise InputError("No star or compact source was found. To measure a peak of the image, give its place as at=.")
    in_image, of_stars = Apertures(result, drawn), Apertures(result, places[: len(shining)])

    def sources(images: np.ndarray, values: Array) -> Array:
        found = np.concatenate([of_stars(images), in_image(images)], axis=1)
        found[..., 0] *= 1 - values[:, scene.places(scene.fractions)].sum(axis=1, keepdims=True)
        for row, shapes in zip(found, np.pad(values, [(0, 0), (0, 1)])[:, columns], strict=True):
            for number in np.flatnonzero(shapes[:, 0] > 0).tolist():
                distance = np.hypot(*(places[:, :2] - shapes[number, 1:3]).T)
                if distance.min() < _SAME * result.data.resolution:
                    own = shining.index(number) if number in shining else -1
                    row[own if own >= 0 and distance[own] <= distance.min() else distance.argmin()] = shapes[number]
        return found

    def quantities(found: Array) -> Array:
        (flux, east, north, diameter), first = (
            found[:, order].transpose(2, 0, 1),
            found[:, order[:1]].transpose(2, 0, 1),
        )
        east, north = east - first[1], north - first[2]
        pa = np.degrees(np.arctan2(east, north)) % 360
        ratio, north_east = flux / first[0].clip(1e-12), (east + north) / 2**0.5
        return np.stack([flux, ratio, east, north, np.hypot(east, north), pa, diameter, north_east], axis=-1)

    def measure(images: np.ndarray, values: Array) -> Array:
        found = quantities(sources(images, values))
        found[..., 5] = near(found[..., 5], angles, 360)
        return found

    own = sources(result.image[None], delivered[None])
    order = np.argsort(-own[0, :, 0], kind="stable")
    angles = quantities(own)[0, :, 5]
    sized = [scene.places(result.settings.fit).count(columns[number, 3]) > 0 for number in shining]
    sized += [size > _SIZED * result.ps for size in drawn[:, 2]]
    known = [[*(list(UNITS)[:6] if rank else ["flux"]), *["diameter"] * bool(sized[n])] for rank, n in enumerate(order)]
    return known, Measurement(UNITS, measure)
