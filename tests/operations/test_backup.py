"""`backup` and `restore`: the same library after losing all but the downloads."""

import gzip
import json
import random
import shutil

import h2hdb
import pytest

from h2hdb_ingest.store.local_ids import local_ids_path
from support import wait_until
from support.checker import sha256
from support.downloaders import info_json, pages, write, zipped

FIRST = 2**31


@pytest.fixture
def library(library):
    library.configure("paths", local_books=True, cbz_folders="{artist}")
    library.backup = library.home / "backup.json.gz"
    return library


def call(library, *arguments, code=0):
    done = library.call(*arguments)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def lose_everything(library, server=None):
    shutil.rmtree(library.store)
    shutil.rmtree(library.komga)
    library.ever_published.clear()
    if catalog := library.config.sqlite_path:
        catalog.unlink()
    else:
        library.configure("core", database=server.new_database())
        library.core = h2hdb.H2HDB(library.config.core)


def everything(library):
    return {
        "ids": {source.source_locator: source.gid for source in library.sources().values()},
        "books": {name: sha256(library.komga / name) for name in library.komga_names()},
        "downloads": {r.gid: r.url for r in library.core.get_download_requests()},
        "deletions": sorted(library.core.get_gallery_deletion_requests()),
        "overrides": library.answer("override", "list"),
        "removed": library.answer("status")["removed"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sqlite", "mariadb"], indirect=True)
def test_restore_and_one_pass_give_the_same_ids_books_paths_and_queues(request, library):
    def namesake(shelf, gid):
        write(
            library.downloads / shelf,
            {"Book.zip": zipped(pages(gid, -gid) | {"info.json": info_json(gid)})},
        )

    # All of these would come out otherwise if they had arrived together.
    write(library.downloads / "Z local", pages("z1", "z2"))
    write(library.downloads / "Y deleted", pages("y1", "y2"))
    library.add("Tied [1]", "ab")
    namesake("z", 20)
    namesake("a", 22)
    for gid in (3, 4, 5):
        library.add(f"Book [{gid}]", tags="artist:STUDIO")
    library.sync()
    write(library.downloads / "A local", pages("a1", "a2"))
    library.add("Tied [2]", "ab")
    namesake("b", 21)
    for gid in range(6, 12):
        library.add(f"Book [{gid}]", tags="artist:Studio")
    shutil.rmtree(library.downloads / "Y deleted")
    library.remove("Book [3]", queues=3)
    library.sync()
    library.remove("Book [4]", queues=4)
    library.core.request_download(99, "https://example.org/g/99/")
    library.expected_downloads.add(99)
    call(library, "override", "hide", "5")
    call(library, "override", "edit", "Z local", "--title", "Edited", "--add-tag", "artist:new")
    call(library, "remove", "6", "--yes")
    library.sync()
    before = everything(library)

    assert "2 overrides and 3 local IDs, 3 download" in call(library, "backup", library.backup)
    lose_everything(library, library.config.sqlite_path or request.getfixturevalue("mariadb"))
    call(library, "restore", library.backup)
    call(library, "restore", library.backup)
    library.sync(instalments=True)
    assert everything(library) == before

    write(library.downloads / "New", pages("n1"))
    library.add("Book [3]")
    library.expected_downloads.remove(3)
    library.sync()
    assert everything(library)["ids"]["New"] == FIRST + 3


@pytest.mark.slow
def test_it_is_not_restored_beside_the_copies_of_a_lost_store(library):
    library.add_many(1)
    library.sync()
    call(library, "backup", library.backup)
    shutil.rmtree(library.store)
    library.config.sqlite_path.unlink()
    assert "Move them aside" in call(library, "restore", library.backup, code=2)
    library.komga.rename(library.home / "aside")
    call(library, "restore", library.backup)
    library.sync()
    assert library.komga_names() == {"someone/Book [1].cbz"}


def test_the_remedy_for_a_lost_store_keeps_the_overrides(library):
    library.add_many(2)
    library.sync()
    call(library, "override", "hide", 1)
    call(library, "override", "edit", 2, "--remove-tag", "artist:someone")
    library.sync()
    call(library, "backup", library.backup)
    shutil.rmtree(library.store)
    assert "first restore a backup" in call(library, "--once", code=2)
    call(library, "restore", library.backup)
    call(library, "--once", "--rebuild-store")
    assert library.komga_names() == {"Unknown/Book [2].cbz"}


def test_it_holds_no_secret_and_only_its_owner_reads_it(library):
    library.configure("web", token="the-web-token")
    library.add_many(2)
    library.sync()
    library.remove("Book [2]", queues=2)
    library.sync()
    library.configure("komga", url="http://localhost:1", library_id="a", api_key="the-api-key")
    call(library, "backup", library.backup)
    text = gzip.decompress(library.backup.read_bytes()).decode()
    [request] = library.core.get_download_requests()
    assert not [
        secret for secret in ("the-web-token", "the-api-key", request.token) if secret in text
    ]
    assert (json.loads(text)["version"], library.backup.stat().st_mode & 0o777) == (1, 0o600)


def test_a_damaged_file_is_refused_and_changes_nothing(library):
    library.add_many(2)
    library.sync()
    call(library, "override", "hide", "1")
    call(library, "backup", library.backup)
    whole, chance = library.backup.read_bytes(), random.Random(0)
    later = json.loads(gzip.decompress(whole)) | {"version": 2}
    lose_everything(library)
    damaged = [b"", whole[:-1], whole[: len(whole) // 2], gzip.compress(b"[]"), b"{}"]
    for position in chance.sample(range(10, len(whole) - 9), 12):  # Past the header's time.
        damaged.append(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
    for content in damaged:
        library.backup.write_bytes(content)
        assert "is damaged" in call(library, "restore", library.backup, code=2)
    library.backup.write_bytes(gzip.compress(json.dumps(later).encode()))
    assert "later release" in call(library, "restore", library.backup, code=2)
    assert not (library.store.exists() or library.config.sqlite_path.exists())


def test_it_is_written_over_no_other_file_and_from_no_lost_overrides(library):
    library.add("Book [1]")
    library.sync()
    for path in (library.config_file, library.downloads / "b.gz", library.home / "no/b.gz"):
        call(library, "backup", path, code=2)
    call(library, "override", "hide", "1")
    call(library, "backup", library.backup)
    library.config.overrides_path.unlink()
    assert "is gone" in call(library, "backup", library.backup, code=2)
    call(library, "restore", library.backup)
    assert library.sync().publications == 0


@pytest.mark.parametrize("lost", ["store", "local IDs"])
def test_a_loss_does_not_reach_the_last_good_backup(library, lost):
    write(library.downloads / "Local", pages("a", "b"))
    library.sync()
    call(library, "backup", library.backup)
    good = library.backup.read_bytes()
    if lost == "store":
        shutil.rmtree(library.store)
        assert "Check the mount" in call(library, "backup", library.home / "new.gz", code=2)
    else:
        local_ids_path(library.config).unlink()
    call(library, "backup", library.backup, code=2)
    assert library.backup.read_bytes() == good


def test_without_the_index_the_names_come_from_the_catalog(library):
    library.add("Tied [1]", "ab")
    library.sync()
    library.add("shelf/Tied [2]", "ab")
    library.sync()
    library.config.index_path.unlink()
    call(library, "backup", library.backup)
    lose_everything(library)
    call(library, "restore", library.backup)
    library.sync()
    assert library.komga_names() == {"someone/Tied [1].cbz"}


@pytest.mark.parametrize("decision", [("hide", "2"), ("undo", "1"), "damage"])
def test_newer_decisions_are_overwritten_only_if_asked(library, decision):
    library.add_many(3)
    library.sync()
    call(library, "override", "hide", "1")
    library.core.request_download(99)
    call(library, "backup", library.backup)
    library.core.complete_download_request(library.core.get_download_requests()[0])
    assert "keeps its own queues" in call(library, "restore", library.backup)
    assert library.core.get_download_requests() == []
    if decision == "damage":
        library.config.overrides_path.write_text("{")
    else:
        call(library, "override", *decision)
    newer = library.config.overrides_path.read_bytes()
    assert "--overwrite" in call(library, "restore", library.backup, code=2)
    assert library.config.overrides_path.read_bytes() == newer

    call(library, "restore", library.backup, "--overwrite")
    library.expected_downloads = {99}
    library.sync()
    assert set(library.publications()) == {2, 3}


@pytest.mark.slow
def test_local_ids_are_added_but_never_taken_from_another_book(library):
    for name in ("B", "Hidden"):
        write(library.downloads / name, pages(name, name * 2))
    library.sync()
    call(library, "override", "hide", "Hidden")
    library.sync()
    call(library, "backup", library.backup)
    local_ids_path(library.config).unlink()
    call(library, "restore", library.backup)
    call(library, "override", "undo", "--all")
    library.sync()
    assert everything(library)["ids"] == {"B": FIRST, "Hidden": FIRST + 1}

    write(library.downloads / "A", pages("A"))
    lose_everything(library)
    library.core.migrate()
    library.sync()
    refusal = call(library, "restore", library.backup, "--overwrite", code=2)
    assert f"{FIRST} is now that of A, and not B" in refusal
    assert library.answer("override", "list") == []


@pytest.mark.slow
def test_a_backup_is_whole_while_the_service_imports(library):
    for number in range(30):
        write(library.downloads / f"Local {number}", pages(number))
    library.configure("resident", settle_seconds=0)
    library.start()

    def backed_up():
        return library.answer("backup", library.backup)["local_books"]

    wait_until(lambda: backed_up() == 30 and len(library.komga_names()) == 30)
    assert len(json.loads(gzip.decompress(library.backup.read_bytes()))["local_books"]) == 30
