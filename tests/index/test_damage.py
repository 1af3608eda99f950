"""A damaged index is rebuilt, and never costs a gallery, a request or a Komga copy."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support.checker import rot, signatures

PAGE_BYTES = 4096


@pytest.fixture
def lived_in(library):
    for gid in range(1, 9):
        tags = f"artist:{gid}, other:{'long ' * 30}, other:{'longer ' * 25}"
        library.add(f"Book [{gid}]", [gid, -gid, "spam"], tags=tags, comment="A comment. " * 60)
    library.add("A duplicate [9]", [8, -8], title="")
    (library.add("Broken [10]") / "galleryinfo.txt").write_text("")
    library.sync()
    library.core.request_gallery_deletion(2)
    return library


def require_nothing_lost(library, copies):
    assert set(library.publications()) == {*range(1, 9), 20}
    assert library.core.get_gallery_deletion_requests() == [2]
    assert copies.items() <= signatures(library.komga).items()


def zero_the_end(page):
    page[-512:] = bytes(512)


def flip_a_bit(page):
    page[-40] ^= 1


@pytest.mark.slow
@pytest.mark.parametrize("every", [7, 1])
@pytest.mark.parametrize(
    ("damage", "has_checksum"), [(zero_the_end, True), (zero_the_end, False), (flip_a_bit, True)]
)
def test_damage_to_any_page_changes_no_result(lived_in, tmp_path, every, damage, has_checksum):
    library, index = lived_in, lived_in.config.index_path
    library.add("New [20]")
    copies, original = signatures(library.komga), index.read_bytes()
    backup = tmp_path / "backup"
    shutil.copytree(library.store, backup / "store")
    shutil.copy(library.config.sqlite_path, backup / "catalog")
    for start in range(0, len(original), every * PAGE_BYTES):
        damage(page := bytearray(original[start : start + PAGE_BYTES]))
        index.write_bytes(original[:start] + page + original[start + PAGE_BYTES :])
        if not has_checksum:  # As after a kill.
            library.config.beside_index("checksum").unlink()
        is_changed = index.read_bytes() != original
        summary = library.sync()
        assert (start, summary.added, summary.removed, summary.held_back) == (start, 1, 0, 1)
        if has_checksum and is_changed:
            assert library.logged("Rebuilding the index"), start
        require_nothing_lost(library, copies)

        (library.komga / "New [20].cbz").unlink()
        shutil.copytree(backup / "store", library.store, dirs_exist_ok=True)
        shutil.copy(backup / "catalog", library.config.sqlite_path)


@pytest.mark.parametrize(
    "change",
    [
        """DELETE FROM published WHERE gid IN (2, 3);
        UPDATE galleries SET source = NULL WHERE gid IN (2, 3)""",
        "DELETE FROM sources WHERE locator = 'Book [2]'",
        "UPDATE published SET artifact = NULL WHERE gid = 3; DELETE FROM published WHERE gid = 4",
        "UPDATE sources SET header = X'7b7d'",
    ],
    ids=["forgotten", "no source", "no book", "no header"],
)
def test_an_index_that_is_well_formed_but_wrong_is_caught_by_the_catalog(lived_in, change):
    with closing(sqlite3.connect(lived_in.config.index_path)) as index:
        index.executescript(change)
    lived_in.add("New [20]")
    copies = signatures(lived_in.komga)
    assert lived_in.sync().removed == 0
    require_nothing_lost(lived_in, copies)


def test_no_copy_leaves_komga_for_damage_that_comes_during_the_pass(lived_in, strike):
    def damage():
        lived_in.query(lived_in.config.index_path, "DELETE FROM published WHERE gid < 5")

    lived_in.add("New [20]")
    copies = signatures(lived_in.komga)
    strike("h2hdb_ingest.sync.project", "before", damage)
    lived_in.sync()
    assert "disagrees with the catalog" in lived_in.logged("Rebuilding the index")[0]["cause"]
    require_nothing_lost(lived_in, copies)


def test_the_dry_run_does_not_believe_it_either(lived_in):
    index = lived_in.config.index_path
    index.write_bytes(damaged := index.read_bytes().replace(b"Book [3]", b"Bool [3]"))
    totals = lived_in.answer("--once", "--dry-run")["totals"]
    assert {effect for effect, count in totals.items() if count} == {"hold back"}
    assert index.read_bytes() == damaged


def test_an_intact_index_is_kept_with_or_without_its_checksum(lived_in):
    for _ in range(2):
        lived_in.sync()
        assert not lived_in.logged("Rebuilding the index")
        lived_in.config.beside_index("checksum").unlink()


def test_a_book_of_the_wrong_size_is_built_again_though_its_manifest_is_whole(library):
    library.add_many(1)
    library.sync()
    book = library.artifact(1)
    book.write_bytes(b"junk" + book.read_bytes())
    (library.komga / "Book [1].cbz").unlink()
    assert library.sync().books_built == 1


@pytest.mark.slow
def test_compacting_rebuilds_a_damaged_index(library):
    library.add_many(2)
    library.sync()
    rot(library.config.index_path)
    assert library.answer("compact")["publications"] == 2
    assert library.sync().books_built == 0
