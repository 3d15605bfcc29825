"""The hold-out test: hide measured spots, impute them, and compare the guesses with the truth."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
import pandas as pd

from analysis_lib.tracing.imputation import gap_lengths, impute
from analysis_lib.tracing.simulation import Seed
from analysis_lib.tracing.traces import Traces

DEFAULT_METHODS = ("linear", "linear_flat", "cubic", "snapfish", "polymer", "polymer_mean")


def hide_spots(
    traces: Traces, *, share: float = 0.1, run_loci: int = 1, rng: Seed = 0
) -> tuple[Traces, np.ndarray]:
    """Hide some measured spots, as if the microscope had missed them.

    Each trace keeps at least two spots, which is what every imputer needs.

    Parameters
    ----------
    share
        The share of the measured spots to hide.
    run_loci
        1 hides spots at random. A larger number hides runs of that many neighbouring loci.

    Returns
    -------
    Traces
        The traces without the hidden spots, and without any earlier guesses.
    numpy.ndarray
        ``(traces, loci)``, true where a spot was hidden.
    """
    if not 0 < share < 1:
        raise ValueError(f"share must lie between 0 and 1 (0.1 hides 10%), not {share}.")
    if run_loci != int(run_loci) or not 1 <= run_loci <= max(traces.n_loci - 2, 1):
        raise ValueError(
            f"run_loci must be a whole number from 1 to {max(traces.n_loci - 2, 1)}, "
            f"as a trace of {traces.n_loci} loci keeps two spots, not {run_loci}."
        )
    random, seen, run_loci = np.random.default_rng(rng), traces.observed, int(run_loci)
    # Each trace is cut into runs from its own offset, and the runs are hidden in a random order.
    run = (np.arange(traces.n_loci) + random.integers(run_loci, size=(len(seen), 1))) // run_loci
    turn = np.take_along_axis(random.random((len(seen), traces.n_loci + 1)), run, axis=1)
    turn[~seen] = -1
    candidate = seen & (turn < np.sort(turn, axis=1)[:, -2:].min(axis=1, keepdims=True, initial=1))
    if not candidate.any():
        raise ValueError(
            f"Region {traces.name} has no spot to hide, as each trace must keep two. "
            "Use traces with more measured spots, or shorter runs."
        )
    turns = np.sort(turn[candidate])
    hidden = candidate & (turn <= turns[np.clip(round(share * seen.sum()), 1, len(turns)) - 1])
    return traces.measured().hide(hidden), hidden


def holdout(
    traces: Traces,
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    share: float = 0.1,
    run_loci: int = 1,
    rng: Seed = 0,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Hide measured spots, impute them by each method, and measure each guess's error."""
    random = np.random.default_rng(rng)
    rest, hidden = hide_spots(traces, share=share, run_loci=run_loci, rng=random)
    rows, columns = np.nonzero(hidden)
    spots = pd.DataFrame(
        {
            "region": traces.name,
            "trace": traces.meta["trace"].to_numpy()[rows],
            "locus": traces.loci["pos"].to_numpy()[columns],
            "detection": rest.observed.mean(axis=1)[rows],
            "gap_loci": gap_lengths(rest.observed)[hidden],
        }
    )
    seed, tables = int(random.integers(2**53)), []
    for method in methods:
        guess = impute(rest, method, rng=seed, executor=executor).xyz_nm[hidden]
        error = np.linalg.norm(guess - traces.xyz_nm[hidden], axis=1)
        tables.append(spots.assign(method=method, error_nm=error, energy_nm=error, level=np.nan))
    return pd.concat(tables, ignore_index=True)


def summarise_holdout(table: pd.DataFrame, by: str | Sequence[str] = ()) -> pd.DataFrame:
    """Summarise :func:`holdout` by method, on the hidden spots that every method filled."""
    keys = [by] if isinstance(by, str) else list(by)
    filled = table["error_nm"].notna()
    shared = filled.groupby([table[c] for c in ("region", "trace", "locus")]).transform("all")
    scored = table.assign(
        filled=filled,
        error_nm=table["error_nm"].where(shared),
        energy_nm=table["energy_nm"].where(shared),
        inside=(table["level"] <= 0.9).where(shared & table["level"].notna()).astype(float),
    )
    return scored.groupby([*keys, "method"], sort=False, observed=True).agg(
        spots=("error_nm", "count"),
        filled=("filled", "mean"),
        mean_error_nm=("error_nm", "mean"),
        median_error_nm=("error_nm", "median"),
        energy_nm=("energy_nm", "mean"),
        inside_90=("inside", "mean"),
    )
