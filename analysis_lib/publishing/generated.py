"""The parts of prose pages that come from results and the manifest."""

import html

import pandas as pd

from analysis_lib import datasets
from analysis_lib.project import MANIFEST
from analysis_lib.publishing import claims


def _raw(markup: str) -> str:
    return f"```{{raw}} html\n{markup}\n```\n"


def scorecard(by_page: dict[str, list[dict[str, str]]]) -> str:
    """The front page's tally, then a table for each page that scored claims."""
    verdicts = [row["verdict"] for rows in by_page.values() for row in rows]
    simulated = sum(row["data"] == "simulated" for rows in by_page.values() for row in rows)
    parts = [
        f"Of {len(verdicts)} claims, **{verdicts.count('reproduced')} are reproduced**, "
        f"**{verdicts.count('differs')} differ** and "
        f"**{verdicts.count('not checked')} are not checked**.\n"
    ]
    if simulated:
        parts.append(
            f":::{{admonition}} Simulated data\n:class: warning\n{simulated} of the values below "
            "come from simulations, because this build lacked their data. They show that the code "
            "runs, and say nothing of the papers. See [](data.md).\n:::\n"
        )
    for page, rows in by_page.items():
        if rows:
            parts += [
                f":::{{rubric}} {{doc}}`{page}`\n:::\n",
                _raw(claims.to_html(pd.DataFrame(rows))),
            ]
    return "\n".join(parts)


def data_sets() -> str:
    """A table of the data sets: content, credit, licence, and whether this build had them."""
    rows = []
    for entry in pd.read_csv(MANIFEST / "datasets.csv").to_dict("records"):
        files = datasets.manifest(entry["dataset"])
        here = sum(datasets.find_local(entry["dataset"], f) is not None for f in files["file"])
        credit, licence = ("; ".join(files[column].unique()) for column in ("credit", "licence"))
        title, units, credit, licence = map(
            html.escape, (entry["title"], entry["units"], credit, licence)
        )
        rows.append(
            f"<tr><td><code>{entry['dataset']}</code></td>"
            f"<td>{title}.<br><i>Units: {units}</i></td>"
            f"<td>{credit}</td><td>{licence}</td><td>{here} of {len(files)}</td></tr>"
        )
    names = ("Name", "Content", "Credit", "Licence at its source", "Files in this build")
    head = "".join(f"<th>{name}</th>" for name in names)
    return _raw(
        f'<table class="data-sets"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table>"
    )
