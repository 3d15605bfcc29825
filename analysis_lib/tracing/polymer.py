"""A probabilistic model of a region's traces, with a best guess and draws for each missing spot."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numba
import numpy as np

from analysis_lib import parallel
from analysis_lib.tracing.simulation import Seed
from analysis_lib.tracing.traces import Traces


@numba.njit(cache=True, nogil=True)
def _condition(precision, x, seen, noise):  # type: ignore[no-untyped-def]
    filled, spread = x.copy(), np.zeros_like(precision)
    for t in range(len(x)):
        gone, kept = np.flatnonzero(~seen[t]), np.flatnonzero(seen[t])
        if len(gone) == 0 or len(kept) == 0:
            continue
        covariance = np.linalg.inv(precision[gone][:, gone])
        filled[t][gone] = -covariance @ (precision[gone][:, kept] @ x[t][kept])
        scale = (filled[t] @ precision @ filled[t] + 8) / (len(kept) + 7)
        filled[t][gone] += np.linalg.cholesky(covariance * scale) @ noise[t][gone]
        for i in range(len(gone)):
            for j in range(len(gone)):
                spread[gone[i], gone[j]] += covariance[i, j]
    return filled, spread


@dataclass(frozen=True, eq=False)
class PolymerModel:
    """A fitted model of one region."""

    precision: np.ndarray

    def _fill(self, traces: Traces, noise: np.ndarray) -> np.ndarray:
        with parallel.single_threaded_blas():
            axes = [
                _condition(
                    self.precision[a], traces.xyz_nm[..., a].copy(), traces.observed, noise[a]
                )[0]
                for a in range(3)
            ]
        return np.stack(axes, axis=2)

    def mean(self, traces: Traces, *, executor: Executor | None = None) -> Traces:
        """Fill each missing spot with its conditional mean."""
        noise = np.zeros((3, *traces.observed.shape))
        return traces.filled(self._fill(traces.measured(), noise), method="polymer_mean")

    def draw(self, traces: Traces, *, rng: Seed = 0, executor: Executor | None = None) -> Traces:
        """Fill the missing spots with one posterior draw."""
        return next(self.draws(traces, 1, rng=rng, executor=executor))

    def draws(
        self, traces: Traces, n: int, *, rng: Seed = 0, executor: Executor | None = None
    ) -> Iterator[Traces]:
        """Yield ``n`` posterior draws."""
        random = np.random.default_rng(rng)
        for _ in range(n):
            noise = random.standard_normal((3, *traces.observed.shape))
            yield traces.filled(self._fill(traces.measured(), noise), method="polymer")


def fit_polymer(traces: Traces, *, executor: Executor | None = None) -> PolymerModel:
    """Fit the model to the measured spots of one region."""
    traces = traces.measured().select(traces.observed.sum(axis=1) > 1)
    k = traces.n_loci
    centre = np.eye(k) - 1 / k
    gap = np.abs(traces.start_bp[:, None] - traces.start_bp) + 1.0
    pairs = ~np.eye(k, dtype=bool)
    seen = traces.observed.astype(float)
    count = seen.T @ seen * pairs
    precisions = []
    for axis in range(3):
        x = np.nan_to_num(traces.xyz_nm[..., axis])
        total = ((x**2).T @ seen + seen.T @ x**2 - 2 * x.T @ x) * pairs
        shape = (1 + (gap / np.median(gap.diagonal(1))) ** 0.5) * pairs
        prior = -centre @ shape @ centre / 2 * total.sum() / (count * shape).sum()
        covariance = prior
        with parallel.single_threaded_blas():
            for _ in range(4):
                precision = np.linalg.pinv(covariance, hermitian=True, rtol=1e-10)
                filled, spread = _condition(precision, x, traces.observed, np.zeros_like(x))
                scatter = centre @ (filled.T @ filled + spread) @ centre
                covariance = (scatter + 8 * k * prior) / (len(x) + 8 * k)
        precisions.append(np.linalg.pinv(covariance, hermitian=True, rtol=1e-10))
    return PolymerModel(np.array(precisions))
