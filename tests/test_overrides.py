"""Overrides and `remove`."""

import io
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import on_both_databases, wait_until
from support.checker import sha256
from support.downloaders import info_json, pages, write, zipped
from support.galleries import page
from support.peers import released_python

LATER = "2025-01-01 00:00"
COMMIT = "h2hdb:H2HDB.publish_catalog_build_with_projection"


def override(library, *words):
    done = library.call("override", *words)
    assert done.returncode == 0, done.stderr


def pages_of(library, gid):
    return [data for name, data in library.members(gid).items() if name[0].isdigit()]


def deletion_view(library):
    return library.query(library.config.sqlite_path, "SELECT * FROM todelete_rm_commands")


@pytest.fixture
def chapters(library):
    for gid in (1, 2, 3):
        library.add(f"Chapter [{gid}]", ["cover", gid, f"last {gid}"], tags=f"artist:{gid}")
    library.sync()
    return library


@pytest.mark.slow
def test_a_page_is_kept_or_dropped_and_undoing_brings_the_books_back(chapters):
    library, books = chapters, {gid: chapters.artifact(gid) for gid in (1, 2, 3)}
    override(library, "keep-page", "Chapter [2]/1.jpg")
    override(library, "drop-page", sha256(library.downloads / "Chapter [1]/3.jpg").upper())
    assert (
        "rebuild    Chapter [1] (override 1, keep-page; override 2"
        in library.call("--once", "--dry-run").stdout
    )
    library.config.index_path.unlink()
    library.sync()
    assert (pages_of(library, 1), len(pages_of(library, 3))) == ([page("cover"), page(1)], 3)
    assert "Dropped by an override: 3.jpg" in library.call("explain", 1).stdout
    library.call("report", "--output", report := library.home / "report.html")
    assert "dropped by override 2" in report.read_text()
    override(library, "undo", "--all")
    assert (library.sync().books_built, {gid: library.artifact(gid) for gid in books}) == (0, books)


def test_a_page_is_dropped_even_from_a_book_that_keeps_its_spam(chapters):
    chapters.configure("paths", other_formats=True)
    write(
        chapters.downloads,
        {"A.zip": zipped({"info.json": info_json(4)} | pages("cover", "cover", "mine"), "in/")},
    )
    chapters.sync()
    override(chapters, "drop-page", chapters.downloads / "A.zip/in/003.jpg")
    chapters.sync()
    assert (pages_of(chapters, 4), len(pages_of(chapters, 1))) == ([page("cover")] * 2, 2)


def test_spam_can_be_turned_off(chapters):
    chapters.configure("deduplication", spam=False)
    assert (chapters.sync().books_built, len(pages_of(chapters, 1))) == (3, 3)


@pytest.mark.slow
def test_a_preferred_gallery_wins_through_a_rename_and_a_new_download(library):
    original = library.add("Atlas [1]", ["large"])
    library.add("Atlas [1-780x]", ["small"], downloaded=LATER)
    library.add("Copy [2]", ["large"], title="A much longer title")
    library.sync()
    refused = library.call("override", "prefer", 1)
    assert (refused.returncode, "could mean" in refused.stderr) == (2, True)
    override(library, "prefer", original)
    assert "now a duplicate by override 1" in library.call("--once", "--dry-run").stdout
    library.sync()
    assert library.winners() == {"Atlas [1]"}
    assert "override 1 prefers it" in library.call("explain", 2).stdout
    assert "deletion view lists this folder" in library.call("explain", "Atlas [1]").stdout
    [listed] = library.answer("status")["on_deletion_view"]["items"]
    assert [listed["locator"] in command for (command,) in deletion_view(library)] == [True]
    library.remove(original)
    library.add("Renamed [1]", ["fetched again"])
    library.sync()
    assert library.winners() == {"Renamed [1]", "Copy [2]"}


def test_originals_can_be_preferred(library):
    library.add("Atlas [1]", ["large"])
    library.add("Atlas [1-780x]", ["small"], downloaded=LATER)
    library.sync()
    library.configure("deduplication", prefer_originals=True)
    library.sync()
    assert library.winners() == {"Atlas [1]"}
    assert "full-size download" in library.call("explain", "780x").stdout


