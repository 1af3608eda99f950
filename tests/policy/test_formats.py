import pkgutil

import pytest

from h2hdb_ingest.policy import formats
from h2hdb_ingest.sources.archive import Archive


def test_every_reader_in_the_table_is_an_archive_class():
    readers = [container.reader for container in formats.CONTAINERS if container.reader]
    assert readers and all(issubclass(pkgutil.resolve_name(name), Archive) for name in readers)


@pytest.mark.parametrize(
    ("name", "is_archive", "is_readable"),
    [
        ("a/Book 1.5.CBZ", True, True),
        (".zip", True, True),
        ("Book.cbr", True, False),
        ("Book.7z", True, False),
        ("Book.zip.part", False, False),
        ("Book.zip/1", False, False),
        ("zip", False, False),
    ],
)
def test_the_suffix_decides_the_format(name, is_archive, is_readable):
    assert formats.is_archive(name) == is_archive
    assert formats.is_readable_archive(name) == is_readable
