from . import plots
from .distances import (
    distance_map,
    map_correlation,
    mean_imputed_distances,
    pair_distances,
    pair_moments,
    to_map,
)
from .holdout import hide_spots, holdout
from .imputation import impute, impute_each, impute_regions
from .loops import call_loops, read_bedpe, write_bedpe
from .polymer import PolymerModel, fit_polymer
from .reading import read_traces
from .simulation import simulate_traces
from .traces import Traces
from .writing import write_traces
