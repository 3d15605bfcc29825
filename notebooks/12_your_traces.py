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
# # Your traces
#
# This chapter is a template. Name your own table in its one input cell, and it checks the traces,
# tests the imputers on them, fills the gaps, calls loops and saves the results. Which imputer
# suits your data, and how far can you trust what it fills in?

# %% [markdown]
# ## Input
#
# Set `DATA` to a path, or to a list of paths, and run every cell. The next three settings are
# needed only if an error asks for them. The default is a public data set: the two alleles of the
# mouse *Sox2* locus.

# %% tags=["parameters"]
DATA = "sox2-5kb"  # a data set's name, or the path of your own table, or a list of paths
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm", "um", or the voxel size in nm as [x, y, z], if your table does not say
COLUMNS = None  # such as {"trace": "Cell_ID"}, if your columns have unusual names
DUPLICATES = "check"  # "nearest" reads a table that is refused for its repeated spots
REGIONS = None  # the regions to analyse, such as ["chr3", "chr7"]; None takes them all
METHOD = "polymer"  # or "polymer_mean", "snapfish", "linear", "linear_flat", "cubic"
MIN_DETECTION = 0.0  # leave alone traces with a lower share of measured spots, such as 0.3
MAX_GAP_LOCI = None  # leave alone longer runs of missing loci, such as 5
FDR = 0.1  # the false discovery rate for loops
SEED = 0  # the same seed gives the same results
FORMAT = "fofct"  # of the saved traces: or "fofct-v0.1", "tidy", "snapfish"
OUTPUT = "results/your_traces"  # the folder for the results

# %%
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, PercentFormatter

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tables import write_table
from analysis_lib.tracing import loop_plots, plots
from analysis_lib.tracing.evaluation import summarise_holdout
from analysis_lib.tracing.loop_tests import check_fdr

page.setup()
source = datasets.for_chapter(
    DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS, duplicates=DUPLICATES)
)
page.banner(source)

# %% [markdown]
# ## Was the table read as you meant?
#
# We keep the regions that you chose. If the table holds spots that were imputed earlier, we set
# them aside and start from what was measured.

# %%
chosen = [REGIONS] if isinstance(REGIONS, str) else REGIONS or list(source.data)
if unknown := [name for name in chosen if name not in source.data]:
    raise ValueError(f"REGIONS has {unknown}, and the regions are {list(source.data)}.")
regions = {name: source.data[name].measured() for name in chosen}

# %% [markdown]
# Compare these counts with your lab book. Half as many traces as you expect means that two copies
# of a chromosome share an ID. Neighbouring loci usually lie 100 to 1,000 nm apart; if yours do
# not, check the unit.


# %% tags=["hide-input"]
def quality_of(traces):
    steps_nm = pd.Series(np.linalg.norm(np.diff(traces.xyz_nm, axis=1), axis=2).ravel()).dropna()
    by_locus = traces.observed.mean(axis=0)
    return {
        "Traces": traces.n_traces,
        "Loci": traces.n_loci,
        "Spacing (kb)": traces.loci["start"].astype(float).diff().dropna().median() / 1000,
        "Detection (%)": 100 * by_locus.mean(),
        "Loci under 10%": int((by_locus < 0.1).sum()),
        "Neighbours (nm)": steps_nm.median(),
    }


quality = pd.DataFrame([quality_of(traces) for traces in regions.values()], list(regions))
quality = quality.rename_axis("Region")
page.table(
    quality.head(25).round(1).reset_index(),
    "What was read" + ", for the first 25 regions" * (len(quality) > 25) + ". Spacing and "
    "neighbours are the median distances from one locus to the next, along the genome and in "
    "space. Loci under 10% were detected in fewer than a tenth of the traces.",
    source,
    index=False,
)


def tally(some_regions, *, imputation):
    counts = sum((Counter(traces.report) for traces in some_regions.values()), Counter())
    return "; ".join(
        f"{page.literal(reason.removeprefix('spots left missing: '))} ({count:,})"
        for reason, count in counts.items()
        if reason.startswith("spots left missing") == imputation
    )


left_out = tally(source.data, imputation=False)
page.say(f"The reading report counts: {left_out}." if left_out else "Reading left nothing out.")

# %% [markdown]
# The pictures in this chapter show one region: the one with the most measured spots. To see
# another, name it alone in `REGIONS`.

# %%
by_size = sorted(regions, key=lambda name: -regions[name].observed.sum())
shown = by_size[0]
traces = regions[shown]

