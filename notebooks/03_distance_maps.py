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
# # Distance-matrix correlations
#
# The mean distance map is the first thing that anyone draws from chromatin traces, and it needs no
# imputation. That makes it a fair test of an imputer. After the gaps are filled, is the map still
# the same, and do the traces still vary as much (Yu et al. 2024, Fig. 2a-e and S3-S5)?

# %% [markdown]
# ## Input
#
# This is the only cell to edit. The paper also uses a 1 Mb set of mouse ES cells, which runs here
# if you download its two files and give their paths.

# %% tags=["parameters"]
DATA = "mesc-25kb"  # a data set's name, or the path of your own table
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm" or "um", if your table does not say
COLUMNS = None  # such as {"trace": "Cell_ID"}, if your columns have unusual names
REGION = None  # the region to draw; None takes the first
MEGABASE_FILES = []  # the paths of the FOF-CT files 4DNFIS6MLXGA and 4DNFIU73OR5W, from 4DN

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tracing import plots

page.setup()
source = datasets.for_chapter(DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS))
sox2 = datasets.for_chapter("sox2-5kb")
page.banner(source, sox2)


def with_a_map(regions):
    """The measured spots of the regions that have ten or more traces of three or more spots."""
    kept = {n: t.measured() for n, t in regions.items() if np.sum(t.observed.sum(1) > 2) >= 10}
    if not kept:
        raise ValueError("No region has ten traces of three or more spots, to make a map from.")
    if left_out := [page.literal(name) for name in regions if name not in kept]:
        page.say(f"Left out, with too few traces to make a map: {', '.join(left_out)}.")
    return kept


regions = with_a_map(source.data)
shown = REGION or next(iter(regions))
regions[shown]

# %% [markdown]
# ## Five ways to fill a gap
#
# | Method | A missing spot is placed |
# |---|---|
# | Linear | on the straight line through the trace's nearest measured spots |
# | Cubic spline | on a smooth curve through all of the trace's measured spots |
# | Mean imputation | nowhere: each missing *distance* becomes that pair's mean |
# | SnapFISH-IMPUTE | to fit distances [borrowed from similar traces](02_algorithm.ipynb) |
# | Polymer draw | at random, as [a model of the region](07_accuracy.ipynb) finds likely |
#
# The first four are the paper's, and the last is this book's. For each pair of loci we take the
# mean and the standard deviation (SD) of its distance, over the $N_{ij}$ traces that have it:
#
# $$\bar D_{ij} = \frac{1}{N_{ij}} \sum_n D_{ij}^{(n)}, \qquad
# s_{ij}^2 = \frac{1}{N_{ij} - 1} \sum_n \left(D_{ij}^{(n)} - \bar D_{ij}\right)^2.$$
#
# In the raw data that means the traces with both spots measured. After imputation it means them
# all. This function imputes a data set in each way, and keeps the two statistics.

# %%
METHODS = ["linear", "cubic", "mean", "snapfish", "polymer"]


def mean_imputed_moments(traces):
    distances = tracing.mean_imputed_distances(traces)
    return distances.mean(axis=0), distances.std(axis=0, ddof=1)


def impute_and_measure(regions):
    """Imputed traces, means and SDs, each keyed by (region, method)."""
    filled, means, sds = {}, {}, {}
    for name, traces in regions.items():
        means[name, "raw"], sds[name, "raw"] = tracing.pair_moments(traces)
        means[name, "mean"], sds[name, "mean"] = mean_imputed_moments(traces)
    for method in ("linear", "cubic", "snapfish", "polymer"):
        for name, traces in tracing.impute_each(regions, method, rng=0):
            filled[name, method] = traces
            means[name, method], sds[name, method] = tracing.pair_moments(traces)
    return filled, means, sds


filled, means, sds = impute_and_measure(regions)

# %% [markdown]
# ## The mean map
#
# Each panel has the raw map above its diagonal and an imputed map below. A faithful method gives
# a symmetric picture.

# %% tags=["hide-input"]
NAMES, COLOURS = style.METHOD_NAMES, style.METHOD_COLOURS


