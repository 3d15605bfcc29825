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
# # How accurate is imputation?
#
# The earlier chapters ask whether imputed traces look right as a population. Here we hide spots
# that the microscope did see, impute them, and measure how far off each guess is. The paper does
# not run this test. We also add a polymer model, which gives a best guess, realistic draws and an
# uncertainty for each spot.

# %% [markdown]
# ## Input
#
# This is the only cell to edit.

# %% tags=["parameters"]
DATA = "mesc-25kb"  # a data set's name, or the path of your own table
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm" or "um", if your table does not say
COLUMNS = None  # such as {"trace": "Cell_ID"}, if your columns have unusual names
ALSO = ("sox2-5kb", "bintu-30kb")  # further data sets, left out when DATA is your own table
REGION = None  # the region to look at closely; None takes the first
SHARES = (0.1, 0.3)  # the shares of the measured spots to hide
RUNS = (1, 3, 6, 12)  # lengths of the runs of loci to hide

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tracing import tertiles
from analysis_lib.tracing.evaluation import summarise_holdout

page.setup()
source = datasets.for_chapter(DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS))
more = [datasets.for_chapter(n) for n in ALSO if n != DATA and source.origin != "substitute"]
sources = [source, *more]
page.banner(*sources)

# %% [markdown]
# ## A polymer model
#
# Along each axis, a trace's spots $x$ are a smooth chain $c$ plus an error $e$ at each spot:
#
# $$x_i = c_i + e_i, \qquad c \sim N(\mu,\ a\,\Sigma), \qquad e_i \sim N(0,\ b\,v_i\,\sigma_i^2).$$
#
# - $\Sigma$ says how loci move together. It is a smooth function of genomic separation, plus the
#   domains and loops for which the traces give good evidence. $\mu$ is any fixed shift of a locus.
# - $a$ is the trace's size and $b$ its noisiness. Both may depend on its detection rate.
# - $\sigma_i$ is the locus's usual error. $v_i$ is large for the odd stray spot, which then barely
#   pulls on its neighbours.
#
# All of these are learned from the incomplete traces, with z treated apart from x and y. A region
# needs some traces of three or more spots, so that there is something to hide.

# %%
regions = {
    (each.name, name): traces.measured()
    for each in sources
    for name, traces in each.data.items()
    if (traces.observed.sum(axis=1) >= 3).sum() >= 10
}
usable = [name for data, name in regions if data == source.name]
shown = REGION or next(iter(usable), None)
if shown not in usable:
    raise ValueError(
        f"Choose a REGION with ten traces of three or more spots. These have: {usable}"
    )
traces = regions[source.name, shown]
model = tracing.fit_polymer(traces)
model

# %% [markdown]
# Given a trace's measured spots, the model has a distribution for the missing ones. Its centre is
# the *polymer mean*, and a random sample from it is a *polymer draw*. To see both, we hide some
# spots and fit again without them.

# %%
rest, hidden = tracing.hide_spots(traces, share=0.2, rng=0)
blind = tracing.fit_polymer(rest)
uncertainty = blind.uncertainty(rest)
half_width_nm = uncertainty.region_nm(0.9)
draw = blind.draw(rest, rng=0)

