"""Whole passes: what users do to a download folder, and what the library then shows."""

import hashlib
import json
import os
import shutil
import stat
import sys
import zipfile
from datetime import UTC, datetime

import h2hdb
import pytest

from h2hdb_ingest.errors import RefusedError
from support import on_both_databases
from support.checker import sha256, signatures
from support.galleries import galleryinfo, page


@on_both_databases
def test_adding_changing_renaming_and_removing_all_land(library):
    library.add("First [1]")
    library.add("shelf/Second [2]")
    summary = library.sync()
    assert (summary.added, summary.books_built) == (2, 2)
    assert library.komga_names() == {"First [1].cbz", "Second [2].cbz"}
    first_revision, first_book = library.core.get_catalog_revision(), library.artifact(1)

    (library.downloads / "First [1]" / "3.jpg").write_bytes(page("new"))
    (library.downloads / "shelf/Second [2]").rename(library.downloads / "Renamed [2]")
    library.add("Third [3]")
    assert library.sync().books_built == 2  # The renamed gallery keeps its book.
    assert library.komga_names() == {"First [1].cbz", "Renamed [2].cbz", "Third [3].cbz"}
    assert library.members(1)["0003.jpg"] == page("new")
    old = library.core.get_publication("urn:h2h:gallery:1", revision=first_revision)
    assert old.artifacts[0].location == first_book != library.artifact(1)
    assert sha256(first_book) == old.artifacts[0].sha256

    library.remove("Third [3]", queues=3)
    assert library.sync().removed == 1
    assert set(library.sources()) == {"First [1]", "Renamed [2]"}
    assert library.core.list_catalog_build_cleanup_candidates() in ([], ())
    assert library.core.get_gallery_ingest_state().phase is h2hdb.GalleryIngestPhase.ready


@on_both_databases
def test_the_source_record_keeps_all_that_the_folder_says(library):
    folder = library.add("a/b/Name [7-1280x]", title="", tags="artist:x, bare, artist:x, a:b:c")
    os.utime(folder / "galleryinfo.txt", (1_600_000_000, 1_600_000_000))
    library.sync()
    source = library.sources()["Name [7-1280x]"]
    assert (source.gid, source.title, source.source_locator) == (7, "", "a/b/Name [7-1280x]")
    assert (source.comment, source.upload_account, source.page_count) == (
        "A comment.",
        "uploader",
        2,
    )
    assert source.upload_time == datetime(2020, 1, 2, 3, 4, tzinfo=UTC)
    assert source.download_time == datetime(2021, 5, 6, 7, 8, tzinfo=UTC)
    assert source.modified_time == datetime.fromtimestamp(1_600_000_000, UTC)
    tags = [(tag.name, tag.value) for tag in source.tags]
    assert tags == [("artist", "x"), ("untagged", "bare"), ("a", "b:c")]
    files = library.files("Name [7-1280x]")
    assert {n: f.sha256 for n, f in files.items()} == {p.name: sha256(p) for p in folder.iterdir()}
    assert files["1.jpg"].relative_locator == "a/b/Name [7-1280x]/1.jpg"
    assert files["1.jpg"].inode == (folder / "1.jpg").stat().st_ino


def test_an_artifact_is_private_and_named_by_its_content(library):
    library.add("Book [5]")
    library.sync()
    [artifact] = library.publications()[5].artifacts
    digest = hashlib.sha256(artifact.location.read_bytes()).hexdigest()
    assert artifact.location == library.store / f"5-{digest}.cbz"
    assert artifact.artifact_id == f"urn:h2h:artifact:cbz:5:sha256:{digest}"
    assert (artifact.name, artifact.media_type) == ("Book [5].cbz", "application/vnd.comicbook+zip")
    for path in (artifact.location, *library.store.glob(".h2hdb-cbz-state.sqlite3*")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


@on_both_databases
def test_catalog_only_mode_makes_no_books(library):
    library.without_books().add("Book [1]")
    library.sync()
    assert library.publications()[1].artifacts == ()
    assert not library.store.exists() and not library.komga.exists()


def test_books_can_be_switched_on_later(library):
    library.without_books().add("Book [1]")
    library.sync()
    library.configure("paths", cbz_path=library.komga, artifact_store_path=library.store)
    assert library.sync().books_built == 1


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("grouping", "folder"),
    [("date-yyyy", "2020"), ("date-yyyy-mm", "2020/01"), ("date-yyyy-mm-dd", "2020/01/02")],
)
def test_grouping_applies_to_both_roots_and_emptied_folders_go(library, grouping, folder):
    library.configure("paths", cbz_grouping=grouping)
    library.add("Book [1]")
    library.add("Other [2]", uploaded="2019-12-31 23:59")
    library.sync()
    assert library.artifact(1).parent == library.store / folder
    assert f"{folder}/Book [1].cbz" in library.komga_names()
    library.remove("Other [2]", queues=2)
    library.sync()
    assert os.listdir(library.komga) == ["2020"]


