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
# # Traces and missing data
#
# Chromatin tracing follows one chromosome through one nucleus, a locus at a time. The result is
# a string of points in 3D, and nearly every string has points missing. What does a trace look
# like, what can many traces tell us, and how much do the gaps matter?

# %% [markdown]
# ## Input
#
# Every chapter has one cell like this, and it is the only one to edit for other data. The default
# is a set of mouse embryonic stem cells, imaged by DNA seqFISH+.

# %% tags=["parameters"]
DATA = "mesc-25kb"  # a data set's name, or the path of your own table
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm" or "um", if your table does not say
COLUMNS = None  # such as {"trace": "Cell_ID"}, if your columns have unusual names
REGION = None  # the region to look at, such as "chr3"; None takes the first

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tracing import plots

page.setup()
source = datasets.for_chapter(DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS))
page.banner(source)

# %% [markdown]
# ## What the microscope gives us
#
# The experiment picks a **region** of a chromosome and a row of short stretches along it, the
# **loci**. Fluorescent probes light up the loci over many rounds of imaging. Each time a locus
# shows, the centre of its glow is recorded as a **spot**: an x, a y and a z. The spots of one copy
# of the region, joined in genomic order, make a **trace**.
#
# A data set holds the traces of one or more regions. We take one.

# %%
regions = {name: region.measured() for name, region in source.data.items()}
traces = regions[REGION or next(iter(regions))]
traces

# %% [markdown]
# The positions sit in one array, `xyz_nm`, with a row per trace and a column per locus. Here is
# the start of a typical trace: one with as many spots as the median trace.

