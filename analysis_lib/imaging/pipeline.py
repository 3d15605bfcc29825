"""Many stacks, from files to one feature table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import pandas as pd

from analysis_lib import parallel
from analysis_lib.imaging.emish import match_grey, segment_emish
from analysis_lib.imaging.features import measure_domains
from analysis_lib.imaging.stacks import Stack


@dataclass(frozen=True, eq=False)
class Measurements:
    """The features of many stacks."""

    table: pd.DataFrame


def _measure(stack: Stack, grey: str, options: dict[str, Any]) -> pd.DataFrame:
    (volume,) = stack.read()
    domains = segment_emish(volume, **options)
    if grey == "matched":
        volume = match_grey(volume, domains)
    table = measure_domains(volume, domains, executor=parallel.SERIAL)
    table.insert(0, "batch", stack.batch)
    table.insert(0, "stack", stack.name)
    return table


def measure_stacks(
    stacks: Sequence[Stack],
    *,
    grey: str = "matched",
    executor: Executor | None = None,
    **options: Any,
) -> Measurements:
    """Segment and measure 3D-EMISH stacks, with ``grey`` levels "matched" or "raw"."""
    tasks = [(stack, grey, options) for stack in stacks]
    tables = parallel.run_tasks(_measure, tasks, executor=executor, label="Stacks")
    return Measurements(pd.concat(tables, ignore_index=True))
