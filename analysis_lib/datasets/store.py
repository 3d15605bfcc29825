"""From the manifest to verified files: the mirror, then the cache, then a download."""

import os
import sys
import warnings
from functools import cache
from pathlib import Path

import pandas as pd
import pooch

from analysis_lib.project import MANIFEST


class DataUnavailable(OSError):
    """A data file is in neither the mirror nor the cache, and could not be downloaded."""


class ChecksumError(ValueError):
    """A data file is not the one that the manifest describes."""


@cache
def _files() -> pd.DataFrame:
    table = pd.read_csv(
        MANIFEST / "files.csv",
        keep_default_na=False,
        na_values={"bytes": [""]},
        dtype={"bytes": "Int64"},
    )
    return table.assign(default=table["default"] == "yes")


def manifest(dataset: str | None = None) -> pd.DataFrame:
    """A row per data file, of one data set or all: address, SHA-256, size, licence and credit."""
    table = _files()
    if dataset is None:
        return table.copy()
    if dataset not in set(table["dataset"]):
        known = ", ".join(table["dataset"].unique())
        raise ValueError(f"There is no data set named {dataset!r}. Choose from: {known}.")
    return table[table["dataset"] == dataset]


def cache_folder() -> Path:
    """Where downloads are kept."""
    return Path(pooch.os_cache("chromatin-book"))


def find_local(dataset: str, file: str) -> Path | None:
    """The file's place in the mirror or else the cache, unchecked; ``None`` if it is in neither."""
    mirror = os.environ.get("CHROMATIN_BOOK_DATA")
    folders = [Path(mirror), cache_folder()] if mirror else [cache_folder()]
    return next((path for root in folders if (path := root / dataset / file).is_file()), None)


def _verify(path: Path, entry: pd.Series, remedy: str) -> None:
    wrong_size = pd.notna(entry["bytes"]) and path.stat().st_size != entry["bytes"]
    if wrong_size or (entry["sha256"] and pooch.file_hash(str(path)) != entry["sha256"]):
        raise ChecksumError(
            f"{entry['dataset']}/{entry['file']} does not match the manifest's size and "
            f"SHA-256. {remedy}"
        )


def _download(entry: pd.Series) -> Path:
    name = f"{entry['dataset']}/{entry['file']}"
    if os.environ.get("CHROMATIN_BOOK_OFFLINE", "") not in ("", "0"):
        raise DataUnavailable(
            f"{name} is in neither $CHROMATIN_BOOK_DATA nor the cache, and "
            "CHROMATIN_BOOK_OFFLINE forbids downloads."
        )
    get = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30)

    def get_verified(url: str, partial: str, _: object) -> None:
        # pooch moves the file into the cache only if this returns.
        get(url, partial, None)
        _verify(Path(partial), entry, f"The download from {url} was discarded.")

    target = cache_folder() / name
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(entry["url"], None, target.name, target.parent, downloader=get_verified)
    except OSError as error:
        raise DataUnavailable(
            f"{name} could not be downloaded from {entry['url']} ({type(error).__name__}). "
            f"Try again, or save it as {target}."
        ) from error
    return target


def path(dataset: str, file: str, *, download: bool | None = None) -> Path:
    """The verified path of one data file.

    Files of the default book are downloaded when needed. Larger, opt-in files are downloaded only
    by :func:`fetch` or with ``download=True``.
    """
    entry = manifest(dataset).set_index("file", drop=False).loc[file]
    found = find_local(dataset, file)
    if found is not None:
        _verify(found, entry, f"Delete or replace {found}.")
    elif entry["default"] if download is None else download:
        found = _download(entry)
    else:
        raise DataUnavailable(f"{dataset}/{file} is not here. Run: chromatin-book fetch {dataset}")
    if not entry["sha256"]:
        warnings.warn(f"{dataset}/{file} is unverified: no SHA-256 is known.", stacklevel=2)
    return found


def fetch(dataset: str | None = None) -> list[Path]:
    """Get and verify every file of a data set, or with no name the files of the default book."""
    entries = manifest(dataset)
    if dataset is None:
        entries = entries[entries["default"]]
    return [path(row.dataset, row.file, download=True) for row in entries.itertuples()]
