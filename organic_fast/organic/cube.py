"""`Cube`: looking through the restarts of a run."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..analysis.clusters import cluster, radial_profile
from ..engine.combine import median_image
from ..engine.recipes import MAX_RESTARTS
from ..errors import InputError, check_integer, checks_flags
from ..files import PathLike, as_path
from ..io.sources import Source
from ..physics.observations import Observations
from ..physics.sparco import SPARCO
from ..physics.units import Array, sky_offsets
from ..plots import save_figure
from ..plots.clusters import group_scatter, image_tiles, profile_figure, show
from ..plots.observables import chi2_text
from .cube_file import LOSSES, CubeFile
from .data import Data

PRODUCTS = re.compile(
    r"""(pca_sets | pca_metrics | median_image_across_sets | best_\d+_images | images_set\d+
    | median_image_filtered)\.png
    | (median_image_cluster_set\d+ | best_image\d+ | cube_filtered | median_image_filtered)\.fits""",
    re.VERBOSE,
)
_MOST_PLOTTED = 36  # images on one figure


class Cube:
    """The restarts in `dir/file`, projected on `npca` principal components and put in `nkmeans` groups.

    Groups are numbered by their median total loss, so set 0 is the best. Images are in FITS orientation,
    and `x`, `y` and `r` give each pixel's offset east, offset north and distance from the origin, in mas.
    Plots and files go to `dir`, and replace those of an earlier look.
    """

    @checks_flags
    def __init__(
        self,
        dir: PathLike,
        file: PathLike = "cube.fits",
        npca: int = 3,
        nkmeans: int = 3,
        nbest: int = 6,
        show_plots: bool = True,
    ) -> None:
        self.dir, self.file, self.show_plots = dir, file, show_plots
        self.source = source = CubeFile.read(as_path(dir) / file)
        self.cube, self.hdr, self.ps, self.n = source.images, source.header, source.ps, source.images.shape[-1]
        self.ftot, self.fdata, self.frgl = (source.metrics[name] for name in LOSSES)
        self.mu, self.d = self.hdr.get("MU"), self.n * self.ps / 2
        self.x, self.y = np.meshgrid(*sky_offsets(self.n, self.ps))
        self.r = np.hypot(self.x, self.y)
        count = len(self.cube)
        if count < 2:
            raise InputError(f"Grouping needs two restarts or more, but {Path(dir, file)} holds {count}.")
        self.npca, groups, self.nbest = (
            min(check_integer(name, value, 1, MAX_RESTARTS), count)
            for name, value in {"npca": npca, "nkmeans": nkmeans, "nbest": nbest}.items()
        )
        clusters = cluster(self.cube, self.ftot, self.npca, groups)
        self.nkmeans, self.kmeans, self.pca = len(clusters), clusters.labels, clusters.projections
        self.groups = clusters.split(self.cube)
        self.counts = [len(group) for group in self.groups]
        self.medians = self._starless = [median_image(group) for group in self.groups]
        self.stds = [group.std(axis=0) for group in self.groups]
        self.kmeanftot, self.kmeanfdata = (
            [float(np.median(losses)) for losses in clusters.split(column)] for column in (self.ftot, self.fdata)
        )

        components = zip(clusters.explained, self.pca.T, strict=True)
        self._axes = {f"Component {i} ({share:.0%} of the variance)": pc for i, (share, pc) in enumerate(components, 1)}
        self.plot_pca()
        self._scatter("pca_metrics.png", {"fdata": self.fdata, "frgl": self.frgl})
        titles = [f"Set {label}: {size} of {count} restarts" for label, size in enumerate(self.counts)]
        self._tiles("median_image_across_sets.png", titles, self.medians)

    def give_best(self) -> None:
        """Set `bestimages` and `bestmetrics` (ftot, fdata, frgl), lowest total loss first, and write the images."""
        best = np.argsort(self.ftot, kind="stable")[: self.nbest]
        self.bestimages, self.bestmetrics = self.cube[best], np.column_stack([self.ftot, self.fdata, self.frgl])[best]
        for rank, (image, losses) in enumerate(zip(self.bestimages, self.bestmetrics.tolist(), strict=True), 1):
            cards = {"NBEST": (rank, "rank by total loss"), **dict(zip(map(str.upper, LOSSES), losses, strict=True))}
            self.source.write_image(image, Path(self.dir, f"best_image{rank}.fits"), cards)
        titles = [f"Best {rank}: {chi2_text(fdata)}" for rank, fdata in enumerate(self.fdata[best], 1)]
        self._tiles(f"best_{self.nbest}_images.png", titles, list(self.bestimages))

    @checks_flags
    def write_median_images(self, add_stars: bool = False) -> None:
        """Write each group's median. `add_stars` puts the stars in as points, with their shares of flux at `wave0`."""
        images = (
            [_with_stars(image, self.ps, self.source.star) for image in self._starless] if add_stars else self.medians
        )
        for label, (median, image) in enumerate(zip(self._starless, images, strict=True)):
            cards = {
                "SETCLUST": (label, "group of restarts; 0 has the lowest loss"),
                "NKEPT": (self.counts[label], "restarts in this group"),
                "FDATA": (self.source.fdata(median), "reduced chi2 of this median, all points"),
                "ADDSTARS": (images is not self._starless, "whether the pixels include the stars"),
            }
            self.source.write_image(image, Path(self.dir, f"median_image_cluster_set{label}.fits"), cards)

    def add_stars(self) -> None:
        """Put the stars into `medians`, as `write_median_images(add_stars=True)` does into its files."""
        self.medians = [_with_stars(median, self.ps, self.source.star) for median in self._starless]

    def get_chi2(self, dir: PathLike, file: Source | Observations) -> list[float]:
        """The reduced chi2 of each group's median, with the cube's stars, on these data. It also sets `data`."""
        self.data = Data(dir, file, False)
        return list(map(replace(self.source, data=self.data.observations).fdata, self._starless))

    def plot_pca(self) -> None:
        """The restarts in the plane of the first two principal components."""
        self._scatter("pca_sets.png", self._axes)

    def plot_set(self, set: int) -> None:
        """The restarts of one group."""
        planes = np.flatnonzero(self.kmeans == check_integer("set", set, 0, self.nkmeans - 1))
        titles = [f"Plane {plane}: {chi2_text(self.fdata[plane])}" for plane in planes]
        self._tiles(f"images_set{set}.png", titles, list(self.cube[planes]))

    def get_radial_profiles(self, R: int = 20, set: int = -1) -> None:
        """Set `radii` (mas) and `profile` for `R` rings of the median of group `set`, or of all restarts.

        `rms` is the median's spread around each ring, and `noises` the ring's mean spread over the restarts.
        """
        rings, label = check_integer("R", R, 1, 100_000), check_integer("set", set, -1, self.nkmeans - 1)
        images = self.cube if label == -1 else self.groups[label]
        median = median_image(images)
        self.radii, self.profile = radial_profile(median, self.ps, rings)
        self.rms = radial_profile(median, self.ps, rings, "std")[1]
        self.noises = radial_profile(images.std(axis=0), self.ps, rings)[1]
        if self.show_plots:
            curves = {"mean": self.profile, "spread over restarts": self.noises, "spread around the ring": self.rms}
            show(profile_figure(self.radii, curves))

    def _scatter(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """Against the plane's number where there is only one component, or no discriminator to give frgl."""
        usable = [(label, values) for label, values in columns.items() if np.isfinite(values).any()][:2]
        plane = [("Plane", np.arange(len(self.cube)))] if len(usable) < 2 else []
        self._plot(name, group_scatter(dict([*plane, *usable]), self.kmeans))

    def _tiles(self, name: str, titles: list[str], images: list[np.ndarray]) -> None:
        self._plot(
            name, image_tiles(dict(zip(titles[:_MOST_PLOTTED], images, strict=False)), self.ps, self.source.star)
        )

    def _plot(self, name: str, figure: Figure) -> None:
        save_figure(figure, Path(self.dir, name), overwrite=True)
        if self.show_plots:
            show(figure)


def _with_stars(image: Array, ps: float, star: SPARCO) -> Array:
    """Each star is shared among its four nearest pixels, which keeps its position. The background is left out."""
    east, north = sky_offsets(len(image), ps)
    total = star.fenv * image
    for flux, x, y in ((star.fstar, star.xstar, star.ystar), (star.fsec, star.xsec, star.ysec)):
        point = np.outer(np.maximum(1 - abs(north - y) / ps, 0), np.maximum(1 - abs(east - x) / ps, 0))
        if flux and point.sum() < 0.999:
            warnings.warn(f"The star at ({x:g}, {y:g}) mas lies beyond the image's pixels.", stacklevel=4)
        total = total + flux * point
    return total / total.sum()
