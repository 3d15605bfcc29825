"""Running one chapter in a fresh kernel, and arranging its outputs as a page."""

import os
import tempfile
from pathlib import Path
from typing import Any

import jupytext
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from analysis_lib.publishing import METADATA_KEY


def read_chapter(stem: Path) -> NotebookNode:
    """The more recently saved of a chapter's ``.py`` and ``.ipynb``, without outputs."""
    pair = [path for end in (".py", ".ipynb") if (path := Path(f"{stem}{end}")).is_file()]
    if not pair:
        raise FileNotFoundError(f"book/_toc.yml lists {stem.name}, but {stem}.py does not exist.")
    notebook = jupytext.read(max(pair, key=lambda path: path.stat().st_mtime))
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


async def execute(notebook: NotebookNode, stem: Path) -> None:
    """Run every cell, in the chapter's folder and with this Python, keeping the outputs."""
    quiet = {"TQDM_DISABLE": "1", "IPP_NONINTERACTIVE": "1"}
    with tempfile.TemporaryDirectory() as private:
        # With no folders to search, the kernel is this Python's, whatever else is installed.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":
            kernel.transport, kernel.ip = "ipc", f"{private}/kernel"
        client = NotebookClient(notebook, kernel, timeout=None, startup_timeout=300)
        try:
            await client.async_execute(
                cwd=str(stem.parent), env=os.environ | quiet, cleanup_kc=True
            )
        except CellExecutionError as error:
            raise RuntimeError(
                f"Chapter {stem.name} failed with {error.ename}: {error.evalue} "
                "(run its notebook for the traceback)."
            ) from error


def is_timed(notebook: NotebookNode) -> bool:
    """Whether a cell is tagged ``timed``, so that the chapter needs the machine to itself."""
    return any("timed" in cell.metadata.get("tags", []) for cell in notebook.cells)


def _for_build(output: NotebookNode) -> dict[str, Any]:
    return output.get("metadata", {}).get(METADATA_KEY, {})


def scores(notebook: NotebookNode) -> list[dict[str, str]]:
    """The scorecard rows that an executed chapter showed."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [row for output in outputs for row in _for_build(output).get("scores", [])]


def _after_opening(notebook: NotebookNode) -> int:
    prose = (index for index, cell in enumerate(notebook.cells) if cell.cell_type == "markdown")
    return next(prose, -1) + 1


def arrange(notebook: NotebookNode, name: str) -> None:
    """Put the banner, takeaways and download links under the opening, and describe each figure."""
    top: list[NotebookNode] = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            # A notebook links to prose pages through book/, which is the root of the built book.
            cell.source = cell.source.replace("](../book/", "](../")
        elif cell.cell_type == "code":
            top += [output for output in cell.outputs if "top" in _for_build(output)]
            cell.outputs = [output for output in cell.outputs if "top" not in _for_build(output)]
            figures = [o.data for o in cell.outputs if "image/png" in o.get("data", {})]
            if len(figures) == 1:
                cell.metadata["mystnb"] = {"image": {"alt": figures[0].get("text/plain", "")}}
    top.sort(key=lambda output: _for_build(output)["top"])
    links = " or ".join(
        f"{{download}}`{label} <../downloads/{name}{end}>`"
        for label, end in (("Jupyter notebook", ".ipynb"), ("Python script", ".py"))
    )
    after = _after_opening(notebook)
    notebook.cells[after:after] = [
        new_code_cell(
            "# MyST-NB drops an empty cell.", outputs=top, metadata={"tags": ["remove-input"]}
        ),
        new_markdown_cell(f"Download this chapter as a {links}."),
    ]


def placeholder(notebook: NotebookNode) -> None:
    """Cut a chapter that was not run down to its opening, so that links to it still work."""
    notebook.cells[_after_opening(notebook) :] = [
        new_markdown_cell("**This build did not run this chapter.**")
    ]