def test_a_new_grouping_moves_the_copies_and_builds_nothing(library):
    library.add("Book [1]")
    library.sync()
    library.configure("paths", cbz_grouping="date-yyyy")
    assert library.sync().books_built == 0
    assert library.komga_names() == {"2020/Book [1].cbz"}


def test_a_new_short_side_rebuilds_and_the_old_one_is_found_again(library):
    library.add("Book [1]", {"1.jpg": page("large", (200, 300))})
    library.sync()
    original = library.artifact(1)
    library.configure("paths", max_image_short_side=100)
    assert library.sync().books_built == 1
    with zipfile.ZipFile(library.artifact(1)) as book:
        manifest = json.loads(book.comment)
    assert (manifest["version"], manifest["maxImageShortSide"]) == (3, 100)
    assert manifest["sourceDigest"] == library.sources()["Book [1]"].source_manifest_sha256
    library.configure("paths", max_image_short_side=768)
    assert library.sync().books_built == 0
    assert library.artifact(1) == original


@pytest.mark.slow
def test_an_unchanged_pass_opens_no_file_and_its_core_calls_do_not_grow(
    library, strike, aged_files
):
    library.add_many(3)
    library.add_many(30, first=100)
    for folder in library.downloads.glob("Book [[]1??]"):
        folder.rename(library.home / folder.name)
    opened, calls = [], []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    strike("h2hdb_ingest.catalog.core:Catalog.call_once", "before", lambda: calls.append(1), None)

    def unchanged_pass():
        library.sync()
        build, copies = library.core.get_active_catalog_build(), signatures(library.komga)
        opened.clear(), calls.clear()
        assert library.run().files_hashed == 0
        assert not [path for path in opened if path.endswith((".jpg", ".txt", ".cbz"))]
        assert library.core.get_active_catalog_build() == build
        assert signatures(library.komga) == copies
        return len(calls)

    few = unchanged_pass()
    for folder in library.home.glob("Book *"):
        folder.rename(library.downloads / folder.name)
    assert unchanged_pass() == few <= 20


def test_every_transaction_is_bounded(library, monkeypatch):
    library.without_books().configure("paths", scan_batch_galleries=2, scan_batch_files=3)
    library.add_many(4)
    library.add("Large [9]", 10)
    library.sync()
    library.add("New [10]")
    sizes = {
        "discover_catalog_sources": lambda _, rows, **__: len(rows),
        "stage_catalog_gallery_headers": lambda _, rows, **__: len(rows),
        "stage_catalog_file_chunks": lambda _, chunks, **__: sum(len(c.files) for c in chunks),
        "prepare_catalog_build_operations": lambda _, max_rows, **__: max_rows,
        "prune_catalog_build": lambda _, max_rows: max_rows,
    }
    largest = dict.fromkeys(sizes, 0)

    def measured(name, real):
        def call(core, *args, **kwargs):
            largest[name] = max(largest[name], sizes[name](*args, **kwargs))
            return real(core, *args, **kwargs)

        return call

    for name in sizes:
        monkeypatch.setattr(h2hdb.H2HDB, name, measured(name, getattr(h2hdb.H2HDB, name)))
    library.sync()
    assert list(largest.values()) == [2, 2, 3, 1000, 10_000]


def test_only_the_changed_file_is_hashed_again(library, aged_files):
    folder = library.add("Book [1]", 5)
    library.sync()
    (folder / "2.jpg").write_bytes(page("edited"))
    assert library.sync().files_hashed == 1


