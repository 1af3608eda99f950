"""The manual matches the product: examples run, links resolve, and no flag is missing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
# Examples that need only a library. The web page's never ends, and has tests of its own.
RUNNABLE = re.compile(r"^(?:h2hdb-ingest (?!(?:--)?web)|python -m h2hdb |flock ).*", re.M)


def blocks(language):
    for page in PAGES:
        yield from re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def shell(line, folder=None, **variables):
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    done = subprocess.run(
        ["sh", "-c", line],
        cwd=folder,
        env=os.environ | {"PATH": path} | variables,
        input="yes\n",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, (line, done.stderr)
    return done.stdout


@pytest.mark.slow
def test_the_examples_run_on_the_sample_library(tmp_path):
    shell("h2hdb-ingest quickstart", tmp_path)
    [program] = blocks("python")
    assert "1001 Harbour Sketches" in shell('python -c "$PROGRAM"', tmp_path, PROGRAM=program)
    home = tmp_path / "library"
    for line in RUNNABLE.findall("".join(blocks("sh"))):
        shell(line, home, H2HDB_INGEST_CONFIG=str(home / "ingest.json"))
    assert (home / "store-backup").is_dir()
    assert not list((home / "komga").rglob("Mountain Diary*.cbz"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}


@pytest.mark.slow
def test_every_command_and_flag_is_in_the_manual():
    manual = (DOCS / "commands.md").read_text() + (DOCS / "corrections.md").read_text()
    commands = set(re.findall(r"^\| `h2hdb-ingest ([a-z]+)", manual, re.M))
    overview = shell("h2hdb-ingest --help")
    assert set(re.findall(r"^  ([a-z]+)  ", overview, re.M)) == commands
    helps = overview + "".join(shell(f"h2hdb-ingest {name} --help") for name in commands)
    assert {flag for flag in re.findall(r"--[a-z-]+", helps) if flag not in manual} == set()
