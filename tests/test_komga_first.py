"""With `resident.komga_first`, Komga's folder is updated at once and the catalog catches up."""

import shutil
import signal
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.komga import projection
from support import let_files_age, wait_until
from support.checker import rot
from support.downloaders import zipped
from support.galleries import page
from support.web import Web, text_of

BOOKS = {"Book [1].cbz", "Book [2].cbz", "Book [3].cbz"}


@pytest.fixture
def limited(library, aged_files):
    """Three galleries, and a rate limit that allows no revision for days."""
    library.configure("resident", komga_first=True, catalog_mb_per_day=0.002)
    library.add_many(2)
    library.sync(rate_limited=True)
    library.add_many(1, first=3)
    library.sync(rate_limited=True)
    return library


@pytest.fixture
def ahead(limited):
    """Komga's folder has a new and a changed book, and has lost one. The catalog knows nothing."""
    limited.add("New [4]")
    limited.add("Book [2]", ["changed"])
    limited.remove("Book [3]")
    limited.run_partial("New [4]", "Book [2]", "Book [3]")
    assert limited.komga_names() == {"Book [1].cbz", "Book [2].cbz", "New [4].cbz"}
    assert set(limited.publications()) == {1, 2, 3}
    limited.expected_downloads.add(3)
    return limited


def first_page(library, name):
    with zipfile.ZipFile(library.komga / name) as book:
        return book.read("0001.jpg")


@pytest.mark.slow
def test_each_kind_of_change_reaches_komga_alone_and_then_the_catalog(limited):
    library, revision = limited, limited.revision
    library.add("shelf/New [4]")
    library.add("Not named [9]")
    summary = library.run_partial("shelf/New [4]")
    assert (summary.books_built, summary.waiting.added, summary.galleries) == (1, 1, 4)
    assert library.komga_names() == BOOKS | {"New [4].cbz"}

    library.add("Book [1]", ["changed"])
    library.run_partial("Book [1]")
    assert first_page(library, "Book [1].cbz") == page("changed")

    # Only the new place is named, as when the old one is not watched.
    (library.downloads / "Book [2]").rename(library.downloads / "shelf/Renamed [2]")
    assert library.run_partial("shelf/Renamed [2]").books_built == 0
    library.call("override", "hide", 3)
    waiting = library.run_partial().waiting
    assert library.komga_names() == {"Book [1].cbz", "Renamed [2].cbz", "New [4].cbz"}
    assert (waiting.in_komga, waiting.until - datetime.now(UTC) > timedelta(days=1)) == (True, True)

    assert library.run(rate_limited=True).waiting.added == 3  # An override waits too.
    assert (library.revision, "Not named [9].cbz" in library.komga_names()) == (revision, True)
    summary = library.sync()
    assert (summary.books_built, summary.komga_changes, summary.waiting) == (0, 0, None)
    assert set(library.publications()) == {1, 2, 4, 9}
    assert library.state("SELECT * FROM protections") == []


def test_a_pass_that_publishes_updates_komga_before_it_stages(limited, strike):
    seen = []
    limited.add("New [4]")
    strike("h2hdb:H2HDB.begin_catalog_build", "before", lambda: seen.append(limited.komga_names()))
    assert limited.sync().added == 1
    assert seen == [BOOKS | {"New [4].cbz"}]


def test_a_partial_pass_needs_no_lease_and_writes_nothing_to_the_catalog(limited):
    assert limited.core.claim_download_turn(lease_seconds=600)
    before = limited.config.sqlite_path.read_bytes()
    limited.add("New [4]")
    limited.run_partial("New [4]")
    assert "New [4].cbz" in limited.komga_names()
    assert limited.config.sqlite_path.read_bytes() == before