def split_maps(means, name, traces):
    fig, axes = plt.subplots(2, 3, figsize=(7.5, 4.7))
    raw = means[name, "raw"]
    look = {"limits_nm": plots.colour_limits(raw), "start_bp": traces.start_bp, "colourbar": None}
    for ax, method in zip(axes.flat, ["raw", *METHODS], strict=True):
        plots.split_map(raw, means[name, method], ax=ax, title=NAMES[method], **look).label_outer()
    fig.colorbar(ax.images[0], ax=axes, label="Mean distance (nm)", shrink=0.6, extend="both")
    return fig


def by_method(ax, values):
    """A box per method, from top to bottom."""
    for row, (method, sample) in enumerate(values.items()):
        line = {"color": COLOURS[method], "linewidth": 1.3}
        ax.boxplot(
            sample[np.isfinite(sample)],
            positions=[-row],
            orientation="horizontal",
            widths=0.6,
            showfliers=False,
            **dict.fromkeys(["boxprops", "medianprops", "whiskerprops", "capprops"], line),
        )
    ax.set_yticks(-np.arange(len(values)), [NAMES[method] for method in values])


page.figure(
    split_maps(means, shown, regions[shown]),
    f"Mean distance maps of {page.literal(shown)}: raw above the diagonal, and imputed below. "
    "Compare with the paper's Fig. 2a.",
    source,
)

# %% [markdown]
# Subtracting the raw map shows where each method errs, and in which direction. Mean imputation is
# left out, because its difference is zero by construction.

# %%
differences = {m: means[shown, m] - means[shown, "raw"] for m in METHODS if m != "mean"}

# %% tags=["hide-input"]
fig = plt.figure(figsize=(7.5, 4))
top, bottom = fig.subfigures(2, 1, height_ratios=[3, 2])
axes = top.subplots(1, len(differences))
reach = np.nanmedian(means[shown, "raw"]) / 4
look = {"limits_nm": (-reach, reach), "cmap": "PuOr_r", "colourbar": None}
for ax, (method, difference) in zip(axes, differences.items(), strict=True):
    plots.distance_map(difference, ax=ax, title=NAMES[method], **look).label_outer()
top.colorbar(ax.images[0], ax=axes, label="Imputed − raw (nm)", shrink=0.7, extend="both")
ax = bottom.subplots()
by_method(ax, {method: np.abs(difference) for method, difference in differences.items()})
ax.set_xscale("symlog", linthresh=1)
ax.set(xlabel="Absolute difference from the raw mean (nm)", xlim=(0, None))
ax.xaxis.set_major_formatter("{x:,.0f}")
page.figure(
    fig,
    f"Top: imputed minus raw mean distance in {page.literal(shown)}. Orange is too long and purple "
    "too short. Bottom: the size of the difference over all pairs, on a logarithmic axis. Boxes "
    "span the quartiles, and outliers are not drawn. Compare with Fig. 2b and S3a-c.",
    source,
)

# %% [markdown]
# ## Every region
#
# The paper sums up each comparison as Pearson's $r$ between the raw and the imputed means, over
# all pairs of loci. We add the mean absolute difference, because $r$ is blind to a map that is
# uniformly too large, and the SD of each pair as a multiple of its raw SD.


# %%
def compare(regions, means, sds):
    rows = {}
    for name in regions:
        raw_mean, raw_sd = means[name, "raw"], sds[name, "raw"]
        for method in METHODS:
            sd_ratio = sds[name, method][raw_sd > 0] / raw_sd[raw_sd > 0]
            rows[name, method] = {
                "r": tracing.map_correlation(raw_mean, means[name, method]),
                "difference_nm": np.nanmean(np.abs(means[name, method] - raw_mean)),
                "sd_ratio": np.nanmedian(sd_ratio),
                "largest_sd_ratio": np.nanmax(sd_ratio),
            }
    return pd.DataFrame(rows).T.rename_axis(["region", "method"])


scores = compare(regions, means, sds)
typical = scores.groupby("method").median().loc[METHODS]

# %% tags=["hide-input"]
MARKERS = dict(zip(METHODS, "v^_oD", strict=True))


