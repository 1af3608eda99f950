"""The index is a cache: a lost, damaged or outdated one is rebuilt."""

import shutil

import pytest

from support import on_both_databases


def _scramble_middle(index):
    with index.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xaa" * (index.stat().st_size - 4096))


@pytest.mark.parametrize(
    "damage",
    [
        lambda index: index.unlink(),
        lambda index: index.write_bytes(b""),
        lambda index: index.write_bytes(b"no database" * 100),
        _scramble_middle,
    ],
    ids=["deleted", "emptied", "overwritten", "scrambled"],
)
def test_a_lost_index_costs_no_hash_no_book_and_no_revision(library, damage):
    library.add_many(2)
    library.add("Duplicate [3]", ["'Book [1]' 0"], title="")
    library.sync()
    revision = library.revision
    damage(library.config.index_path)
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.komga_changes) == (0, 0, 0)
    assert (summary.galleries, summary.publications, library.revision) == (3, 2, revision)


@pytest.mark.slow
@on_both_databases
def test_a_held_back_gallery_survives_the_loss_of_the_index(library):
    broken, _ = library.add_many(2)
    library.sync()
    (broken / "galleryinfo.txt").write_text("")
    library.config.index_path.unlink()
    library.add("New [3]")
    assert library.sync().held_back == 1
    assert set(library.publications()) == {1, 2, 3}


def test_an_index_from_a_backup_catches_up(library):
    library.add_many(2)
    library.sync()
    backup = shutil.copy(library.config.index_path, library.home / "backup")
    library.remove("Book [1]", queues=1)
    library.add("New [3]")
    library.sync()
    shutil.copy(backup, library.config.index_path)
    summary = library.sync()
    assert (summary.added, summary.removed, summary.books_built) == (0, 0, 0)


def test_the_index_forgets_what_is_gone(library, aged_files):
    library.add_many(3)
    library.sync()
    library.remove("Book [1]", queues=1)
    library.remove("Book [2]", queues=2)
    library.sync()
    for table, rows in {"galleries": 1, "sources": 1, "books": 1, "files": 2, "hashes": 1}.items():
        assert library.query(library.config.index_path, f"SELECT count(*) FROM {table}") == [
            (rows,)
        ]
