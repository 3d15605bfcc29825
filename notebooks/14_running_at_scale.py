# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     notebook_metadata_filter: kernelspec,-jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Running at scale
#
# The authors of SnapFISH-IMPUTE used 40 processes for about five minutes on 1,298 traces. How long
# does a large experiment take here, and when is a cluster worth the trouble? This chapter starts
# threads, ipyparallel engines and MPI ranks, compares their results, and times them.

# %% [markdown]
# ## Input
#
# The engines are compared on these traces. The timings use simulated traces, as those can have any
# size.

# %% tags=["parameters", "timed"]
DATA = "mesc-25kb"  # a data set's name, or the path of your own table
LOCI = None  # for your own table: its locus table, if the loci are only numbered
UNIT = None  # for your own table: "nm", "um" or a voxel size, if it declares none
COLUMNS = None  # for your own table: unusual column names, such as {"trace": "fibre"}
MAX_REGIONS = 6  # how many regions to compare the engines on
ENGINES = ["threads", "ipyparallel", "ipyparallel-mpi", "mpi"]  # those to try, if installed
WORKERS = 2  # at most the number of cores, for the timings to mean anything
TRACE_COUNTS = [1_000, 2_000, 4_000, 8_000, 16_000]  # simulated, each with 60 loci
LOCUS_COUNTS = [30, 60, 120, 240, 480]  # simulated, each with 500 traces
SHARED_TRACES = 10_000  # the simulated region that the workers share

# %%
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator
from scipy.optimize import nnls

from analysis_lib import datasets, engines, page, parallel, project, style, tracing
from analysis_lib.tracing import polymer, snapfish

page.setup()
source = datasets.for_chapter(DATA, tracing.read_traces, loci=LOCI, unit=UNIT, columns=COLUMNS)
sox2 = datasets.for_chapter("sox2-5kb")
page.banner(source, sox2)
regions = dict(list(source.data.items())[:MAX_REGIONS])
simulation = datasets.Source("simulated traces", "simulated")

# %% [markdown]
# ## Engines
#
# An engine is a way to get workers. `engines.start` gives an ordinary Python executor, and nothing
# else in an analysis changes:
#
# ```python
# with engines.start("mpi", workers=8) as executor:
#     filled = tracing.impute_regions(regions, executor=executor)
# ```
#
# | Arguments | Workers | Use it for |
# |---|---|---|
# | `"threads"`, or no `executor` | threads, which share memory | one machine |
# | `"ipyparallel"` | new ipyparallel engines on this machine | trying code for a cluster |
# | `"ipyparallel-mpi"` | the same, launched by `mpiexec` | tasks that call MPI |
# | `"ipyparallel", profile="lab"` | those of `ipcluster start --profile=lab` | many machines |
# | `"ipyparallel", cluster=...` | those of a `Cluster`, `Client` or connection file | the same |
# | `"mpi"` | new MPI ranks, or those of the `mpiexec` that runs your script | a batch job |
#
# A small region is one task. A large one is shared: its neighbour search and its recovery of
# positions are each cut into a few tasks a worker. Every worker computes on one thread, so the
# cores are not oversubscribed.
#
# We first run SnapFISH-IMPUTE without any workers, for a result to compare with. One region is
# simulated, and is large enough to be shared.


# %%
def simulate(n_traces, n_loci):
    return tracing.simulate_traces(n_traces, 25_000 * np.arange(n_loci), detection=0.7, rng=0)


large = simulate(SHARED_TRACES, 60)
serial = tracing.impute_regions(regions, executor=parallel.SERIAL)
serial_large = tracing.impute(large, executor=parallel.SERIAL)

# %% [markdown]
# Each engine now repeats the work. The small regions come first, so that the large one is timed
# with the compiled code already loaded.


# %%
def try_engine(engine, workers):
    began = time.perf_counter()
    with engines.start(engine, workers=workers) as executor:
        start_s = time.perf_counter() - began
        filled = tracing.impute_regions(regions, executor=executor)
        began = time.perf_counter()
        filled_large = tracing.impute(large, executor=executor)
        seconds = time.perf_counter() - began
    pairs = [(filled_large, serial_large), *((filled[name], serial[name]) for name in regions)]
    identical = all(a.xyz_nm.tobytes() == b.xyz_nm.tobytes() for a, b in pairs)
    return engine, workers, start_s, seconds, identical


