"""Which locus each spot belongs to, from the spot table itself or from a table of loci."""

import numpy as np
import pandas as pd

from analysis_lib.tables.cells import is_number
from analysis_lib.tables.sheet import Sheet
from analysis_lib.tables.sources import Source, open_sheets
from analysis_lib.tracing.formats.keys import group_rows, natural_order
from analysis_lib.tracing.formats.layouts import NAMES, find_column, has_coordinates, is_known
from analysis_lib.tracing.formats.spots import read_positions

#: What a spot table may say about a spot's locus.
SITE_ROLES = ("region", "chrom", "locus", "start", "end")
UNNAMED = "region"

_LOCI_NAMES = {
    **{role: NAMES[role] for role in ("region", "chrom", "start", "end")},
    "name": ["name", "geneid", "locusname", "probename", "gene"],
    "pos": ["pos", *NAMES["locus"], "regionid", "number", "id"],
}


def chrom_names(text: pd.Series) -> pd.Series:
    """One spelling for each chromosome: 1, 1.0 and Chr1 are chr1. pyHiM's xxxxx is NA."""
    text = text.astype("string")
    number = pd.to_numeric(text, errors="coerce")
    whole = (number % 1 == 0).fillna(False) & (number.abs() < 1e6)
    text = text.mask(whole, number[whole].astype("int64").astype("string"))
    bare = text.str.extract(r"(?i)^(?:chr)?(\d+[LR]?|[XYZW]|MT?|[IVX]{1,5})$")[0]
    placeholder = text.str.fullmatch(r"x{3,}").fillna(False)
    return ("chr" + bare.str.upper()).fillna(text).mask(placeholder)


def _whole(text: pd.Series) -> pd.Series:
    """The locus numbers among some text, NaN for the rest."""
    number = pd.to_numeric(text, errors="coerce").astype(float)
    return number.where((number % 1 == 0) & (number.abs() < 2**53))


def _described(sites: pd.DataFrame) -> pd.DataFrame:
    """Every role as a column, with the numbers and positions that the locus column holds."""
    sites = sites.reindex(columns=SITE_ROLES).reset_index(drop=True)
    sites = sites.astype({"region": "string", "chrom": "string", "locus": "string"})
    spelled = sites["locus"].str.replace(",", "").str.extract(r"^([^:\s]+):(\d+)[-–](\d+)$")
    sites["start"] = sites["start"].fillna(spelled[1].astype(float))
    sites["end"] = sites["end"].fillna(spelled[2].astype(float))
    sites["chrom"] = chrom_names(spelled[0].fillna(sites["chrom"]))
    sites["name"] = sites.pop("locus").mask(spelled[0].notna())
    sites["pos"] = _whole(sites["name"])
    return sites


def _finished(loci: pd.DataFrame) -> pd.DataFrame:
    """Sort loci by region and along the genome, and complete their ends and numbers."""
    keys = {}
    for column in ("region", "chrom", "name"):
        names = pd.Index(loci[column].dropna().unique())
        keys[column] = names[natural_order(names)].get_indexer(loci[column])
    order = [keys["region"], keys["chrom"], loci["start"], loci["end"], loci["pos"], keys["name"]]
    loci = loci.iloc[np.lexsort(order[::-1])].copy()
    regions = loci.groupby("region", sort=False)
    step = regions["start"].diff().groupby(loci["region"]).transform("median").fillna(0)
    loci["end"] = loci["end"].fillna(loci["start"] + step.round())
    unusable = loci["pos"].isna() | loci.duplicated(["region", "pos"])
    renumber = unusable.groupby(loci["region"]).transform("any")
    loci["pos"] = loci["pos"].mask(renumber, regions.cumcount() + 1)
    return loci


