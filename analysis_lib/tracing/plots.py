"""Pictures of traces: distance maps, a trace in 3D, and where spots are missing."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from analysis_lib import style
from analysis_lib.tracing.distances import to_map
from analysis_lib.tracing.traces import Traces

# Without its palest end, which would not show as an outline.
_ALONG_TRACE = ListedColormap(plt.get_cmap("plasma")(np.linspace(0, 0.87, 256)))
_LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5}


def _axes(ax: Axes | None, size: tuple[float, float], **options: Any) -> Any:
    if ax is not None:
        return ax
    return plt.subplots(figsize=size, layout="constrained", subplot_kw=options)[1]


def _square(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if array.ndim == 1:
        return to_map(array)
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise ValueError(
            f"A map is a (loci, loci) array or one value per pair, not of shape {array.shape}."
        )
    return array


def _label_loci(axis: Axis, count: int, start_bp: ArrayLike | None) -> None:
    """Label an axis whose coordinate is the locus index, in Mb or by counting from 1."""
    if start_bp is None:
        places = np.arange(1.0, count + 1)
    else:
        places = np.asarray(start_bp, dtype=float) / 1e6
        if places.shape != (count,):
            raise ValueError(f"start_bp has {places.size} values, for {count} loci.")
    locator = MaxNLocator(4, steps=[1, 2, 5, 10], integer=start_bp is None)
    ticks = np.asarray(locator.tick_values(places[0], places[-1]))
    ticks = ticks[(ticks >= places[0]) & (ticks <= places[-1])]
    axis.set_ticks(np.interp(ticks, places, np.arange(count)), [f"{t:.10g}" for t in ticks])
    axis.set_label_text("Locus" if start_bp is None else "Position (Mb)")


def _starts(traces: Traces) -> np.ndarray | None:
    return None if traces.loci["start"].isna().any() else traces.start_bp


def colour_limits(*maps: ArrayLike) -> tuple[float, float]:
    """The 1st and 99th percentiles of some maps off their diagonals, as a shared colour scale."""
    values = np.concatenate([m[~np.eye(len(m), dtype=bool)] for m in map(_square, maps)])
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [1, 99]) if values.size else (0, 1)
    return float(low), float(high)


def distance_map(
    values: ArrayLike,
    *,
    ax: Axes | None = None,
    start_bp: ArrayLike | None = None,
    limits_nm: tuple[float, float] | None = None,
    title: str | None = None,
    colourbar: str | None = "Distance (nm)",
    cmap: str = "viridis_r",
) -> Axes:
    """Draw a distance map, with missing values in grey.

    Pair ``(i, j)`` is at ``x = j, y = i``, counting loci from 0, so marks can be drawn on top.
    The image is ``ax.images[0]``, for a colour bar that several panels share.

    Parameters
    ----------
    values
        A ``(loci, loci)`` map, or one value per pair.
    start_bp
        The loci's genomic starts, to label the axes in Mb. Each locus stays one cell wide.
    limits_nm
        The ends of the colour scale. The default is :func:`colour_limits` of the map.
    colourbar
        The label of the colour bar, or ``None`` for no bar.
    """
    square = _square(values)
    axes = _axes(ax, (4.2, 3.4))
    low, high = colour_limits(square) if limits_nm is None else limits_nm
    colours = plt.get_cmap(cmap).with_extremes(bad=style.MISSING)
    image = axes.imshow(square, cmap=colours, vmin=low, vmax=high, interpolation="nearest")
    for axis in (axes.xaxis, axes.yaxis):
        _label_loci(axis, len(square), start_bp)
    axes.spines[:].set_visible(False)
    if title is not None:
        axes.set_title(title, parse_math=False)
    if colourbar is not None:
        bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
        bar.set_label(colourbar, parse_math=False)
    return axes


def split_map(
    upper: ArrayLike,
    lower: ArrayLike,
    *,
    names: tuple[str, str] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw one map above the diagonal and another below it, on one colour scale.

    ``names`` labels the upper and the lower half. The options are those of :func:`distance_map`.
    """
    above, below = _square(upper), _square(lower)
    if above.shape != below.shape:
        raise ValueError(f"The two maps have {len(above)} and {len(below)} loci: they must agree.")
    ax = distance_map(np.where(np.tri(len(above), k=-1), below, above), ax=ax, **options)
    corners = ((0.97, "right", "top"), (0.03, "left", "bottom"))
    for name, (place, ha, va) in zip(names or (), corners, strict=names is not None):
        look: dict[str, Any] = {"ha": ha, "va": va, "bbox": _LABEL_BOX, "size": "small"}
        ax.text(place, place, name, transform=ax.transAxes, parse_math=False, **look)
    return ax