def correlation_figure(scores):
    fig, ax = plt.subplots(figsize=(7.5, 3.6))
    names = scores.index.unique("region")
    for method in METHODS:
        shortfall = np.maximum(1 - scores["r"].xs(method, level="method").to_numpy(), 1e-4)
        look = {"color": COLOURS[method], "marker": MARKERS[method], "label": NAMES[method]}
        ax.plot(shortfall, linestyle="", markersize=5, markerfacecolor="none", **look)
    ax.set(yscale="log", ylim=(2, 7e-5), ylabel="Pearson r with the raw map")
    ax.set_yticks([1, 0.5, 0.1, 1e-2, 1e-3, 1e-4], ["0", "0.5", "0.9", "0.99", "0.999", "≥ 0.9999"])
    ax.minorticks_off()
    ax.grid(axis="y", color=style.MISSING, linewidth=0.5)
    step = 1 + len(names) // 30
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=60, parse_math=False)
    fig.legend(loc="outside lower center", ncols=5, handletextpad=0.1, columnspacing=1)
    return fig


def summary(scores):
    grouped = scores.groupby("method")
    table = pd.DataFrame(
        {
            "Median r": grouped["r"].median().round(3),
            "Lowest r": grouped["r"].min().round(3),
            "Difference (nm)": grouped["difference_nm"].median().round(1),
            "SD / raw SD": grouped["sd_ratio"].median().round(2),
        }
    )
    return table.loc[METHODS].rename(index=NAMES).rename_axis(None)


page.figure(
    correlation_figure(scores),
    "Correlation of the imputed with the raw mean map, in every region. The axis is stretched "
    "near 1. Compare with Fig. 2c, where SnapFISH-IMPUTE is at about 0.99.",
    source,
)
page.table(summary(scores), "Medians over the regions, and the lowest correlation.", source)
weakest = scores["r"].unstack()[["snapfish", "polymer"]].min(axis=1).idxmin()
rarest = regions[weakest].observed.mean(axis=0)
common = tracing.to_map(means[weakest, "raw"])
common[rarest.argmin()] = common[:, rarest.argmin()] = np.nan
common = common[np.triu_indices(len(common), 1)]
page.say(
    f"The hardest region is {page.literal(weakest)}: SnapFISH-IMPUTE has r = "
    f"{scores.r[weakest, 'snapfish']:.3f} there, and the polymer draw "
    f"{scores.r[weakest, 'polymer']:.3f}. Its rarest locus is measured in {rarest.min():.0%} of "
    "traces, and a rare locus makes the raw map itself uncertain. Without that locus, the two "
    f"correlations are {tracing.map_correlation(common, means[weakest, 'snapfish']):.3f} and "
    f"{tracing.map_correlation(common, means[weakest, 'polymer']):.3f}."
)

# %% [markdown]
# ## The spread between traces
#
# Mean imputation gets the mean exactly right, by definition. It does so by giving every incomplete
# trace the same values, so the second test is whether the traces still differ from each other as
# much as the measured ones do.