absent = [name for name in ENGINES if "mpi" in name and name not in engines.available()]
tried = [name for name in ENGINES if name not in absent]
runs = pd.DataFrame(
    [try_engine(engine, workers) for engine in tried for workers in sorted({1, WORKERS})],
    columns=["engine", "workers", "start_s", "seconds", "identical"],
)
runs["speed_up"] = runs.groupby("engine")["seconds"].transform("first") / runs["seconds"]

# %% tags=["hide-input"]
page.table(
    runs.round({"start_s": 1, "seconds": 2, "speed_up": 2})
    .assign(identical=runs["identical"].map({True: "yes", False: "NO"}))
    .set_axis(["Engine", "Workers", "Start-up (s)", "Time (s)", "Same bits", "Speed-up"], axis=1),
    f"Each engine, timed once on {SHARED_TRACES:,} simulated traces of 60 loci. *Same bits* "
    "compares every coordinate with the result without workers, for those traces and for "
    f"{sum(t.n_traces for t in regions.values()):,} traces of {page.literal(source.name)}.",
    simulation,
    index=False,
)
if absent:
    page.say(
        f"**MPI is not installed here**, so {' and '.join(f'`{name}`' for name in absent)} did not "
        "run. `pip install mpi4py mpich` adds it."
    )

# %% [markdown]
# A task that fails raises its own error in your notebook, with the worker's traceback. If a worker
# dies, most often for lack of memory, you get a `BrokenExecutor` error, and the notebook lives on.
# Ctrl-C inside the `with` block ends the workers, and so does restarting the kernel. A cluster that
# you started yourself is left running.
#
# ## Time against traces, loci and workers
#
# SnapFISH-IMPUTE compares each trace with every other, and then fits each trace's pairs of loci.
# For $n$ traces of $K$ loci, the time is therefore roughly
#
# $$t = a\,n\,K^2 + b\,n^2 .$$
#
# To measure it, we use an executor that runs each task on the spot and adds up their CPU time. What
# is left over is the **serial share**: the work that stays with the caller, however many workers
# there are.


# %%
class Stopwatch(parallel.InlineExecutor):
    in_tasks_s = 0.0

    def submit(self, task, *arguments):
        began = time.process_time()
        future = super().submit(task, *arguments)
        self.in_tasks_s += time.process_time() - began
        return future


def time_one_core(n_traces, n_loci):
    traces, stopwatch = simulate(n_traces, n_loci), Stopwatch()
    began = time.process_time()
    tracing.impute(traces, executor=stopwatch)
    cpu_s = time.process_time() - began
    return {"cpu_s": cpu_s, "serial_share": 1 - stopwatch.in_tasks_s / cpu_s}


by_traces = pd.DataFrame({n: time_one_core(n, 60) for n in sorted(TRACE_COUNTS)}).T
by_loci = pd.DataFrame({k: time_one_core(500, k) for k in sorted(LOCUS_COUNTS)}).T

# %% tags=["hide-input"]
fig, (left, middle, right) = plt.subplots(1, 3, figsize=(7.5, 2.9))
for ax, timings, label in (
    (left, by_traces, "Traces, of 60 loci"),
    (middle, by_loci, "Loci, in 500 traces"),
):
    sizes, cpu_s = timings.index.to_numpy(), timings["cpu_s"].to_numpy()
    ax.loglog(sizes, cpu_s, "o-", color=style.METHOD_COLOURS["snapfish"], label="Measured")
    ax.loglog(sizes, cpu_s[0] * sizes / sizes[0], ":", color=style.GREY, label="In proportion")
    ax.set_xticks(sizes[::2], [f"{size:,}" for size in sizes[::2]])
    ax.minorticks_off()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set(xlabel=label, ylabel="CPU time on one core (s)")
