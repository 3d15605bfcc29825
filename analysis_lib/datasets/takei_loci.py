"""The loci of the two DNA seqFISH+ probe sets (Takei et al. 2021): about 1 Mb apart, and 25 kb."""

import numpy as np
import pandas as pd

from analysis_lib.datasets.store import path

FILES = {"1mb": "TableS0_Mbcoords.csv", "25kb": "TableS0_25kbcoords.csv"}
CHROMOSOMES = (*(f"chr{number}" for number in range(1, 20)), "chrX")


def _file(probes: str) -> str:
    if probes not in FILES:
        raise ValueError(f"There is no probe set {probes!r}. Choose from: {', '.join(FILES)}.")
    return FILES[probes]


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    numbered = table.assign(pos=table.groupby("chrom").cumcount() + 1)
    return numbered[["chrom", "start", "end", "pos", "name"]]


def load(*, probes: str = "1mb") -> pd.DataFrame:
    """The ``"1mb"`` or ``"25kb"`` loci in mm10: chrom, start, end, pos and the probe's name.

    ``pos`` counts from 1 along each chromosome.
    """
    return _numbered(pd.read_csv(path("takei-loci", _file(probes))).rename(columns=str.lower))


def simulate(*, probes: str = "1mb") -> pd.DataFrame:
    """A table of about the same size at made-up positions, unevenly spaced at 1 Mb."""
    fine = _file(probes) == FILES["25kb"]
    random, tables = np.random.default_rng(0), []
    for chrom, count in zip(CHROMOSOMES, np.linspace(180, 66, 20).astype(int), strict=True):
        steps = np.ones(60, int) if fine else random.integers(2, 80, count)
        start = 3_000_000 + 25_000 * np.cumsum(steps)
        names = [f"{chrom}-simulated-{number + 1}" for number in range(len(start))]
        tables.append(
            pd.DataFrame({"chrom": chrom, "start": start, "end": start + 25_000, "name": names})
        )
    return _numbered(pd.concat(tables, ignore_index=True))
