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
# # Your images
#
# This chapter is a template. Point it at your own 3D-EMISH or 3D-SIM stacks, and it finds and
# measures their domains, shows you every segmentation, clusters the domains and saves it all. Until
# you do, it runs on the book's 3D-EMISH stacks.

# %% [markdown]
# ## Input
#
# This is the only cell to edit. The stacks of one folder are one batch, so give each batch a folder
# of its own inside `DATA`. Voxel sizes are (z, y, x) in nm, and channels count from 0.

# %% tags=["parameters"]
DATA = "emish"  # a data set's name, or the path of your own TIFF stack or folder
METHOD = "emish"  # "emish" for one stained structure in EM, or "sim" for a marker in a nucleus
VOXEL_NM = None  # (50, 7, 7), or {"day1": (50, 7, 7), "day2": (30, 5, 5)}; None asks the files
CHANNEL = None  # the stain's or marker's channel, if there are several
DAPI_CHANNEL = None  # for "sim"
AXES = None  # such as "ZCYX", if the files name their axes wrongly
OPTIONS = {}  # such as {"density_nm": 80}, {"grey": "raw"} or {"threshold_grey": 900}
OUTPUT = "results/your_images"  # the folder for the results

# %%
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from analysis_lib import datasets, files, imaging, page, style
from analysis_lib.imaging import NoClasses, model_plots, plots


def find_own(path):
    return imaging.find_stacks(
        path, voxel_nm=VOXEL_NM, channel=CHANNEL, dapi_channel=DAPI_CHANNEL, axes=AXES
    )


page.setup()
source = datasets.for_chapter(DATA, find_own)
page.banner(source)

# %% [markdown]
# ## Segment and measure
#
# Each stack is read, segmented and measured as in
# [From a stack to domains](08_stack_to_domains.ipynb), and its labels are saved as it finishes. A
# stack that fails is named, and the others go on.

# %%
if source.name == "confocal-nucleus":
    channels = (source.data.marker, source.data.dapi)
    stacks, method = [imaging.Stack("nucleus", source.name, channels)], "sim"
elif source.name == "emish":
    stacks, method = source.data.stacks, "emish"
else:
    stacks, method = source.data, METHOD

output = Path(OUTPUT).expanduser()
measured = imaging.measure_stacks(stacks, method=method, labels_folder=output / "labels", **OPTIONS)
saved = measured.write(output)
table = measured.table
measured

# %% [markdown]
# ## Quality checks
#
# First check the voxel sizes, since every length depends on them. Then read the notes.

# %% tags=["hide-input"]
good = measured.stacks.dropna(subset="domains")
overview = good.groupby(["batch", "voxel_nm"], sort=False).agg(
    stacks=("stack", "size"),
    domains=("domains", "sum"),
    volume=("volume_nm3", lambda volumes: float(f"{volumes.median() / 1e9:.3g}")),
)
overview = overview.reset_index()
overview.columns = ["Batch", "Voxel (nm)", "Stacks", "Domains", "Median volume a stack (µm³)"]
page.table(overview, "What was measured. Voxels are (z, y, x).", source, index=False)

remarks = measured.stacks.assign(remark=lambda rows: rows["error"].fillna(rows["note"]))
remarks = remarks.sort_values("error", kind="stable").dropna(subset="remark")
if remarks.empty:
    page.say("Every stack was measured, and none has a note.")
else:
    page.table(
        remarks[["stack", "remark"]].head(20).set_axis(["Stack", "Note or error"], axis=1),
        f"Stacks to look at: {len(remarks):,}, of which {len(measured.failures):,} failed. "
        "`stacks.csv` lists them all.",
        source,
        index=False,
    )

# %% [markdown]
# No number replaces a look at the images. Each outline should hug the stain. Look out for a mask
# that has leaked into the background, has caught dirt, or has missed part of the structure.

# %% tags=["hide-input"]
names, per_sheet, sheets_shown = list(measured.previews), 21 if method == "emish" else 4, 2
starts = range(0, len(names), per_sheet)
for number, start in enumerate(starts, 1):
    views = {name: measured.previews[name] for name in names[start : start + per_sheet]}
    fig = plots.contact_sheet(views, columns=3 if method == "emish" else 1)
    if source.simulated:
        fig.text(0, 1, "SIMULATED DATA", va="bottom", color=style.VERMILION, weight=700)
    saved.append(output / f"contact_sheet_{number}.png")
    record = {"Comment": json.dumps(files.provenance(**measured.parameters))}
    with files.atomic_write(saved[-1]) as partial:
        fig.savefig(partial, dpi=160, bbox_inches="tight", metadata=record)
    if number <= sheets_shown:
        page.figure(
            fig,
            f"Contact sheet {number} of {len(starts)}; all are saved. For each stack: the slice "
            "with most labelled voxels, and all its domains seen from above.",
            source,
        )
    plt.close(fig)

# %% [markdown]
# Next, compare the batches. A feature that differs between them may reflect the preparation or the
# microscope, as [Batch effects](10_batch_effects.ipynb) shows.

# %% tags=["hide-input"]
if table.empty:
    page.say("No domain was found. Check the channels, or set a lower threshold in `OPTIONS`.")
