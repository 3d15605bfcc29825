"""Data sets by name, and the labelled substitutes that a chapter may ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from analysis_lib.datasets.store import DataUnavailable

Origin = Literal["real", "substitute", "simulated"]

#: Name -> the module that has its ``load()`` and its ``simulate()``, which return the same type.
_MODULES = {
    "mesc-25kb": "mesc",
    "sox2-5kb": "sox2",
    "snapfish-example": "snapfish_example",
    "bintu-30kb": "bintu",
    "takei-loci": "takei_loci",
    "mesc-loops": "reference_loops",
    "pyhim-example": "pyhim",
    "brain-1mb": "brain",
    "epics-tables": "epics_tables",
    "emish": "emish",
    "confocal-nucleus": "confocal",
}


@dataclass(frozen=True)
class Source:
    """A chapter's data, with where it came from.

    ``origin`` is ``"real"`` for a public data set, ``"substitute"`` for other real data such as
    the reader's own, and ``"simulated"`` for a seeded simulation.
    """

    name: str
    origin: Origin
    data: Any = field(default=None, repr=False)

    @property
    def simulated(self) -> bool:
        """Whether the data are a simulation."""
        return self.origin == "simulated"


def _function(name: str, function: str) -> Callable[..., Any]:
    if name not in _MODULES:
        raise ValueError(
            f"There is no data set named {name!r}. Choose from: {', '.join(_MODULES)}."
        )
    return getattr(import_module(f"analysis_lib.datasets.{_MODULES[name]}"), function)


def load(name: str, **options: Any) -> Any:
    """Load a real data set. Raises :class:`DataUnavailable` if its files cannot be had."""
    return _function(name, "load")(**options)


def simulate(name: str, **options: Any) -> Any:
    """A seeded simulation in the shape of a data set."""
    return _function(name, "simulate")(**options)


def for_chapter(data: Any, read_own: Callable[..., Any] | None = None, /, **options: Any) -> Source:
    """Resolve a chapter's input cell.

    The name of a data set gives that set, or its simulation if the files cannot be had. Anything
    else is the reader's own data, and goes with the options to ``read_own``.
    """
    if read_own is not None and not (isinstance(data, str) and data in _MODULES):
        return Source("your data", "substitute", read_own(data, **options))
    # An input cell leaves the options of a reader's own file as None.
    options = {name: value for name, value in options.items() if value is not None}
    try:
        return Source(data, "real", load(data, **options))
    except DataUnavailable:
        return Source(data, "simulated", simulate(data, **options))
