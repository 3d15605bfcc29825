"""Writing results safely: whole or not at all, never over an input, with their provenance."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from analysis_lib import __version__

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` only if the block succeeds."""
    target = Path(path).expanduser()
    if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
        raise ValueError(f"{target} is an input of this result. Choose another output path.")
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its ending, from which writers infer format and compression.
    partial = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def provenance(**parameters: Any) -> dict[str, Any]:
    """The record that every written file carries."""
    return {"software": "chromatin-book", "version": __version__, **parameters}