@pytest.mark.slow
@on_both_databases
def test_a_hidden_book_has_no_successor_and_comes_back_the_same(library, strike, backend):
    library.add("Book [1]", ["same"], title="The longer title")
    library.add("Twin [2]", ["same"])
    library.add("Other [3]")
    library.sync()
    library.add("Book [1]", ["same"], title="The longer title", downloaded=LATER)
    library.sync()
    book, requests = library.artifact(1), []
    strike(
        COMMIT,
        "before",
        lambda: requests.extend(library.core.get_gallery_deletion_requests()),
        None,
    )
    override(library, "hide", 1)
    assert "remove     Book [1] (override 1, hide)" in library.call("--once", "--dry-run").stdout
    library.sync()
    assert (library.komga_names(), set(library.publications()), requests) == (
        {"Other [3].cbz"},
        {3},
        [],
    )
    assert "Override 1 applies: hide" in library.call("explain", "Twin").stdout
    assert (library.answer("status")["hidden"], library.answer("status")["removed"]["total"]) == (
        2,
        0,
    )

    library.config.index_path.unlink()
    away = (library.downloads / "Book [1]").rename(library.home / "away")
    assert library.sync().publications == 1
    away.rename(library.downloads / "Renamed [1]")
    revision = library.revision
    assert (library.sync().publications, library.revision) == (1, revision)
    override(library, "undo", 1)
    assert (library.sync().books_built, library.artifact(1)) == (0, book)


@pytest.mark.slow
def test_a_kill_after_the_commit_leaves_no_download_queued(library):
    library.add_many(12)
    library.sync()
    for gid in range(1, 12):  # More than the mount guard lets vanish.
        override(library, "hide", gid)
    assert (
        library.start("--once", fault=[COMMIT, "after", 1, "SIGKILL"]).wait(60) == -signal.SIGKILL
    )
    library.config.index_path.unlink()
    assert library.sync(instalments=True).publications == 1


@pytest.mark.slow
def test_they_survive_prune_and_compact(chapters):
    override(chapters, "hide", 1)
    chapters.sync()
    chapters.ever_published.clear()
    assert (
        chapters.call("prune", "--older-than", 0).returncode
        == chapters.call("compact").returncode
        == 0
    )
    assert (chapters.sync().books_built, set(chapters.publications())) == (0, {2, 3})


@pytest.mark.slow
def test_the_service_acts_at_once_despite_the_rate_limit(library):
    library.configure("resident", catalog_mb_per_day=0.001, settle_seconds=0, poll_seconds=3600)
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    library.start().wait_for("Pass done")
    override(library, "hide", 1)
    wait_until(lambda: library.komga_names() == {"New [2].cbz"})


def test_the_list_says_what_no_longer_matches_and_numbers_are_not_reused(chapters):
    override(chapters, "prefer", 1)
    override(chapters, "keep-page", "Chapter [1]/2.jpg")
    override(chapters, "hide", 2)
    override(chapters, "undo", 3)
    assert chapters.call("override", "distinct", 2, 2).returncode == 2
    override(chapters, "distinct", 2, 3)
    chapters.remove("Chapter [1]", queues=1)
    chapters.sync()
    listed = chapters.answer("override", "list")
    assert [(entry["id"], entry["matches"]) for entry in listed] == [
        (1, False),
        (2, False),
        (4, True),
    ]
    assert chapters.call("override", "list").stdout.count("no longer matches") == 2
    for words in (
        ["undo", 3],
        ["keep-page", "nowhere.jpg"],
        ["drop-page", "0" * 64],
        ["hide", "Chapter"],
    ):
        assert chapters.call("override", *words).returncode == 2


@pytest.mark.slow
def test_two_writers_lose_nothing(library):
    library.add_many(4)
    library.sync()
    with ThreadPoolExecutor(4) as threads:
        list(
            threads.map(
                lambda gid: library.start("override", "hide", str(gid)).wait(60), range(1, 5)
            )
        )
    assert sorted(entry["id"] for entry in library.answer("override", "list")) == [1, 2, 3, 4]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda text: "", 1),
        (lambda text: text[: text.rindex("\n]")], 3),
        (lambda text: text.replace('"prefer"', '"prfer"'), 3),
        (lambda text: json.dumps(json.loads(text), indent=1).replace('"gid": 1', '"gid": "x"'), 5),
        (lambda text: text.replace('"version": 1', '"version": 3'), 1),
    ],
)
def test_a_damaged_file_refuses_the_pass_and_any_change(library, damage, line):
    library.add_many(2)
    library.sync()
    override(library, "hide", 1)
    override(library, "prefer", 2)
    file = library.config.overrides_path
    file.write_text(damaged := damage(file.read_text()))
    for command in (["--once"], ["override", "undo", "--all"]):
        done = library.call(*command)
        assert (done.returncode, f"line {line}:" in done.stderr) == (2, True), done.stderr
    assert (file.read_text(), len(library.publications())) == (damaged, 2)


