"""Copying books to Komga's folder, which may also hold the operator's files."""

import errno
import os
from pathlib import Path

import pytest

from h2hdb_ingest.errors import IngestError
from support import let_files_age
from support.checker import signatures

COPY = "Book [1].cbz"


def test_an_operators_files_are_neither_replaced_nor_removed(library):
    library.put_operator_file(COPY)
    library.put_operator_file("Book [1] [1].cbz")
    library.put_operator_file("mine/Other [2].cbz")
    library.add_many(2)
    library.sync()
    assert library.publications()[1].artifacts[0].name == "Book [1] [1-2].cbz"
    library.remove("Book [1]", queues=1)
    library.sync()
    assert library.komga_names() == {*library.operator_files, "Book [2].cbz"}


def test_a_file_that_appears_after_the_name_was_chosen_is_left_alone(library, strike):
    library.add_many(1)
    strike("h2hdb:H2HDB.seal_catalog_build", "after", lambda: library.put_operator_file(COPY))
    assert library.run().should_retry
    library.sync()
    assert library.komga_names() == {COPY, "Book [1] [1].cbz"}


def test_an_operators_link_or_folder_keeps_its_name(library):
    library.komga.mkdir()
    (library.komga / COPY).symlink_to("nowhere")
    (library.komga / "Book [2].cbz").mkdir()
    library.add_many(2)
    library.run()
    assert (library.komga / COPY).is_symlink()
    assert library.komga_names() == {COPY, "Book [2].cbz", "Book [1] [1].cbz", "Book [2] [2].cbz"}


def _edit_in_place(copy, artifact):
    was = copy.stat()
    copy.write_bytes(bytes(was.st_size))
    os.utime(copy, ns=(was.st_atime_ns, was.st_mtime_ns))


def _swap_for_symlink(copy, artifact):
    copy.unlink()
    copy.symlink_to(artifact)


def _swap_for_hard_link(copy, artifact):
    copy.unlink()
    copy.hardlink_to(artifact)


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    "modify",
    [_edit_in_place, _swap_for_symlink, _swap_for_hard_link, lambda copy, _: copy.unlink()],
)
def test_a_modified_copy_is_refreshed_without_a_build(library, modify):
    library.add_many(2)
    library.sync()
    build, other = library.core.get_active_catalog_build(), library.komga / "Book [2].cbz"
    untouched = signatures(library.komga)[other]
    modify(library.komga / COPY, library.artifact(1))
    assert library.sync().komga_changes == 1
    assert library.core.get_active_catalog_build() == build
    assert signatures(library.komga)[other] == untouched


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["rotten", "unreadable"])
def test_a_damaged_book_replaces_no_good_copy_and_stops_no_other(library, monkeypatch, damage):
    library.add_many(1)
    let_files_age()
    library.sync()
    book, good, real_open = library.artifact(1), (library.komga / COPY).read_bytes(), Path.open

    def failing_open(path, *args, **kwargs):
        if path == book:
            raise OSError(errno.EIO, "Input/output error")
        return real_open(path, *args, **kwargs)

    if damage == "rotten":
        book.write_bytes(bytes(len(good)))
    else:
        monkeypatch.setattr(Path, "open", failing_open)
    (library.komga / COPY).chmod(0o644)
    library.add("New [2]")
    library.run()
    assert "verify --repair" in library.logged("Cannot put a book in Komga")[0]["cause"]
    assert (library.komga / COPY).read_bytes() == good
    assert "New [2].cbz" in library.komga_names()


@pytest.mark.slow
def test_removing_a_gallery_makes_room_on_a_full_disk(library, strike):
    def enforce_quota():
        if library.komga_names():
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    strike("h2hdb_ingest.runtime.durable.copy_to_temporary", "before", enforce_quota, None)
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    with pytest.raises(IngestError, match="is full"):
        library.run()
    library.remove("Book [1]", queues=1)
    library.sync()
    assert library.komga_names() == {"New [2].cbz"}


def test_a_linked_group_folder_leads_nothing_out_of_the_root(library):
    library.configure("paths", cbz_grouping="date-yyyy")
    library.komga.mkdir()
    (outside := library.home / "outside").mkdir()
    (library.komga / "2020").symlink_to(outside)
    library.add_many(1)
    library.add("Other [2]", uploaded="2019-01-01 00:00")
    for _ in range(2):
        assert library.call("--once").returncode == 0
    assert (os.listdir(outside), library.komga_names()) == ([], {"2019/Other [2].cbz"})
    assert "2020 is a symbolic link" in library.call("status").stdout


def test_komga_is_current_before_old_builds_are_pruned(library, strike):
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    seen = []
    strike(
        "h2hdb:H2HDB.prune_catalog_build_projection",
        "before",
        lambda: seen.extend(library.komga_names()),
    )
    library.sync()
    assert "New [2].cbz" in seen


@pytest.mark.slow
def test_more_books_than_one_page_of_rows(library):
    library.add_many(270)
    assert library.run().komga_changes == len(library.komga_names()) == 270
    for gid in range(2, 271):
        library.remove(f"Book [{gid}]", queues=gid)
    assert library.run(allow_removals=True).komga_changes == 269
    assert library.komga_names() == {COPY}
