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
# # The SVM tertile test
#
# A trace that is half guesswork should look no different from one that was nearly all measured.
# If a classifier can tell them apart, then imputation has left a mark, and a later analysis may
# mistake that mark for biology. Which methods get past the classifier (Yu et al. 2024, Fig. 2f, g)?

# %% [markdown]
# ## Input
#
# This is the only cell to edit.

# %% tags=["parameters"]
DATA = "mesc-25kb"  # a data set's name, or the path of your own table
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm" or "um", if your table does not say
COLUMNS = None  # such as {"trace": "Cell_ID"}, if your columns have unusual names
REGION = None  # the region to draw; None takes the fourth, as the paper does, or else the last
FOLDS = 5  # parts of the cross-validation

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tracing import cell_types, plots, tertiles

page.setup()
source = datasets.for_chapter(DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS))
page.banner(source)

# %% [markdown]
# ## Two groups of traces
#
# In each region we rank the traces by detection rate and cut them into thirds, the *tertiles*. The
# middle third is set aside. Ties are broken at random, so that the two groups have the same size
# and a blind guess is right half of the time. A region needs a few traces in every fold.

# %%
regions, groups = {}, {}
for name, traces in source.data.items():
    spots = traces.observed.sum(axis=1)
    if (spots >= 2).sum() >= 6 * FOLDS and np.ptp(spots[spots >= 2]) > 0:
        regions[name], groups[name] = traces.measured(), tertiles.detection_tertiles(traces, rng=0)
if not regions:
    raise ValueError(f"No region has {6 * FOLDS} or more traces that differ in detection rate.")
shown = REGION or list(regions)[:4][-1]
low, high = groups[shown]

# %% tags=["hide-input"]
GROUPS = {"Worst-detected third": style.VERMILION, "Best-detected third": style.SKY}
rate = regions[shown].observed.mean(axis=1)
fig, ax = plt.subplots(figsize=(5.5, 2.5))
plots.detection_by_trace(regions[shown], ax=ax)
for rows, (label, colour) in zip((low, high), GROUPS.items(), strict=True):
    half_bar = 0.5 / regions[shown].n_loci
    span = rate[rows].min() - half_bar, rate[rows].max() + half_bar
    ax.axvspan(*span, color=colour, alpha=0.3, linewidth=0, zorder=0, label=label)
fig.legend(loc="outside lower center", ncols=2)
page.figure(
    fig,
    f"The tertiles of {page.literal(shown)}, with {len(low):,} traces each. On average the worst "
    f"third has {rate[low].mean():.0%} of its spots, and the best third {rate[high].mean():.0%}.",
    source,
)
if left_out := [page.literal(name) for name in source.data if name not in regions]:
    page.say(f"Left out, with too few traces or one detection rate: {', '.join(left_out)}.")

# %% [markdown]
# ## The classifier
#
# After imputation, each trace becomes a row $u$ of distances, each divided by that pair's mean
# over the region. A support vector machine (SVM) then learns to tell the groups apart, from how
# alike two rows are:
#
# $$k(u, v) = \exp\left(-\gamma \lVert u - v \rVert^2\right).$$
#
# We keep scikit-learn's defaults, in which $1/\gamma$ is the number of pairs times the variance of
# all the values. The SVM is trained on all the folds but one and scored on that one, for each fold
# in turn. **Lower is better here**: 50% means that it found nothing.
#
# As a control, we repeat everything with the group labels shuffled. That shows how far from 50%
# chance alone can go. The methods are those of [the previous chapter](03_distance_maps.ipynb).

# %%
METHODS = ["linear", "cubic", "mean", "snapfish", "polymer"]

# The test counts a missing distance as its pair's mean, so raw traces give mean imputation.
filled = {
    method: regions if method == "mean" else tracing.impute_regions(regions, method, rng=0)
    for method in METHODS
}
folds = pd.concat(
    {
        (method, name): tertiles.tertile_test(traces, folds=FOLDS, rng=seed)
        for method in METHODS
        for seed, (name, traces) in enumerate(filled[method].items())
    },
    names=["method", "region"],
)
by_region = folds.groupby(["method", "region"], sort=False)[["accuracy", "shuffled"]].mean()
accuracy = by_region["accuracy"].groupby("method").mean()

# %% tags=["hide-input"]
NAMES, COLOURS = style.METHOD_NAMES, style.METHOD_COLOURS
fig, ax = plt.subplots(figsize=(7.5, 4))
spread = folds.groupby(["method", "region"], sort=False)["accuracy"].agg(["min", "mean", "max"])
for place, (method, marker) in enumerate(zip(METHODS, "v^soD", strict=True)):
    x, of_method = np.arange(len(regions)) + 0.14 * (place - 2), spread.loc[method]
    ax.vlines(x, of_method["min"], of_method["max"], color=COLOURS[method], linewidth=1)
    ax.plot(x, of_method["mean"], marker, color=COLOURS[method], ms=4, label=NAMES[method])
