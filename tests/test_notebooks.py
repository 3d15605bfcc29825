"""The committed chapters' form. The build runs them."""

import jupytext
import pytest

from analysis_lib.project import ROOT

STEMS = sorted({path.stem for path in (ROOT / "notebooks").glob("*.*py*")})


def cells(path):
    return [
        (cell.cell_type, cell.source, cell.metadata.get("tags", []))
        for cell in jupytext.read(path).cells
    ]


@pytest.mark.parametrize("stem", STEMS)
def test_the_pair_agrees_and_has_no_outputs(stem):
    script, notebook = (ROOT / "notebooks" / f"{stem}{end}" for end in (".py", ".ipynb"))
    assert cells(script) == cells(notebook), f"run: jupytext --sync notebooks/{stem}.py"
    assert not any(cell.get("outputs") for cell in jupytext.read(notebook).cells)


@pytest.mark.parametrize("stem", STEMS)
def test_the_chapter_is_in_the_book_with_one_input_cell_and_its_limits(stem):
    found = cells(ROOT / "notebooks" / f"{stem}.py")
    assert f"notebooks/{stem}\n" in (ROOT / "book/_toc.yml").read_text()
    assert found[0][0] == "markdown" and found[0][1].startswith("# ")
    assert sum("parameters" in tags for *_, tags in found) == 1
    text = "\n".join(source for _, source, _ in found)
    assert "page.takeaways(" in text and "## Where it breaks" in text
