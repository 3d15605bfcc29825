"""Raw 3D-EMISH stacks, with their authors' table of volumes and domain counts."""

import re
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from analysis_lib.datasets import store
from analysis_lib.imaging.pipeline import measure_stacks
from analysis_lib.imaging.simulation import simulate_emish
from analysis_lib.imaging.stacks import Stack

#: The files' own metadata holds a placeholder, so the sizes are those of the authors' table.
VOXEL_NM = {"batch1": (50.0, 7.0, 7.0), "batch2": (30.0, 5.0, 5.0)}
_TABLE = "Supplementary_Table.xlsx"

#: The structures on which the defaults of ``segment_emish`` were chosen: every second one of the
#: 40 default stacks, in order of batch and number.
_TUNING = "5 50 62 69 106 111 113 120 125 139 142 159 166 168 181 185 194 201 217 225"


@dataclass(frozen=True, eq=False, repr=False)
class EmishData:
    """Stacks, and what is known of their structures without our segmentation.

    ``structures`` is indexed by stack name, and has ``batch``, ``domains``, ``volume_nm3`` and
    ``tuning`` (whether our defaults were chosen on that stack). It lists all 229 real structures,
    whether or not their stacks are here, or the truth of a simulation.
    """

    stacks: list[Stack]
    structures: pd.DataFrame

    def features(self, *, executor: Executor | None = None, **options: Any) -> pd.DataFrame:
        """The feature table of every stack, with ``stack`` and ``batch`` columns.

        The options are those of ``imaging.measure_stacks``, such as ``grey="raw"``.
        """
        return measure_stacks(self.stacks, executor=executor, **options).table

    def __repr__(self) -> str:
        return f"{len(self.stacks)} 3D-EMISH stacks, and a table of {len(self.structures)}"


def _structures(files: pd.Series) -> pd.DataFrame:
    sheets = pd.read_excel(store.path("emish", _TABLE), sheet_name=None, header=1, index_col=0)
    table = pd.concat(sheets.values())
    numbers = [int(re.split(r"\D", PurePosixPath(file).name)[0]) for file in files]
    rows = table.loc[numbers]
    structures = pd.DataFrame(
        {
            "batch": [PurePosixPath(file).parent.name for file in files],
            "structure": numbers,
            "domains": rows.filter(like="sub-domain").to_numpy(int).ravel(),
            "volume_nm3": rows.filter(like="Volume").to_numpy(float).ravel() * 1e9,
            "tuning": [str(number) in _TUNING.split() for number in numbers],
        },
        index=pd.Index(files, name="stack"),
    )
    return structures.sort_values(["batch", "structure"])


def load() -> EmishData:
    """The 40 default stacks, or all 229 once they have been fetched."""
    entries = store.manifest("emish").query("file != @_TABLE")
    structures = _structures(entries["file"])
    if not all(store.find_local("emish", file) for file in entries["file"]):
        entries = entries[entries["default"]]
    batches = structures["batch"][structures.index.isin(entries["file"])]
    stacks = [
        Stack(file, batch, store.path("emish", file), VOXEL_NM[batch])
        for file, batch in batches.items()
    ]
    return EmishData(stacks, structures)


def simulate(*, stacks: int = 24, rng: Any = 0) -> EmishData:
    """Simulated stacks of two batches, which differ in voxel size, grey scale and noise."""
    rng = np.random.default_rng(rng)
    greys: dict[str, dict[str, Any]] = {
        "batch1": {},
        "batch2": {"background": 33_000, "contrast": 20_000, "noise": 9_000},
    }
    made, rows = [], []
    for number in range(1, stacks + 1):
        batch = "batch1" if number <= 2 * stacks / 3 else "batch2"
        volume, truth = simulate_emish(
            domains=int(rng.integers(1, 5)), voxel_nm=VOXEL_NM[batch], rng=rng, **greys[batch]
        )
        made.append(Stack(f"{batch}/simulated_{number}", batch, (volume,)))
        volume_nm3 = np.count_nonzero(truth.labels) * np.prod(truth.voxel_nm)
        rows.append((made[-1].name, batch, number, truth.count, volume_nm3, False))
    columns = ["stack", "batch", "structure", "domains", "volume_nm3", "tuning"]
    return EmishData(made, pd.DataFrame(rows, columns=columns).set_index("stack"))
