"""When stored books are kept or restored, and which temporary files are removed."""

import os

import pytest

from h2hdb_ingest.store.artifacts import Store
from support.galleries import page

BOOK = f"2020/1-{'0' * 64}.cbz"


@pytest.fixture
async def store(tmp_path):
    async with Store.open(tmp_path / "store", tmp_path / "komga") as store:
        (store.root / "temporary").touch()
        await store.add({BOOK: store.root / "temporary"}, "first", {})
        yield store


@pytest.mark.parametrize("other", ["second", "__legacy__"])
async def test_a_book_stays_until_its_last_protection_is_released(store, other):
    await store.protect([BOOK], other)
    await store.release("first")
    assert (await store.prune()).books == 0
    assert await store.state.column("SELECT protection_id FROM protections") == [other]
    await store.release(other)
    assert (await store.prune()).books == 1
    assert not (store.root / "2020").exists()


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE artifacts SET published = 1 WHERE name = ?",
        "INSERT INTO pending_projection VALUES ('a.cbz', ?)",
        "INSERT INTO current_projection VALUES ('a.cbz', ?, 0, 0, 0, 0, 0)",
    ],
)
async def test_a_published_or_projected_book_is_never_pruned(store, sql):
    await store.state.run(sql, BOOK)
    await store.release("first")
    assert (await store.prune()).books == 0
    assert (store.root / BOOK).exists()


@pytest.mark.slow
def test_a_published_file_is_not_replaced_even_by_an_identical_one(library):
    [folder] = library.add_many(1)
    library.sync()
    book, original = library.artifact(1), (folder / "1.jpg").read_bytes()
    before = book.stat()
    for content in (page("edited"), original):
        (folder / "1.jpg").write_bytes(content)
        library.sync()
    assert library.artifact(1) == book
    assert (book.stat().st_ino, book.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("copy_survives", [True, False])
def test_a_lost_book_comes_back_with_the_next_pass(library, copy_survives):
    library.add_many(1)
    library.sync()
    library.artifact(1).write_bytes(b"cut")
    if not copy_survives:
        (library.komga / "Book [1].cbz").unlink()
    assert library.sync().books_built == (not copy_survives)


def test_only_our_own_stale_temporary_files_are_removed(library):
    library.add_many(1)
    library.sync()

    def temporary(folder, kind, digits="a" * 32, end=".tmp", age=61):
        path = folder / f".h2hdb-ingest-{kind}-{digits}{end}"
        folder.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (0, path.stat().st_mtime - age))
        return path

    store, komga = library.store, library.komga
    stale = [temporary(store, kind) for kind in ("artifact", "state", "state-db")]
    stale += [temporary(store / "2020", "artifact"), temporary(komga / "2020", "projection")]
    kept = [
        temporary(store, "artifact", "b" * 32, age=30),
        temporary(komga, "projection", "b" * 32, age=30),
        temporary(store, "artifact", "A" * 32),
        temporary(store, "artifact", "a" * 31),
        temporary(store, "artifact", end=".tmp.cbz"),
        temporary(store, "projection"),
        temporary(komga, "artifact"),
        temporary(store / "2020", "state"),
        temporary(library.home / "outside", "projection"),
    ]
    link, folder = (store / f".h2hdb-ingest-artifact-{digit * 32}.tmp" for digit in "cd")
    link.symlink_to(kept[2])
    folder.mkdir()
    (komga / "linked").symlink_to(library.home / "outside")
    for path in (link, folder):
        os.utime(path, (0, 0), follow_symlinks=False)
    library.run()
    assert [path for path in stale if path.exists()] == []
    assert [path for path in (*kept, link, folder) if not path.exists()] == []