chance = by_region["shuffled"].min(), by_region["shuffled"].max()
ax.axhspan(*chance, color=style.MISSING, alpha=0.6, linewidth=0, zorder=0, label="Shuffled labels")
ax.axhline(0.5, color=style.DARK, linestyle=":", linewidth=0.8)
step = 1 + len(regions) // 30
ax.set_xticks(range(0, len(regions), step), list(regions)[::step], rotation=60, parse_math=False)
ax.set(ylabel="Accuracy of the SVM", xlim=(-0.6, len(regions) - 0.4))
ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
fig.legend(loc="outside lower center", ncols=3)
page.figure(
    fig,
    f"How well the SVM tells the tertiles apart. Markers are the mean of {FOLDS} folds, and lines "
    "their range. The grey band holds every such mean with shuffled labels. Compare with Fig. 2f.",
    source,
)

grouped = by_region.groupby("method")
table = pd.DataFrame(
    {
        "Accuracy": accuracy,
        "Lowest region": grouped["accuracy"].min(),
        "Highest region": grouped["accuracy"].max(),
        "Shuffled labels": grouped["shuffled"].mean(),
    }
).map("{:.1%}".format)
table["Paper"] = pd.Series(
    {"linear": "higher", "cubic": "higher", "mean": "about 90%", "snapfish": "about 50%"}
)
page.table(
    table.loc[METHODS].rename(index=NAMES).rename_axis(None),
    'Accuracy, as the mean over the regions. "Higher" is relative to SnapFISH-IMPUTE.',
    source,
)
above = (by_region["accuracy"] > chance[1]).groupby("method").sum()
page.say(
    f"With shuffled labels, no region scores above {chance[1]:.0%}. With the true labels, "
    f"SnapFISH-IMPUTE does so in {above['snapfish']} of {len(regions)} regions, the polymer draw "
    f"in {above['polymer']}, and linear imputation in {above['linear']}."
)

# %% [markdown]
# ## The same question as a picture
#
# Principal component analysis (PCA) finds the two directions in which the rows differ most. If
# imputation is the main thing that sets traces apart, the tertiles will separate along them. To
# put a number on the picture, we give the SVM these two coordinates alone.

# %%
rows, tertile = np.concatenate([low, high]), np.repeat([0, 1], len(low))
components = {
    method: cell_types.principal_components({shown: filled[method][shown]}, components=2)[rows]
    for method in METHODS
}
in_picture = {
    method: tertiles.svm_accuracy(scores, tertile, folds=FOLDS)["accuracy"].mean()
    for method, scores in components.items()
}

# %% tags=["hide-input"]
fig, axes = plt.subplots(2, 3, figsize=(7.5, 4.8))
order = np.random.default_rng(0).permutation(len(rows))
colours = np.array(list(GROUPS.values()))[tertile]
for ax, (method, scores) in zip(axes.flat, components.items(), strict=False):
    ax.scatter(*scores[order].T, c=colours[order], s=6, linewidths=0, alpha=0.8)
    lower, upper = np.percentile(scores, [5, 95], axis=0)
    x_range, y_range = np.transpose([lower - (upper - lower) / 3, upper + (upper - lower) / 3])
    ax.set(xlim=x_range, ylim=y_range, xticks=[], yticks=[], xlabel="PC 1", ylabel="PC 2")
    ax.set_title(f"{NAMES[method]}: {in_picture[method]:.0%}")
for label, colour in GROUPS.items():
    axes[1, 2].scatter([], [], color=colour, label=label)
axes[1, 2].legend(loc="center")
axes[1, 2].set_axis_off()
page.figure(
    fig,
    f"The first two principal components of {page.literal(shown)}, a dot per trace, and the SVM's "
    "accuracy on them. Far outliers lie outside the panels. Compare with Fig. 2g.",
    source,
)

# %% [markdown]
# ## The paper's claims

# %% tags=["hide-input"]
as_published = source.name == "mesc-25kb" or source.simulated
judged = source if as_published else datasets.Source(source.name, "substitute")
page.scorecard(
    "svm_tertiles",
    snapfish=(accuracy["snapfish"], judged),
    mean=(accuracy["mean"], judged),
    linear=(accuracy["linear"] - accuracy["snapfish"], judged),
    cubic=(accuracy["cubic"] - accuracy["snapfish"], judged),
    mean_highest=(accuracy["mean"] - accuracy[["linear", "cubic", "snapfish"]].max(), judged),
    pca_mean=(in_picture["mean"], judged),
    pca_snapfish=(in_picture["snapfish"], judged),
)

# %% [markdown]
# ## Where it breaks
#
# **The test can be passed for the wrong reason.** The SVM takes its scale, $\gamma$, from the
# variance of all the values. If a method throws a few spots very far, that variance is huge, and
# all the other traces look the same. Taking logarithms tames such values, and changes nothing
# else about the test.


# %%
def on_log_distances(traces, low, high):
    features = np.log(tertiles.relative_distances(traces)[np.concatenate([low, high])].clip(0.01))
    return tertiles.svm_accuracy(features, np.repeat([0, 1], len(low)), folds=FOLDS)["accuracy"]


