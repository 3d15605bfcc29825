"""The polymer model's linear algebra on single traces.

On each axis a trace's spots have covariance ``a * chain + b * diag(noise * level)``, up to a
translation. ``chain`` and ``noise`` come in two groups: 0 for x and y, and 1 for z. ``scales``
holds each trace's log ``a`` and log ``b``. ``live`` is 1 for an axis that varies, and 0 for a flat
one, on which ``x`` is zero.
"""

import llvmlite.binding
import numba
import numpy as np
from numba.extending import get_cython_function_address

#: The multiples of the usual noise variance that a spot can have.
LEVELS = 3.0 ** np.arange(-3, 6)
#: Longer traces are assessed in pieces, as an inverse costs the cube of its size.
PIECE_SPOTS = 80

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


def _lapack(name: str, arguments: int) -> numba.types.ExternalFunction:
    # Bound by name, not by address, so that the kernels that call it can be cached.
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    llvmlite.binding.add_symbol(f"polymer_{name}", address)
    signature = numba.void(*[numba.types.voidptr] * arguments)
    return numba.types.ExternalFunction(f"polymer_{name}", signature)


_potrf, _potri = _lapack("dpotrf", 5), _lapack("dpotri", 5)
_LOWER = ord("L")


@_kernel
def _factor(
    chain: np.ndarray, size: float, noise: np.ndarray, spots: np.ndarray, invert: bool
) -> np.ndarray:
    """In the upper triangle: the Cholesky factor of the spots' covariance, or else its inverse."""
    n = len(spots)
    matrix = np.empty((n, n))
    for i in range(n):
        source, row = chain[spots[i]], matrix[i]
        for j in range(np.uint64(i), np.uint64(n)):
            row[j] = size * source[np.uint64(spots[j])]
        row[i] += noise[i]
    side, order, status = (
        np.full(1, _LOWER, np.uint8),
        np.full(1, n, np.int32),
        np.ones(1, np.int32),
    )
    _potrf(side.ctypes, order.ctypes, matrix.ctypes, order.ctypes, status.ctypes)
    if status[0] != 0:
        raise ValueError("The polymer model's covariance is singular. Check the coordinates.")
    if invert:
        _potri(side.ctypes, order.ctypes, matrix.ctypes, order.ctypes, status.ctypes)
    return matrix


@_kernel
def _precision(chain: np.ndarray, size: float, noise: np.ndarray, spots: np.ndarray) -> np.ndarray:
    """The spots' precision matrix, with the trace's unknown position integrated out."""
    n = len(spots)
    matrix, sums, total = _factor(chain, size, noise, spots, True), np.empty(n), 0.0
    for i in range(n):
        for j in range(i):
            matrix[i, j] = matrix[j, i]
        row_sum = 0.0
        for j in range(n):
            row_sum += matrix[i, j]
        sums[i] = row_sum
        total += row_sum
    for i in range(n):
        share = sums[i] / total
        for j in range(n):
            matrix[i, j] -= share * sums[j]
    return matrix


