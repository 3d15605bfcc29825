"""Pairwise distances within traces, and their averages over a population.

Pairs are in SciPy's condensed order: (0, 1), (0, 2), ..., (1, 2), ...
"""

import numba
import numpy as np
from scipy.spatial.distance import squareform

from analysis_lib import parallel
from analysis_lib.memory import require_memory
from analysis_lib.tracing.traces import Traces


@numba.njit(cache=True, nogil=True)
def condensed_distances(xyz: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write each trace's pair distances into a row of ``out``."""
    loci = xyz.shape[1]
    for trace in range(xyz.shape[0]):
        x, y, z = xyz[trace, :, 0].copy(), xyz[trace, :, 1].copy(), xyz[trace, :, 2].copy()
        first = 0
        for i in range(loci - 1):
            row, xs, ys, zs = out[trace, first:], x[i + 1 :], y[i + 1 :], z[i + 1 :]
            for j in range(loci - 1 - i):
                row[j] = np.sqrt((xs[j] - x[i]) ** 2 + (ys[j] - y[i]) ** 2 + (zs[j] - z[i]) ** 2)
            first += loci - 1 - i
    return out


def pair_count(loci: int) -> int:
    """The number of locus pairs."""
    return loci * (loci - 1) // 2


def pair_distances(traces: Traces, *, dtype: type = np.float64) -> np.ndarray:
    """``(traces, pairs)`` distances in nm, NaN where either spot is missing."""
    shape = (traces.n_traces, pair_count(traces.n_loci))
    require_memory(
        shape[0] * shape[1] * np.dtype(dtype).itemsize,
        f"A table of {shape[0]:,} traces x {shape[1]:,} locus pairs",
        "Select fewer traces or loci.",
    )
    return condensed_distances(traces.xyz_nm, np.empty(shape, dtype))


def to_map(pair_values: np.ndarray, *, diagonal: float = 0.0) -> np.ndarray:
    """Lay one value per pair out as a symmetric ``(loci, loci)`` map."""
    square = squareform(np.asarray(pair_values, dtype=float), checks=False)
    np.fill_diagonal(square, diagonal)
    return square


def distance_map(traces: Traces, trace: int) -> np.ndarray:
    """One trace's ``(loci, loci)`` distances in nm, NaN for missing loci."""
    xyz = traces.xyz_nm[trace]
    return np.linalg.norm(xyz[:, None] - xyz, axis=2)


def pair_moments(traces: Traces) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sample SD of each pair's distance in nm, NaN where there are too few."""
    pairs = pair_count(traces.n_loci)
    count, total, squares = np.zeros((3, pairs))
    for rows in parallel.split(traces.n_traces, 1 + traces.n_traces * pairs // 200_000):
        block = condensed_distances(traces.xyz_nm[rows], np.empty((rows.stop - rows.start, pairs)))
        absent = np.isnan(block)
        block[absent] = 0
        count += len(block) - absent.sum(axis=0)
        total += block.sum(axis=0)
        squares += np.einsum("tp,tp->p", block, block)
    mean = total / np.where(count > 0, count, np.nan)
    return mean, np.sqrt(
        np.maximum(squares - total * mean, 0) / np.where(count > 1, count - 1, np.nan)
    )


def mean_imputed_distances(traces: Traces) -> np.ndarray:
    """The mean baseline: ``(traces, pairs)`` distances, each missing one set to its pair's mean.

    It gives no coordinates. A pair that no trace shows stays NaN.
    """
    measured = traces.measured()
    distances = pair_distances(measured)
    np.copyto(distances, pair_moments(measured)[0], where=np.isnan(distances))
    return distances


def map_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r between two sets of pair values, over the pairs that both have."""
    both = np.isfinite(first) & np.isfinite(second)
    return float(np.corrcoef(first[both], second[both])[0, 1])
