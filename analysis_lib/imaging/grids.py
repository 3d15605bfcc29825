"""Smoothing a stack and moving it to another grid, in one pass of matrix products."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from analysis_lib import parallel

#: Output voxels per product. Small blocks skip the zeros of the banded matrix.
_BLOCK = 48


def centres(count: int, old_count: int) -> np.ndarray:
    """Where a grid's voxel centres lie, in voxels of another grid over the same length."""
    return (np.arange(count) + 0.5) * (old_count / count) - 0.5


def nearest(count: int, old_count: int) -> np.ndarray:
    """For each voxel of a grid, the voxel of another grid that holds its centre."""
    return (2 * np.arange(count) + 1) * old_count // (2 * count)


@lru_cache(maxsize=1024)
def _blocks(
    old_count: int, count: int, sigma: float, zero_outside: bool
) -> list[tuple[slice, slice, np.ndarray]]:
    """One axis's Gaussian followed by linear interpolation, as (outputs, inputs, weights)."""
    sigma, reach = max(sigma, 1e-3), int(3.5 * sigma + 0.5)

    def gaussian(offsets: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= reach)

    whole = gaussian(np.arange(-reach, reach + 1)).sum()
    positions = centres(count, old_count).clip(0, old_count - 1)
    blocks = []
    for start in range(0, count, _BLOCK):
        position = positions[start : start + _BLOCK, None]
        below, above = np.floor(position), np.ceil(position)
        low, high = max(0, int(below.min()) - reach), min(old_count, int(above.max()) + reach + 1)
        lower, upper = (gaussian(np.arange(low, high) - voxel) for voxel in (below, above))
        weights = lower + (position - below) * (upper - lower)
        weights /= whole if zero_outside else weights.sum(axis=1, keepdims=True)
        blocks.append((slice(start, start + _BLOCK), slice(low, high), weights.astype(np.float32)))
    return blocks


def _along(data: np.ndarray, axis: int, count: int, sigma: float, zero_outside: bool) -> np.ndarray:
    result: np.ndarray = np.empty((*data.shape[:axis], count, *data.shape[axis + 1 :]), np.float32)
    blocks = _blocks(data.shape[axis], count, sigma, zero_outside)
    if axis == 2:
        old, new = data.reshape(-1, data.shape[2]), result.reshape(-1, count)
        for outputs, inputs, weights in blocks:
            np.matmul(old[:, inputs], weights.T, out=new[:, outputs])
    else:
        old, new = (a.reshape(1, len(a), -1) if axis == 0 else a for a in (data, result))
        for outputs, inputs, weights in blocks:
            np.matmul(weights, old[:, inputs], out=new[:, outputs])
    return result


def smooth(
    data: np.ndarray,
    sigma_voxels: Sequence[float] | np.ndarray,
    *,
    shape: Sequence[int] | np.ndarray | None = None,
    zero_outside: bool = False,
) -> np.ndarray:
    """A Gaussian blur as float32, linearly interpolated to ``shape`` over the same space.

    Near a face the blur averages the voxels that exist, unless ``zero_outside``.
    """
    counts = [int(count) for count in (data.shape if shape is None else shape)]
    result = np.ascontiguousarray(data, dtype=np.float32)
    # Shrinking axes go first, so that the others have less to do.
    axes = sorted(range(3), key=lambda axis: counts[axis] / data.shape[axis])
    with parallel.single_threaded_blas():
        for axis in axes:
            if sigma_voxels[axis] > 0.2 or counts[axis] != data.shape[axis]:
                result = _along(result, axis, counts[axis], float(sigma_voxels[axis]), zero_outside)
    return result.copy() if np.may_share_memory(result, data) else result


def resample_nearest(data: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """The values at the voxel centres of another grid over the same space."""
    for axis in (2, 1, 0):
        if shape[axis] != data.shape[axis]:
            data = data.take(nearest(shape[axis], data.shape[axis]), axis=axis)
    return data
