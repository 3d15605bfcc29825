"""The build: run every chapter afresh, then have Jupyter Book render the results.

Nothing is cached between builds, so no number can outlive the code or data that made it.
"""

import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jupytext
import pandas as pd
from nbformat import NotebookNode
from sphinx_external_toc.parsing import parse_toc_yaml

from analysis_lib import datasets
from analysis_lib.project import MANIFEST
from analysis_lib.publishing import chapters, generated

SCORECARD_COLUMNS = ["chapter", "claim", "published", "ours", "data", "verdict"]


def _short_name(page: str) -> str:
    return re.sub(r"^\d+_", "", Path(page).stem)


def _chapter_pages(project: Path, wanted: Sequence[str]) -> dict[str, bool]:
    """Each chapter's page, in order, and whether it is to be run."""
    contents = project / "book" / "_toc.yml"
    if not contents.is_file():
        raise FileNotFoundError(
            f"{project} has no book/_toc.yml. Make a copy of the book: chromatin-book init DIR"
        )
    pages = [page for page in parse_toc_yaml(contents) if page.startswith("notebooks/")]
    known, names = [_short_name(page) for page in pages], {_short_name(name) for name in wanted}
    if unknown := sorted(names - set(known)):
        raise ValueError(f"There is no chapter {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return {page: not names or _short_name(page) in names for page in pages}


async def _run_chapters(notebooks: dict[Path, NotebookNode], report: Callable[[str], None]) -> None:
    """Run two chapters at a time, since much of each uses one core, and then the timed ones."""

    async def run(stem: Path, slots: asyncio.Semaphore) -> None:
        async with slots:
            began = time.monotonic()
            await chapters.execute(notebooks[stem], stem)
            report(f"Ran {stem.name} in {time.monotonic() - began:.0f} s")

    for timed, at_once in ((False, 2), (True, 1)):
        slots = asyncio.Semaphore(at_once)
        stems = [stem for stem in notebooks if chapters.is_timed(notebooks[stem]) == timed]
        await asyncio.gather(*(run(stem, slots) for stem in stems))


def _stage_chapters(
    project: Path, pages: dict[str, bool], stage: Path, report: Callable[[str], None]
) -> dict[str, list[dict[str, str]]]:
    """Write each chapter's page and downloads, and return its scores."""
    notebooks = {page: chapters.read_chapter(project / page) for page in pages}
    chosen = {project / page: notebooks[page] for page, run in pages.items() if run}
    for stem, notebook in chosen.items():
        jupytext.write(notebook, stage / "downloads" / f"{stem.name}.ipynb")
        jupytext.write(notebook, stage / "downloads" / f"{stem.name}.py", fmt="py:percent")
    asyncio.run(_run_chapters(chosen, report))
    for page, notebook in notebooks.items():
        if pages[page]:
            chapters.arrange(notebook, Path(page).name)
        else:
            chapters.placeholder(notebook)
        jupytext.write(notebook, stage / f"{page}.ipynb")
    return {page: chapters.scores(notebook) for page, notebook in notebooks.items()}


def _render(stage: Path) -> Path:
    jupyter_book = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    options = ["--warningiserror", "--keep-going", "--quiet"]
    # Sphinx's warnings go to stderr, which stays visible.
    done = subprocess.run([*jupyter_book, "build", str(stage), *options], stdout=subprocess.DEVNULL)
    if done.returncode:
        raise RuntimeError("Sphinx could not render the book. Its messages are above.")
    return stage / "_build" / "html"


def build(
    project: Path,
    *,
    only: Sequence[str] = (),
    require_real: bool = False,
    report: Callable[[str], None] = print,
) -> Path:
    """Build ``project/book/_build/html`` and return its front page.

    The last book is replaced only once the new one is whole. With ``only``, other chapters are
    left as placeholders. ``require_real`` fails unless every default data file can be had.
    """
    project = project.expanduser().resolve()
    pages = _chapter_pages(project, only)
    if require_real:
        datasets.fetch()
    target = project / "book" / "_build" / "html"
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        stage = Path(scratch) / "book"
        shutil.copytree(project / "book", stage, ignore=shutil.ignore_patterns("_build", ".*"))
        for folder in ("notebooks", "downloads", "generated"):
            (stage / folder).mkdir()
        scores = _stage_chapters(project, pages, stage, report)
        (stage / "generated/scorecard.md").write_text(generated.scorecard(scores), "utf-8")
        (stage / "generated/data_sets.md").write_text(generated.data_sets(), "utf-8")
        rows = [row for page_rows in scores.values() for row in page_rows]
        table = pd.DataFrame(rows, columns=SCORECARD_COLUMNS)
        table.to_csv(stage / "downloads/scorecard.csv", index=False)
        shutil.copyfile(MANIFEST / "files.csv", stage / "downloads/files.csv")
        pages_folder = _render(stage)
        shutil.copy(stage / "downloads/scorecard.csv", pages_folder)
        if target.exists():
            target.rename(Path(scratch) / "replaced")
        pages_folder.rename(target)
    return target / "index.html"