def test_a_change_that_is_undone_in_time_costs_no_revision_and_no_book(limited):
    revision = limited.revision
    limited.add("New [4]")
    limited.run_partial("New [4]")
    limited.remove("New [4]")
    assert limited.run_partial("New [4]").waiting is None
    limited.sync()
    assert (limited.revision, len(list(limited.store.glob("*.cbz")))) == (revision, 3)


def test_pruning_keeps_what_either_the_catalog_or_komga_names(ahead):
    books = set(ahead.store.glob("*.cbz"))
    assert (len(books), ahead.answer("prune", "--older-than", 0)["books"]) == (5, 0)
    ahead.configure("retention", history_days=0)
    ahead.run(rate_limited=True)
    assert set(ahead.store.glob("*.cbz")) == books
    ahead.ever_published.clear()
    assert ahead.sync().books_built == 0
    assert len(list(ahead.store.glob("*.cbz"))) == 3


@pytest.mark.parametrize("event", ["lost index", "setting off", "other publisher", "compacted"])
@pytest.mark.quick_cases(0, 1)
def test_the_next_pass_converges(ahead, monkeypatch, event):
    if event == "lost index":
        ahead.config.index_path.unlink()
    elif event == "setting off":
        ahead.configure("resident", komga_first=False)
    elif event == "compacted":
        monkeypatch.setattr("h2hdb_ingest.operations.compact._DOWNLOADER_POLL_SECONDS", 0)
        assert ahead.answer("compact")["publications"] == 3
        assert (set(ahead.publications()), ahead.answer("verify")["damaged"]) == ({1, 2, 3}, 0)
    else:
        ahead.configure("paths", index_path=ahead.home / "other.sqlite3")
        ahead.add("Theirs [5]")
        ahead.run()
        ahead.configure("paths", index_path=None)
        assert ahead.run_partial() is None
    summary = ahead.sync(rate_limited=event != "compacted")
    assert (summary.books_built, summary.komga_changes, summary.waiting) == (0, 0, None)
    assert set(ahead.publications()) - {5} == {1, 2, 4}
    assert ahead.answer("verify")["catalog_behind"] == 0


def test_a_gallery_that_only_komga_has_keeps_its_book_when_it_is_held_back(ahead):
    (ahead.downloads / "New [4]" / "galleryinfo.txt").write_text("")
    assert ahead.run_partial("New [4]").held_back == 1
    (ahead.downloads / "New [4]" / "galleryinfo.txt").unlink()
    assert ahead.run_partial("New [4]").held_back == 1
    assert (ahead.sync().held_back, set(ahead.publications())) == (1, {1, 2, 4})


def test_a_gallery_that_left_komga_and_returns_unreadable_stays_in_the_catalog(ahead):
    (ahead.add("Book [3]") / "galleryinfo.txt").write_text("")
    ahead.run_partial("Book [3]")
    assert "Book [3].cbz" in ahead.komga_names()
    ahead.expected_downloads.clear()
    assert (ahead.sync().held_back, set(ahead.publications())) == (1, {1, 2, 3, 4})


def test_no_book_leaves_komga_when_a_disk_goes(limited):
    for gid in range(10, 22):
        limited.add(f"disk/Book [{gid}]", 1)
    limited.run_partial("disk")
    names = limited.komga_names()
    (limited.downloads / "disk").rename(limited.home / "disk")
    with pytest.raises(RefusedError, match="12 of 15"):
        limited.run_partial("disk/Book [10]")
    (limited.downloads / "disk").mkdir()
    assert (limited.run_partial("disk").held_back, limited.komga_names()) == (12, names)


def test_no_book_leaves_komga_when_a_disk_and_the_index_go_together(limited):
    for gid in range(10, 20):
        limited.add(f"disk/Book [{gid}]", 1)
    limited.run_partial("disk")
    names = limited.komga_names()
    limited.config.index_path.unlink()
    (limited.downloads / "disk").rename(limited.home / "disk")
    for _ in range(2):
        with pytest.raises(RefusedError, match="of 10 books in Komga"):
            limited.run()
    assert limited.komga_names() == names
    limited.sync(allow_removals=True)
    assert limited.komga_names() == BOOKS