def _own_loci(sites: pd.DataFrame, where: str) -> pd.DataFrame:
    """The sites that are loci, with placeholders taken out and gaps filled from other rows."""
    sites["name"] = sites["name"].mask(sites["pos"].notna())
    key = ["region", "chrom", "name", "pos"]
    keyed = sites["name"].notna() | sites["pos"].notna()
    intervals = sites.loc[keyed, ["chrom", "start", "end"]].dropna(subset="start").drop_duplicates()
    placeholder = (sites["start"] == 0) & (sites["end"] == 999_999_999)
    if len(intervals) == 1 and len(sites.loc[keyed, key].drop_duplicates()) > 1:
        placeholder |= True
    elif sites["start"][sites["start"] > 0].min() >= 1e6:
        placeholder |= (sites["start"] == 0) & (sites["end"] == 0)
    sites.loc[placeholder, ["start", "end"]] = np.nan
    # In some tables the locus's "number" is its genomic position.
    numbers = np.unique(sites["pos"].dropna())
    if sites["start"].isna().all() and len(numbers) > 1 and np.diff(numbers).min() >= 500:
        sites["start"], sites["pos"] = sites["pos"], np.nan
    if sites["start"].notna().any():
        known = sites[keyed].groupby(key, dropna=False)[["start", "end"]]
        agreed = known.transform("first").where(known.transform("nunique") == 1)
        sites = sites.fillna(agreed)
        is_locus = sites["start"].notna()
    else:
        is_locus = keyed
    for column in ("region", "chrom"):
        if sites.loc[is_locus, column].notna().any():
            is_locus = is_locus & sites[column].notna()
    sites = sites[is_locus].copy()
    if (backwards := sites["end"] < sites["start"]).any():
        start, end = sites.loc[backwards, ["start", "end"]].iloc[0]
        raise ValueError(
            f"{where}: a locus starts at {start:.0f} and ends before that, at {end:.0f}. Check "
            "that the column names fit the data, or say which is which with columns=."
        )
    sites["region"] = sites["region"].fillna(sites["chrom"]).fillna(UNNAMED)
    sites["chrom"] = sites["chrom"].fillna(sites["region"])
    # A spot with a position and no number is at the numbered locus there.
    numbered = sites.groupby(["region", "chrom", "start", "end"], dropna=False)[["name", "pos"]]
    return sites.fillna(
        numbered.transform("min").where(sites[["name", "pos"]].isna().all(axis=1), axis=0)
    )


def _loci_sheet(source: Source) -> Sheet:
    sheets = list(open_sheets(source, is_known).values())
    if len(sheets) > 1:
        fitting = [
            s for s in sheets if find_column(s, NAMES["start"]) and not has_coordinates(s, None)
        ]
        if len(fitting) != 1:
            raise ValueError(f"{sheets[0].path}: save the sheet of loci as a file of its own.")
        sheets = fitting
    sheet = sheets[0]
    if sheet.path is None:
        sheet.name = "The DataFrame of loci"
    if not sheet.named and sheet.sample and all(map(is_number, sheet.sample[0][1:3])):
        sheet.rename(["chrom", "start", "end", "name"])  # BED
    return sheet


def read_loci(source: Source) -> pd.DataFrame:
    """A table of loci, with every column that matching needs. ``attrs["name"]`` names it."""
    sheet = _loci_sheet(source)
    roles: dict[str, str] = {}
    for role, keys in _LOCI_NAMES.items():
        if column := find_column(sheet, keys, list(roles.values())):
            roles[role] = column
    if "start" not in roles:
        raise ValueError(
            f"{sheet.name} needs the columns chrom, start, end and pos (the locus number). "
            f"Its columns are: {', '.join(sheet.names)}."
        )
    sheet.load(list(roles.values()))
    loci = pd.DataFrame(
        {
            role: read_positions(sheet, name) if role in ("start", "end") else sheet.text(name)
            for role, name in roles.items()
        }
    ).dropna(how="all")
    if loci.empty:
        raise ValueError(f"{sheet.name} lists no loci. Export it again.")
    for role in ("chrom", "start", "end", "pos", "region"):
        if role in roles and loci[role].isna().any():
            raise sheet.fault(loci[role].isna().idxmax(), roles[role], "no value. Fill it in.")
    loci = loci.reindex(columns=list(_LOCI_NAMES))
    loci = loci.astype(dict.fromkeys(("region", "chrom", "name", "pos"), "string"))
    if (backwards := loci["end"] < loci["start"]).any():
        raise sheet.fault(backwards.idxmax(), roles["end"], "it is before the start. Correct it.")
    loci["name"] = loci["name"].fillna(loci["pos"])
    loci["pos"] = _whole(loci["pos" if "pos" in roles else "name"])
    loci["chrom"] = chrom_names(loci["chrom"])
    loci = loci.drop_duplicates().reset_index(drop=True)
    loci.attrs["name"] = sheet.name
    return loci


