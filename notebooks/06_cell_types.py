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
# # Telling cell types apart
#
# Neurons and glia read the same genome differently. Do they also fold it differently enough to
# sort single cells by their traces alone? Clustering needs complete rows of numbers, so it needs
# imputation, and the paper finds that the choice of imputer decides the answer (Yu et al. 2024,
# Fig. 3f, g and S7).

# %% [markdown]
# ## Input
#
# This is the only cell to edit. The paper's mouse brain table is 349 MB, so it is not fetched by
# default. Run `chromatin-book fetch brain-1mb` once and this chapter uses it. Until then, the first
# half runs on a simulation. The second half uses two human cell lines.

# %% tags=["parameters"]
DATA = "brain-1mb"  # a data set's name, or the path of your own table
LOCI = None  # your table of chrom, start, end and pos, if the spots have no genomic positions
UNIT = None  # "nm" or "um", if your table does not say
COLUMNS = None  # such as {"cell": "Nucleus", "label": "Type"}, if your columns have unusual names
PAIRS = [["Micro", "Vip"], ["Pvalb", "Endo"]]  # pairs of cell types to draw
COMPONENTS = 30  # principal components to keep
RATES = [0.8, 0.65, 0.5, 0.35]  # detection rates to thin the two cell lines to
REPEATS = 3  # random samples of the cell lines at each rate

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from sklearn.neighbors import NearestNeighbors
from umap import UMAP

from analysis_lib import datasets, page, style, tracing
from analysis_lib.tracing import cell_types, tertiles

page.setup()
with warnings.catch_warnings(record=True) as notices:
    source = datasets.for_chapter(DATA, lambda path: tracing.read_traces(path, LOCI, UNIT, COLUMNS))
lines = datasets.for_chapter("bintu-30kb")
page.banner(source, lines)
for notice in notices:
    page.say(page.literal(notice.message))

# %% [markdown]
# ## From traces to cells
#
# A cell has up to two copies of each chromosome, and we cannot tell which came from which parent.
# Like the paper, we pick one at random for each autosome, and keep the cells that have them all.
# Each cell's type is known from its RNA. It is used only to score the clusters, never to make them.

# %%
regions = {name: traces.measured() for name, traces in source.data.items()}
cells = cell_types.choose_alleles(regions, rng=0)
meta = next(iter(cells.values())).meta
if "label" not in meta:
    raise ValueError('The table has no cell types. Name their column: COLUMNS = {"label": ...}.')
labels = meta["label"].astype("string")