# %% tags=["hide-input"]
fig, axes = plt.subplots(1, 3, figsize=(7.5, 2.8))
plots.detection_grid(traces, ax=axes[0])
plots.detection_by_locus(traces, ax=axes[1])
plots.detection_by_trace(traces, ax=axes[2])
page.figure(
    fig,
    f"Missing spots of region {page.literal(shown)}. Dashed lines mark the mean. A pale column "
    "on the left, or a short bar in the middle, is a probe that worked badly. A second hump on "
    "the right, at low detection, may be traces that were cut in two.",
    source,
)

# %% [markdown]
# From here on we need each locus's place in the genome. If your table only numbers its loci, the
# next cell stops and asks for them.

# %%
if unplaced := [name for name, region in regions.items() if region.loci["start"].isna().any()]:
    raise ValueError(
        f"{unplaced[0]} has no genomic positions. In the input cell, set LOCI to a table of "
        "chrom, start, end and pos (the locus number)."
    )

# %% [markdown]
# ## Which imputer suits these traces?
#
# Nobody knows where a missing spot was, so we test on spots that were measured. We hide a tenth of
# them, let each method guess, and measure how far each guess $\hat{r}$ falls from the truth $r$:
#
# $$\text{error} = \lVert \hat{r} - r \rVert.$$
#
# To keep the test quick, it uses the three fullest regions, and up to 1,500 traces of each.

# %%
random = np.random.default_rng(SEED)
trials = []
for name in by_size[:3]:
    usable = np.flatnonzero(regions[name].observed.sum(axis=1) > 2)
    if len(usable):
        sample = regions[name].select(np.sort(random.permutation(usable)[:1500]))
        trials.append(tracing.holdout(sample, rng=SEED))
if not trials:
    raise ValueError("No trace has three spots, so there is too little to impute from.")
hidden = pd.concat(trials, ignore_index=True)
scores = summarise_holdout(hidden)

# %% tags=["hide-input"]
page.table(
    pd.DataFrame(
        {
            "Method": scores.index.map(style.METHOD_NAMES),
            "METHOD": scores.index,
            "Filled (%)": 100 * scores["filled"],
            "Median error (nm)": scores["median_error_nm"],
            "Mean error (nm)": scores["mean_error_nm"],
            "Energy score (nm)": scores["energy_nm"],
        }
    ).round(),
    f"The hold-out test. Errors are for the {scores['spots'].max():,} hidden spots that every "
    "method filled. The energy score also judges the scatter of ten polymer draws; for a single "
    "guess it is the mean error. Lower is better.",
    source,
    index=False,
)

# %% [markdown]
# The smallest error is not the whole story. A best guess, such as the polymer mean or a straight
# line, puts each spot in the safest place. That makes traces smoother and more compact than they
# are. A polymer draw adds the scatter that real spots have, so it misses each one by more, and is
# meant for distributions and averages. Choose `"polymer_mean"` to place single spots, and
# `"polymer"` for distances and contacts. [The accuracy chapter](07_accuracy.ipynb) tests both.
#
# Guesses also get worse as a trace gets emptier. Use the next figure to set `MAX_GAP_LOCI` and
# `MIN_DETECTION`: find where the error grows beyond the distances that you want to measure.