else:
    batches = dict(list(table.groupby("batch", sort=False)))
    fig, axes = plt.subplots(1, 3, figsize=(7.5, 1.3 + 0.4 * len(batches)), sharey=True)
    panels = {
        "Volume (µm³)": table["volume_nm3"] / 1e9,
        "Sphericity": table["sphericity"],
        f"Mean grey level ({measured.parameters['grey']})": table["mean"],
    }
    for ax, (label, values) in zip(axes, panels.items(), strict=True):
        for place, rows in enumerate(batches.values()):
            spread = place + np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
            ax.scatter(values[rows.index], spread, 7, color=style.SKY, alpha=0.7, linewidths=0)
            ax.vlines(values[rows.index].median(), place - 0.35, place + 0.35, color=style.DARK)
        ax.set_xlabel(label)
    axes[0].set_xscale("log")
    axes[0].tick_params(axis="x", which="minor", labelbottom=False)
    axes[0].set_yticks(range(len(batches)), [name[-24:] for name in batches], parse_math=False)
    axes[0].invert_yaxis()
    page.figure(fig, "Three of the 19 features: a point per domain, and each median.", source)

# %% [markdown]
# ## Open and closed
#
# **Open and closed are names of clusters. They are not measured accessibility.** Each batch's
# features are z-scored, $z = (x - \bar{x}) / s$, and split in two by k-means. The cluster with more
# stain is called closed. A logistic regression then shows which features tell the two apart, as in
# [Open and closed domains](09_open_closed.ipynb).

# %%
try:
    result = imaging.classify_domains(table, chromatin=measured.chromatin, rng=0)
    saved += measured.write_classes(result, output)
except NoClasses as reason:
    result = None
    page.say(page.literal(reason))
    if (output / "model.json").exists():
        page.say("`states.csv` and `model.json` in the output folder are from an earlier run.")
result

# %% tags=["hide-input"]
if result is not None:
    fig, axes = plt.subplots(1, 2, figsize=(7.5, 2.8))
    model_plots.stability(result, ax=axes[0])
    model_plots.importance(result, ax=axes[1])
    page.figure(
        fig,
        "Left: how well each cluster survives resampling; below 0.75 it is not stable. Right: the "
        "features that the model uses, with + for those that point to closed.",
        source,
    )
    shown = list(dict.fromkeys([*result.features, "mean", "sphericity", "e1_nm2"]))[:3]
    fig = model_plots.scatter_matrix(table, result, features=shown)
    page.figure(fig, "The clusters. Look for a gap: k-means will also halve one cloud.", source)

# %% [markdown]
# ## Saved results
#
# Each file records the version and the parameters. The label TIFFs open calibrated in Fiji. To
# carry on in Python, use `tables.read_table`, `imaging.read_labels` and `imaging.read_model`.

# %% tags=["hide-input"]
listed = ", ".join(f"`{path.name}`" for path in saved if path.suffix != ".png")
page.say(
    f"The folder {page.literal(OUTPUT)} holds {listed}, the contact sheets, and a label TIFF for "
    "each measured stack under `labels`."
)

# %% tags=["remove-input"]
if result is None:
    clusters = "The domains do not form two clusters that could be named."
else:
    states = result.labels.value_counts()
    clusters = (
        f"{states.get('closed', 0):,} domains fall in the closed cluster, "
        f"{states.get('open', 0):,} in the open one and "
        f"{(~result.labels.isin(['open', 'closed'])).sum():,} in neither. These are names of "
        "clusters, not measured accessibility."
    )
page.takeaways(
    f"Stacks measured: {len(good):,} of {len(stacks):,}. Domains found: {len(table):,}.",
    f"Stacks with a note or an error: {len(remarks):,}. Check them on the contact sheets.",
    clusters,
)

# %% [markdown]
# ## Where it breaks
#
# - **Two clusters always come out.** Only an independent measure, such as a second stain, can show
#   that they are open and closed chromatin. The model's accuracy is its agreement with the
#   clusters.
# - **Each batch is clustered on its own.** If your folders are treatments, their shares of closed
#   domains cannot be compared. Use one model for all of them, through `result.predict`.
# - **The defaults suit the paper's images:** EM structures about half a micron across, and 3D-SIM
#   at 40 nm a pixel. Change the lengths in `OPTIONS` for other scales.
# - **One structure or nucleus is measured in each stack,** the largest. Crop the others into stacks
#   of their own.
# - **Fluorescence is measured as stored.** Grey levels compare only between stacks with the same
#   staining and exposure.
#
# ## Your own data
#
# | If | Put in `OPTIONS` |
# |---|---|
# | an EM mask leaks, or misses faint parts | `"threshold"`: 0.3 is tighter, 0.15 looser |
# | an EM structure is cut into too many domains | a larger `"density_nm"` |
# | your EM stain is bright | `"chromatin": "bright"` |
# | nuclei should share one threshold | `"threshold_grey"` |
# | specks count as domains | `"min_volume_nm3"` |
# | labels should lie over the raw stack in Fiji | `"label_grid": "stack"` |
#
# The [reference page](../book/image_formats.md) has every option. To run this chapter without
# opening it:
#
# ```bash
# papermill notebooks/13_your_images.ipynb report.ipynb -p DATA my_stacks -y "VOXEL_NM: [50, 7, 7]"
# ```
#
# The command gives the same labels, tables and model, with no figures:
#
# ```bash
# chromatin-book domains my_stacks --voxel-nm 50,7,7 -o results
# ```
#
# ## References
#
# - Lamberti and Zang 2022, EPICS.
# - Trzaskoma et al. 2020, 3D-EMISH: the default stacks.
#
# See the [full citations](../book/citing.md).
