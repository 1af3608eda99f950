import pytest

from h2hdb_ingest.policy import formats


@pytest.mark.parametrize(
    ("name", "is_archive", "is_readable"),
    [
        ("a/Book 1.5.CBZ", True, True),
        (".zip", True, True),
        ("Book.cbr", True, True),
        ("Book.pdf", True, True),
        ("Book.epub", True, False),
        ("Book.7z.001", True, False),
        ("Book.zip.part", False, False),
        ("Book.zip/1", False, False),
        ("zip", False, False),
    ],
)
def test_the_suffix_decides_what_may_be_a_book(name, is_archive, is_readable):
    assert formats.is_archive(name) == is_archive
    assert formats.is_readable_archive(name) == is_readable


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (b"Rar!\x1a\x07\0", "RAR"),
        (b"PK\3\4 a.pdf %PDF-1.4", "ZIP"),
        (b"\n%PDF-1.4", "PDF"),
        (b"Anything else", "7z"),
    ],
)
def test_the_content_decides_the_format_before_the_suffix(head, name):
    assert formats.container_of("Book.cb7", head).name == name


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["a.pdf", "a.epub"], "a.pdf"),
        (["bonus.pdf", "bonus.tar", "pages.zip"], "pages.zip"),
        (["a.part2.rar", "a.part1.rar"], "a.part1.rar"),
        (["a.zip", "b.rar"], None),
        (["a.epub"], None),
    ],
)
def test_which_archive_holds_a_folders_pages(names, chosen):
    assert formats.archive_with_pages(names) == chosen
