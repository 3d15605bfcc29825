"""What a chapter shows: computed sentences, captioned figures, tables, banners and claims."""

import base64
import io
import re
from dataclasses import asdict

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from analysis_lib import style
from analysis_lib.datasets import Source
from analysis_lib.publishing import METADATA_KEY, claims

# With raw HTML off, a reader's own names can never become markup.
_MARKDOWN = MarkdownIt("commonmark", {"html": False})


def _show(markup: str, plain: str, **for_build: object) -> None:
    metadata = {METADATA_KEY: for_build} if for_build else {}
    display({"text/html": markup, "text/plain": plain}, raw=True, metadata=metadata)


def _box(kind: str, title: str, text: str, **for_build: object) -> None:
    # The first two classes style the box in the book, and the last two in JupyterLab.
    _show(
        f'<div class="admonition {kind} alert alert-{"warning" if kind == "warning" else "info"}">'
        f'<p class="admonition-title"><b>{title}</b></p>{_MARKDOWN.render(text)}</div>',
        f"{title}\n{text}",
        **for_build,
    )


def _origin(sources: tuple[Source, ...]) -> str:
    origins = {source.origin for source in sources}
    return next(origin for origin in ("simulated", "substitute", "real") if origin in origins)


def setup() -> None:
    """Apply the book's figure style."""
    plt.rcParams.update(style.RC_PARAMS)


def literal(text: object) -> str:
    """Escape a name from a reader's data, so that Markdown shows it as typed."""
    return re.sub(r"([\\`*_\[\]!#$~|&])", r"\\\1", " ".join(str(text).split()))


def say(text: str) -> None:
    """Show Markdown prose whose numbers were just computed."""
    _show(f'<div class="computed-prose">{_MARKDOWN.render(text)}</div>', text)


def banner(*sources: Source) -> None:
    """Warn, at the top of the built page too, about each source that is simulated."""
    names = [f"`{source.name}`" for source in sources if source.simulated]
    if names:
        _box(
            "warning",
            "Simulated data",
            f"This page uses a seeded simulation in place of {' and '.join(names)}. Results "
            "from it, in the text as in the marked figures, show how the method works, and say "
            "nothing of real cells or of the paper. `chromatin-book fetch NAME` gets a real "
            "data set.",
            top=0,
        )


def takeaways(*points: str) -> None:
    """Show a chapter's answers. The built page has them under its opening question."""
    _box("tip", "Takeaways", "\n".join(f"- {point}" for point in points), top=1)


def _caption(caption: str, simulated: bool) -> str:
    return _MARKDOWN.renderInline(("**Simulated data.** " if simulated else "") + caption)


def figure(fig: Figure, caption: str, source: Source, *more: Source) -> None:
    """Show a figure with its caption, stamped if any of its sources is simulated."""
    simulated = _origin((source, *more)) == "simulated"
    if simulated:
        # Saving widens the figure to hold the stamp, and an unpinned legend would rise into it.
        fig.draw_without_rendering()
        fig.set_layout_engine("none")
        for legend in fig.legends:
            anchor = legend.get_bbox_to_anchor().frozen().transformed(fig.transFigure.inverted())
            legend.set_bbox_to_anchor(anchor, fig.transFigure)
        fig.text(
            1, 1.02, "SIMULATED DATA", ha="right", va="bottom", color=style.VERMILION, weight=700
        )
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=160, bbox_inches="tight")
    plt.close(fig)
    display(
        {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": caption},
        raw=True,
        metadata={"image/png": {"width": round(fig.get_figwidth() * 100)}},
    )
    _show(f'<p class="figure-caption">{_caption(caption, simulated)}</p>', caption)


def table(
    frame: pd.DataFrame, caption: str, source: Source, *more: Source, index: bool = True
) -> None:
    """Show a table, rounded as it is given, with its caption."""
    simulated = _origin((source, *more)) == "simulated"
    with pd.option_context("display.max_colwidth", None):
        markup = frame.to_html(index=index, border=0, na_rep="–", float_format="{:,.10g}".format)
    _show(
        f'<div class="computed-table">{markup}</div>'
        f'<p class="figure-caption">{_caption(caption, simulated)}</p>',
        f"{frame.to_string(index=index)}\n{caption}",
    )


def scorecard(chapter: str, **ours: tuple[float | None, Source]) -> None:
    """Score every claim of a chapter, each given as ``key=(our value, its source)``.

    The claims and their tolerances are in ``data_manifest/published/<chapter>.csv``. A value of
    ``None`` is a claim that was not checked.
    """
    keys = claims.published_claims(chapter).index
    if set(keys) != set(ours):
        raise ValueError(f"Score exactly these claims of {chapter}: {', '.join(keys)}.")
    scores = [asdict(claims.score(chapter, k, ours[k][0], ours[k][1].origin)) for k in keys]
    _show(
        claims.to_html(pd.DataFrame(scores)),
        pd.DataFrame(scores).drop(columns="chapter").to_string(index=False),
        scores=scores,
    )
