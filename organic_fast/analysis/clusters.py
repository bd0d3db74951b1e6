"""Groups of restarts that look alike, and an image's radial profile."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binned_statistic
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from ..physics.units import Array, Indices, sky_offsets

_TRIES = 50  # of k-means, which ends in a local minimum


@dataclass(frozen=True, eq=False)
class Clusters:
    projections: Array  # (images, components)
    explained: Array  # (components,) each one's share of the variance
    labels: Indices  # (images,) from 0 without gaps, in order of the groups' median loss

    def __len__(self) -> int:
        return int(self.labels.max()) + 1

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Each group's rows of `values`."""
        return [values[self.labels == label] for label in range(len(self))]


def cluster(images: np.ndarray, losses: Array, components: int, groups: int, seed: int = 0) -> Clusters:
    """k-means on the principal components. Images that coincide can leave fewer than `groups`."""
    pca = PCA(components, random_state=seed)
    projections = pca.fit_transform(images.reshape(len(images), -1).astype(np.float64))
    found = KMeans(groups, n_init=_TRIES, random_state=seed).fit_predict(projections)
    ranked = sorted(set(found), key=lambda label: np.median(losses[found == label]))
    return Clusters(projections, pca.explained_variance_ratio_, np.array([ranked.index(label) for label in found]))


def radial_profile(image: np.ndarray, ps: float, rings: int, statistic: str = "mean") -> tuple[Array, Array]:
    """The middle radius in mas of each ring, from one pixel to half the field, and the `statistic` of its pixels.

    The image is in FITS orientation. A ring too thin to hold a pixel gives NaN.
    """
    east, north = sky_offsets(len(image), 1.0)
    edges = np.linspace(1, len(image) / 2, rings + 1)
    values = binned_statistic(np.hypot(east, north[:, None]).ravel(), image.ravel(), statistic, edges).statistic
    return ps * (edges[:-1] + edges[1:]) / 2, values