def test_a_book_that_only_a_lost_index_knew_stays_as_history(ahead):
    [book] = ahead.store.glob("4-*.cbz")
    ahead.config.index_path.unlink()
    (ahead.downloads / "New [4]" / "galleryinfo.txt").write_text("")
    assert (ahead.run().held_back, book.exists()) == (1, True)
    ahead.add("New [4]")
    assert (ahead.sync().books_built, ahead.artifact(4)) == (0, book)


def test_rebuilding_a_lost_store_claims_the_copies_that_the_catalog_lacks(ahead):
    names = ahead.komga_names()
    shutil.rmtree(ahead.store)
    ahead.ever_published.clear()
    assert (ahead.run(rebuild_store=True).komga_changes, ahead.komga_names()) == (0, names)
    assert ahead.answer("verify")["untracked"] == []


def test_a_gallery_that_is_back_at_the_last_look_never_leaves_komga(limited, strike):
    folder, away = limited.downloads / "Book [1]", limited.home / "away"
    folder.rename(away)
    strike("h2hdb_ingest.sync.observe", "before", lambda: away.rename(folder))
    assert limited.run_partial("Book [1]").komga_changes == 0
    assert limited.komga_names() == BOOKS


@pytest.mark.parametrize("is_built", [False, True])
def test_no_book_leaves_komga_for_a_duplicate_that_was_deleted_unseen(limited, is_built):
    shutil.copytree(limited.downloads / "Book [3]", limited.downloads / "Copy [5]")
    limited.run()
    if is_built:
        for command in (("prefer", 5), ("undo", 1), ("prefer", 3), ("undo", 2)):
            limited.call("override", *command)
            limited.run()
    limited.remove("Copy [5]")
    limited.call("override", "prefer", 5)
    assert (limited.run_partial().komga_changes, limited.komga_names()) == (0, BOOKS)


def test_instalments_keep_the_books_that_only_a_lost_index_knew(limited, monkeypatch, strike):
    limited.run_partial(*(folder.name for folder in limited.add_many(6, first=10)))
    names, seen = limited.komga_names(), []
    limited.config.index_path.unlink()
    monkeypatch.setattr("h2hdb_ingest.steps.instalments.FIRST_BYTES", 9 << 20)
    strike("h2hdb_ingest.sync.stage", "before", lambda: seen.append(limited.komga_names()))
    assert (limited.sync(instalments=True).publications, seen) == (9, [names])


@pytest.mark.slow
def test_books_that_are_removed_one_by_one_stay_out_of_komga(limited):
    limited.configure("paths", other_formats=True)
    folders = [f"shelf/Book [{gid}]" for gid in range(10, 20)]
    for folder in folders:
        limited.add(folder, 1)
    limited.run()
    for folder in folders:
        limited.remove(folder)
        limited.run_partial(folder)
    (limited.downloads / "Settling.zip").write_bytes(zipped({"1.jpg": page("any")}))
    assert limited.run(rate_limited=True, settle=60).waiting.removed == 10
    assert limited.komga_names() == BOOKS


def test_a_gallery_that_moved_while_unreadable_leaves_when_it_is_deleted(limited):
    moved = (limited.downloads / "Book [3]").rename(limited.downloads / "Moved [3]")
    (moved / "galleryinfo.txt").write_text("")
    assert limited.run_partial("Book [3]", "Moved [3]").komga_changes == 0
    limited.remove("Moved [3]")
    limited.run_partial("Moved [3]")
    assert limited.komga_names() == BOOKS - {"Book [3].cbz"}