def trace_3d(
    traces: Traces,
    trace: int,
    *,
    ax: Axes | None = None,
    half_width_nm: float | None = None,
    title: str | None = None,
    legend: bool = True,
    colourbar: bool = False,
) -> Axes:
    """Draw a trace, its spots coloured from the first locus to the last.

    Measured spots are discs, and imputed ones are open diamonds. A dotted line steps over missing
    loci. Positions are in nm from the mean of the measured spots, on one scale in x, y and z.

    Parameters
    ----------
    trace
        The trace's row, counting from 0.
    ax
        Axes made with ``projection="3d"``.
    half_width_nm
        How far the box reaches from the centre, for panels on one scale. Spots outside it are not
        drawn. The default fits them all.
    """
    axes = _axes(ax, (4.2, 3.8), projection="3d")
    if axes.name != "3d":
        raise ValueError('A trace needs 3D axes: make them with projection="3d".')
    seen, imputed = traces.observed[trace], traces.imputed[trace]
    xyz = traces.xyz_nm[trace]
    xyz = xyz - (xyz[seen].mean(axis=0) if seen.any() else 0)
    present = np.flatnonzero(seen | imputed)
    reach = half_width_nm or float(np.abs(xyz[present]).max(initial=1))
    xyz[(np.abs(xyz) > reach).any(axis=1)] = np.nan
    axes.plot(*xyz[present].T, ":", color=style.GREY, linewidth=0.9)
    axes.plot(*xyz.T, color=style.GREY, linewidth=1.1)

    scale = plt.cm.ScalarMappable(plt.Normalize(1, traces.n_loci), _ALONG_TRACE)
    colours = scale.to_rgba(np.arange(1, traces.n_loci + 1))
    for spots, label, look in (
        (seen, "Measured", {"c": colours[seen], "s": 26, "edgecolors": style.DARK, "lw": 0.3}),
        (
            imputed,
            "Imputed",
            {"c": "white", "s": 18, "edgecolors": colours[imputed], "marker": "D"},
        ),
    ):
        if spots.any():
            axes.scatter(*xyz[spots].T, depthshade=False, label=label, **look)
    # Ticks stay clear of the corners, where those of two axes would collide.
    tick = max(
        t for t in MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(0, reach) if t <= 0.8 * reach
    )
    for name in "xyz":
        axes.set(**{f"{name}lim": (-reach, reach), f"{name}label": f"{name} (nm)"})
        axis = getattr(axes, f"{name}axis")
        axis.set_ticks([-tick, 0, tick])
        axis.set_pane_color("#F4F4F4")
        axis.labelpad = -5
    axes.tick_params(labelsize="x-small", pad=-2)
    axes.tick_params(axis="z", pad=1)
    axes.zaxis.labelpad = -2
    axes.grid(False)
    axes.set_box_aspect((1, 1, 1), zoom=0.85)
    if title is not None:
        axes.set_title(title, parse_math=False)
    if legend and imputed.any():
        axes.legend(loc="upper left", fontsize="small", handletextpad=0.1)
    if colourbar:
        place = axes.inset_axes((1.1, 0.25, 0.03, 0.5))
        axes.figure.colorbar(
            scale, cax=place, label="Locus", ticks=MaxNLocator(4, steps=[1, 2, 5, 10], integer=True)
        )
    return axes


def detection_by_locus(traces: Traces, *, ax: Axes | None = None) -> Axes:
    """Draw the share of traces in which each locus was measured, with the mean as a line."""
    axes = _axes(ax, (4.2, 2.8))
    rate = traces.observed.mean(axis=0)
    axes.bar(np.arange(traces.n_loci), rate, width=0.85, color=style.DARK)
    axes.axhline(rate.mean(), color=style.VERMILION, linestyle="--", linewidth=1)
    _label_loci(axes.xaxis, traces.n_loci, _starts(traces))
    axes.set(ylim=(0, 1), xlim=(-0.5, traces.n_loci - 0.5), ylabel="Detection rate of the locus")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def detection_by_trace(traces: Traces, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the share of loci measured in each trace, with the mean as a line."""
    axes = _axes(ax, (4.2, 2.8))
    rate = traces.observed.mean(axis=1)
    # Each bar spans a whole number of spots, or the bars would alternate in height.
    step = 1 + traces.n_loci // 70
    edges = np.arange(0, traces.n_loci + 1 + step, step) - 0.5
    axes.hist(rate, edges / traces.n_loci, color=style.DARK, rwidth=0.85)
    axes.axvline(rate.mean(), color=style.VERMILION, linestyle="--", linewidth=1)
    axes.set(xlabel="Detection rate of the trace", ylabel="Traces")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    return axes


def detection_grid(traces: Traces, *, ax: Axes | None = None) -> Axes:
    """Draw every spot as measured or not: a column per locus, the best-detected trace on top."""
    axes = _axes(ax, (4.2, 3.4))
    order = np.argsort(-traces.observed.sum(axis=1), kind="stable")
    colours = {"Not detected": style.MISSING, "Measured": style.DARK}
    axes.imshow(
        traces.observed[order],
        cmap=ListedColormap(list(colours.values())),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
    )
    _label_loci(axes.xaxis, traces.n_loci, _starts(traces))
    axes.set_ylabel("Traces, best detected first")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    keys = [Patch(color=colour, label=name) for name, colour in reversed(colours.items())]
    axes.legend(handles=keys, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.99))
    return axes
