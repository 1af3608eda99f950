"""Read-only commands while a pass changes the index."""

import hashlib
import sqlite3
from contextlib import closing

import anyio
import pytest

from h2hdb_ingest.index.database import open_database
from h2hdb_ingest.index.pages import Pages
from support import showcase


@pytest.fixture
def twins(library):
    library.add("Winner [1]", ["a", "b"], title="The longer title")
    library.add("Loser [2]", ["a", "b"], title="A")
    library.sync()
    return library


def report_of(library):
    file = library.home / "report.html"
    assert library.call("report", "--output", file).returncode == 0
    return file.read_text()


@pytest.mark.parametrize("command", ["explain", "report"])
def test_no_pass_can_publish_between_two_of_their_queries(twins, strike, command):
    refusals = []

    def publish():
        with closing(sqlite3.connect(twins.config.index_path, timeout=0)) as writer:
            try:
                writer.executescript("DELETE FROM published")
            except sqlite3.OperationalError as error:
                refusals.append(str(error))

    strike("h2hdb_ingest.index.galleries:Galleries.warnings", "before", publish)
    said = report_of(twins) if command == "report" else twins.call("explain", 2).stdout
    assert ("Winner [1]" in said, refusals) == (True, ["database is locked"])


@pytest.mark.slow
def test_they_see_the_old_library_whole_until_the_index_has_caught_up(twins, strike):
    index, seen = twins.config.index_path, []
    behind = index.read_bytes()
    twins.add("Third [3]")
    twins.sync()
    index.write_bytes(behind)

    def look():
        seen.extend(twins.cli(*command).stdout for command in (["status"], ["explain", 1]))

    strike("h2hdb_ingest.catalog.published.selected_names", "before", look)
    assert twins.sync().publications == 2
    assert ("(1 in the library" in seen[0], "In the library" in seen[1]) == (True, True)


@pytest.mark.slow
def test_a_search_keeps_its_fingerprints_while_a_lost_index_is_rebuilt(twins, strike):
    twins.call("similar")
    twins.config.index_path.unlink()
    searches = []
    search = "h2hdb_ingest.catalog.published.selected_names"
    strike(search, "before", lambda: searches.append(twins.cli("similar")))
    twins.sync()
    assert (searches[0].returncode, "being rebuilt" in searches[0].stderr) == (1, True)
    cache = twins.config.beside_index("fingerprints")
    assert twins.query(cache, "SELECT count(*) FROM fingerprints_v2") == [(1,)]


def test_dropped_pages_are_listed_while_a_large_scan_has_dropped_their_index(library):
    showcase.fill(library).sync()
    with closing(sqlite3.connect(library.config.index_path)) as index:
        index.execute("DROP INDEX files_by_hash")
    report = report_of(library)
    assert ("In 3 galleries" in report, "In 8 galleries" in report) == (True, True)


def test_finding_a_picture_takes_no_more_steps_in_a_larger_library(twins):
    sha256 = hashlib.sha256((twins.downloads / "Winner [1]/1.jpg").read_bytes()).hexdigest()

    async def count_steps():
        steps = []
        async with open_database(twins.config.index_path, read_only=True) as index:
            await index.connection.set_progress_handler(lambda: steps.append(1), 1)
            assert await Pages(index).locate(1, sha256)
        return len(steps)

    among_two = anyio.run(count_steps)
    twins.add_many(30, first=3)
    twins.sync()
    assert anyio.run(count_steps) < 1.1 * among_two


@pytest.mark.slow
def test_a_pass_that_ended_between_its_commit_and_komga_is_called_unfinished(twins, strike):
    def fail():
        raise OSError("cut short")

    twins.add("Third [3]")
    strike("h2hdb_ingest.sync.project", "before", fail)
    with pytest.raises(OSError, match="cut short"):
        twins.run()
    assert "Unfinished" in twins.call("status").stdout
    twins.sync()
    assert "Unfinished" not in twins.call("status").stdout
