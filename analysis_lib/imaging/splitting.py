"""Two ways to split one structure into domains: density peaks, and the paper's k-means."""

import math
from typing import Any

import numba
import numpy as np
from scipy import ndimage

from analysis_lib.imaging.grids import smooth

_MOST_CLUSTERS = 9
_PEAK_SHARE = 0.6
_MOST_CLUSTERED_PEAKS = 20_000


@numba.njit(cache=True, nogil=True)
def _flood(
    order: np.ndarray, height: np.ndarray, steps: np.ndarray, basins: np.ndarray, dip: float
) -> np.ndarray:
    """Flood from the top down, and return each peak's voxel (-1 where it joined a higher peak).

    ``order`` lists the voxels from high to low, none on a face of the array. A peak stands alone
    if it rises by the share ``dip`` of its height above the pass to a higher one. ``basins``
    receives, for each voxel, 1 + the index of the peak that it climbs to.
    """
    tops, parent = np.zeros(len(order) + 1, np.int64), np.zeros(len(order) + 1, np.int32)
    owner, count = np.zeros(len(order) + 1, np.int32), 0
    for voxel in order:
        best, own, group = -math.inf, 0, 0
        for step in steps:
            basin = basins[voxel + step]
            if basin == 0:
                continue
            if height[voxel + step] > best:
                best, own = height[voxel + step], basin
            root = basin
            while parent[root] != root:
                parent[root] = parent[parent[root]]
                root = parent[root]
            if group and root != group:
                # Peaks are numbered from the highest down.
                lower, root = max(root, group), min(root, group)
                parent[lower] = root
                if height[voxel] > (1 - dip) * height[tops[lower]]:
                    owner[lower] = root
            group = root
        if own == 0:
            count += 1
            own, tops[count], parent[count], owner[count] = count, voxel, count, count
        basins[voxel] = own
    for peak in range(1, count + 1):
        if owner[peak] != peak:
            owner[peak], tops[peak] = owner[owner[peak]], -1
    for voxel in order:
        basins[voxel] = owner[basins[voxel]]
    return tops[1 : count + 1]


def split_at_peaks(
    stain: np.ndarray,
    mask: np.ndarray,
    voxel_nm: np.ndarray,
    *,
    density_nm: float,
    separation_nm: float,
    peak_share: float,
) -> np.ndarray:
    """Label a mask by a watershed from the main peaks of its smoothed stain."""
    density = np.pad(smooth(stain * mask, density_nm / voxel_nm, zero_outside=True), 1)
    inside = np.flatnonzero(np.pad(mask, 1))
    order = inside[np.argsort(-density.ravel()[inside], kind="stable")]
    steps = (np.argwhere(np.ones((3, 3, 3))) - 1) @ np.array(density.strides) // density.itemsize
    basins = np.zeros(density.shape, np.int32)
    tops = _flood(order, density.ravel(), steps, basins.ravel(), 0.02)
    main = np.flatnonzero((tops >= 0) & (density.ravel()[tops] >= peak_share * density.max()))
    places = np.transpose(np.unravel_index(np.maximum(tops, 0), density.shape)) * voxel_nm
    nearest = np.linalg.norm(places[:, None] - places[main], axis=2).argmin(axis=1)
    return np.append(0, nearest + 1)[basins[1:-1, 1:-1, 1:-1]]


def split_by_kmeans(
    stain: np.ndarray, mask: np.ndarray, voxel_nm: np.ndarray, *, rng: Any
) -> np.ndarray:
    """Label a mask as EPICS does: k-means on the stain's local peaks, with k at the knee.

    Distances are in nm, and every voxel of the mask goes to its nearest centre.
    """
    from kneed import KneeLocator
    from scipy.cluster.vq import vq
    from sklearn.cluster import KMeans

    height = np.where(mask, stain - stain[mask].min(), -1)
    is_peak = (height == ndimage.maximum_filter(height, 3)) & (height >= _PEAK_SHARE * height.max())
    peaks = np.argwhere(is_peak) * voxel_nm
    peaks = peaks[:: math.ceil(len(peaks) / _MOST_CLUSTERED_PEAKS)]
    seed = int(np.random.default_rng(rng).integers(2**31))
    counts = range(1, min(_MOST_CLUSTERS, len(peaks)) + 1)
    fits = [KMeans(count, n_init=10, random_state=seed).fit(peaks) for count in counts]
    knee = None
    if len(fits) > 2:
        inertias = [fit.inertia_ for fit in fits]
        knee = KneeLocator(counts, inertias, curve="convex", direction="decreasing").knee
    labels = np.zeros(mask.shape, np.int32)
    labels[mask] = 1 + vq(np.argwhere(mask) * voxel_nm, fits[(knee or 1) - 1].cluster_centers_)[0]
    return labels