# %% tags=["hide-input"]
hidden["gap"] = pd.cut(hidden["gap_loci"], [0, 1, 2, 4, 8, 16, np.inf], labels=False)
hidden["fullness"] = np.minimum(hidden["detection"] // 0.2, 4) * 0.2 + 0.1
fig, axes = plt.subplots(1, 2, sharey=True)
for ax, column in zip(axes, ["gap", "fullness"], strict=True):
    binned = summarise_holdout(hidden, by=column).sort_index()
    binned = binned[binned["spots"] >= min(10, binned["spots"].max())]
    for method in scores.index:
        errors = binned.xs(method, level="method")["median_error_nm"]
        look = {"color": style.METHOD_COLOURS[method], "label": style.METHOD_NAMES[method]}
        ax.plot(errors, "o-", markersize=4, linewidth=2.6 if method == METHOD else 1, **look)
axes[0].set_xticks(range(6), ["1", "2", "3–4", "5–8", "9–16", "17+"])
axes[0].set(
    xlabel="Length of the gap (loci)", xlim=(-0.3, 5.3), ylabel="Median error (nm)", yscale="log"
)
axes[0].yaxis.set_major_locator(LogLocator(subs=[1, 2, 3, 5]))
axes[0].yaxis.set_major_formatter("{x:,.0f}")
axes[0].yaxis.set_minor_formatter("")
axes[1].set(xlabel="Detection rate of the trace", xlim=(0, 1))
axes[1].xaxis.set_major_formatter(PercentFormatter(1))
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
page.figure(
    fig,
    "The error of each method, by the gap that the hidden spot lay in and by how full its trace "
    "was. The thick line is the method that you chose. Groups of very few spots are left out.",
    source,
)

# %% [markdown]
# ## Filling the gaps
#
# Now we impute every region with your method. Measured spots do not move, and each guess is
# flagged.

# %%
options = {"min_detection": MIN_DETECTION, "max_gap_loci": MAX_GAP_LOCI}
filled = tracing.impute_regions(regions, METHOD, rng=SEED, **options)

# %% tags=["remove-input"]
n_measured = sum(int(region.observed.sum()) for region in filled.values())
n_imputed = sum(int(region.imputed.sum()) for region in filled.values())
n_missing = sum(int(region.missing.sum()) for region in filled.values())
page.say(
    f"{style.METHOD_NAMES[METHOD]} added {n_imputed:,} spots to the {n_measured:,} measured. "
    + (
        f"Spots left missing, by reason: {tally(filled, imputation=True)}."
        if n_missing
        else "No spot is left missing."
    )
)

# %% [markdown]
# An imputer should fill the gaps without changing the average shape. We compare the mean distance
# of each pair of loci before and after.

# %%
before_nm, after_nm = (tracing.pair_moments(state)[0] for state in (traces, filled[shown]))
change = pd.Series(after_nm / np.where(before_nm > 0, before_nm, np.nan) - 1).dropna()

# %% tags=["hide-input"]
fig, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.2), width_ratios=[1.25, 1])
names = ("Measured", "With imputed spots")
plots.split_map(
    before_nm,
    after_nm,
    names=names,
    ax=left,
    start_bp=traces.start_bp,
    colourbar="Mean distance (nm)",
)
right.plot(before_nm, after_nm, ".", markersize=2, color=style.METHOD_COLOURS[METHOD])
right.axline((np.nanmin(before_nm),) * 2, slope=1, color=style.DARK, linewidth=0.8)
right.set(xlabel="Measured (nm)", ylabel="With imputed spots (nm)")
page.figure(
    fig,
    f"Mean distances in region {page.literal(shown)}. Left: the halves should mirror each other. "
    "Right: a point for each pair of loci. Points above the line are pairs that imputation moved "
    "apart.",
    source,
)

# %% [markdown]
# ## Loops
#
# A loop is a pair of loci that lie closer than the pairs around them. We call loops on the
# measured spots alone: a test that counted guesses as observations would be too sure of itself.
# [The loop chapter](05_loop_calling.ipynb) explains the test.

# %%
check_fdr(FDR)
calls, untested = {}, {}
for name, region in regions.items():
    try:
        calls[name] = tracing.call_loops(region, fdr=FDR)
    except ValueError as reason:
        untested[name] = str(reason)

# %% tags=["hide-input"]
n_loops = sum(map(len, calls.values()))
if untested:
    name, reason = next(iter(untested.items()))
    page.say(
        f"Regions that could not be tested: {len(untested)} of {len(regions)}. For "
        f"{page.literal(name)}, the reason is: {page.literal(reason)}"
    )
if calls:
    loops = pd.concat(calls, names=["region"]).reset_index(level="region").reset_index(drop=True)
if n_loops:
    strongest = loops.nsmallest(10, "t")
    page.table(
        pd.DataFrame(
            {
                "Region": strongest["region"],
                "Chromosome": strongest["chrom1"],
                "First anchor (bp)": strongest["start1"].map("{:,}".format),
                "Second anchor (bp)": strongest["start2"].map("{:,}".format),
                "t": strongest["t"].round(1),
                "FDR": strongest["fdr"].map("{:.1g}".format),
            }
        ),
        f"Loops called: {n_loops}. "
        + "These are the ten strongest. " * (n_loops > 10)
        + "The more negative t is, the closer the anchors lie compared with their surroundings.",
        source,
        index=False,
    )
    best = strongest["region"].iloc[0]
    fig, ax = plt.subplots(figsize=(4.6, 3.8))
    loop_plots.loop_map(regions[best], calls[best], ax=ax, colourbar="Mean distance (nm)")
    page.figure(
        fig,
        f"Loops in region {page.literal(best)}, which has the strongest. Each circle should mark a "
        "patch that is nearer than its surroundings. Distrust one that lies on a poorly detected "
        "locus.",
        source,
    )