# %% tags=["hide-input"]
key = "cell" if "cell" in meta else "trace"
every_cell = pd.concat([traces.meta[key] for traces in regions.values()]).nunique()
features = sum(traces.n_loci * (traces.n_loci - 1) // 2 for traces in regions.values())
detection = np.concatenate([traces.observed.ravel() for traces in cells.values()]).mean()
page.say(
    f"{len(labels):,} of {every_cell:,} cells have a trace in every region. Their detection rate "
    f"is {detection:.0%}, and each cell is described by {features:,} distances."
)
counts = labels.value_counts().sort_index().rename_axis(None).to_frame("Cells").T
page.table(counts, "The cells of each type.", source)

# %% [markdown]
# ## Impute, reduce, cluster, score
#
# 1. **Impute** each chromosome, from all of its traces and without the labels.
# 2. **Normalise.** Put a cell's distances side by side, and divide each by that pair's mean.
# 3. **Reduce** each cell to a few principal components.
# 4. **Cluster.** For each pair of types, split their cells in two by Ward's hierarchical method.
# 5. **Score** the split against the true types, by the adjusted mutual information:
#
# $$\mathrm{AMI} = \frac{I - E[I]}{\tfrac12 (H_\text{clusters} + H_\text{types}) - E[I]}.$$
#
# $I$ is how much the clusters tell us about the types, $E[I]$ is what random clusters would tell
# us, and each $H$ is an entropy. A perfect split scores 1, and a random one about 0.
#
# The paper does not state its normalisation, its number of components or its linkage, so those are
# our choices. Raw traces cannot be clustered, because of their gaps. We also keep the components of
# the log distances, for later.

# %%
METHODS = ["linear", "cubic", "mean", "snapfish", "polymer"]


def imputed_cells(regions, method):
    # The PCA counts a missing distance as its pair's mean, so raw traces give mean imputation.
    filled = regions if method == "mean" else tracing.impute_regions(regions, method, rng=0)
    return cell_types.choose_alleles(filled, rng=0)


scores, log_scores = {}, {}
for method in METHODS:
    cells = imputed_cells(regions, method)
    scores[method] = cell_types.principal_components(cells, components=COMPONENTS)
    log_scores[method] = cell_types.principal_components(cells, components=COMPONENTS, log=True)


def score_pairs(scores):
    tables = {method: cell_types.pairwise_ami(scores[method], labels) for method in METHODS}
    return (
        pd.concat(tables, names=["method"]).droplevel(1).set_index(["first", "second"], append=True)
    )


splits = score_pairs(scores)
ami = splits["ami"].unstack("method")[METHODS]

# %% [markdown]
# ## The picture
#
# UMAP lays the cells out in a plane, keeping near neighbours together. We run it on the principal
# components: once for all the cells, and once for each chosen pair of types.

# %%
pairs = [tuple(sorted(pair)) for pair in PAIRS if tuple(sorted(pair)) in ami.index]
pairs = pairs or [ami["snapfish"].idxmax()]
views = {"All types": labels.notna().to_numpy()}
views |= {pair: labels.isin(pair).to_numpy() for pair in pairs}

# Newer versions of UMAP announce a future change of layout at every call.
warnings.filterwarnings("ignore", "compatibility_layout", FutureWarning)


def embed(scores):
    neighbours = min(15, len(scores) - 1)
    return UMAP(n_neighbors=neighbours, init="random", random_state=0, n_jobs=1).fit_transform(
        scores
    )


layouts = {(view, m): embed(scores[m][rows]) for view, rows in views.items() for m in METHODS}

# %% tags=["hide-input"]
NAMES, COLOURS = style.METHOD_NAMES, style.METHOD_COLOURS
# The chosen pairs come first, where the colours are furthest apart.
types = list(dict.fromkeys([*np.ravel(pairs).tolist(), *counts.columns]))
fig, axes = plt.subplots(len(views), 5, figsize=(7.5, 0.9 + 1.45 * len(views)))
for row, (view, rows) in zip(axes, views.items(), strict=True):
    for ax, method in zip(row, METHODS, strict=True):
        for number, name in enumerate(types):
            cycle, colour = divmod(number, len(style.GROUP_COLOURS))
            ax.scatter(
                *layouts[view, method][(labels[rows] == name).to_numpy(bool)].T,
                s=np.clip(1500 / rows.sum(), 1.5, 12),
                color=style.GROUP_COLOURS[colour],
                marker="os^D"[cycle % 4],
                linewidths=0,
                zorder=1 + 1 / counts.loc["Cells", name],
            )
        ax.set(xticks=[], yticks=[])
        ax.set_title(NAMES[method] if view == "All types" else "", size="medium")
    row[0].set_ylabel(view if view == "All types" else " and ".join(view), parse_math=False)
legend = fig.legend(axes[0, 0].collections, types, loc="outside lower center", ncols=5)
for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
    handle.set_sizes([30])
    text.set_parse_math(False)
page.figure(
    fig,
    "UMAP of the cells after each imputation, a dot per cell. The axes have no units, and the gaps "
    "between groups have no meaning. Compare with Fig. 3f, g.",
    source,
)

# %% [markdown]
# ## Every pair of types
#
# A picture can flatter, so the AMI is computed from the principal components and not from UMAP.

# %% tags=["hide-input"]
types = sorted(types)
fig, axes = plt.subplots(2, 3, figsize=(7.5, 5.4))
for ax, method in zip(axes.flat, METHODS, strict=False):
    grid = ami[method].unstack("first").reindex(index=types[1:], columns=types[:-1])
    image = ax.imshow(grid.to_numpy(float), cmap="cividis", vmin=0, vmax=1)
    ax.set_xticks(range(len(grid)), grid.columns, rotation=90, size="small", parse_math=False)
    ax.set_yticks(range(len(grid)), grid.index, size="small", parse_math=False)
    ax.set_title(NAMES[method])
fig.colorbar(image, cax=ax.inset_axes((0.9, 0.4, 0.05, 0.55)), label="AMI", ticklocation="left")
ax = axes[1, 2]
for method, marker in (("snapfish", "o"), ("polymer", "D")):
    look = {"color": COLOURS[method], "label": NAMES[method], "markerfacecolor": "none", "ms": 4}
    ax.plot(ami["linear"], ami[method], marker, **look)
ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
ax.set(xlim=(-0.1, 1.05), ylim=(-0.1, 1.05), xlabel="AMI, linear", ylabel="AMI", aspect=1)
ax.legend(loc="lower right", fontsize="x-small", handletextpad=0, borderaxespad=0)
page.figure(
    fig,
    "The AMI of every pair of cell types. In the last panel, a pair above the diagonal is split "
    "better than after linear imputation. Compare with Fig. S7.",
    source,
)

NAMED = [("Endo", "Pvalb"), ("Micro", "Vip"), ("Micro", "Sst")]
named = ami.reindex(NAMED).dropna()
table = named.set_axis([" and ".join(pair) for pair in named.index]).T
table = table.assign(**{"Mean of all pairs": ami.mean()}).round(2) + 0
page.table(
    table.rename(index=NAMES).rename_axis(None),
    "AMI by method. For Endo and Pvalb, Micro and Vip, and Micro and Sst, the paper reports about "
    "0.5 with SnapFISH-IMPUTE and about 0 with linear imputation.",
    source,
)

# %% [markdown]
# ## A second test: two cell lines
#
# IMR90 and HCT116 cells were traced on the same 2 Mb of chromosome 21, with few gaps. So we can
# hide spots ourselves, and watch what each method does as the detection rate falls. Here one trace
# stands for a cell, which is far less to go on than whole chromosomes.
#
# There is a trap. If two experiments miss different loci, the gaps alone give the line away,
# and any imputer that leaves a mark would seem to find biology. To close it, each trace also gets
# the gaps of a trace from the *other* line, one that is not in the sample.

# %%
SAMPLE = 600
line = np.repeat(list(lines.data), SAMPLE)


def sample_lines(random):
    """Traces of both lines, pooled: as they were measured, and with their gaps equalised."""
    first, second = (t.select(random.permutation(t.n_traces)) for t in lines.data.values())
    xyz_nm = np.concatenate([first.xyz_nm[:SAMPLE], second.xyz_nm[:SAMPLE]])
    pooled = tracing.Traces.from_arrays(xyz_nm, first.start_bp)
    return pooled, pooled.hide(np.concatenate([second.missing[-SAMPLE:], first.missing[-SAMPLE:]]))


random = np.random.default_rng(0)
samples = [sample_lines(random) for _ in range(REPEATS)]
leak = [tertiles.svm_accuracy(t.observed * 1.0, line)["accuracy"].mean() for t in samples[0]]

# %% tags=["remove-input"]
page.say(
    f"Given only which spots are missing, an SVM names the cell line {leak[0]:.0%} of the time. "
    f"Once the gaps are equalised it scores {leak[1]:.0%}, where a guess scores 50%."
)

# %% [markdown]
# Next we thin the pooled traces, impute them together without their labels, and cluster as before.
# We also train an SVM *with* the labels on the same components. It shows whether the difference
# between the lines is there to be found.

# %%
results = []
for _, equalised in samples:
    for rate in RATES:
        keep = rate / equalised.observed.mean()
        thinned = equalised.hide(random.random(equalised.observed.shape) > keep)
        for method in METHODS:
            filled = thinned if method == "mean" else tracing.impute(thinned, method, rng=0)
            reduced = cell_types.principal_components({"chr21": filled}, components=COMPONENTS)
            clustered = cell_types.pairwise_ami(reduced, line)["ami"].item()
            trained = tertiles.svm_accuracy(reduced, line)["accuracy"].mean()
            results.append((method, rate, clustered, trained))
results = pd.DataFrame(results, columns=["method", "rate", "ami", "accuracy"])
by_method = results.groupby("method")[["ami", "accuracy"]].mean()

# %% tags=["hide-input"]
fig, axes = plt.subplots(1, 2, figsize=(7.5, 3.3))
for ax, measure in zip(axes, ["ami", "accuracy"], strict=True):
    for method, marker in zip(METHODS, "v^soD", strict=True):
        values = results[results["method"] == method].groupby("rate")[measure]
        ax.plot(values.mean(), marker=marker, ms=4, color=COLOURS[method], label=NAMES[method])
        band = values.min().index, values.min(), values.max()
        ax.fill_between(*band, color=COLOURS[method], alpha=0.15, linewidth=0)
    ax.set(xlabel="Detection rate", xticks=RATES)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
axes[0].set(title="Clustering, without labels", ylabel="AMI")
axes[0].set_ylim(-0.02, max(0.25, 1.1 * results["ami"].max()))
axes[1].set(title="SVM, trained with labels", ylabel="Accuracy", ylim=(0.45, 1))
axes[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
page.figure(
    fig,
    f"IMR90 against HCT116, with {SAMPLE} traces of each. Lines are the mean of {REPEATS} random "
    "samples, and bands their range.",
    lines,
)
page.say(
    f"Over all the rates, the AMI averages {by_method.ami['snapfish']:.3f} after SnapFISH-IMPUTE, "
    f"{by_method.ami['polymer']:.3f} after a polymer draw and {by_method.ami['linear']:.3f} after "
    f"linear imputation. The trained SVM scores {by_method.accuracy['snapfish']:.0%}, "
    f"{by_method.accuracy['polymer']:.0%} and {by_method.accuracy['linear']:.0%}."
    + (
        " So the lines do differ, but no method lets clustering find it. Traces of one line vary "
        "more among themselves than the lines do, and clustering follows the larger variation."
        if by_method["ami"].max() < 0.1 and by_method["accuracy"].max() > 0.65
        else ""
    )
)

# %% tags=["remove-input"]
log_ami = score_pairs(log_scores)["ami"].groupby("method").mean()
page.takeaways(
    ("On **simulated** cells, which cannot check the paper, the" if source.simulated else "The")
    + f" AMI over all pairs of types averages {ami['snapfish'].mean():z.2f} after SnapFISH-IMPUTE, "
    f"{ami['polymer'].mean():z.2f} after a polymer draw and {ami['linear'].mean():z.2f} after "
    f"linear imputation. On log distances, linear imputation gives {log_ami['linear']:z.2f}.",
    f"For {'two **simulated** lines' if lines.simulated else 'IMR90 against HCT116'}, with one "
    f"trace to a cell, the best method's AMI is {by_method['ami'].max():.2f}. An SVM trained with "
    f"the labels is right {by_method.accuracy['snapfish']:.0%} of the time after SnapFISH-IMPUTE.",
    f"Check the gaps first: they alone name the cell line {leak[0]:.0%} of the time.",
)

# %% [markdown]
# ## The paper's claims
#
# Only the real brain table can check the first five. For the two UMAP claims, we ask how many of a
# cell's five nearest neighbours in the picture share its type, and average the two types equally.


# %% tags=["hide-input"]
def neighbour_share(pair):
    if pair not in pairs:
        return None
    kind, layout = labels[views[pair]].to_numpy(str), layouts[pair, "snapfish"]
    nearest = NearestNeighbors(n_neighbors=min(5, len(kind) - 1)).fit(layout).kneighbors()[1]
    return pd.Series((kind[nearest] == kind[:, None]).mean(axis=1)).groupby(kind).mean().mean()


as_published = source.name == "brain-1mb" or source.simulated
judged = source if as_published else datasets.Source(source.name, "substitute")
stand_in = lines if lines.simulated else datasets.Source(lines.name, "substitute")
page.scorecard(
    "cell_types",
    higher=((ami["snapfish"] > ami["linear"]).mean(), judged),
    named_snapfish=(named["snapfish"].mean(), judged),
    named_linear=(named["linear"].mean(), judged),
    umap_micro_vip=(neighbour_share(("Micro", "Vip")), judged),
    umap_pvalb_endo=(neighbour_share(("Endo", "Pvalb")), judged),
    cell_lines=(by_method.ami["snapfish"] - by_method.ami["linear"], stand_in),
)

# %% [markdown]
# ## Where it breaks
#
# **An AMI near 0 may be the work of one cell.** Linear and cubic imputation can throw the end of a
# trace far into space. The first split then cuts off that cell, and leaves the two types together.
# A tiny smaller cluster is the sign of it. Logarithms of the distances are a simple remedy.

# %% tags=["hide-input"]
smaller = (splits["smaller_cluster"] / splits["cells"]).groupby("method").median()
table = pd.DataFrame(
    {
        "Cells in the smaller cluster": smaller.map("{:.0%}".format),
        "AMI": ami.mean().round(2) + 0,
        "AMI on log distances": log_ami.round(2) + 0,
    }
)
page.table(
    table.loc[METHODS].rename(index=NAMES).rename_axis(None),
    "The median share of cells in the smaller cluster, and the mean AMI, over all pairs of types.",
    source,
)

# %% [markdown]
# **Size can pass for folding.** Nuclei of different types differ in size, and so do all their
# distances. A good split need not mean that any chromosome has a different shape.
#
# **Gaps can pass for biology.** The first half follows the paper, and does not equalise the gaps
# between cell types. Each cell line is also one experiment, so anything else that differed
# between the two experiments counts as cell line.
#
# **The simulation proves nothing about brains.** We made up its differences between types. It
# shows that the pipeline works, and how an imputer can hide a difference that is there.
#
# **The brain loader has not met the real table.** Its address and layout come from other projects'
# code, and it is tested on a generated file of that layout. Where a trace has two spots for one
# locus, it keeps the one nearer its neighbours; the paper keeps the first.
#
# ## Your own data
#
# Set `DATA` to the path of your table (see [formats](../book/trace_formats.md)). It needs a column
# of cell types and, if it has several regions, a column of cell IDs. Name them in `COLUMNS` if they
# are not found, and choose the `PAIRS` to draw. Cells that lack a region are dropped, so leave out
# any region that is rarely traced. The PCA holds one region's distances at a time, which lets
# thousands of cells with whole genomes fit on a laptop.
#
# ## References
#
# - Yu et al. 2024, SnapFISH-IMPUTE, Fig. 3f, g and S7.
# - Takei et al. 2021, Science: the brain cells.
# - Bintu et al. 2018: the IMR90 and HCT116 traces.
#
# See the [full citations](../book/citing.md).