# %% tags=["hide-input"]
candidates = np.flatnonzero(hidden.any(axis=1))
row = candidates[np.argsort(traces.observed[candidates].sum(axis=1))[len(candidates) // 2]]
position_mb, seen = traces.start_bp / 1e6, rest.observed[row]
origin = rest.xyz_nm[row, seen].mean(axis=0)
COLOUR, NAME = style.METHOD_COLOURS, style.METHOD_NAMES
fig, axes = plt.subplots(3, 1, figsize=(7.5, 5), sharex=True)
for axis, ax in enumerate(axes):
    truth, best, drawn = (
        xyz[row, :, axis] - origin[axis]
        for xyz in (traces.xyz_nm, uncertainty.mean_nm, draw.xyz_nm)
    )
    ax.errorbar(
        position_mb[~seen],
        best[~seen],
        half_width_nm[row, ~seen, axis],
        fmt="_",
        color=COLOUR["polymer_mean"],
        ecolor=(COLOUR["polymer_mean"], 0.25),
        elinewidth=4,
        markeredgewidth=1.5,
        label="Polymer mean and 90% region",
    )
    ax.plot(position_mb[seen], truth[seen], "o", ms=3.5, color=style.DARK, label="Measured")
    ax.plot(position_mb[~seen], truth[~seen], "x", ms=6, color=style.DARK, label="Hidden truth")
    ax.plot(
        position_mb[~seen], drawn[~seen], "D", ms=3, color=COLOUR["polymer"], label=NAME["polymer"]
    )
    ax.set_ylabel(f"{'xyz'[axis]} (nm)")
axes[-1].set_xlabel("Genomic position (Mb)")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
page.figure(
    fig,
    f"One trace of {page.literal(shown)} with a middling detection rate: {seen.sum()} spots given, "
    f"{hidden[row].sum()} hidden and {traces.missing[row].sum()} never seen. Each bar is the full "
    "reach, along that axis, of the ellipsoid that should hold the spot nine times in ten.",
    source,
)

# %% [markdown]
# ## The hold-out test
#
# `holdout` hides spots, imputes them by each method, and returns a row per hidden spot and method.
# It gives two scores. The *error* is the 3D distance from a guess to the hidden spot $y$. The
# *energy score* judges a whole distribution, from independent draws $X$ and $X'$:
#
# $$\mathrm{ES} = E\,\lVert X - y\rVert - \tfrac12\,E\,\lVert X - X'\rVert.$$
#
# Lower is better. Too narrow a spread and too wide a spread both raise it, and a method that gives
# a single guess scores its error.

# %%
errors = pd.concat(
    tracing.holdout(each, share=share, rng=0).assign(data=data, region=name, share=share)
    for (data, name), each in regions.items()
    for share in SHARES
)

# %% [markdown]
# We chose the model's form and settings while looking at five of the book's regions. A method can
# flatter itself on such data, so the results below leave them out, except where they are named.

# %%
DEVELOPMENT = {"mesc-25kb": ["chr2", "chr3", "chr7"], "sox2-5kb": ["129"], "bintu-30kb": ["IMR90"]}
real = [each.name for each in sources if each.origin == "real"]
developed = [(data, name) for data in real for name in DEVELOPMENT.get(data, [])]
fresh = errors[~pd.MultiIndex.from_frame(errors[["data", "region"]]).isin(developed)]
lightest = fresh[fresh["share"] == SHARES[0]]
overall = summarise_holdout(lightest)

# %% tags=["hide-input"]
n_fresh = len(set(regions) - set(developed))
scope = f"{n_fresh} region{'s' if n_fresh > 1 else ''}"
table = pd.DataFrame(
    {
        "Mean error (nm)": overall["mean_error_nm"].round(),
        "Median error (nm)": overall["median_error_nm"].round(),
        "Energy score (nm)": overall["energy_nm"].round(),
        "Spots filled": overall["filled"].map("{:.1%}".format),
    }
)
page.table(
    table.sort_values("Mean error (nm)").rename(index=NAME).rename_axis(None),
    f"Each method on the same {overall['spots'].iloc[0]:,} hidden spots, from {scope} with "
    f"{SHARES[0]:.0%} of the measured spots hidden. The error of a polymer draw is that of one "
    "draw, and its energy score that of ten.",
    *sources,
)
error_nm = overall["mean_error_nm"]
page.say(
    f"SnapFISH-IMPUTE lands {error_nm['snapfish']:,.0f} nm from the truth on average, "
    f"{'further' if error_nm['snapfish'] > error_nm['linear'] else 'no further'} than linear "
    f"interpolation ({error_nm['linear']:,.0f} nm). It aims at realistic distances, and a "
    "realistic spot must scatter as a measured one does. An honest draw pays for this too: its "
    "error should be about 1.4 times that of the best guess, and here it is "
    f"{error_nm['polymer'] / error_nm['polymer_mean']:.2f} times."
)

# %% [markdown]
# ## Sparse traces and long gaps
#
# Spots hidden at random mostly have a measured neighbour. Real losses also come in runs, so in one
# region we hide runs of loci as well.

# %%
by_run = pd.concat(
    tracing.holdout(traces, share=0.2, run_loci=run, rng=0).assign(run=run)
    for run in RUNS
    if run <= max(1, traces.n_loci // 3)
)


# %% tags=["hide-input"]
def by_bins(table, column, edges):
    """Scores in bins of a column, each at its mean value. Bins of under 30 spots are dropped."""
    middle = table.groupby(np.digitize(table[column], edges))[column].transform("mean")
    summary = summarise_holdout(table.assign(middle=middle), by="middle").sort_index()
    return summary[summary["spots"] >= 30].reset_index()


by_detection = by_bins(fresh[fresh["data"] == source.name], "detection", np.arange(0.2, 1, 0.1))
by_gap = by_bins(by_run, "gap_loci", [2, 3, 5, 8, 12, 18])
fig, axes = plt.subplots(1, 2, figsize=(7.5, 3.5), sharey=True)
for ax, summary in zip(axes, (by_detection, by_gap), strict=True):
    for method in overall.index:
        line = summary[summary["method"] == method]
        look = {"color": COLOUR[method], "label": NAME[method], "ms": 3}
        ax.plot(line["middle"], line["mean_error_nm"], "o-", **look)
both = pd.concat([by_detection, by_gap])
highest = both[~both["method"].isin(["cubic", "linear"])]["mean_error_nm"].max()
axes[0].set(xlabel="Detection rate of the trace, after hiding", ylabel="Mean error (nm)")
axes[0].set_ylim(0, 1.3 * np.fmax(highest, error_nm["snapfish"]))
axes[0].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
axes[1].set_xlabel("Length of the gap (loci)")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
page.figure(
    fig,
    f"Error by detection rate (left: {page.literal(source.name)}, random hiding) and by the length "
    f"of the run of missing loci round the spot (right: {page.literal(shown)}, hiding in runs). "
    "Where error rises with detection, the well-detected traces themselves scatter more. Methods "
    "that extend a line or a curve past a trace's end may run off the scale.",
    source,
)

# %% [markdown]
# ## Is the uncertainty honest?
#
# A 90% region should hold the hidden spot 90% of the time, and likewise at every other level. A
# useful uncertainty must also tell easy spots from hard ones.

# %%
stated = fresh[fresh["method"] == "polymer"].reset_index(drop=True)
stated["miss_nm"] = fresh.loc[fresh["method"] == "polymer_mean", "error_nm"].to_numpy()
inside = (stated["level"] <= 0.9).mean()

# %% tags=["hide-input"]
levels = np.linspace(0, 1, 41)
fig, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.3))
for (data, spots), colour in zip(stated.groupby("data"), style.GROUP_COLOURS, strict=False):
    left.plot(levels, [(spots["level"] <= q).mean() for q in levels], color=colour, label=data)
    tenths = spots.groupby(np.ceil(10 * spots["sd_nm"].rank(pct=True)))[["sd_nm", "miss_nm"]]
    typical = tenths.agg(lambda values: np.sqrt(np.mean(values**2)))
    right.plot(typical["sd_nm"], typical["miss_nm"], "o-", ms=3, color=colour)
for ax in (left, right):
    ax.axline((0, 0), slope=1, color=style.GREY, linestyle=":", zorder=0)
left.set(xlabel="Stated probability of the region", ylabel="Hidden spots inside it")
left.xaxis.set_major_formatter(PercentFormatter(1))
left.yaxis.set_major_formatter(PercentFormatter(1))
left.legend()
right.set(xlabel="Stated 3D SD (nm)", ylabel="Root-mean-square error (nm)")
page.figure(
    fig,
    f"Calibration of the polymer model, which is perfect on the dotted lines. Left: {inside:.1%} "
    "of hidden spots lie inside their 90% region. Right: the error of the polymer mean, with the "
    "spots sorted into tenths by their stated uncertainty.",
    *sources,
)

# %% [markdown]
# ## Do draws look like data?
#
# Now we hide nothing, fill the real gaps, and repeat two population checks: the SD of each pair's
# distance relative to the measured one, and the [SVM tertile test](04_svm_tertiles.ipynb).


# %%
def has_tertiles(traces):
    spots = traces.observed.sum(axis=1)
    return (spots >= 2).sum() >= 60 and np.ptp(spots[spots >= 2]) > 0


population = {}
for key, each in regions.items():
    measured_sd = tracing.pair_moments(each)[1]
    varies = measured_sd > 0
    for method in ("polymer", "snapfish"):
        filled = tracing.impute(each, method, rng=0)
        population[*key, method] = {
            "sd": np.nanmean(tracing.pair_moments(filled)[1][varies] / measured_sd[varies]),
            "svm": tertiles.tertile_test(filled).accuracy.mean() if has_tertiles(each) else np.nan,
        }
population = pd.DataFrame(population).T.unstack()

# %% [markdown]
# We set the targets below before tuning the model. They are ours, and no claim of the paper.

# %% tags=["hide-input"]
scores = summarise_holdout(errors, by=["share", "data", "region"]).unstack("method")
targets = []
for share in SHARES:
    score, when = scores.loc[share], f"{share:.0%} hidden"
    error, energy = score["mean_error_nm"], score["energy_nm"]
    best = error["polymer_mean"]
    targets += [
        (f"Mean's error / SnapFISH-IMPUTE's, {when}", best / error["snapfish"], None, 0.65),
        (f"Mean's error / flat-ended linear's, {when}", best / error["linear_flat"], None, 0.92),
        (f"Energy score / SnapFISH-IMPUTE's, {when}", energy.polymer / energy.snapfish, None, 0.5),
        (f"Truth inside the 90% region, {when}", score["inside_90", "polymer"], 0.88, 0.92),
    ]
svm = population["svm"]
targets += [
    ("A draw's SD per pair / the data's", population["sd", "polymer"], 0.97, 1.03),
    ("A draw's SVM accuracy − SnapFISH-IMPUTE's", svm["polymer"] - svm["snapfish"], None, 0),
]


def describe(values):
    if values.count() < 2:
        return f"{values.mean():.3f}" if values.count() else "–"
    return f"{values.mean():.3f} ({values.min():.2f} to {values.max():.2f})"


rows = {}
for measure, values, low, high in targets:
    ours, tuned = values[~values.index.isin(developed)], values[values.index.isin(developed)]
    met = (low or -np.inf) <= ours.mean() <= high
    rows[measure] = {
        "Target": f"at most {high:.2f}" if low is None else f"{low:.2f} to {high:.2f}",
        "Ours": describe(ours),
        "Verdict": "not checked" if not ours.count() else "met" if met else "missed",
        **({"Development regions": describe(tuned)} if developed else {}),
    }
verdicts = pd.DataFrame(rows).T
page.table(
    verdicts, f"The polymer model against its targets: the mean and range over {scope}.", *sources
)

# %% [markdown]
# The tertile test assumes that badly and well detected traces are alike. Two controls separate that
# assumption from the marks of imputation, in one region of each data set.
#
# - *Same loci.* We pair the traces of the two tertiles, and keep only the loci that both traces of
#   a pair have. Nothing is imputed, so accuracy above 0.5 is a real difference between the groups.
# - *Thinned.* We take the better-detected half of the traces, give a random half of those the gaps
#   of the worst tertile, and impute. The groups are alike, so accuracy above 0.5 is a mark.


# %%
def accuracy(traces, groups):
    return tertiles.svm_accuracy(tertiles.relative_distances(traces), groups).accuracy.mean()


def controls(traces, seed):
    random = np.random.default_rng(seed)
    low, high = map(random.permutation, tertiles.detection_tertiles(traces))
    shared = traces.observed[low] & traces.observed[high]
    paired = traces.select(np.r_[low, high]).hide(~np.r_[shared, shared])
    result = {"Same loci": accuracy(paired, np.arange(paired.n_traces) < len(low))}

    best = np.argsort(-traces.observed.sum(axis=1))[: 3 * len(low) // 2]
    best, thin = traces.select(random.permutation(best)), np.arange(len(best)) % 2 == 0
    gaps = ~traces.observed[random.choice(low, best.n_traces)] & thin[:, None]
    for method in ("polymer", "snapfish", "linear"):
        result[f"Thinned: {NAME[method]}"] = accuracy(tracing.impute(best.hide(gaps), method), thin)
    return result


testable = [key for key in regions if key not in developed and has_tertiles(regions[key])]
first_of_each = sorted({key[0]: key for key in reversed(testable)}.values())
checked = {
    key: pd.DataFrame([controls(regions[key], seed) for seed in range(3)]).mean()
    for key in first_of_each
}

# %% tags=["hide-input"]
if checked:
    table = pd.DataFrame(checked).T
    table = svm.loc[table.index].rename(columns=lambda m: f"Tertiles: {NAME[m]}").join(table)
    table.index = [f"{name} ({data})" for data, name in table.index]
    page.table(
        table.T.round(2),
        "SVM accuracy in the tertile test and its two controls, each a mean of three repeats. A "
        "blind guess scores 0.5, and chance can move that by several hundredths.",
        *sources,
    )
    real_difference, mark = table["Same loci"].mean(), table[f"Thinned: {NAME['polymer']}"].mean()
    page.say(
        f"Measured spots alone tell the tertiles apart with an accuracy of {real_difference:.2f}, "
        f"and polymer draws of thinned traces score {mark:.2f}. "
        + (
            "So the tertiles really differ, and a faithful imputer need not score 0.5 on them."
            if real_difference > 0.5 + 1.5 / np.sqrt(min(regions[k].n_traces for k in checked))
            else "So there is little sign here that the tertiles really differ."
        )
    )
else:
    page.say("No region has 60 or more traces that differ in detection rate, as the test needs.")

# %% tags=["remove-input"]
page.takeaways(
    f"**{NAME[error_nm.idxmin()]} is the closest guess.** With {SHARES[0]:.0%} of spots hidden, "
    f"the polymer mean misses by {error_nm['polymer_mean']:,.0f} nm on average, flat-ended "
    f"linear interpolation by {error_nm['linear_flat']:,.0f} nm, and SnapFISH-IMPUTE by "
    f"{error_nm['snapfish']:,.0f} nm.",
    f"The polymer model's 90% regions hold {inside:.0%} of hidden spots, and its draws have "
    f"{population['sd', 'polymer'].drop(developed, errors='ignore').mean():.0%} of the measured "
    "spread of distances.",
    f"It meets {(verdicts['Verdict'] == 'met').sum()} of the {len(verdicts)} targets that we set. "
    "Use its mean to place a spot, and its draws for distributions and tests.",
)

# %% [markdown]
# ## Which method for which question
#
# | Question | Use | Why |
# |---|---|---|
# | Where was this spot? | `model.mean` and `model.uncertainty` | Least error, and its size. |
# | What is a pair's mean distance? | Measured spots alone | Imputation adds no observations. |
# | How do whole traces vary? | `model.draws` | Draws keep the spread; a mean is too smooth. |
# | Is there a [loop](05_loop_calling.ipynb)? | `call_loops` | It can ignore or pool guesses. |
# | What does the paper's method give? | `"snapfish"` | It is the published algorithm. |
# | How do I join the dots in a picture? | `"linear_flat"` | It needs no other trace. |
#
# ## Where it breaks
#
# - **The truth is a measurement.** A hidden spot has its own localisation error, which no method
#   can predict. The errors and regions here include it.
# - **Hidden spots were detected.** Spots that the microscope really missed may be dimmer, more
#   crowded or out of focus. No hold-out test can check those.
# - **Measured distances are no perfect yardstick.** They come mostly from well-detected traces. If
#   sparse traces are larger, as in the IMR90 data, filling them rightly raises the SD per pair.
# - **The chain has one state.** A loop that is shut in some cells and open in others becomes a
#   milder pull in all of them, so imputed spots show it less sharply than measured ones. Sister
#   chromatids count as noise. Fit cell types separately if you mean to compare their folding.
# - **A rarely seen locus leans on its neighbours.** If its few spots all lie far from their traces,
#   the model takes them partly for strays, and its imputed distances are shorter than the raw ones.
#
# ## Your own data
#
# Put your table's path in `DATA`: see the [formats](../book/trace_formats.md). The first table then
# ranks the methods on your traces. A model fitted on one experiment can fill another of the same
# loci, as `tracing.fit_polymer(first).draw(second)`. It brings the first one's folding, noise and
# locus shifts along, so do this only for replicates, and never across conditions that you compare.
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE, Fig. 2.
#
# See the [full citations](../book/citing.md).
