"""The init and build commands, on a book of one small chapter."""

import subprocess
import sys

import pandas as pd
import pytest

CHAPTER = """
# %% [markdown]
# # A small chapter
#
# The opening, with $x^2$.

# %%
from pathlib import Path
from analysis_lib import datasets, page

source = datasets.Source("toy", "simulated")
value = float(Path("value.txt").read_text())
page.say("Our name is " + page.literal("<script>*x*"))
page.scorecard("algorithm", normal=(value, source), z_alone=(None, source), resizing=(1, source))
page.takeaways(f"The value is {value}.")
page.banner(source)
"""


def command(*arguments):
    main = [sys.executable, "-c", "from analysis_lib.cli import main; main()"]
    return subprocess.run([*main, *map(str, arguments)], capture_output=True, text=True)


def one_line_error(done):
    assert done.returncode != 0 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my study"
    assert command("init", folder).returncode == 0
    (folder / "book/_toc.yml").write_text(
        "format: jb-book\nroot: index\nchapters:\n- file: notebooks/01_small\n- file: data\n"
    )
    (folder / "book/index.md").write_text("# Front\n\n```{include} generated/scorecard.md\n```\n")
    (folder / "book/data.md").write_text("# Data\n")
    (folder / "notebooks/01_small.py").write_text(CHAPTER)
    (folder / "notebooks/value.txt").write_text("0.11")
    return folder


def test_a_build_is_never_stale_and_a_failed_one_keeps_the_last_book(project):
    html = project / "book/_build/html"
    for value in ("0.11", "0.17"):
        (project / "notebooks/value.txt").write_text(value)
        done = command("build", project)
        assert done.returncode == 0, done.stderr
        assert f"<td>{value}</td>" in (html / "index.html").read_text("utf-8")

    scorecard = pd.read_csv(html / "scorecard.csv")
    assert list(scorecard) == ["chapter", "claim", "published", "ours", "data", "verdict"]
    assert set(scorecard["verdict"]) == {"not checked"}
    chapter = (html / "notebooks/01_small.html").read_text("utf-8")
    landmarks = ["The opening", "Simulated data", "The value is 0.17", "01_small.ipynb", "<pre>"]
    article = chapter[chapter.index("<article") :]
    assert sorted(landmarks, key=article.index) == landmarks
    assert "Our name is &lt;script&gt;*x*" in chapter
    assert 'src="http' not in chapter and "mathjax" in chapter

    (project / "notebooks/value.txt").write_text("not a number")
    assert "01_small failed with ValueError" in one_line_error(command("build", project))
    assert [path.name for path in html.parent.iterdir()] == ["html"]
    assert "<td>0.17</td>" in (html / "index.html").read_text("utf-8")


def test_a_sphinx_warning_fails_the_build(project):
    (project / "book/data.md").write_text("# Data\n\n[A broken link](nowhere.md)\n")
    done = command("build", project)
    assert done.returncode != 0 and "nowhere.md" in done.stderr


def test_require_real_does_not_substitute(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CHROMATIN_BOOK_OFFLINE", "1")
    monkeypatch.delenv("CHROMATIN_BOOK_DATA", raising=False)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert "forbids downloads" in one_line_error(command("build", project, "--require-real"))


def test_mistakes_get_one_line(project, tmp_path):
    assert "exists already" in one_line_error(command("init", project))
    assert (project / "notebooks/01_small.py").read_text() == CHAPTER
    assert "Choose from: small" in one_line_error(command("build", project, "--chapter", "x"))
    assert "chromatin-book init" in one_line_error(command("build", tmp_path))
    assert "no data set named" in one_line_error(command("fetch", "x"))