@pytest.mark.slow
def test_a_gallery_that_changes_before_the_commit_is_published_as_komga_has_it(limited, strike):
    folder = limited.add("New [4]", ["first"])
    strike("h2hdb_ingest.sync.stage", "after", lambda: (folder / "galleryinfo.txt").write_text(""))
    assert limited.run().held_back == 1
    limited.check()
    assert limited.members(4)["0001.jpg"] == page("first")


@pytest.mark.slow
def test_the_library_screen_does_not_list_a_gallery_that_has_left_komga(ahead):
    web = Web(ahead)
    for query in ("", "book"):
        gids = web.page("/library", q=query).xpath("//a[@class='cover']/../small/text()")
        assert gids == ["4", "2", "1"][bool(query) :]
    assert "gone" in text_of(web.page("/gallery", path="Book [3]").find(".//h1"))


@pytest.mark.slow
def test_commands_say_how_far_the_catalog_is_behind_and_until_when(ahead):
    status = ahead.answer("status")
    counts = [status["waiting"][key] for key in ("added", "changed", "removed", "in_komga")]
    assert (counts, status["store"]["current"]["books"]) == ([1, 1, 1, True], 5)
    words = "the catalog and OPDS are behind Komga by 1 added, 1 changed and 1 removed, until 20"
    assert words in ahead.call("status").stdout

    explained = {gid: ahead.answer("explain", gid)["galleries"][0] for gid in (1, 2, 3, 4)}
    assert [gid for gid in explained if explained[gid]["catalog_is_behind"]] == [2, 3, 4]
    assert explained[4]["catalog_due"] == status["waiting"]["until"]
    assert explained[4]["komga"] == str(ahead.komga / "New [4].cbz")
    said = ahead.call("explain", 3).stdout
    assert "its folder is gone" in said and "OPDS lack its latest change until 20" in said

    verified = ahead.call("verify")
    assert (verified.returncode, "behind Komga by 3 books, until 20" in verified.stdout) == (
        0,
        True,
    )


def test_verify_repairs_the_books_of_both_komga_and_the_catalog(ahead):
    [book] = ahead.store.glob("4-*.cbz")
    ahead.add("Book [3]", 1)
    for path in (book, ahead.komga / "New [4].cbz", ahead.artifact(3)):
        rot(path)
    result = ahead.answer("verify", "--repair")
    assert (result["damaged"], result["repaired"]) == (3, 3)


@pytest.mark.slow
def test_the_web_page_says_that_the_catalog_is_behind(ahead):
    web = Web(ahead)
    assert "OPDS are behind Komga by 1 added" in text_of(web.page("/"))
    assert "OPDS lack its latest change until" in text_of(web.page("/gallery", path="New [4]"))
    assert "Book [3]" not in text_of(web.page("/library"))
    assert 'name="catalog_behind"' in web.client.get("/metrics").text


def test_without_books_the_setting_changes_nothing(library):
    library.without_books().configure("resident", komga_first=True)
    library.add_many(1)
    assert library.sync().publications == 1


def serve(library, fault=None, **resident):
    library.configure("resident", **{"poll_seconds": 0.2, "settle_seconds": 0} | resident)
    service = library.start(fault=fault)
    service.wait_for("Pass done")
    return service


@pytest.mark.slow
def test_the_service_makes_partial_passes_for_what_it_sees(limited):
    library, revision = limited, limited.revision
    library.add("shelf/Old [5]")
    service = serve(library)
    library.add("shelf/New [4]")
    wait_until(lambda: "New [4].cbz" in library.komga_names())
    library.call("override", "hide", 1)
    wait_until(lambda: "Book [1].cbz" not in library.komga_names())
    library.add("shelf/New [4]", ["changed", "pages"])
    wait_until(lambda: first_page(library, "New [4].cbz") == page("changed"))
    library.remove("shelf/Old [5]")
    wait_until(lambda: "Old [5].cbz" not in library.komga_names())
    assert (len(service.logged("Pass done")), library.revision) == (1, revision)

    turn = library.core.claim_download_turn(lease_seconds=600)
    library.add("Handed over [6]")
    library.core.request_gallery_ingest(turn)
    service.wait_for("Pass done", 2)
    assert (service.stop(), set(library.publications())) == (0, {2, 3, 4, 6})
    library.check()


