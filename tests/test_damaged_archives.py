"""Damage to a ZIP's directory holds its gallery back, and never loses or renames a page."""

import io
import random
import shutil
import struct
import subprocess
import zipfile
import zlib
from contextlib import closing

import pytest

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.zip import ZipArchive
from support.downloaders import info_json, pages, write, zipped

FILES = {"info.json": info_json(1, count=1)} | pages(*range(10)) | {"empty.txt": b""}
ENTRY = b"PK\1\2"


class _Pipe(io.BytesIO):
    """Makes zipfile write data descriptors."""

    def seek(self, *_):
        raise OSError


def written(stream, extra=lambda name: b"", comment=b""):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = comment
        archive.mkdir("folder")
        for name, content in FILES.items():
            info = zipfile.ZipInfo(name.upper() if extra(name) else name)
            info.extra, info.comment = extra(name), comment
            archive.writestr(info, content)
    return stream.getvalue()


def unicode_path(name):
    field = b"\1" + struct.pack("<I", zlib.crc32(name.upper().encode())) + name.encode()
    return struct.pack("<HH", 0x7075, len(field)) + field


def info_zip(folder, *options, to="out.zip"):
    if not shutil.which("zip"):
        pytest.skip("needs Info-ZIP's zip")
    done = subprocess.run(
        ["zip", "-q", *options, to, *FILES], cwd=write(folder, FILES), capture_output=True
    )
    return done.stdout or (folder / to).read_bytes()


WRITERS = {
    "stored": lambda _: zipped(FILES),
    "deflated": lambda _: zipped(FILES, compression=zipfile.ZIP_DEFLATED),
    "descriptors": lambda _: written(_Pipe()),
    "comments": lambda _: written(io.BytesIO(), comment=b"A comment"),
    "unicode paths": lambda _: written(io.BytesIO(), unicode_path),
    "prepended": lambda _: b"A program" * 50 + zipped(FILES),
    "padded": lambda _: zipped(FILES) + bytes(100),
    "zip": info_zip,
    "zip, ZIP64": lambda folder: info_zip(folder, "-fz"),
    "zip, piped": lambda folder: info_zip(folder, to="-"),
}


def read(path):
    """Return the members. As in a scan, only those that look like a gallery's are opened."""
    with closing(ZipArchive(str(path))) as archive:
        members = dict.fromkeys(archive.members)
        for name in members.keys() & FILES.keys():
            with archive.open(name) as content:
                members[name] = content.read()
        return members


def mutations(data):
    start, seeded = data.index(ENTRY), random.Random(0)
    for at in range(start, len(data)):
        yield data[:at] + bytes([data[at] ^ 1 << seeded.randrange(8)]) + data[at + 1 :]
    for at in range(start, len(data), 2):
        size = seeded.choice([4, 12, 18, 512])
        yield (data[:at] + bytes(size) + data[at + size :])[: len(data)]


@pytest.mark.quick_cases(0, 2, 4, 8)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_zip_is_read_whole_or_refused(tmp_path, writer):
    (path := tmp_path / "a.zip").write_bytes(data := WRITERS[writer](tmp_path))
    assert read(path) == FILES
    for number, mutated in enumerate(mutations(data)):
        path.write_bytes(mutated)
        try:
            members = read(path)
        except GalleryError:
            continue
        assert members == FILES, number


@pytest.mark.slow
def test_more_members_than_the_end_record_can_count(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(zipped({str(n): b"" for n in range(66_000)}))
    assert len(read(path)) == 66_000


def test_a_published_zip_whose_directory_is_damaged_keeps_its_book(library):
    library.configure("paths", other_formats=True)
    (path := library.downloads / "a.zip").write_bytes(data := bytearray(zipped(FILES)))
    library.sync()
    book = library.artifact(1)
    data[data.rindex(ENTRY, 0, data.rindex(b"003.jpg")) + 33] ^= 4  # The comment's length.
    path.write_bytes(data)
    library.sync()
    assert (library.artifact(1), "4 of 12 members" in library.held_back()["a.zip"]) == (book, True)