on_logs = pd.Series(
    {m: np.mean([on_log_distances(filled[m][n], *groups[n]) for n in regions]) for m in METHODS}
)

# %% tags=["hide-input"]
table = pd.DataFrame({"Distances": accuracy, "Log distances": on_logs}).map("{:.1%}".format)
page.table(
    table.loc[METHODS].rename(index=NAMES),
    "The SVM's accuracy on distances and on their logarithms, as the mean over the regions.",
    source,
)
page.say(
    f"The cubic spline goes from {accuracy['cubic']:.0%} to {on_logs['cubic']:.0%}, and "
    f"SnapFISH-IMPUTE from {accuracy['snapfish']:.0%} to {on_logs['snapfish']:.0%}. A large rise "
    "means that outliers were hiding the method's mark."
)

# %% [markdown]
# **A perfect imputer need not score 50%.** The test assumes that badly detected traces are like the
# others but for their gaps. They may be noisier, or come from other cells. We can look for that
# in their measured distances, with no imputation at all.


# %%
def measured_ratio(traces, low, high):
    relative = tracing.pair_distances(traces) / tracing.pair_moments(traces)[0]
    return np.nanmean(relative[low]) / np.nanmean(relative[high])


ratios = pd.Series({name: measured_ratio(regions[name], *groups[name]) for name in regions})

# %% tags=["remove-input"]
page.say(
    f"Pair for pair, measured distances in the worst third are {ratios.median():.2f} times those "
    f"in the best third (from {ratios.min():.2f} to {ratios.max():.2f} over the regions). Where "
    "this is far from 1, some of the SVM's accuracy is a real difference, which an imputer should "
    "keep."
)

# %% [markdown]
# A fairer test takes that difference away. We split the best third at random, and give one half
# the gaps of the worst third. Now imputation is the only thing between the two groups, and a
# perfect imputer would score 50%.

# %%
random = np.random.default_rng(0)
thinned, halves = {}, {}
for name, traces in regions.items():
    worst, best = map(random.permutation, groups[name])
    halves[name] = best[: len(best) // 2 * 2].reshape(2, -1)
    gaps = np.zeros_like(traces.observed)
    gaps[halves[name][0]] = traces.missing[worst[: len(best) // 2]]
    thinned[name] = traces.hide(gaps)


def on_halves(traces, halves):
    features = tertiles.relative_distances(traces)[halves.ravel()]
    return tertiles.svm_accuracy(features, np.repeat([0, 1], halves.shape[1]), folds=FOLDS)


fair = {}
for method in METHODS:
    again = thinned if method == "mean" else tracing.impute_regions(thinned, method, rng=0)
    fair[method] = np.mean([on_halves(again[name], halves[name])["accuracy"] for name in regions])

# %% tags=["hide-input"]
table = pd.DataFrame({"Tertiles": accuracy, "Same traces, other gaps": fair}).map("{:.1%}".format)
page.table(
    table.loc[METHODS].rename(index=NAMES),
    "The SVM's accuracy in the paper's test and in the fairer one, as the mean over the regions. "
    "The fairer test has half as many traces to learn from, which also lowers its scores a little.",
    source,
)

# %% tags=["remove-input"]
page.takeaways(
    f"After SnapFISH-IMPUTE, the SVM tells the tertiles apart {accuracy['snapfish']:.0%} of the "
    f"time (paper: about 50%). Mean imputation gives {accuracy['mean']:.0%} (paper: about 90%), "
    f"linear imputation {accuracy['linear']:.0%}, and a polymer draw {accuracy['polymer']:.0%}.",
    "The tertiles can differ before any imputation. When the groups differ only in their gaps, "
    f"SnapFISH-IMPUTE gives {fair['snapfish']:.0%} and a polymer draw {fair['polymer']:.0%}.",
    "A low score is no proof of realistic traces, as wild values can blind the SVM. The cubic "
    f"spline gives {accuracy['cubic']:.0%}, and {on_logs['cubic']:.0%} on log distances.",
)

# %% [markdown]
# A score under 50% is not better than perfect. It can arise when a sparse trace borrows its
# distances from a well-detected one, which the SVM then meets with the opposite label.
#
# **Looking real is not being right.** A spot can be placed plausibly and still be far from the
# truth. [How accurate is imputation?](07_accuracy.ipynb) measures that.
#
# ## Your own data
#
# Set `DATA` to the path of your table (see [formats](../book/trace_formats.md)). The test needs a
# few hundred traces a region, or the grey band will be too wide to say much. Run it before you
# compare imputed traces between conditions: if the conditions differ in detection rate and the SVM
# can see detection rate, a difference between them may be the imputer's. For one region, the whole
# test is `tertiles.tertile_test(tracing.impute(traces))`.
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE, Fig. 2f, g and Methods.
# - Takei et al. 2021, Nature: the 25 kb traces.
#
# See the [full citations](../book/citing.md).