left.legend()
for (engine, rows), colour in zip(
    runs.groupby("engine", sort=False), style.GROUP_COLOURS, strict=False
):
    right.plot(rows["workers"], rows["seconds"], "o-", color=colour, label=engine)
right.set(xlabel="Workers", ylabel="Wall time (s)", xticks=sorted({1, WORKERS}))
right.set_ylim(0, 1.6 * runs["seconds"].max())
right.legend(loc="upper right", labelspacing=0.2)
page.figure(
    fig,
    "Time for SnapFISH-IMPUTE, with 70% of spots detected. Left and middle: both "
    "axes are logarithmic, and the dotted line is a time in proportion to the size. Right: the "
    f"{SHARED_TRACES:,} traces of the table above, without start-up.",
    simulation,
)

# %% [markdown]
# ## When is a cluster worth it?
#
# With a serial share $s$, $p$ workers can be at most $1 / (s + (1 - s) / p)$ times as fast as one.
# This is Amdahl's law. We apply it to the measured shares, and extend the measured times to more
# traces with the equation above, taking the serial time to grow in proportion to the traces. **Both
# are projections**: nothing in this book has run on more than one machine.


# %%
def best_speed_up(serial_share, workers):
    return 1 / (serial_share + (1 - serial_share) / workers)


n = by_traces.index.to_numpy(float)
(per_trace, per_pair), _ = nnls(np.column_stack([n, n**2]), by_traces["cpu_s"].to_numpy())
serial_per_trace = (by_traces["cpu_s"] * by_traces["serial_share"]).iloc[-1] / n[-1]

sizes = pd.Series({size: size for size in (1_000, 10_000, 100_000, snapfish.MAX_TRACES)})
one_core_s = per_trace * sizes + per_pair * sizes**2
share = serial_per_trace * sizes / one_core_s
projected = pd.DataFrame({p: one_core_s / best_speed_up(share, p) for p in (1, 8, 128)})

# %% tags=["hide-input"]
fig, ax = plt.subplots(figsize=(6, 3.2))
workers = 2 ** np.arange(10)
ax.loglog(workers, workers, ":", color=style.GREY, label="No serial share")
for (count, its_share), colour in zip(
    by_traces["serial_share"].iloc[::-2].items(), style.GROUP_COLOURS, strict=False
):
    label = f"{count:,} traces: {its_share:.1%} serial"
    ax.loglog(workers, best_speed_up(its_share, workers), "--", color=colour, label=label)
ax.set(xlabel="Workers", ylabel="Speed-up at best", title="Projection, not measured")
for axis in (ax.xaxis, ax.yaxis):
    axis.set_major_formatter("{x:g}")
ax.legend()
page.figure(
    fig,
    "Projected speed-up for one region of 60 loci. It leaves out the network, and reading and "
    "writing files.",
    simulation,
)


def duration(seconds):
    if seconds < 90:
        return f"{seconds:.2g} s" if seconds >= 0.1 else "under 0.1 s"
    return f"{seconds / 60:.0f} min" if seconds < 6_000 else f"{seconds / 3_600:.1f} h"


page.table(
    projected.map(duration)
    .set_axis(["One core", "A workstation, 8 cores", "Four nodes, 128 cores"], axis=1)
    .assign(**{"Serial share": share.map("{:.2%}".format)})
    .rename(index="{:,} traces".format),
    f"Projected time, at best, for one region of 60 loci, from runs of up to {n[-1]:,.0f} traces.",
    simulation,
)
page.say(
    "A cluster pays when the time that it saves is longer than the wait in its queue. For "
    f"100,000 traces, 128 cores would save about "
    f"{duration(projected.loc[100_000, 8] - projected.loc[100_000, 128])} over a workstation. "
    f"For {n[-1]:,.0f} traces, no number of workers would be more than "
    f"{1 / by_traces['serial_share'].iloc[-1]:.0f} times as fast as one. The better case for a "
    "cluster is many large regions or data sets, as each can be a job of its own."
)

