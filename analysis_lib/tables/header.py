"""Finding the separator, the column names and the first row of data among a table's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from analysis_lib.tables.cells import MISSING, is_number

#: Says whether a cell is a column name that the caller is looking for.
Known = Callable[[str], bool]

_UNIT = re.compile(
    r"[(\[].*[)\]]|[nuµμm]?m[23²³]?|microns?|px|pixels?|voxels?|[km]?bp?|a\.?u\.?|units?|[%#-]",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """``names`` is empty if no row holds them. ``first_data`` counts rows from zero."""

    names: list[str]
    units: list[str]
    first_data: int
    width: int


def is_comment(text: str) -> bool:
    """Whether a line, or its first cell, starts a comment or a code fence."""
    return text.lstrip('" ').startswith(("#", "```"))


def split(line: str, separator: str) -> list[str]:
    """The fields of one line."""
    return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


def trimmed(row: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def find_separator(lines: list[str]) -> str:
    """The separator that cuts the lines into the most numbers, or else cuts the most lines."""
    lines = [line for line in lines if not is_comment(line)][-30:]

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for line in lines if len(row := split(line, separator)) > 1]
        if 2 * len(rows) < sum(bool(line.strip()) for line in lines):
            return 0, 0
        return sum(is_number(cell) for row in rows for cell in row), len(rows) * (separator != " ")

    merits = {separator: merit(separator) for separator in "\t;,| "}
    # Thousands commas cut a line into more numbers than its tabs do.
    if merits["\t"][0] and not any(re.search(r"[,;|]\s*\t", line) for line in lines):
        return "\t"
    best = max(merits, key=merits.__getitem__)
    return best if any(merits[best]) else ","


def _words(row: list[str]) -> set[str]:
    return {c for cell in row if (c := cell.strip()).lower() not in MISSING and not is_number(c)}


def _holds_units(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return not any(map(is_number, cells)) and 2 * sum(
        _UNIT.fullmatch(cell) is not None for cell in cells
    ) > len(cells)


def find_header(rows: list[list[str]], known: Known | None) -> Header:
    """Find the row of names below any titles and comments, and a row of units below it."""
    rows = [trimmed(row) for row in rows]
    body = [i for i, row in enumerate(rows) if row and not is_comment(row[0])]
    if not body:
        return Header([], [], len(rows), 0)
    widths = Counter(len(rows[i]) for i in body[len(body) // 2 :])
    usual = max(widths, key=lambda width: (widths[width], width))
    full = [i for i in body if 2 * sum(map(bool, rows[i])) > usual] or body

    def merit(i: int) -> tuple[int, int]:
        hits = sum(map(known, _words(rows[i]))) if known else 0
        # Commas in a title make cells too, but seldom as many as the data have.
        return hits if hits > 1 else 0, len(_words(rows[i])) - 2 * max(
            len(rows[i]) - max(widths), 0
        )

    # A name may start with #, and BED files and NumPy put a # before the names.
    above = [i for i in range(full[0]) if rows[i]][-1:]
    hashed = [i for i in above if is_comment(rows[i][0]) and not re.search("[=:]", rows[i][0])]
    hashed = [
        i for i in hashed if usual > 1 and len(rows[i]) in (usual, usual + (rows[i][0] == "#"))
    ]
    numeric = [i for i in full if any(map(is_number, rows[i]))]
    last = next((i for i in numeric if len(rows[i]) >= usual), full[-1])
    top = max([i for i in full if i <= last] + hashed, key=merit)
    names = [cell.strip() for cell in rows[top]]
    if top in numeric and not merit(top)[0] and 2 * len(_words(names)) <= len(names) + 1:
        return Header([], [], numeric[0], max(len(rows[i]) for i in body if i >= numeric[0]))
    if top in hashed:
        names = [names[0].lstrip("# ") or "#", *names[1:]][-usual:]
    below = [i for i in range(top + 1, len(rows)) if rows[i]]
    below = [i for i in below if i in body or len(rows[i]) == len(names)]
    units = rows[below.pop(0)] if len(below) > 1 and _holds_units(rows[below[0]]) else []
    width = max((len(rows[i]) for i in below), default=0)
    return Header(names, units, below[0] if below else len(rows), max(width, len(names)))
