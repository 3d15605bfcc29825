from . import model_plots, plots
from .classification import classify_domains
from .emish import match_grey, segment_emish
from .features import FEATURES, measure_domains
from .label_files import read_labels, write_labels
from .model_files import read_model, write_model
from .model_result import Classification
from .model_table import NoClasses
from .pipeline import Measurements, measure_stacks
from .reading import read_volume
from .sim import find_nucleus, segment_sim
from .simulation import simulate_emish, simulate_sim
from .stacks import Stack, find_stacks
from .volume import Domains, Volume

__all__ = [
    "FEATURES",
    "Classification",
    "Domains",
    "Measurements",
    "NoClasses",
    "Stack",
    "Volume",
    "classify_domains",
    "find_nucleus",
    "find_stacks",
    "match_grey",
    "measure_domains",
    "measure_stacks",
    "model_plots",
    "plots",
    "read_labels",
    "read_model",
    "read_volume",
    "segment_emish",
    "segment_sim",
    "simulate_emish",
    "simulate_sim",
    "write_labels",
    "write_model",
]
