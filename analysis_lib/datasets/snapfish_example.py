"""The example input of the SnapFISH loop caller: 41 loci at 5 kb around Sox2."""

import numpy as np

from analysis_lib import tracing
from analysis_lib.datasets.sox2 import simulate_allele
from analysis_lib.datasets.store import path


def load() -> dict[str, tracing.Traces]:
    """The one region, ``chr3``. Locus 26 is never detected."""
    return tracing.read_traces(
        path("snapfish-example", "129_3d_coor.txt"), loci=path("snapfish-example", "input_ann.txt")
    )


def simulate() -> dict[str, tracing.Traces]:
    """A region of the same shape, with one loop and one locus that is never detected."""
    traces = simulate_allele(1_416, 34_600_000, rng=2)
    return {"chr3": traces.hide(np.broadcast_to(traces.loci["pos"] == 26, traces.observed.shape))}