# %% tags=["hide-input"]
def spread_figure(regions, sds):
    columns = min(len(regions), 5)
    rows = -(-len(regions) // columns)
    fig, axes = plt.subplots(
        rows, columns, figsize=(7.5, 0.7 + 1.25 * rows), sharex=True, sharey=True, squeeze=False
    )
    reach = 3.5 * np.median([np.nanmedian(sds[name, "raw"]) for name in regions])
    for ax, name in zip(axes.flat, regions, strict=False):
        by_method(ax, {method: sds[name, method] for method in ["raw", *METHODS]})
        ax.axvline(np.nanmedian(sds[name, "raw"]), color=style.DARK, linestyle=":", linewidth=0.8)
        ax.set_title(name, parse_math=False)
        if (cubic := np.nanmedian(sds[name, "cubic"])) > reach:
            look = {"color": COLOURS["cubic"], "size": 7, "bbox": {"color": "white", "pad": 0.5}}
            ax.text(reach, -2, f"{cubic:,.0f} →", ha="right", va="center", **look)
    ax.set_xlim(0, reach)
    for ax in axes.flat[len(regions) :]:
        ax.set_visible(False)
    fig.supxlabel("SD of a pair's distance (nm)", size="medium")
    return fig


page.figure(
    spread_figure(dict(list(regions.items())[:25]), sds),
    "The SD of each pair's distance, in up to 25 regions. Boxes span the quartiles of the pairs, "
    "and the dotted line is the raw median. A number gives a cubic median that is off the scale. "
    "Compare with Fig. 2d and S3d.",
    source,
)
page.say(
    f"SnapFISH-IMPUTE multiplies the SD of the median pair by {typical.sd_ratio['snapfish']:.2f}, "
    f"a polymer draw by {typical.sd_ratio['polymer']:.2f}, and mean imputation by "
    f"{typical.sd_ratio['mean']:.2f}. For linear imputation the factor is "
    f"{typical.sd_ratio['linear']:.2f}, and for the cubic spline {typical.sd_ratio['cubic']:,.1f}."
)

# %% [markdown]
# ## Single traces
#
# Averages can hide a great deal, so here are three single traces: those nearest to 80%, a half and
# a third of their loci measured.

# %%
traces = regions[shown]
rate = traces.observed.mean(axis=1)
examples = list(dict.fromkeys(np.abs(rate - target).argmin() for target in (0.8, 1 / 2, 1 / 3)))

# %% tags=["hide-input"]
mean_filled = tracing.mean_imputed_distances(traces)
fig, axes = plt.subplots(len(examples), 6, figsize=(7.5, 0.4 + 1.2 * len(examples)), squeeze=False)
limits_nm = plots.colour_limits(*(tracing.distance_map(traces, trace) for trace in examples))
for row, trace in zip(axes, examples, strict=True):
    for ax, method in zip(row, ["raw", *METHODS], strict=True):
        one = tracing.distance_map(filled.get((shown, method), traces), trace)
        one = mean_filled[trace] if method == "mean" else one
        plots.distance_map(one, ax=ax, limits_nm=limits_nm, colourbar=None)
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        ax.set_title(NAMES[method] if trace == examples[0] else "", size="small")
    row[0].set_ylabel(f"{rate[trace]:.0%} measured")
fig.colorbar(ax.images[0], ax=axes, label="Distance (nm)", shrink=0.7, extend="max", pad=0.02)
page.figure(
    fig,
    f"Distance maps of single traces of {page.literal(shown)}, a row for each. Grey is missing. "
    "Measured maps are grainy: look for methods that blur them. Compare with Fig. 2e and S4.",
    source,
)

# %% [markdown]
# The grain can be measured. Take the step between neighbouring loci, in traces that lack half
# their spots or more. If imputed traces look real, a step to or from an imputed spot should be as
# long as a step between two measured ones.


# %%
def median_steps(traces):
    steps = np.linalg.norm(np.diff(traces.xyz_nm, axis=1), axis=2)
    sparse = traces.observed.mean(axis=1, keepdims=True) <= 0.5
    measured = traces.observed[:, 1:] & traces.observed[:, :-1]
    kinds = {"imputed": sparse & ~measured, "measured": sparse & measured, "all": measured}
    return {kind: pd.Series(steps[chosen]).median() for kind, chosen in kinds.items()}


steps = pd.DataFrame({key: median_steps(traces) for key, traces in filled.items()}).T
steps = steps.assign(ratio=steps["imputed"] / steps["measured"]).groupby(level=1).median()

# %% tags=["hide-input"]
fig = plt.figure(figsize=(7.5, 2.3))
trace = examples[-1]
reach = 1.5 * np.nanmax(np.abs(traces.xyz_nm[trace] - np.nanmean(traces.xyz_nm[trace], axis=0)))
for place, method in enumerate(["linear", "snapfish", "polymer"], start=1):
    ax = fig.add_subplot(1, 3, place, projection="3d")
    plots.trace_3d(
        filled[shown, method], trace, ax=ax, half_width_nm=reach, title=NAMES[method], legend=False
    )
page.figure(
    fig, "The last of those traces in 3D. Discs are measured, and open diamonds imputed.", source
)
headings = {
    "imputed": "Imputed step (nm)",
    "measured": "Measured step (nm)",
    "ratio": "Ratio",
    "all": "Measured, in all traces (nm)",
}
table = steps.loc[list(differences), list(headings)].round(
    dict.fromkeys(headings, 0) | {"ratio": 2}
)
page.table(
    table.rename(index=NAMES, columns=headings),
    "The median step in sparse traces, as the median over the regions. A ratio under 1 is too "
    "smooth, and one over 1 too rough.",
    source,
)

# %% [markdown]
# ## Another protocol: Sox2 at 5 kb
#
# These traces come from another laboratory and a finer scale. They cover the *Sox2* gene and its
# enhancer in hybrid mouse cells, whose two alleles, 129 and CAST, can be told apart.

# %%
_, sox2_means, sox2_sds = impute_and_measure(sox2.data)
sox2_scores = compare(sox2.data, sox2_means, sox2_sds)
sox2_r = sox2_scores["r"].unstack("region").loc[METHODS]

# %% tags=["hide-input"]
fig, axes = plt.subplots(2, 4, figsize=(7.5, 3.7))
limits_nm = plots.colour_limits(*(sox2_means[allele, "raw"] for allele in sox2.data))
for row, allele in zip(axes, sox2.data, strict=True):
    for ax, method in zip(row, differences, strict=True):
        halves = sox2_means[allele, "raw"], sox2_means[allele, method]
        title = f"{NAMES[method]}\nr = {sox2_r.loc[method, allele]:.3f}"
        plots.split_map(*halves, ax=ax, limits_nm=limits_nm, colourbar=None).set_title(
            title, size=9
        )
        ax.set_ylabel(f"{allele} allele: locus")
        ax.label_outer()
fig.colorbar(ax.images[0], ax=axes, label="Mean distance (nm)", shrink=0.7, extend="both")
page.figure(
    fig, "Sox2 mean maps: raw above the diagonal, and imputed below. Compare with Fig. S5.", sox2
)
page.figure(spread_figure(sox2.data, sox2_sds), "The SD of each pair's distance at Sox2.", sox2)
published = {"linear": "0.88, 0.86", "cubic": "0.58, 0.57", "snapfish": "0.98, 0.98"}
table = sox2_r.round(3).add_prefix("r, ").assign(Paper=pd.Series(published))
page.table(
    table.rename(index=NAMES).rename_axis(index=None, columns=None),
    "Correlation with the raw map on each allele, and the paper's two values.",
    sox2,
)

# %% [markdown]
# ## Whole chromosomes at 1 Mb
#
# The paper's hardest case has about one locus to a megabase, and only 36% of its spots. The two
# files are replicates that reuse trace IDs, and the reader keeps their traces apart.

# %%
megabase, megabase_r = datasets.Source("mesc-1mb", "real"), None
if MEGABASE_FILES:
    pooled = with_a_map(tracing.read_traces(MEGABASE_FILES))
    _, megabase_means, megabase_sds = impute_and_measure(pooled)
    megabase_scores = compare(pooled, megabase_means, megabase_sds)
    megabase_r = megabase_scores["r"].xs("snapfish", level="method").median()

# %% tags=["hide-input"]
if MEGABASE_FILES:
    name = next(iter(pooled))
    caption = f"{page.literal(name)} at 1 Mb: raw above the diagonal, and imputed below (Fig. S5a)."
    page.figure(split_maps(megabase_means, name, pooled[name]), caption, megabase)
    page.figure(correlation_figure(megabase_scores), "Each chromosome (Fig. S5b).", megabase)
    page.table(summary(megabase_scores), "Medians over the chromosomes at 1 Mb.", megabase)
else:
    page.say(
        "**Not checked.** No files were given. Download 4DNFIS6MLXGA and 4DNFIU73OR5W from the 4D "
        "Nucleome data portal, and list their paths in `MEGABASE_FILES`. This section has been "
        "tested only on generated files of the same layout."
    )

# %% tags=["remove-input"]
page.takeaways(
    "After SnapFISH-IMPUTE, the mean map correlates with the raw one at "
    f"{typical.r['snapfish']:.3f} in the median region (paper: about 0.99). Linear imputation "
    f"gives {typical.r['linear']:.2f}, and the cubic spline {typical.r['cubic']:.2f}.",
    f"SnapFISH-IMPUTE keeps {typical.sd_ratio['snapfish']:.0%} of the SD between traces, and mean "
    f"imputation {typical.sd_ratio['mean']:.0%}.",
    f"A polymer draw has r = {typical.r['polymer']:.3f} and {typical.sd_ratio['polymer']:.0%} of "
    f"the SD. Its map is off by {typical.difference_nm['polymer']:.0f} nm on average, against "
    f"{typical.difference_nm['snapfish']:.0f} nm for SnapFISH-IMPUTE.",
)

# %% [markdown]
# ## The paper's claims
#
# The paper has 20 regions at 25 kb. The public files hold 19, without chrX.


# %% tags=["hide-input"]
def far_ratio(name, method):
    """Imputed over raw distance, in the quarter of pairs that are furthest apart on the DNA."""
    start_bp = regions[name].start_bp
    first, second = np.triu_indices(len(start_bp), 1)
    separation = start_bp[second] - start_bp[first]
    far = separation >= np.quantile(separation, 0.75)
    return np.nanmean(means[name, method][far] / means[name, "raw"][far])


r, error = scores["r"].unstack(), scores["difference_nm"].unstack()
rivals = ["linear", "cubic"]
wins = (r["snapfish"] > r[rivals].max(axis=1)) & (error["snapfish"] < error[rivals].min(axis=1))
detection = np.concatenate([traces.observed.ravel() for traces in regions.values()]).mean()
as_published = source.name == "mesc-25kb" or source.simulated
judged = source if as_published else datasets.Source(source.name, "substitute")
page.scorecard(
    "distance_maps",
    detection=(detection, judged),
    snapfish_r=(typical.r["snapfish"], judged),
    snapfish_best=(wins.mean(), judged),
    linear_far=(np.median([far_ratio(name, "linear") for name in regions]), judged),
    interpolation_sd=(typical.largest_sd_ratio[rivals].min(), judged),
    mean_sd=(typical.sd_ratio["mean"], judged),
    snapfish_sd=(typical.sd_ratio["snapfish"], judged),
    roughness=(steps.ratio["snapfish"], judged),
    sox2_snapfish=(sox2_r.loc["snapfish"].mean(), sox2),
    sox2_linear=(sox2_r.loc["linear"].mean(), sox2),
    sox2_cubic=(sox2_r.loc["cubic"].mean(), sox2),
    megabase_r=(megabase_r, megabase),
)

# %% [markdown]
# ## Where it breaks
#
# **The baselines are judged largely by their ends.** Past a trace's first or last measured spot,
# the paper's line and spline carry on into space. Holding the ends still is a small change, and
# worth trying before we blame interpolation itself.

# %%
flat = {
    name: tracing.map_correlation(means[name, "raw"], tracing.pair_moments(traces)[0])
    for name, traces in tracing.impute_each(regions, "linear_flat")
}

# %% tags=["remove-input"]
page.say(
    f"With flat ends, linear imputation's median correlation goes from {typical.r['linear']:.3f} "
    f"to {np.median(list(flat.values())):.3f}. SnapFISH-IMPUTE's is {typical.r['snapfish']:.3f}."
)

# %% [markdown]
# **A high correlation is easy to get.** The imputed map contains every measured distance, and
# any map grows with genomic separation. Mean imputation scores exactly 1 without placing a
# single spot.
#
# **A right average does not make a right trace.** Nothing here shows that an imputed spot is near
# the true one. [How accurate is imputation?](07_accuracy.ipynb) hides measured spots to find out.
#
# **The raw map is not the truth.** If spots go missing more often in some conformations, the raw
# map is biased, and a method that matches it shares the bias.
#
# ## Your own data
#
# Set `DATA` to the path of your table (see [formats](../book/trace_formats.md)), and `REGION` to
# the region to draw. Run this check after any imputation: it needs no ground truth. If the mean
# map is all that you want, use the raw one, `tracing.pair_moments(traces)`, and impute nothing.
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE, Fig. 2a-e and S3-S5.
# - Takei et al. 2021, Nature: the 25 kb and 1 Mb traces.
# - Huang et al. 2021: the Sox2 traces.
#
# See the [full citations](../book/citing.md).
