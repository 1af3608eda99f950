"""Each decision is recorded once, and what cannot be worked out again outlasts the index."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from h2hdb_ingest.errors import GalleryError, RefusedError
from support import downloaders
from support.checker import rot
from support.galleries import page


def damage_everywhere(library, gid):
    [artifact] = library.publications()[gid].artifacts
    rot(artifact.location)
    rot(library.komga / artifact.name)


def fail():
    raise OSError("cut short")


def explained(library, gid):
    [gallery] = library.answer("explain", gid)["galleries"]
    return gallery


@pytest.fixture
def with_spam(library):
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", [gid, f"second of {gid}", "advert"], tags=f"artist:{gid}")
    library.sync()
    return library


@pytest.mark.slow
def test_compacting_keeps_the_spam_that_a_hidden_gallery_helps_to_show(with_spam):
    library = with_spam
    library.call("override", "hide", 3)
    library.sync()
    assert library.call("compact").returncode == 0
    assert explained(library, 1)["spam"]["total"] == 1
    for gid in (1, 2):
        damage_everywhere(library, gid)
    assert library.call("verify", "--repair").returncode == 0
    library.check()


@pytest.mark.slow
def test_compacting_keeps_that_spam_after_the_index_is_lost(with_spam):
    library = with_spam
    library.add("Book [4]", [4, "second of 4", "advert"], tags="artist:1")
    library.call("override", "hide", 3)
    library.sync()
    library.config.index_path.unlink()
    assert library.call("compact").returncode == 0
    build = library.core.get_active_catalog_build().build_id
    files = library.core.list_catalog_gallery_file_hashes(build).items
    assert sum(file.excluded_as_spam for file in files) == 3
    assert (library.sync().books_built, library.revision) == (0, 1)
    assert explained(library, 1)["spam"]["total"] == 1


def test_a_plan_that_is_not_published_changes_no_record(with_spam, strike):
    library = with_spam
    library.remove("Book [3]")
    library.add("A longer title [4]", [1, "second of 1", "advert"], title="Longer", tags="artist:1")
    before = explained(library, 1)
    strike("h2hdb_ingest.sync.stage", "before", fail)
    with pytest.raises(OSError, match="cut short"):
        library.run()
    assert explained(library, 1) == before
    assert (before["in_library"], before["spam"]["total"]) == (True, 1)
    damage_everywhere(library, 2)
    assert library.answer("verify", "--repair")["repaired"] == 2


@pytest.mark.parametrize("lose_index", [False, True])
def test_a_title_from_the_folders_name_reaches_the_book(library, lose_index):
    library.configure("paths", other_formats=True)
    files = {".ehviewer": downloaders.ehviewer(7), **downloaders.pages(1, 2)}
    folder = downloaders.write(library.downloads / "7-Old", files)
    library.sync()
    folder.rename(library.downloads / "7-New")
    if lose_index:
        library.config.index_path.unlink()
    assert library.sync().books_built == 1
    title = ElementTree.fromstring(library.members(7)["ComicInfo.xml"]).findtext("Title")
    assert (title, library.publications()[7].title) == ("New", "New")
    damage_everywhere(library, 7)
    assert library.call("verify", "--repair").returncode == 0
    library.check()


def test_the_log_counts_galleries_of_every_format(library):
    library.configure("paths", other_formats=True)
    library.add_many(1)
    for gid in (2, 3):
        files = {"info.json": downloaders.info_json(gid), **downloaders.pages(gid, -gid)}
        downloaders.write(library.downloads, {f"{gid}.zip": downloaders.zipped(files)})
    summary = library.sync()
    assert (library.logged("Scan done")[0]["galleries"], summary.galleries) == (3, 3)


def test_status_lists_each_unfinished_folder_once(library):
    library.add_many(1)
    (library.add("Pages only [2]") / "galleryinfo.txt").unlink()
    downloaders.write(library.downloads / "Just begun [3]", {"1.jpg.part": b"half"})
    assert library.sync().incomplete_examples == ["Just begun [3]", "Pages only [2]"]
    words = library.call("status").stdout
    assert (words.count("Pages only [2]"), words.count("Just begun [3]")) == (1, 1)


def test_removals_and_page_warnings_outlast_the_index(library):
    library.add("Bad page [1]", {"1.jpg": page(1), "2.jpg": b"no image"})
    library.add("Gone [2]")
    library.sync()
    library.remove("Gone [2]", queues=2)
    library.sync()
    keys = ("removed", "queued_downloads", "warnings")
    before = [library.answer("status")[key] for key in keys]
    assert (before[0]["total"], before[1], before[2]["total"]) == (1, [2], 1)

    library.config.index_path.unlink()
    assert library.sync().books_built == 0
    assert [library.answer("status")[key] for key in keys] == before
    library.add("Gone [2]")
    library.expected_downloads.clear()
    library.sync()
    assert library.answer("status")["removed"]["total"] == 0


def interrupt(library, strike, target):
    strike(f"h2hdb_ingest.{target}", "after", fail)
    with pytest.raises(OSError, match="cut short"):
        library.run()


@pytest.mark.slow
def test_a_removal_is_recorded_though_its_pass_ends_at_the_commit(library, strike):
    library.add_many(2)
    library.sync()
    library.remove("Book [2]", queues=2)
    interrupt(library, strike, "catalog.builds:Build.publish")
    library.sync()
    assert library.answer("status")["removed"]["total"] == 1


def test_a_mount_of_galleries_is_known_once_they_are_published(library, monkeypatch, strike):
    mounts = {"/": "root", f"{library.downloads}/disk": "disk"}
    monkeypatch.setattr("h2hdb_ingest.steps.absences.mount_points", lambda: mounts)
    library.add_many(1)
    library.add("disk/Book [2]")
    interrupt(library, strike, "catalog.builds:Build.publish")
    del mounts[f"{library.downloads}/disk"]
    library.remove("disk/Book [2]")
    assert (library.sync().held_back, set(library.publications())) == (1, {1, 2})


@pytest.mark.slow
def test_komgas_mount_is_known_before_the_first_copy(library, monkeypatch, strike):
    mounts = {"/": "root", str(library.komga): "disk"}
    monkeypatch.setattr("h2hdb_ingest.steps.project.mount_points", lambda: mounts)
    library.add_many(2)
    interrupt(library, strike, "steps.project.apply_changes")
    del mounts[str(library.komga)]
    library.komga.rename(library.home / "disk")
    library.komga.mkdir()
    library.run()
    assert library.komga_names() == set()


def test_catalogs_in_one_folder_each_have_a_state_file(new_library):
    first, second = new_library().without_books(), new_library().without_books()
    beside = first.config.sqlite_path.with_name("second.sqlite3")
    shutil.copy(second.config.sqlite_path, beside)
    second.configure("core", database={"sql_type": "sqlite", "database": str(beside)})
    first.add_many(2)
    first.run()
    first.remove("Book [2]")
    first.run()
    second.add_many(1, first=7)
    second.run()
    assert first.answer("status")["queued_downloads"] == [2]
    assert second.answer("status")["removed"]["total"] == 0


def test_a_release_that_writes_other_comicinfo_rebuilds_the_books(library, monkeypatch):
    library.add_many(2)
    library.sync()
    monkeypatch.setattr("h2hdb_ingest.policy.scope.PLANNING_VERSION", 99)
    assert library.answer("--once", "--dry-run")["books_to_build"] == 0
    monkeypatch.setattr("h2hdb_ingest.cbz.stored.comicinfo", lambda *_: b"<ComicInfo/>")
    assert library.answer("--once", "--dry-run")["books_to_build"] == 2


@pytest.mark.parametrize("content", ["", "{", '{"version": 2}'])
def test_a_damaged_state_file_is_refused_by_name(library, content):
    library.add_many(1)
    library.sync()
    assert json.loads(library.config.state_path.read_text())["version"] == 1
    library.config.state_path.write_text(content)
    with pytest.raises(RefusedError, match=r"h2hdb-ingest-state\.json"):
        library.run()
    library.config.state_path.unlink()
    assert library.sync().publications == 1


def test_the_rule_shown_is_the_one_that_decided_whatever_the_settings_are_now(library):
    library.configure("deduplication", prefer_originals=True)
    library.add("Book [1]", ["a"], title="A")
    library.add("Book [1-780x]", ["b"], title="A longer title")
    library.sync()
    library.configure("deduplication", prefer_originals=False)
    _, loser = library.answer("explain", 1)["galleries"]
    assert loser["lost_to"]["rule"] == "it is the full-size download"


def test_explain_says_when_a_failing_book_is_tried_again(library, monkeypatch):
    async def fail(*_):
        return GalleryError("Its worker died", "Wait.")

    library.add_many(1)
    monkeypatch.setattr("h2hdb_ingest.cbz.pool._build", fail)
    library.run()
    assert explained(library, 1)["held_back"]["retry_at"] is None
    library.run()
    wait = datetime.fromisoformat(explained(library, 1)["held_back"]["retry_at"]) - datetime.now(
        UTC
    )
    assert timedelta(minutes=10) < wait <= timedelta(minutes=15)
    assert "The next try is at" in library.call("explain", 1).stdout


@pytest.mark.parametrize(
    "change",
    [
        lambda library: library.configure("paths", page_memory_mb=200),
        lambda library: library.configure("paths", cbz_workers=7),
        lambda library: library.configure("books", format="original"),
        lambda library: library.call("override", "drop-page", "Book [1]/1.jpg"),
    ],
    ids=["memory", "workers", "format", "dropped page"],
)
def test_a_change_that_could_help_a_failing_book_ends_its_wait(library, monkeypatch, change):
    async def fail(*_):
        return GalleryError("Its worker died", "Wait.")

    monkeypatch.setattr("h2hdb_ingest.scan.hashing.RACY_NS", 0)
    library.add("Book [1]")
    with monkeypatch.context() as patch:
        patch.setattr("h2hdb_ingest.cbz.pool._build", fail)
        assert [library.run().held_back for _ in range(2)] == [1, 1]
    assert library.sync().held_back == 1
    change(library)
    summary = library.sync()
    assert (summary.held_back, summary.publications) == (0, 1)