# %% [markdown]
# ## From the command line
#
# `chromatin-book impute` reads [any table that the book reads](../book/trace_formats.md), and
# writes one in which the imputed spots are flagged. `--help` lists its options.
#
# ```bash
# chromatin-book impute spots.tsv --loci loci.tsv --unit nm --output imputed.csv
# mpiexec -n 32 chromatin-book impute core.csv --output imputed.csv
# chromatin-book impute core.csv --output imputed.csv --profile lab
# ```
#
# - **It checks first.** A wrong option, an output that is an input, or a region that is too large
#   stops it before any imputing.
# - **It resumes.** Finished regions are kept in `imputed.csv.resume` until the output is written.
#   After an interruption, give the same command again, with any engine. A region is reused only if
#   its spots, the options and the library's code are unchanged. In Python, this is
#   `tracing.resuming.impute_resuming`.
# - **Under `mpiexec`, every rank imputes.** Rank 0 also reads, hands out the tasks and writes. Your
#   own script does the same with `engines.start("mpi")`: only rank 0 gets past that call, so read
#   your data after it. If a rank dies, MPI ends the whole job.
# - **The launcher must match mpi4py.** One from another MPI starts separate jobs of one rank each.
#   The command notices, and says which launcher to use.
#
# Here is `book/impute.slurm`, a script for Slurm. It is **untried on a real cluster**.

# %% tags=["remove-input"]
print((project.ROOT / "book" / "impute.slurm").read_text())

# %% [markdown]
# ## Size limits
#
# No table of all traces against all traces is ever held whole, so memory grows in proportion to the
# traces. A job is sized before it starts. One that is past the limits, or would not fit in the free
# memory, is refused at once. You can ask beforehand:

# %%
try:
    snapfish.check_size(n_traces=500_000, n_loci=5_000, workers=8)
    print("This fits.")
except MemoryError as refusal:
    print(refusal)

# %% tags=["remove-input"]
page.say(
    f"SnapFISH-IMPUTE takes up to {snapfish.MAX_TRACES:,} traces and {snapfish.MAX_LOCI:,} loci a "
    f"region, and the polymer model up to {polymer.MAX_LOCI:,} loci. There is no limit on the "
    "number of regions, but all of them are in memory together."
)

# %% [markdown]
# ## Benchmarks
#
# These runs are too long to repeat in every build, so a command in the project's checkout records
# them in `data_manifest/benchmarks.csv`. `--only PATTERN` repeats some rows, and `--peer` also
# installs sfimpute, the authors' program, and runs it beside ours.
#
# Each case runs in a fresh process. **Cold** is the first call after installing, which compiles the
# code and caches it. **Warm** is a later call. **CPU** time and peak **memory** are those of the
# warm call, with the workers, the input and Python itself. Long cases are timed once, warm.

# %% tags=["hide-input"]
recorded = project.MANIFEST / "benchmarks.csv"
benchmarks = pd.read_csv(recorded) if recorded.exists() else pd.DataFrame()
if benchmarks.empty:
    page.say("No benchmark is recorded. `python tests/benchmarks/run.py` records them.")
else:
    notes = benchmarks["note"].astype("string").fillna("")
    warm_s = benchmarks.groupby("case")["warm_s"].first()
    alone = benchmarks["case"].str.replace(r" x 2$", " x 1", regex=True)
    gain = (alone.map(warm_s) / benchmarks["warm_s"])[alone != benchmarks["case"]].dropna()
    notes[gain.index] = [f"That is {times:.2f} times as fast as one worker." for times in gain]
    figures = benchmarks[["cold_s", "warm_s", "cpu_s", "peak_gb"]].map(lambda x: float(f"{x:.3g}"))
    cases = benchmarks["group"].str.capitalize() + ": " + benchmarks["case"] + ". " + notes
    peer_first = benchmarks["group"].map({"peer": 0, "imputation": 1}).sort_values(kind="stable")
    shown = pd.concat([cases, figures], axis=1).loc[peer_first.index]
    shown.columns = ["Case", "Cold (s)", "Warm (s)", "CPU (s)", "Memory (GB)"]
    records = benchmarks.groupby(["command", "hardware", "date"], sort=False)["group"].unique()
    page.table(
        shown,
        "The recorded benchmarks. The inputs are **simulated**, unless a case names Sox2, "
        "mesc-25kb or real data. *mpi x 2* means two workers of that engine. "
        + " ".join(
            f"Rows of {', '.join(groups)}: `{command}` on {date}, with {page.literal(hardware)}."
            for (command, hardware, date), groups in records.items()
        ),
        datasets.Source("benchmarks", "real"),
        index=False,
    )
    if "peer" not in set(benchmarks["group"]):
        page.say("The comparison with sfimpute is not recorded. `--peer` adds it.")