@pytest.mark.slow
def test_a_gallery_that_must_settle_for_longer_needs_no_full_pass(limited):
    (limited.downloads / "shelf").mkdir()
    let_files_age()
    service = serve(limited, settle_seconds=2)
    assert limited.core.claim_download_turn(lease_seconds=600)
    limited.add("shelf/New [4]", ["first"])
    wait_until(lambda: "New [4].cbz" in limited.komga_names())
    limited.add("shelf/New [4]", ["second"])
    wait_until(lambda: first_page(limited, "New [4].cbz") == page("second"))
    assert service.stop() == 0


@pytest.mark.slow
def test_the_service_lets_the_catalog_catch_up_when_the_limit_allows(limited):
    service = serve(limited, catalog_mb_per_day=1000)
    limited.add("New [4]")
    service.wait_for("Partial pass done")
    wait_until(lambda: 4 in limited.publications())
    assert service.stop() == 0


@pytest.mark.slow
def test_the_service_makes_a_full_pass_if_the_index_is_not_as_it_left_it(limited):
    service = serve(limited)
    limited.config.index_path.unlink()
    limited.add("New [4]")
    service.wait_for("Pass done", 2)
    assert (service.stop(), service.logged("Pass failed")) == (0, [])
    assert limited.komga_names() == BOOKS | {"New [4].cbz"}


# The service's first pass, which is a full one, makes the first call of some of these.
PARTIAL_KILLS = {
    "book stored": ("store.artifacts:Store.add", "after", 1),
    "accepted": ("index.plan:Plan.accept", "after", 1),
    "intent written": ("komga.projection:_Projection.move", "before", 1),
    "copy made": ("komga.projection.place_copy", "after", 1),
    "copy removed": ("runtime.durable.remove_files", "after", 1),
    "projected": ("sync.clean_up", "before", 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("point", PARTIAL_KILLS)
def test_the_next_pass_converges_after_a_kill_in_a_partial_pass(limited, point):
    target, when, call = PARTIAL_KILLS[point]
    service = serve(limited, [f"h2hdb_ingest.{target}", when, call, "SIGKILL"])
    # The longer title wins, so one pass both adds a book and removes one.
    shutil.copytree(limited.downloads / "Book [1]", limited.home / "Better [4]")
    limited.add("../Better [4]", 0, title="A much longer title")
    (limited.home / "Better [4]").rename(limited.downloads / "Better [4]")
    assert service.wait(60) == -signal.SIGKILL
    wait_until(lambda: not service.family())
    assert (len(service.logged("Pass done")), service.logged("Partial pass done")) == (1, [])
    assert limited.answer("prune", "--older-than", 0)["books"] == 0

    assert limited.run(rate_limited=True).books_built == 0
    assert limited.komga_names() == {"Better [4].cbz", "Book [2].cbz", "Book [3].cbz"}
    assert limited.sync().komga_changes == 0
    assert limited.state("SELECT * FROM protections UNION SELECT * FROM pending_projection") == []


@pytest.mark.slow
def test_a_partial_pass_retries_and_still_reports_the_copies_that_failed_before(
    limited, monkeypatch
):
    place_copy = projection.place_copy

    def refuse_one(store, path, *arguments, **options):
        if path == "Stuck [4].cbz":
            raise PermissionError
        return place_copy(store, path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(projection, "place_copy", refuse_one)
        for name in ("Stuck [4]", "Next [5]"):
            limited.add(name)
            assert limited.run_partial(name).copy_errors == 1
    limited.add("Last [6]")
    assert limited.run_partial("Last [6]").copy_errors == 0
    assert "Stuck [4].cbz" in limited.komga_names()
