"""Reading trace tables."""

from typing import Any

import numpy as np
import pandas as pd

from analysis_lib.tracing.traces import Traces


def read_traces(
    path: Any, loci: Any = None, unit: Any = None, columns: Any = None
) -> dict[str, Traces]:
    """Read a SnapFISH or Bintu table, in nm, as one :class:`Traces` per region."""
    bintu = str(path).endswith(".csv")
    spots = pd.read_csv(path, skiprows=1) if bintu else pd.read_csv(path, sep="\t")
    names = {"Chromosome index": "trace", "Segment index": "pos", "Cell cycle": "label"}
    spots = spots.rename(columns={**names, "cell_id": "trace"}).rename(columns=str.lower)
    table = loci if isinstance(loci, pd.DataFrame) else pd.read_csv(loci, sep="\t")
    table = table.rename(columns={"chr": "chrom"})[["chrom", "start", "end", "pos"]]
    name = "chr" + str(table["chrom"].iloc[0]).removeprefix("chr")
    groups = spots.groupby([key for key in ("label", "trace") if key in spots])
    meta = groups.size().index.to_frame(index=False).astype(str)
    meta["trace"] = meta.agg("_".join, axis=1)
    xyz = np.full((len(meta), len(table), 3), np.nan)
    xyz[groups.ngroup(), pd.Index(table["pos"]).get_indexer(spots["pos"])] = spots[["x", "y", "z"]]
    return {name: Traces(xyz, ~np.isnan(xyz[..., 0]), table.assign(chrom=name), meta, name)}
