"""The container for one region's chromatin traces."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def _read_only(values: ArrayLike, dtype: type) -> np.ndarray:
    array = np.asarray(values)
    if array.flags.writeable or array.dtype != dtype or not array.flags.c_contiguous:
        array = np.array(array, dtype=dtype, order="C")
        array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Traces:
    """The traces of one region: a 3D position for each trace and locus.

    Attributes
    ----------
    xyz_nm
        ``(traces, loci, 3)`` positions, NaN where missing.
    observed
        ``(traces, loci)``, true where the microscope saw the spot. Imputation never changes it.
    loci
        A row per locus, in order along the chromosome: ``chrom``, ``start``, ``end`` and the locus
        number ``pos``. ``start`` and ``end`` are NA when the table gave no genomic positions.
    meta
        A row per trace: the text ID ``trace``, and ``cell``, ``label`` and others where known.
    name
        The region's name.
    report
        Counts, by reason, of what reading left out or imputation left missing.
    history
        The steps that made these traces, each a JSON-ready mapping with a ``step`` key.
    inputs
        The files that they were read from, which writers refuse to replace.
    """

    xyz_nm: np.ndarray
    observed: np.ndarray
    loci: pd.DataFrame
    meta: pd.DataFrame
    name: str = "region"
    report: Mapping[str, int] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()
    inputs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        xyz, observed = _read_only(self.xyz_nm, np.float64), _read_only(self.observed, np.bool_)
        shape = (len(self.meta), len(self.loci))
        if xyz.shape != (*shape, 3) or observed.shape != shape:
            raise ValueError(
                f"{shape[0]} traces of {shape[1]} loci need xyz_nm of shape {(*shape, 3)} and "
                f"observed of shape {shape}, not {xyz.shape} and {observed.shape}."
            )
        finite = np.isfinite(xyz)
        present = finite[..., 0]
        if np.isinf(xyz).any() or any((finite[..., axis] != present).any() for axis in (1, 2)):
            raise ValueError("Each spot needs three finite coordinates, or NaN for all three.")
        if (observed & ~present).any():
            raise ValueError("An observed spot cannot have NaN coordinates.")
        object.__setattr__(self, "xyz_nm", xyz)
        object.__setattr__(self, "observed", observed)
        object.__setattr__(self, "loci", self.loci.reset_index(drop=True))
        object.__setattr__(self, "meta", self.meta.reset_index(drop=True))

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilding keeps the arrays read-only on a remote engine.
        return type(self), tuple(vars(self).values())

    @classmethod
    def from_arrays(
        cls,
        xyz_nm: ArrayLike,
        start_bp: ArrayLike,
        *,
        end_bp: ArrayLike | None = None,
        chrom: str = "region",
        meta: pd.DataFrame | None = None,
    ) -> "Traces":
        """Wrap measured ``(traces, loci, 3)`` positions, NaN where missing.

        ``start_bp`` gives the loci's starts, in order. Without ``end_bp``, each locus is as long
        as the median step between them.
        """
        xyz, start = np.array(xyz_nm, dtype=float), np.asarray(start_bp, dtype=float)
        if xyz.ndim != 3 or xyz.shape[2] != 3 or start.shape != xyz.shape[1:2]:
            raise ValueError(
                "xyz_nm must have shape (traces, loci, 3) and start_bp one value per locus, "
                f"not {xyz.shape} and {start.shape}."
            )
        if not np.isfinite(start).all() or (np.diff(start) < 0).any():
            raise ValueError("start_bp must be finite and must not decrease: sort the loci first.")
        if end_bp is None:
            end_bp = start + (np.median(np.diff(start)) if len(start) > 1 else 0)
        observed = ~np.isnan(xyz).any(axis=2)
        xyz[~observed] = np.nan
        loci = pd.DataFrame(
            {
                "chrom": chrom,
                "start": start.astype(np.int64),
                "end": np.asarray(end_bp).astype(np.int64),
                "pos": np.arange(1, len(start) + 1),
            }
        )
        meta = pd.DataFrame(index=range(len(xyz))) if meta is None else meta
        if "trace" not in meta:
            meta = meta.assign(trace=np.arange(len(meta)).astype(str))
        return cls(xyz, observed, loci, meta, name=chrom)

    @property
    def n_traces(self) -> int:
        """The number of traces."""
        return len(self.meta)

    @property
    def n_loci(self) -> int:
        """The number of loci."""
        return len(self.loci)

    @property
    def missing(self) -> np.ndarray:
        """``(traces, loci)``, true where there is no position."""
        return np.isnan(self.xyz_nm[..., 0])

    @property
    def imputed(self) -> np.ndarray:
        """``(traces, loci)``, true where the position is a guess."""
        return ~self.observed & ~self.missing

    @property
    def start_bp(self) -> np.ndarray:
        """The loci's genomic starts. Raises if the table gave none."""
        if self.loci["start"].isna().any():
            raise ValueError(
                f"Region {self.name} has no genomic positions. Read it again with "
                "loci= (--loci in a command): a table of chrom, start, end and pos."
            )
        return self.loci["start"].to_numpy(np.int64)

    def select(self, traces: Any = slice(None), *, loci: Any = slice(None)) -> "Traces":
        """Keep some traces and loci, each given as a slice, indices or a boolean mask."""
        rows, columns = np.arange(self.n_traces)[traces], np.arange(self.n_loci)[loci]
        return replace(
            self,
            xyz_nm=self.xyz_nm[np.ix_(rows, columns)],
            observed=self.observed[np.ix_(rows, columns)],
            loci=self.loci.iloc[columns],
            meta=self.meta.iloc[rows],
            report={},
        )

    def hide(self, spots: np.ndarray) -> "Traces":
        """Make the spots of a ``(traces, loci)`` mask missing, as if never seen."""
        xyz = np.where(spots[..., None], np.nan, self.xyz_nm)
        return replace(self, xyz_nm=xyz, observed=self.observed & ~spots)

    def measured(self) -> "Traces":
        """Drop every imputed position."""
        return self.hide(~self.observed) if self.imputed.any() else self

    def filled(self, xyz_nm: np.ndarray, **parameters: Any) -> "Traces":
        """Take guesses for the unobserved spots from ``xyz_nm``, recording how they were made."""
        return replace(
            self,
            xyz_nm=np.where(self.observed[..., None], self.xyz_nm, xyz_nm),
            history=(*self.history, {"step": "impute", **parameters}),
        )

    def _summary(self) -> list[str]:
        spots = max(self.observed.size, 1)
        return [
            f"Traces of {self.name}: {self.n_traces:,} traces x {self.n_loci:,} loci",
            f"{self.observed.sum() / spots:.1%} of spots measured, "
            f"{self.imputed.sum() / spots:.1%} imputed, {self.missing.sum() / spots:.1%} missing",
            *(f"{reason}: {count:,}" for reason, count in self.report.items()),
        ]

    def __repr__(self) -> str:
        return "\n  ".join(self._summary())

    def _repr_html_(self) -> str:
        title, *lines = map(html.escape, self._summary())
        return f"<p><b>{title}</b><br>{'<br>'.join(lines)}</p>"