# %%
spots = traces.observed.sum(axis=1)
ranked = np.argsort(spots, kind="stable")
typical = ranked[len(ranked) // 2]

positions = pd.DataFrame(traces.xyz_nm[typical], columns=["x (nm)", "y (nm)", "z (nm)"])
page.table(
    traces.loci[["chrom", "start", "end"]].join(positions.round()).head(8),
    "The first loci of one trace. A dash marks a locus that was not detected.",
    source,
    index=False,
)

# %% [markdown]
# ## One trace, two pictures
#
# Coordinates are awkward to compare, because each chromosome lies at its own place and angle.
# Distances have no such trouble. For loci $i$ and $j$ of one trace,
#
# $$D_{ij} = \sqrt{(x_i - x_j)^2 + (y_i - y_j)^2 + (z_i - z_j)^2}.$$
#
# All the pairs together make the trace's **distance map**. For a clear view, we take the
# fifteen best-detected traces and pick the one of middling size.

# %%
fullest = sorted(ranked[-15:], key=lambda trace: np.nanmean(tracing.distance_map(traces, trace)))
good = fullest[len(fullest) // 2]
good_map = tracing.distance_map(traces, good)


# %% tags=["hide-input"]
limits_nm = plots.colour_limits(good_map, tracing.distance_map(traces, typical))


def portrait(traces, trace, limits_nm=limits_nm):
    fig = plt.figure(figsize=(7.5, 3.4))
    left, right = fig.subfigures(1, 2)
    plots.trace_3d(traces, trace, ax=left.add_subplot(projection="3d"), colourbar=True)
    distances = tracing.distance_map(traces, trace)
    plots.distance_map(distances, ax=right.add_subplot(), limits_nm=limits_nm)
    return fig


page.figure(
    portrait(traces, good),
    f"A well-detected trace of {page.literal(traces.name)}, with {spots[good]} of its "
    f"{traces.n_loci} loci. Left: its spots, joined in genomic order. Right: the distance between "
    "every two of them.",
    source,
)

# %% [markdown]
# To read the map, pick one locus on each axis: the colour where they meet is their distance.
# Yellow is near and purple is far. A yellow square on the diagonal is a stretch of chromatin
# curled up on itself. A yellow patch away from the diagonal is two distant stretches that touch.
# A dark cross is one spot that lies far from all the others.
#
# That was one of the fullest traces. Here is the typical one.

# %% tags=["hide-input"]
page.figure(
    portrait(traces, typical),
    f"A typical trace, with {spots[typical]} of its {traces.n_loci} loci. Dotted lines step over "
    "missing loci, and missing distances are grey.",
    source,
)
pairs_seen = np.mean(spots * (spots - 1)) / (traces.n_loci * (traces.n_loci - 1))
page.say(
    "A distance needs two spots, so each missing spot takes a whole row and column with it. "
    f"In this region the **detection rate**, the share of spots that were measured, is "
    f"{traces.observed.mean():.0%}. That leaves {pairs_seen:.0%} of the distances."
)

# %% [markdown]
# ## Many traces, one map
#
# No two traces fold alike, and one map is mostly the chance shape of one chromosome at one
# moment. What the cells share appears when we average. Each pair is averaged over the traces
# that have both of its spots, so gaps are no obstacle here.

# %%
shuffled = np.random.default_rng(0).permutation(traces.n_traces)
counts = [n for n in (3, 10, 100) if n < traces.n_traces] + [traces.n_traces]
mean_maps = {n: tracing.pair_moments(traces.select(shuffled[:n]))[0] for n in counts}

# %% tags=["hide-input"]
fig, axes = plt.subplots(1, len(counts), figsize=(7.5, 2.4), sharey=True, squeeze=False)
scale_nm = plots.colour_limits(mean_maps[traces.n_traces])
for ax, (n, mean_map) in zip(axes[0], mean_maps.items(), strict=True):
    bar = "Mean distance (nm)" if n == traces.n_traces else None
    plots.distance_map(mean_map, ax=ax, limits_nm=scale_nm, title=f"{n:,} traces", colourbar=bar)
    ax.label_outer()
start_mb, end_mb = traces.loci["start"].min() / 1e6, traces.loci["end"].max() / 1e6
page.figure(
    fig,
    "The mean distance map of more and more traces. Look for squares along the diagonal: these "
    "are domains, whose loci keep closer to each other than to their neighbours outside.",
    source,
)

# %% [markdown]
# ## Where the gaps are
#
# A spot goes missing when too few probes bind, when it is too dim or crowded to be called, or
# when it cannot be assigned to a trace. The array `observed` is true for each measured spot.
# Averaging it one way gives a rate for each locus, and the other way a rate for each trace.

# %%
by_locus = traces.observed.mean(axis=0)
by_trace = traces.observed.mean(axis=1)

# %% tags=["hide-input"]
fig, axes = plt.subplot_mosaic([["grid", "locus"], ["grid", "trace"]], figsize=(7.5, 4.6))
plots.detection_grid(traces, ax=axes["grid"])
plots.detection_by_locus(traces, ax=axes["locus"]).set_ylabel("Detection rate")
plots.detection_by_trace(traces, ax=axes["trace"])
page.figure(
    fig,
    "Left: every spot of the region, a row per trace. A pale column is a weak probe. Right: the "
    "detection rate of each locus (top) and of each trace (bottom). Dashed lines mark the mean.",
    source,
)
by_chance = np.sqrt(np.sum(by_locus * (1 - by_locus))) / traces.n_loci
page.say(
    f"The weakest locus shows in {by_locus.min():.0%} of traces and the strongest in "
    f"{by_locus.max():.0%}. Between traces, the detection rate has a standard deviation of "
    f"{100 * by_trace.std():.0f} percentage points. If every trace had the same luck, it would be "
    f"{100 * by_chance:.0f}."
    + (
        " So some traces are simply imaged better than others."
        if by_trace.std() > 1.5 * by_chance
        else ""
    )
)

# %% [markdown]
# ## Why not keep only the good traces?
#
# Averages can skip a gap, but most methods that compare single cells cannot. Principal
# components, clustering and classifiers all want a full row of numbers for every trace. The usual
# answer is to drop the traces below some detection rate. Here is the price, in every region.

# %%
thresholds = np.linspace(0, 1, 101)
rates = {name: region.observed.mean(axis=1) for name, region in regions.items()}
kept = {name: (rate[:, None] >= thresholds).mean(axis=0) for name, rate in rates.items()}

# %% tags=["hide-input"]
fig, ax = plt.subplots(figsize=(5.5, 2.9))
for share in kept.values():
    ax.plot(thresholds, share, color=style.MISSING, linewidth=1)
ax.plot(thresholds, (by_trace[:, None] >= thresholds).mean(axis=0), color=style.DARK, linewidth=2)
ax.set(xlabel="Lowest detection rate allowed", ylabel="Traces kept", xlim=(0, 1), ylim=(0, 1.02))
ax.xaxis.set_major_formatter(PercentFormatter(1))
ax.yaxis.set_major_formatter(PercentFormatter(1))
page.figure(
    fig,
    f"The share of traces that pass a filter. The dark line is {page.literal(traces.name)}, and "
    "any other regions are grey.",
    source,
)
every_rate = np.concatenate(list(rates.values()))
page.say(
    f"Of the {len(every_rate):,} traces in the data set, a filter at 80% keeps "
    f"{np.mean(every_rate >= 0.8):.0%}, and those may still have gaps. "
    f"Asking for every spot leaves {np.sum(every_rate == 1):,}."
)

# %% [markdown]
# ## Filling the gaps
#
# The other answer is **imputation**: make an informed guess at each missing spot, and keep every
# trace. SnapFISH-IMPUTE, the method that the next chapters examine, borrows the missing distances
# from traces that fold in a similar way. It takes one line.

# %%
filled = tracing.impute(traces, method="snapfish", rng=0)
filled

# %% tags=["hide-input"]
page.figure(
    portrait(filled, typical),
    "The typical trace again, after SnapFISH-IMPUTE. Open diamonds are imputed spots. The measured "
    "spots have not moved.",
    source,
)

# %% [markdown]
# A filled map looks as convincing as a measured one, which is a reason for care. The library
# never forgets which is which: `filled.observed` is unchanged, and `filled.imputed` flags every
# guess. The next chapters show [how the guesses are made](02_algorithm.ipynb), whether they
# [keep the maps intact](03_distance_maps.ipynb), and
# [how far they land from the truth](07_accuracy.ipynb).

# %% tags=["remove-input"]
page.takeaways(
    f"A trace is one chromosome's path through a row of loci. {page.literal(traces.name)} has "
    f"{traces.n_traces:,} traces of {traces.n_loci} loci, over {end_mb - start_mb:.2f} Mb.",
    f"There, {traces.missing.mean():.0%} of the spots are missing, and with them "
    f"{1 - pairs_seen:.0%} of the distances.",
    f"In the whole data set, {np.mean(every_rate == 1):.1%} of traces are complete. To compare "
    "single cells, the rest must be dropped or imputed.",
)

# %% [markdown]
# ## Where it breaks
#
# **Spots may not be missing at random.** Filters and imputers both assume that what we missed
# resembles what we saw. We cannot check the missed spots, but we can ask whether badly detected
# traces look like the others in the distances that they do have.

# %%
relative = tracing.pair_distances(traces) / mean_maps[traces.n_traces]
worse_half, better_half = np.array_split(ranked, 2)
size_ratio = np.nanmean(relative[worse_half]) / np.nanmean(relative[better_half])

# %% tags=["remove-input"]
page.say(
    f"Pair for pair, measured distances in the worse-detected half of the traces are "
    f"{size_ratio:.2f} times those in the better half. The further this is from 1, the more a "
    "filter on detection also selects a kind of trace."
)

# %% [markdown]
# **A measured spot is not exact.** It has a localisation error, usually largest in z, and now and
# then it is a stray signal or belongs to another copy of the chromosome. A full trace is not
# always a good one, so look at a few. This is the largest of our fifteen.

# %% tags=["hide-input"]
page.figure(
    portrait(traces, fullest[-1], limits_nm=None),
    "The most spread-out of the best-detected traces, on its own colour scale. A chequerboard, if "
    "you see one, means that the trace jumps to and fro between two clouds of spots. Two copies of "
    "the region may have been joined as one.",
    source,
)

# %% [markdown]
# **The line between two spots is only a guide for the eye.** Thousands of base pairs lie between
# them, on a path that we do not see.
#
# ## Your own data
#
# Set `DATA` to the path of your table. If it has no unit or no genomic positions, give them in
# `UNIT` and `LOCI`; the [formats](../book/trace_formats.md) page lists what is read. Look at the
# detection figure first: a locus that is almost never seen is a failed probe, and no imputer can
# replace it. [Your traces](12_your_traces.ipynb) then runs the whole analysis, and the
# [glossary](../book/glossary.md) has the terms.
#
# ## References
#
# - Takei et al. 2021, Nature: the DNA seqFISH+ traces.
# - Yu et al. 2024, SnapFISH-IMPUTE, Introduction.
#
# See the [full citations](../book/citing.md).