# %% [markdown]
# ## The paper's claims
#
# The paper timed its own program on the Sox2 traces. We time ours on the same traces, and on
# subsets of them.


# %%
def least_cpu_s(traces):
    timings = []
    for _ in range(3):
        began = time.process_time()
        tracing.impute(traces, executor=parallel.SERIAL)
        timings.append(time.process_time() - began)
    return min(timings)


strides = np.array([1, 2, 4])
sox2_s = [
    sum(least_cpu_s(allele.select(slice(None, None, stride))) for allele in sox2.data.values())
    for stride in strides
]
sox2_growth = np.polyfit(-np.log(strides), np.log(sox2_s), 1)[0]

# %% tags=["hide-input"]
page.scorecard(
    "running_at_scale", sox2=(sox2_s[0], sox2), growth=(sox2_growth, sox2), many_loci=(None, sox2)
)
growth = np.polyfit(np.log(n), np.log(by_traces["cpu_s"]), 1)[0]
page.say(
    f"An exponent of 1 is linear. From {n[0]:,.0f} to {n[-1]:,.0f} simulated traces it is "
    f"{growth:.1f}, as the neighbour search pushes it towards 2. The last claim is about accuracy, "
    "and we have no real data of that size. Test yours with `tracing.holdout`."
)

# %% tags=["remove-input"]
busiest = runs[runs["workers"] == WORKERS]
page.takeaways(
    f"Imputation ran on {', '.join(f'`{name}`' for name in tried)}. "
    + (
        "Every result is the same as without workers, bit for bit."
        if runs["identical"].all()
        else "**Some results differ** from those without workers: see the first table."
    ),
    f"One core takes {duration(by_traces['cpu_s'].iloc[-1])} for {n[-1]:,.0f} simulated traces of "
    f"60 loci. In this build, {WORKERS} workers were {busiest['speed_up'].min():.1f} to "
    f"{busiest['speed_up'].max():.1f} times as fast as one, depending on the engine.",
    f"By projection, 100,000 traces take {duration(projected.loc[100_000, 8])} on a workstation "
    f"with 8 cores, and {duration(projected.loc[100_000, 128])} at best on 128 cores of a cluster.",
)

# %% [markdown]
# ## Where it breaks
#
# - **The timings on this page are single, short runs.** They change with whatever else the machine
#   is doing, and a short job gains less from workers than a long one. The benchmarks are longer.
# - **The projection is an upper bound on the gain.** Every search task carries the resized maps of
#   all traces, and one process sends them all. With many workers, that can take longer than the
#   search.
# - **Simulated traces are not real ones.** A lower detection rate or noisier spots change the time.
# - **The same bits need the same kind of processor** and the same versions of the libraries. In a
#   cluster of mixed machines, rounding can differ, and a fit can then settle elsewhere.
# - **The memory check sees the machine's free memory**, and not the limit that a scheduler or a
#   container sets.
# - **Threads and borrowed engines cannot be stopped in mid-task.** After Ctrl-C, each finishes the
#   task in hand.
#
# ## Your own data
#
# Set `DATA` to your table to check that the engines agree on it, and `WORKERS` to your number of
# cores. On one machine, leave `executor` out: threads are the default, and copy nothing.
# `NUMBA_NUM_THREADS` limits how many there are. The engines of a running cluster need the same
# version of chromatin-book, and `engines.start` checks that they have it. For the analysis itself,
# start from [Your traces](12_your_traces.ipynb).
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE, Methods and Discussion.
#
# See the [full citations](../book/citing.md).
