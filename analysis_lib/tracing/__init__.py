"""Chromatin traces: reading, imputing, loop calling, evaluation and simulation."""

from analysis_lib.tracing.distances import (
    distance_map,
    map_correlation,
    mean_imputed_distances,
    pair_distances,
    pair_moments,
    to_map,
)
from analysis_lib.tracing.traces import Traces
from analysis_lib.tracing.simulation import simulate_traces
