"""The public data sets: verified files, loaders and simulated substitutes."""

from analysis_lib.datasets.catalogue import Source, for_chapter, load, simulate
from analysis_lib.datasets.store import (
    ChecksumError,
    DataUnavailable,
    fetch,
    find_local,
    manifest,
    path,
)
