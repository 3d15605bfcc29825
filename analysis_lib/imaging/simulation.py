"""Simulated stacks whose domains are known."""

from typing import Any

import numpy as np

from analysis_lib.imaging.grids import smooth
from analysis_lib.imaging.volume import Domains, Volume, VoxelSize


def _ellipsoid(
    shape: tuple[int, ...], voxel_nm: VoxelSize, centre_nm: np.ndarray, radii_nm: np.ndarray
) -> tuple[tuple[slice, ...], np.ndarray]:
    """An ellipsoid's box in a stack, and there each voxel's squared distance in its radii."""
    low = np.maximum(0, (centre_nm - radii_nm) // voxel_nm).astype(int)
    high = np.minimum(shape, (centre_nm + radii_nm) // voxel_nm + 1).astype(int)
    box = tuple(slice(*ends) for ends in zip(low, high, strict=True))
    z, y, x = (
        np.square(((index + 0.5) * size - centre) / radius, dtype=np.float32)
        for index, size, centre, radius in zip(
            np.ogrid[box], voxel_nm, centre_nm, radii_nm, strict=True
        )
    )
    return box, z + y + x


def simulate_emish(
    *,
    domains: int = 2,
    voxel_nm: VoxelSize = (50, 7, 7),
    extent_nm: VoxelSize = (1200, 1400, 1400),
    background: float = 45_000,
    contrast: float = 25_000,
    noise: float = 4_000,
    rng: Any = 0,
) -> tuple[Volume, Domains]:
    """A 3D-EMISH stack: a chain of grainy dark lobes among stray grains, and its true domains.

    Parameters
    ----------
    domains
        The number of lobes, each about 300 nm across. Up to four fit the default extent.
    voxel_nm, extent_nm
        The size of a voxel and of the stack, (z, y, x).
    background, contrast, noise
        In grey levels: the resin, the darkening by full stain, and the SD of each voxel.
    rng
        A seed or a generator.
    """
    rng = np.random.default_rng(rng)
    extent, voxel = np.array(extent_nm, float), np.array(voxel_nm, float)
    shape = tuple(np.round(extent / voxel).astype(int))
    radii = rng.uniform(130, 190, (domains, 1)) * rng.uniform(0.9, 1.1, (domains, 3))
    centres = np.zeros((domains, 3))
    heading = rng.uniform(0, 2 * np.pi)
    for lobe in range(1, domains):
        heading += rng.uniform(0.4, 0.9)
        step = np.array([rng.uniform(-0.3, 0.3), np.sin(heading), np.cos(heading)])
        # Neighbours overlap a little along the line between their centres.
        reach = (1 / np.linalg.norm(step / radii[lobe - 1 : lobe + 1], axis=1)).sum()
        centres[lobe] = centres[lobe - 1] + 0.92 * reach * step
    centres += extent / 2 - (centres.min(axis=0) + centres.max(axis=0)) / 2

    labels, stain = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
    depth = np.ones(shape, np.float32)
    for number, (centre, radius) in enumerate(zip(centres, radii, strict=True), 1):
        box, distance = _ellipsoid(shape, voxel_nm, centre, radius)
        nearer = distance < depth[box]
        depth[box][nearer], labels[box][nearer] = distance[nearer], number
        stain[box][nearer] = rng.uniform(0.7, 1) * (1 - 0.4 * distance[nearer])
    grain = smooth(rng.standard_normal(shape, np.float32), 12 / voxel)
    stain *= 1 + 0.2 * grain / grain.std()
    for centre in rng.uniform(0, extent, (int(100 * extent.prod() / 1e9), 3)):
        box, distance = _ellipsoid(shape, voxel_nm, centre, np.full(3, 25.0))
        stain[box] = np.maximum(stain[box], 0.7 * (1 - distance))
    drift = rng.normal(0, 0.02 * contrast, (shape[0], 1, 1))
    grey = background + drift - contrast * stain + noise * rng.standard_normal(shape, np.float32)
    data = grey.clip(0, 65_535).astype(np.uint16)
    return Volume(data, voxel_nm, "simulated 3D-EMISH"), Domains(labels, voxel_nm)


def simulate_sim(
    *,
    domains: int = 150,
    shape: tuple[int, int, int] = (24, 192, 192),
    voxel_nm: VoxelSize = (125, 39.5, 39.5),
    noise: float = 60,
    rng: Any = 0,
) -> tuple[Volume, Volume, Domains]:
    """A 3D-SIM nucleus: its marker channel, its DAPI channel and its true domains.

    The domains are separate ellipsoids, 200 to 440 nm across, with grey levels of 1,000 to 2,500.
    DAPI is mottled and has a dark nucleolus. A few marker spots lie outside the nucleus, and are
    not domains.

    Parameters
    ----------
    domains
        How many lie in the nucleus.
    shape, voxel_nm
        The stack's voxels and their size, (z, y, x). The nucleus spans 90% of each axis.
    noise
        The SD of each voxel, in grey levels.
    rng
        A seed or a generator.
    """
    rng = np.random.default_rng(rng)
    middle = np.multiply(shape, voxel_nm) / 2
    nucleus_radii, pitch = 0.9 * middle, 600
    dapi = np.zeros(shape, np.float32)
    for radii, level in ((nucleus_radii, 1000), (nucleus_radii / 4, 150)):
        box, distance = _ellipsoid(shape, voxel_nm, middle, radii)
        dapi[box][distance < 1] = level
    mottle = smooth(rng.standard_normal(shape, np.float32), 150 / np.array(voxel_nm))
    dapi *= 1 + 0.2 * mottle / mottle.std()

    lattice = np.meshgrid(*(np.arange(pitch / 2, 2 * m - pitch / 4, pitch) for m in middle))
    sites = rng.permutation(np.reshape(lattice, (3, -1)).T)
    inner = sites[np.linalg.norm((sites - middle) / (nucleus_radii - 280), axis=1) < 1]
    outer = sites[np.linalg.norm((sites - middle) / (nucleus_radii + 600), axis=1) > 1]
    if domains > len(inner):
        raise ValueError(f"At most {len(inner):,} domains fit this nucleus. Enlarge its shape.")
    marker, labels = np.zeros(shape, np.float32), np.zeros(shape, np.min_scalar_type(domains))
    for number, site in enumerate([*inner[:domains], *outer[:5]], 1):
        radii = rng.uniform(110, 200) * rng.uniform(0.9, 1.1, 3)
        box, distance = _ellipsoid(shape, voxel_nm, site + rng.uniform(-40, 40, 3), radii)
        marker[box][distance < 1] = rng.uniform(1000, 2500)
        labels[box][distance < 1] = number if number <= domains else 0
    for channel in (marker, dapi):
        channel += noise * rng.standard_normal(shape, np.float32)
    return (
        Volume(marker, voxel_nm, "simulated marker"),
        Volume(dapi, voxel_nm, "simulated DAPI"),
        Domains(labels, voxel_nm),
    )