def test_an_edit_that_keeps_size_and_mtime_is_seen(library, aged_files):
    file = library.add("Book [1]", {"notes.txt": b"before", "1.jpg": page(1)}) / "notes.txt"
    library.sync()
    was = file.stat()
    file.write_bytes(b"after!")
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    library.sync()
    assert library.members(1)["extra-0001-notes.txt"] == b"after!"


def test_new_inodes_cost_a_rehash_but_no_revision(library):
    folder = library.add("Book [1]")
    library.sync()
    revision = library.revision
    shutil.copytree(folder, library.home / "copy")
    shutil.rmtree(folder)
    (library.home / "copy").rename(folder)
    assert (library.sync().books_built, library.revision) == (0, revision)


@pytest.mark.slow
def test_results_do_not_depend_on_zone_locale_batches_or_workers(new_library):
    outcomes = []
    for env, tuning in [
        ({"TZ": "UTC", "LC_ALL": "C.UTF-8"}, {"cbz_workers": 1, "hash_workers": 1}),
        (
            {"TZ": "Asia/Taipei", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
            {"cbz_workers": 5, "scan_batch_files": 2, "scan_batch_galleries": 1},
        ),
    ]:
        library = new_library()
        library.configure("paths", cbz_grouping="date-yyyy-mm-dd", **tuning)
        pages = {f"頁{number}.png": page(number, (900, 1000), "PNG") for number in range(5)}
        for name in ("a/見本 [1]", "b/見本 [1]", "Café [2]"):
            folder = library.add(name, pages | {"0.jpg": page(name)}, uploaded="2020-01-02 23:30")
            os.utime(folder / "galleryinfo.txt", (1_600_000_000, 1_600_000_000))
        assert library.cli("--once", env=env).returncode == 0
        library.check()
        sources = library.sources()
        outcomes.append(
            (
                {name: sha256(library.komga / name) for name in library.komga_names()},
                {
                    n: (s.source_locator, s.modified_time, s.source_manifest_sha256)
                    for n, s in sources.items()
                },
            )
        )
    assert outcomes[0] == outcomes[1]
    assert "2020/01/02/Café [2].cbz" in outcomes[0][0]


class TestDeletionRequests:
    @on_both_databases
    def test_the_record_stays_until_the_folder_goes_and_nothing_is_queued(self, library):
        library.add_many(2)
        library.sync()
        library.core.request_gallery_deletion(1)
        library.sync()
        assert "Book [1]" in library.sources()
        library.remove("Book [1]")
        library.sync()
        assert set(library.sources()) == {"Book [2]"}
        assert library.core.get_gallery_deletion_requests() == []

    def test_a_request_for_an_unknown_gid_is_consumed(self, library):
        library.add_many(1)
        library.sync()
        library.core.request_gallery_deletion(99)
        library.sync()
        assert library.core.get_gallery_deletion_requests() == []

    @on_both_databases
    def test_a_request_just_before_the_commit_refreshes_the_same_build(self, library, strike):
        library.add_many(2)
        library.sync()
        library.remove("Book [1]")
        builds = []
        strike("h2hdb:H2HDB.begin_catalog_build", "after", lambda: builds.append(1), None)
        request = lambda: library.core.request_gallery_deletion(1)  # noqa: E731
        strike("h2hdb:H2HDB.publish_catalog_build_with_projection", "before", request)
        library.sync()
        assert (len(builds), set(library.sources())) == (1, {"Book [2]"})


class TestMountGuard:
    @pytest.mark.quick_cases(0, 3)
    @pytest.mark.parametrize("leftover", [None, "stray.txt", ".DS_Store", "empty/folder/file"])
    def test_a_folder_without_galleries_is_refused(self, library, leftover):
        library.add_many(2)
        library.sync()
        library.downloads.rename(library.home / "unmounted")
        library.downloads.mkdir()
        if leftover:
            (library.downloads / leftover).parent.mkdir(parents=True, exist_ok=True)
            (library.downloads / leftover).touch()
        with pytest.raises(RefusedError, match="--allow-removals"):
            library.run()
        library.check()
        assert len(library.komga_names()) == 2

    @pytest.mark.parametrize(
        ("total", "gone", "refused"), [(19, 10, True), (20, 10, False), (10, 9, False)]
    )
    def test_it_takes_more_than_half_and_at_least_ten(self, library, total, gone, refused):
        library.without_books().add_many(total)
        library.sync()
        for gid in range(1, gone + 1):
            library.remove(f"Book [{gid}]", queues=gid)
        if refused:
            with pytest.raises(RefusedError, match=f"{gone} of {total}"):
                library.run()
            assert library.core.get_download_requests() == []
        assert library.sync(allow_removals=refused).removed == gone

    def test_requested_deletions_and_moves_do_not_count(self, library):
        folders = library.without_books().add_many(24)
        library.sync()
        (library.downloads / "moved").mkdir()
        for gid, folder in enumerate(folders, start=1):
            if gid <= 13:
                library.core.request_gallery_deletion(gid)
                library.remove(folder.name)
            else:
                folder.rename(library.downloads / "moved" / folder.name)
        assert library.sync().galleries == 11

    def test_an_emptied_library_can_be_let_through(self, library):
        library.add_many(1)
        library.sync()
        library.remove("Book [1]", queues=1)
        assert library.call("--once").returncode == 2
        assert library.call("--once", "--allow-removals").returncode == 0
        library.check()
        assert library.komga_names() == set()

    def test_a_mount_lost_just_before_the_commit_changes_nothing(self, library, strike):
        library.add_many(2)
        library.sync()
        revision = library.revision
        library.add("New [9]")

        def unmount():
            library.downloads.rename(library.home / "unmounted")
            library.downloads.mkdir()

        strike("h2hdb:H2HDB.seal_catalog_build", "after", unmount)
        with pytest.raises(RefusedError):
            library.run()
        assert (library.revision, library.core.get_download_requests()) == (revision, [])

    @pytest.mark.quick_cases(0)
    @pytest.mark.parametrize("store", ["store", "mistyped"])
    def test_an_unmounted_or_mistyped_store_is_refused(self, library, store):
        library.add_many(1)
        library.sync()
        library.store.rename(library.home / "unmounted")
        library.configure("paths", artifact_store_path=library.home / store)
        assert library.call("--once", "--dry-run").returncode == 2
        with pytest.raises(RefusedError, match="state is not in"):
            library.run()
        assert library.komga_names() == {"Book [1].cbz"}

    def test_a_store_that_was_moved_whole_is_taken_as_it_is(self, library):
        library.add_many(1)
        library.sync()
        moved = library.store.rename(library.home / "moved")
        library.configure("paths", artifact_store_path=moved)
        assert (library.run().books_built, library.artifact(1).parent) == (0, moved)
        assert library.komga_names() == {"Book [1].cbz"}


class TestFinalObservation:
    SEALED = "h2hdb:H2HDB.seal_catalog_build"

    def test_a_gallery_that_changes_under_the_plan_is_read_again(self, library, strike):
        _, changing = library.add_many(2)
        strike(self.SEALED, "after", lambda: (changing / "2.jpg").write_bytes(page("late")))
        assert library.run().books_built == 3
        library.check()
        assert library.members(2)["0002.jpg"] == page("late")
        assert len(list(library.store.glob("*.cbz"))) == 2  # The outdated book is pruned.

    def test_a_removal_that_is_undone_queues_no_download(self, library, strike):
        folder, _ = library.add_many(2)
        library.sync()
        away = folder.rename(library.home / "away")
        strike(self.SEALED, "after", lambda: away.rename(folder))
        library.run()
        library.check()
        assert set(library.publications()) == {1, 2}

    def test_a_gallery_that_moves_during_the_walk_queues_no_download(self, library, strike):
        folder, _ = library.add_many(2)
        library.sync()
        away = folder.rename(library.home / "away")
        strike(self.SEALED, "after", lambda: away.rename(library.downloads / "Moved [1]"))
        library.run()
        library.check()
        assert set(library.publications()) == {1, 2}

    def test_a_late_arrival_does_not_block(self, library, strike):
        library.add_many(1)
        strike(self.SEALED, "after", lambda: library.add("Late [2]"))
        assert library.run().publications == 1
        assert library.sync().publications == 2

    def test_a_gallery_that_never_stops_changing_starves_nobody(self, library, strike):
        _, restless = library.add_many(2)
        edits = iter(range(1000))

        def edit():
            (restless / "galleryinfo.txt").write_text(galleryinfo(title=f"Edit {next(edits)}"))

        strike(self.SEALED, "after", edit, None)
        summary = library.run()
        library.check()
        assert set(library.publications()) == {1}
        assert summary.should_retry