elif calls:
    page.say(f"No loop was found at a false discovery rate of {FDR}.")

# %% [markdown]
# ## Saving the results
#
# Each file records the version and the settings that made it, and none can replace your input. A
# second run replaces the first one's results, unless you change `OUTPUT`.

# %%
folder = Path(OUTPUT)
stem = "simulated_" if source.simulated else ""
inputs = [file for region in regions.values() for file in region.inputs]
about = {"inputs": inputs, "data": source.name, "simulated": source.simulated}

saved = tracing.write_traces(filled, folder / f"{stem}traces.csv", format=FORMAT)
for name, table, settings in [("checks", quality, {}), ("holdout", scores, {"seed": SEED})]:
    saved.append(folder / f"{stem}{name}.csv")
    write_table(table, saved[-1], **about, **settings)
if calls:
    saved.append(folder / f"{stem}loops.bedpe")
    tracing.write_bedpe(loops, saved[-1], **about, fdr=FDR)

# %% tags=["remove-input"]
page.say("Saved in the `OUTPUT` folder: " + ", ".join(f"`{path.name}`" for path in saved) + ".")

# %% tags=["remove-input"]
errors_nm = scores["median_error_nm"].dropna()
share = n_measured / (n_measured + n_imputed + n_missing)
page.takeaways(
    f"The {'simulated ' * source.simulated}data hold {quality['Traces'].sum():,} traces in "
    f"{len(regions)} region{'s' * (len(regions) > 1)}, with {share:.0%} of spots measured.",
    f"On hidden spots, **{style.METHOD_NAMES[errors_nm.idxmin()]}** guessed best, with a median "
    f"error of {errors_nm.min():,.0f} nm. Neighbouring loci lie about "
    f"{quality['Neighbours (nm)'].median():,.0f} nm apart."
    if len(errors_nm)
    else "No hidden spot was filled by every method, so the imputers could not be compared.",
    f"**{style.METHOD_NAMES[METHOD]}** filled {n_imputed:,} spots, and changed the mean distances "
    f"of region {page.literal(shown)} by a median of {change.median():+.1%}. "
    + (f"Loops found in the measured spots: {n_loops}." if calls else "Loops could not be tested."),
)

# %% [markdown]
# ## Where it breaks
#
# - **Hidden spots are easier than missing ones.** They were bright enough to be detected. If spots
#   go missing because of where they lie, such as deep in dense chromatin, the test cannot tell.
# - **The truth has errors too.** A measured spot is itself uncertain, so no method can score zero.
#   With few hidden spots, a small difference between two methods may be chance.
# - **Imputed spots are not new evidence.** They come from your measured spots. Do not count them
#   in a sample size, or in a test between conditions.
# - **A region is imputed as one population.** Cell types or treatments that share a region borrow
#   from each other, which can blur their differences. To keep them apart, read the column that
#   names them as the region: `COLUMNS = {"region": "Treatment"}`, for a table of one chromosome.
# - **Other programs do not know our flags.** They will take imputed spots for measured ones.
#
# ## Your own data
#
# `chromatin-book init my-book` makes a private copy of this notebook. [The page on trace
# tables](../book/trace_formats.md) lists the layouts that are read and the files that are written.
#
# | Your table | Set |
# |---|---|
# | FOF-CT, from the 4D Nucleome portal | `DATA` only |
# | SnapFISH, Bintu or pyHiM | `DATA` and `LOCI` |
# | In voxels | `UNIT = [103, 103, 250]`, with your own sizes in nm |
# | Your own column names | `COLUMNS = {"trace": ["Field", "Fibre"], "locus": "Hyb"}` |
# | A file for each replicate | `DATA = ["rep1.csv", "rep2.csv"]` |
#
# To run the chapter without opening it, give the settings to papermill:
#
# ```bash
# papermill notebooks/12_your_traces.ipynb report.ipynb -p DATA my_traces.csv -p MIN_DETECTION 0.3
# ```
#
# For imputation alone, or on a cluster, see [running at scale](14_running_at_scale.ipynb).
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE.
# - Lee et al. 2023, SnapFISH, for the loop caller.
# - The [full citations](../book/citing.md) also credit the *Sox2* traces.
