"""From a 3D-EMISH stack to the domains of its one stained structure."""

from typing import Any, Literal

import numpy as np
from scipy import ndimage

from analysis_lib.imaging import splitting
from analysis_lib.imaging.grids import resample_nearest, smooth
from analysis_lib.imaging.volume import Domains, Volume


def segment_emish(
    volume: Volume,
    *,
    splitter: Literal["peaks", "kmeans"] = "peaks",
    smoothing_nm: float = 10,
    threshold: float = 0.25,
    density_nm: float = 60,
    separation_nm: float = 135,
    peak_share: float = 0.4,
    grid_nm: float = 10,
    rng: Any = 0,
) -> Domains:
    """Find the stained structure in a 3D-EMISH stack, and split it into domains."""
    shape = np.maximum(1, np.round(volume.extent_nm / grid_nm)).astype(int)
    voxel_nm = volume.extent_nm / shape
    data = volume.data.astype(np.float32)
    stain = np.median(data, axis=(1, 2), keepdims=True) - data
    stain = smooth(stain, smoothing_nm / np.array(volume.voxel_nm), shape=shape)
    pieces = ndimage.label(stain > threshold * stain.max())[0]
    mask = pieces == np.bincount(pieces[pieces > 0]).argmax()
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    labels = np.zeros(shape, np.uint16)
    if splitter == "kmeans":
        labels[box] = splitting.split_by_kmeans(stain[box], mask[box], voxel_nm, rng=rng)
    else:
        labels[box] = splitting.split_at_peaks(
            stain[box],
            mask[box],
            voxel_nm,
            density_nm=density_nm,
            separation_nm=separation_nm,
            peak_share=peak_share,
        )
    return Domains(labels, tuple(voxel_nm), {"method": "emish"}, volume.path)


def match_grey(volume: Volume, domains: Domains) -> Volume:
    """Put an EM stack on a common grey scale: background 45,000 and full stain 20,000."""
    data = volume.data.astype(np.float32)
    stain = np.median(data, axis=(1, 2), keepdims=True) - data
    stain = smooth(stain, np.array([0, 10, 10]) / volume.voxel_nm)
    full = np.quantile(stain[resample_nearest(domains.labels, volume.shape) > 0], 0.99)
    return Volume(45_000 - stain * np.float32(25_000 / full), volume.voxel_nm, volume.name)