def _join_key(sites: pd.DataFrame, loci: pd.DataFrame, where: str) -> list[str]:
    """The columns on which spots find their row in a table of loci."""
    table = loci.attrs["name"]
    shared = [c for c in ("region", "chrom") if sites[c].notna().any() and loci[c].notna().any()]
    named = sites["name"].isin(loci["name"].dropna()).any()
    if sites["pos"].notna().any() and loci["pos"].notna().any():
        key = [*shared, "pos"]
    elif named:
        # Names that are unique say more than a chromosome's number: seqFISH+ calls chrX 20.
        key = ["name"] if loci["name"].dropna().is_unique else [*shared, "name"]
    elif sites["start"].notna().any():
        key = [
            *shared,
            "start",
            *["end"] * bool(sites["end"].notna().any() and loci["end"].notna().any()),
        ]
    else:
        raise ValueError(
            f"{where} calls its loci {', '.join(sites['name'].dropna().head(3))} and so on, and "
            f"{table} has none of these. Give it a column pos of locus numbers, or name of names."
        )
    repeated = loci.dropna(subset=key).duplicated(key)
    if repeated.any():
        example = str(loci.loc[repeated.idxmax(), key[-1]]).removesuffix(".0")
        raise ValueError(
            f"{table} has {key[-1]} {example} more than once, and {where} does not say which "
            "is meant. Give only the loci of this region, or a chrom or region column in both."
        )
    return key


def _listed_loci(
    sites: pd.DataFrame, loci: pd.DataFrame, where: str
) -> tuple[pd.Series, pd.DataFrame]:
    """Each site's row in a table of loci, and that table with its regions named."""
    loci = loci.copy()
    # One table's region may be the other's chromosome.
    for one, other in ((sites, loci), (loci, sites)):
        as_chrom = chrom_names(one["region"])
        if one["chrom"].isna().all() and as_chrom.isin(other["chrom"].dropna()).any():
            one["chrom"] = as_chrom
    key = _join_key(sites, loci, where)
    rows = loci[key].dropna().reset_index(names="row")
    found = sites[key].merge(rows, how="left", on=key)["row"].dropna().astype(int)
    if found.empty:
        examples = [
            ", ".join(map(str, t[key].dropna().head(1).to_numpy().ravel())) for t in (sites, loci)
        ]
        raise ValueError(
            f"No spot of {where} is at a locus of {loci.attrs['name']}: their {' and '.join(key)} "
            f"are like ({examples[0]}) and ({examples[1]}). Give the loci of these spots."
        )
    if key[-1] == "pos":
        seen, listed = sites["pos"].agg(["min", "max"]), loci["pos"].agg(["min", "max"])
        if {seen["min"], listed["min"]} == {0, 1} and (seen - listed).nunique() == 1:
            raise ValueError(
                f"{where} numbers its loci from {seen['min']:.0f}, and {loci.attrs['name']} from "
                f"{listed['min']:.0f}. Renumber the column pos to match the spots."
            )
    matched = sites.loc[found.index]
    if loci["chrom"].isna().all():
        loci["chrom"] = matched["chrom"].groupby(found).min().reindex(loci.index)
        loci["chrom"] = loci["chrom"].fillna(
            loci.groupby("region", dropna=False)["chrom"].transform("min")
        )
    if loci["region"].isna().all() and matched["region"].notna().any():
        # Regions that only the spots name, such as alleles, each get their chromosome's loci.
        found = found[matched["region"].notna()]
        used = (
            pd.DataFrame({"region": matched["region"], "row": found}).dropna().astype({"row": int})
        )
        pairs = used.assign(chrom=loci["chrom"].to_numpy()[used["row"]])[["region", "chrom"]]
        loci = loci.drop(columns="region").reset_index(names="row")
        loci = loci.merge(pairs.drop_duplicates().astype("string"), on="chrom")
        moved = used.merge(loci[["region", "row"]].reset_index(), on=["region", "row"], how="left")
        found = pd.Series(moved["index"].to_numpy(), used.index)
    loci["region"] = loci["region"].fillna(loci["chrom"]).fillna(UNNAMED)
    loci["chrom"] = loci["chrom"].fillna(loci["region"])
    return found, loci


def locate(
    spots: pd.DataFrame, listed: pd.DataFrame | None, where: str
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each spot's row in the table of loci, -1 for none; and that table, sorted by region."""
    roles = [role for role in SITE_ROLES if role in spots]
    site, rows = group_rows(spots, roles)
    sites = _described(spots.iloc[rows][roles])
    if listed is None:
        own = _own_loci(sites, where)
        groups, first = group_rows(own, own)
        found, loci = pd.Series(groups, own.index), own.iloc[first].reset_index(drop=True)
    else:
        found, loci = _listed_loci(sites, listed, where)
    loci = _finished(loci)
    index = np.full(len(sites), -1, np.int32)
    index[found.index] = loci.index.get_indexer(found)
    loci = loci.astype({"pos": "int64"}).reset_index(drop=True)
    return index[site], loci[["region", "chrom", "start", "end", "pos", "name"]]
