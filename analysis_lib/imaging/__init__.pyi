from . import model_plots, plots
from .classification import classify_domains
from .emish import segment_emish
from .features import FEATURES, measure_domains
from .model_files import read_model, write_model
from .reading import read_volume
from .sim import segment_sim
from .volume import Domains, Volume
