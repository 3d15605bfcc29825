"""A reader's private copy of the notebooks and the book."""

import shutil
import tempfile
from pathlib import Path

from analysis_lib.project import ROOT

_FOLDERS = ("notebooks", "book")


def copy_book(folder: Path) -> None:
    """Copy the sources into ``folder``, which may exist but must not have them already."""
    folder = folder.expanduser().resolve()
    for name in _FOLDERS:
        if (folder / name).exists():
            raise FileExistsError(f"{folder / name} exists already. Choose another folder.")
        if folder.is_relative_to(ROOT / name):
            raise ValueError(f"{folder} is inside the book's own sources. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    made_by_running = shutil.ignore_patterns("_build", "results", "__pycache__", ".*")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name in _FOLDERS:
            shutil.copytree(
                ROOT / name,
                Path(scratch) / name,
                ignore=made_by_running,
                copy_function=shutil.copyfile,
            )
        for name in _FOLDERS:
            (Path(scratch) / name).rename(folder / name)