@pytest.mark.slow
@pytest.mark.parametrize("also_lost", [None, "index_path", "state_path"])
def test_a_lost_file_refuses_everything_until_it_is_restored_or_given_up(library, also_lost):
    library.add_many(2)
    library.sync()
    override(library, "hide", 1)
    library.sync()
    file = library.config.overrides_path
    backup = file.rename(library.home / "backup")
    if also_lost:
        getattr(library.config, also_lost).unlink()
    commands = ["--once", "--once --dry-run", "compact", "override list", "override undo 1"]
    for command in [*commands, "override hide 2"] if also_lost != "index_path" else commands:
        done = library.call(*command.split())
        assert (done.returncode, f"{file} is gone" in done.stderr) == (2, True), command
    assert (file.exists(), library.komga_names()) == (False, {"Book [2].cbz"})
    backup.rename(file)
    assert library.sync().publications == 1
    file.unlink()
    override(library, "undo", "--all")
    assert library.sync().publications == 2


def test_an_empty_list_names_a_store_that_may_be_unmounted(library):
    library.add_many(1)
    library.sync()
    assert library.call("override", "list").stdout == "There are no overrides.\n"
    library.store.rename(library.home / "away")
    assert f"check the mount of {library.store}" in library.call("override", "list").stdout


@pytest.mark.slow
def test_a_file_is_missed_even_if_no_pass_has_read_it(library, strike):
    library.add_many(2)
    library.sync()
    library.remove("Book [2]", queues=2)  # So the pass below writes its own, older state.

    def hide():
        assert library.cli("override", "hide", 1).returncode == 0

    strike("h2hdb_ingest.sync.decide", "before", hide)
    library.sync()
    library.config.overrides_path.unlink()
    assert "is gone" in library.call("--once").stderr


@pytest.mark.slow
def test_a_file_that_release_1_1_0_applied_is_missed(library):
    library.add_many(2)
    for command in (["--once"], ["override", "hide", 1], ["--once"]):
        assert library.cli(*command, python=released_python("1.1.0")).returncode == 0
    library.config.overrides_path.unlink()
    for command in ("override hide 2", "--once --dry-run", "--once", "--once"):
        assert "is gone" in library.call(*command.split()).stderr, command


def test_remove_asks_first_and_status_follows_the_gallery(library, monkeypatch):
    requested, unasked, _ = library.add_many(3)
    library.sync()
    for answer, code in (("", 2), ("n\n", 2), ("y\n", 0)):
        assert library.core.get_gallery_deletion_requests() == []
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        done = library.call("remove", 1)
        assert (done.returncode, str(requested) in done.stdout, requested.exists()) == (
            code,
            True,
            True,
        )
    assert library.call("remove", 1, "--yes").returncode == 0
    assert "requested for gid 1" in library.call("status").stdout
    assert "deletion is requested" in library.call("explain", 1).stdout
    library.remove(requested)
    library.remove(unasked, queues=2)
    library.sync()
    status = library.answer("status")
    assert ([gone["gid"] for gone in status["removed"]["items"]], status["queued_downloads"]) == (
        [1, 2],
        [2],
    )
    assert (
        "Removed from the library" in (words := library.call("explain", 2).stdout)
        and "is queued" in words
    )


def test_no_command_acts_on_a_gallery_that_only_resembles_the_one_named(library):
    gone = library.add("Harbour [1001]")
    library.add("Meadow [21001]")
    write(library.downloads, {"Meadow/1.jpg": page("loose")})
    library.sync()
    library.remove(gone, queues=1001)
    library.sync()
    for words in (
        ["remove", 1001, "--yes"],
        ["override", "hide", 1001],
        ["override", "hide", library.downloads / "Meadow"],
    ):
        assert library.call(*words).returncode == 2
    assert library.core.get_gallery_deletion_requests() == library.answer("override", "list") == []


def test_a_gallery_that_is_hidden_and_then_deleted_queues_no_download(library):
    first, _ = library.add_many(2)
    library.sync()
    override(library, "hide", 1)
    assert "Override 1 hides" in library.call("override", "prefer", 1).stderr
    library.remove(first)
    assert (library.sync().publications, library.answer("status")["queued_downloads"]) == (1, [])


def test_one_of_two_folders_with_the_same_name_can_be_preferred(library):
    library.add("old/Atlas [1]", ["same"])
    library.add("new/Atlas [1]", ["same"], title="A much longer title")
    library.sync()
    override(library, "prefer", "old/Atlas [1]")
    library.sync()
    accounts = library.answer("explain", 1)["galleries"]
    assert [account["locator"] for account in accounts if account["in_library"]] == [
        "old/Atlas [1]"
    ]


def test_explain_says_what_an_override_does_to_a_held_back_gallery(chapters):
    override(chapters, "hide", 1)
    chapters.sync()
    for gid in (1, 2):
        (chapters.downloads / f"Chapter [{gid}]/galleryinfo.txt").write_text("damaged")
    override(chapters, "drop-page", "Chapter [2]/2.jpg")
    chapters.sync()
    assert "it is hidden" in chapters.call("explain", 1).stdout
    assert "keeps the pages that it had" in chapters.call("explain", 2).stdout