@_kernel
def _step_scales(
    scales: np.ndarray, prior: np.ndarray, tightness: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """One scoring step from ``sums`` (two slopes, then the information); ``out`` its variance."""
    aa, ab, bb = sums[2] + tightness[0, 0], sums[3] + tightness[0, 1], sums[4] + tightness[1, 1]
    determinant = aa * bb - ab * ab
    out[0, 0], out[1, 1] = bb / determinant, aa / determinant
    out[0, 1] = out[1, 0] = -ab / determinant
    off_a, off_b = scales[0] - prior[0], scales[1] - prior[1]
    slope_a = sums[0] - tightness[0, 0] * off_a - tightness[0, 1] * off_b
    slope_b = sums[1] - tightness[0, 1] * off_a - tightness[1, 1] * off_b
    for k in range(2):
        step = out[k, 0] * slope_a + out[k, 1] * slope_b
        # Far below the answer a step overshoots exponentially.
        scales[k] += np.log1p(step) if step > 0 else max(step, -1.5)


@_kernel
def assess(
    x: np.ndarray,
    seen: np.ndarray,
    live: np.ndarray,
    chain: np.ndarray,
    noise: np.ndarray,
    level_prior: np.ndarray,
    scale_prior: np.ndarray,
    tightness: np.ndarray,
    scales: np.ndarray,
    levels: np.ndarray,
    move_scales: bool,
    learn: bool,
) -> tuple[np.ndarray, ...]:
    """Improve ``scales`` and the spots' effective ``levels`` in place, by one pass.

    Each spot is compared with what the rest of its trace predicts. That gives the chance of each
    noise level, and the single level that pulls on the chain as hard as their mixture does.

    Returns
    -------
    tuple
        The covariance of each trace's scales, and the chances of each spot's level. With ``learn``
        also sums over the traces, whose differences are the likelihood's slopes: the seen and the
        expected scatter for ``chain``, the same for ``noise``, and the pull on each locus's mean.
    """
    count, loci = seen.shape
    spread, chances = np.empty((count, 2, 2)), np.zeros((count, loci, len(LEVELS)))
    wide = loci if learn else 0
    chain_sums, noise_sums = np.zeros((2, 2, wide, wide)), np.zeros((2, 2, loci))
    pull = np.zeros((loci, 3))
    axes = (live[0] + live[1], live[2])
    doubts, inverse = np.zeros((count, 2, loci)), np.empty((2, len(LEVELS)))
    for t in range(count):
        measured, doubt = np.flatnonzero(seen[t]), doubts[t]
        size, blur, sums = np.exp(scales[t, 0]), np.exp(scales[t, 1]), np.zeros(5)
        pieces = -(-len(measured) // PIECE_SPOTS)
        # Runs of neighbours say nothing of long distances, so learning adds interleaved pieces.
        for piece in range(2 * pieces if learn and pieces > 1 else pieces):
            if piece < pieces:
                first, last = len(measured) * piece // pieces, len(measured) * (piece + 1) // pieces
                spots = measured[first:last].copy()
            else:
                spots = measured[piece - pieces :: pieces].copy()
            n = len(spots)
            if n < 2:
                for k in range(len(LEVELS)):
                    chances[t, spots[0], k] = level_prior[k]
                continue
            errors, values, force = np.empty((2, n)), np.empty((3, n)), np.empty((3, n))
            for i in range(n):
                for g in range(2):
                    errors[g, i] = blur * noise[g, spots[i]] * levels[t, g, spots[i]]
                for axis in range(3):
                    values[axis, i] = x[t, spots[i], axis]
            precisions = (
                _precision(chain[0], size, errors[0], spots),
                _precision(chain[1], size, errors[1], spots),
            )
            for axis in range(3):
                precision = precisions[axis // 2]
                for i in range(n):
                    total = 0.0
                    for j in range(n):
                        total += precision[i, j] * values[axis, j]
                    force[axis, i] = total

            for i in range(n if piece < pieces else 0):
                locus, chance = spots[i], chances[t, spots[i]]
                own = (precisions[0][i, i], precisions[1][i, i])
                squared = (force[0, i] ** 2 + force[1, i] ** 2, force[2, i] ** 2)
                miss = (squared[0] / own[0] ** 2, squared[1] / own[1] ** 2)
                rest = (max(1 / own[0] - errors[0, i], 0.0), max(1 / own[1] - errors[1, i], 0.0))
                usual = (blur * noise[0, locus], blur * noise[1, locus])
                for k in range(len(LEVELS)):
                    for g in range(2):
                        inverse[g, k] = 1 / (rest[g] + usual[g] * LEVELS[k])
                    chance[k] = miss[0] * inverse[0, k] + miss[1] * inverse[1, k]
                least, total = chance[-1], 0.0
                for k in range(len(LEVELS)):
                    volume = inverse[1, k] if live[2] else 1.0
                    for axis in range(2):
                        volume *= inverse[0, k] if live[axis] else 1.0
                    chance[k] = level_prior[k] * np.sqrt(volume) * np.exp((least - chance[k]) / 2)
                    total += chance[k]
                for k in range(len(LEVELS)):
                    chance[k] /= total
                for g in range(2):
                    mean = square = expected = found = 0.0
                    for k in range(len(LEVELS)):
                        weight = chance[k] * inverse[g, k]
                        mean += weight
                        square += weight * inverse[g, k]
                        expected += weight * LEVELS[k]
                        found += weight * LEVELS[k] * inverse[g, k]
                    levels[t, g, locus] = expected / mean
                    doubt[g, locus] = miss[g] * max(square / mean**2 - 1, 0.0)
                    found, expected = found * usual[g] * miss[g], expected * usual[g] * axes[g]
                    noise_sums[0, g, locus] += found
                    noise_sums[1, g, locus] += expected

                    # The shares of this spot's precision that belong to the noise and the chain.
                    error, twice = errors[g], 0.0
                    for j in range(n):
                        twice += precisions[g][i, j] ** 2 * error[j]
                    once = own[g] * error[i]
                    sums[0] += doubt[g, locus] * (own[g] - twice) / 2
                    sums[0] += (axes[g] * (once - 1 + 1 / n) - squared[g] * error[i]) / 2
                    sums[1] += (found - expected) / 2
                    sums[2] += axes[g] * (1 - 1 / n - 2 * once + twice * error[i]) / 2
                    sums[3] += axes[g] * (once - twice * error[i]) / 2
                    sums[4] += axes[g] * twice * error[i] / 2
                for axis in range(3):
                    sums[0] += force[axis, i] * values[axis, i] / 2

            if learn:
                for g in range(2):
                    _add_scatter(chain_sums[0, g], chain_sums[1, g], spots, size, precisions[g],
                                 force[2 * g : 2 + g], doubt[g], axes[g])  # fmt: skip
                for i in range(n):
                    for axis in range(3):
                        pull[spots[i], axis] += size * force[axis, i]
        moved = scales[t] if move_scales else scales[t].copy()
        _step_scales(moved, scale_prior[t], tightness, sums, spread[t])
    return spread, chances, doubts, chain_sums, noise_sums, pull


@_kernel
def _add_scatter(
    found: np.ndarray,
    expected: np.ndarray,
    spots: np.ndarray,
    size: float,
    precision: np.ndarray,
    force: np.ndarray,
    doubt: np.ndarray,
    axes: float,
) -> None:
    """Add to the upper triangles. ``doubt`` is the scatter that unknown noise levels bring."""
    n = len(spots)
    rows = np.empty((n + len(force), n))
    for i in range(n):
        weight = np.sqrt(doubt[spots[i]])
        for j in range(n):
            rows[i, j] = weight * precision[i, j]
    for i in range(len(force)):
        for j in range(n):
            rows[n + i, j] = force[i, j]
    scatter = np.dot(rows.T, rows)
    for i in range(n):
        found_row, expected_row = found[spots[i]], expected[spots[i]]
        for j in range(np.uint64(i), np.uint64(n)):
            column = np.uint64(spots[j])
            found_row[column] += size * scatter[i, j]
            expected_row[column] += size * axes * precision[i, j]


@_kernel
def _whiten(factor: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] /= factor[i, i]
        value, row, later = values[i], factor[i, i + 1 :], values[i + 1 :]
        for j in range(len(later)):
            later[j] -= value * row[j]


@_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@_kernel
def predict(
    x: np.ndarray,
    seen: np.ndarray,
    chain: np.ndarray,
    size: np.ndarray,
    errors: np.ndarray,
    doubt: np.ndarray,
    with_variance: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The chain's conditional mean and variance at unseen loci, given the spots' ``errors``."""
    count, loci = seen.shape
    mean, variance = np.full(x.shape, np.nan), np.full((count, 2, loci), np.nan)
    spread_out = np.empty(loci)
    for t in range(count):
        spots = np.flatnonzero(seen[t])
        n = len(spots)
        if n == 0 or n == loci:
            continue
        values = np.empty(n)
        for g in range(2):
            for i in range(n):
                values[i] = errors[t, g, spots[i]]
            factor, ones = _factor(chain[g], size[t], values, spots, False), np.ones(n)
            _whiten(factor, ones)
            weight = _dot(ones, ones)
            for axis in range(2 * g, 2 + g):
                for i in range(n):
                    values[i] = x[t, spots[i], axis]
                _whiten(factor, values)
                centre = _dot(ones, values) / weight
                spread_out[:] = 0
                for i in range(n - 1, -1, -1):
                    known = _dot(factor[i, i + 1 :], values[i + 1 :])
                    values[i] = (values[i] - centre * ones[i] - known) / factor[i, i]
                    spread_out[spots[i]] = values[i]
                for locus in range(loci):
                    if not seen[t, locus]:
                        mean[t, locus, axis] = centre + size[t] * _dot(chain[g, locus], spread_out)
            for locus in range(loci if with_variance else 0):
                if not seen[t, locus]:
                    for i in range(n):
                        values[i] = size[t] * chain[g, locus, spots[i]]
                    _whiten(factor, values)
                    left = size[t] * chain[g, locus, locus] - _dot(values, values)
                    loose = 1 - _dot(ones, values)
                    left = max(left, 0.0) + loose**2 / weight
                    for i in range(n - 1, -1, -1):
                        known = _dot(factor[i, i + 1 :], values[i + 1 :])
                        values[i] = (values[i] + loose / weight * ones[i] - known) / factor[i, i]
                        left += values[i] ** 2 * doubt[t, g, spots[i]]
                    variance[t, g, locus] = left
    return mean, variance
