"""Imputation: the reference input, a whole data set, simulated large inputs, and the engines."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis_lib import datasets, engines, parallel, tracing

SMOKE = bool(os.environ.get("BENCHMARK_SMOKE"))
METHODS = ("snapfish", "polymer")


def positions(table, ids, n_loci):
    """A table in sfimpute's layout as a (traces, loci, 3) array."""
    xyz = np.full((len(ids), n_loci, 3), np.nan)
    xyz[pd.Index(ids).get_indexer(table["haploid"]), table["pos"] - 1] = table[["x", "y", "z"]]
    return xyz


def reference_input():
    """The Sox2 CAST traces with a tenth of their spots hidden, and where those spots really were.

    The hidden spots are those of the tests' reference results if they are here, or else seeded.
    """
    folder = Path(os.environ.get("CHROMATIN_BOOK_DATA", "")).parent / "expected"
    if (folder / "sfimpute_input_spots.tsv").is_file():
        spots, loci, truth = (
            pd.read_csv(folder / f"sfimpute_{name}.tsv", sep="\t")
            for name in ("input_spots", "input_loci", "hidden_truth")
        )
        shape = spots["haploid"].unique(), len(loci)
        traces = tracing.Traces.from_arrays(positions(spots, *shape), loci["start"])
        truth_nm = positions(truth, *shape)
    else:
        whole = datasets.load("sox2-5kb")["CAST"]
        traces, hidden = tracing.hide_spots(whole, share=0.1, rng=0)
        truth_nm = np.where(hidden[..., None], whole.xyz_nm, np.nan)
    rows = slice(30 if SMOKE else None)
    return traces.select(rows), truth_nm[rows]


def mean_error_nm(xyz_nm, truth_nm):
    """Over all hidden spots, so NaN if any was left missing."""
    return np.linalg.norm(xyz_nm - truth_nm, axis=2)[~np.isnan(truth_nm[..., 0])].mean()


def reference(method, scratch):
    traces, truth_nm = reference_input()

    def call():
        error = mean_error_nm(
            tracing.impute(traces, method, executor=parallel.SERIAL).xyz_nm, truth_nm
        )
        return {"figures": {"note": f"Mean error on the hidden spots: {error:.0f} nm."}}

    return call


def mesc():
    return datasets.load("mesc-25kb", regions=["chr1", "chr2"] if SMOKE else None)


def all_regions(method, scratch):
    return partial(tracing.impute_regions, mesc(), method)


def simulated(n_traces, *loci_counts, detection=0.7, step_bp=25_000):
    return {
        f"region {index}": tracing.simulate_traces(
            n_traces // 25 if SMOKE else n_traces,
            step_bp * np.arange(min(n_loci, 70) if SMOKE else n_loci),
            detection=detection,
            rng=index,
        )
        for index, n_loci in enumerate(loci_counts)
    }


def brain_sized(regions):
    loci_counts = np.linspace(64, 185, regions).round().astype(int)
    return simulated(4_500, *loci_counts, detection=0.35, step_bp=1_000_000)


def warm_up(method):
    traces = tracing.simulate_traces(200, 25_000 * np.arange(45), detection=0.6)
    tracing.impute(traces, method, executor=parallel.SERIAL)


def large(make_regions, method, engine, workers, scratch):
    regions = make_regions()
    warm_up(method)
    executor = engines.start(engine, workers)  # Its processes end with this one.
    list(executor.map(warm_up, [method] * parallel.worker_count(executor)))
    return partial(tracing.impute_regions, regions, method, executor=executor)


def command(scratch):
    table, *_ = tracing.write_traces(mesc(), scratch / "traces.csv")
    program = [sys.executable, "-c", "from analysis_lib.cli import main; main()"]
    arguments = ["impute", table, "--output", scratch / "imputed.csv"]
    return partial(subprocess.run, program + arguments, check=True, stdout=subprocess.DEVNULL)


SIZES = {
    "15,000 traces x 60 loci": partial(simulated, 15_000, 60),
    "100,000 traces x 60 loci": partial(simulated, 100_000, 60),
    "1,000 traces x 1,000 loci": partial(simulated, 1_000, 1_000),
    "20 regions of 4,500 traces x 64-185 loci, 35% detected": partial(brain_sized, 20),
}
# Large enough to hide the start of a task, and small enough to run six times each.
SHARED_SIZES = {
    "40,000 traces x 60 loci": partial(simulated, 40_000, 60),
    "10 regions of 4,500 traces x 64-185 loci, 35% detected": partial(brain_sized, 10),
}
ONCE = {
    f"{method}, simulated {size}": partial(large, make, method, "threads", None)
    for method in METHODS
    for size, make in SIZES.items()
} | {
    f"snapfish, simulated {size}; {engine} x {n}": partial(large, make, "snapfish", engine, n)
    for size, make in SHARED_SIZES.items()
    for engine in ("threads", "ipyparallel", "mpi")
    if engine in engines.available()
    for n in (1, 2)
}
CASES = {
    **{
        f"{m}, Sox2 649 traces x 41 loci, one core": partial(reference, m)
        for m in ("snapfish", "polymer_mean")
    },
    **{f"{m}, all 19 regions of mesc-25kb": partial(all_regions, m) for m in METHODS},
    "chromatin-book impute, mesc-25kb from FOF-CT to FOF-CT": command,
    **ONCE,
}
