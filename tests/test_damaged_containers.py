"""Seeded damage to any container gives all of its pages or a cause."""

import random
import zipfile

import pytest
from PIL import Image

from h2hdb_ingest.scan import ScanOptions, scan
from support import SAMPLES
from support.containers import pdf, seven_zipped, tarred
from support.downloaders import pages, write, zipped
from support.galleries import encoded, galleryinfo, page

PAGES = pages(*range(4))
GREYS = [Image.new("L", (16, 24), grey) for grey in (20, 40, 60)]


def sample(name):
    if not SAMPLES.is_dir():
        pytest.skip("the public samples are absent")
    return (SAMPLES / "archives" / name).read_bytes()


WRITERS = {
    "stored.zip": lambda: zipped(PAGES),
    "deflate.zip": lambda: zipped(PAGES, compression=zipfile.ZIP_DEFLATED),
    "xz.zip": lambda: seven_zipped(PAGES, "-mm=xz", name="a.zip"),
    "bzip2.zip": lambda: zipped(PAGES, compression=zipfile.ZIP_BZIP2),
    "lzma.zip": lambda: zipped(PAGES, compression=zipfile.ZIP_LZMA),
    "zstd.zip": lambda: zipped(PAGES, compression=zipfile.ZIP_ZSTANDARD),
    "deflate64.zip": lambda: seven_zipped(PAGES, "-mm=Deflate64", name="a.zip"),
    "solid.7z": lambda: seven_zipped(PAGES),
    "stored.7z": lambda: seven_zipped(PAGES, "-m0=Copy", "-mhc=off"),
    "plain.tar": lambda: tarred(PAGES),
    "gzip.tar": lambda: tarred(PAGES, "gz"),
    "bzip2.tar": lambda: tarred(PAGES, "bz2"),
    "xz.tar": lambda: tarred(PAGES, "xz"),
    "zstd.tar": lambda: tarred(PAGES, "zst"),
    "rar4.rar": lambda: sample("rar4.rar"),
    "rar5.rar": lambda: sample("rar5.rar"),
    "rar5-solid.rar": lambda: sample("rar5-solid.rar"),
    "pdfium.pdf": lambda: pdf([page(1)], [GREYS[0]], [page(2), page(3)]),
    "pillow.pdf": lambda: encoded(GREYS[0], "PDF", save_all=True, append_images=GREYS[1:]),
}
# These have no checksum over a page's bytes, so only the number of pages can be relied on.
UNCHECKED = ("plain.tar", "zstd.tar", "pdfium.pdf", "pillow.pdf")


def mutations(data, count=300):
    seeded = random.Random(0)
    for _ in range(count):
        near_an_end = seeded.randrange(-200, 200) % len(data)
        at, size = (
            seeded.choice([seeded.randrange(len(data)), near_an_end]),
            seeded.choice([4, 512]),
        )
        yield seeded.choice(
            [
                data[:at] + bytes([data[at] ^ 1 << seeded.randrange(8)]) + data[at + 1 :],
                (data[:at] + bytes(size) + data[at + size :])[: len(data)],
                data[:at] + data[at + size :],
                data[:at],
            ]
        )
    yield from (data[:at] for at in range(512, len(data), 512))


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
async def test_a_container_is_read_whole_or_refused(tmp_path, name):
    versions = [data := WRITERS[name](), *mutations(data)]
    for gid, version in enumerate(versions, start=1):
        write(tmp_path / str(gid), {"galleryinfo.txt": galleryinfo().encode(), name: version})
    result = await scan(tmp_path, options=ScanOptions(other_formats=True))

    def contents(gallery):
        hashes = sorted(file.sha256 for file in gallery.files)
        return len(hashes) if name in UNCHECKED else hashes

    sound, *others = result.galleries
    assert (sound.locator, len(sound.files) > 1) == ("1", True)
    assert [other.locator for other in others if contents(other) != contents(sound)] == []
    assert len(result.galleries) + len(result.held_back) == len(versions)
    assert [held for held in result.held_back if "Error(" in held.cause] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pdfium.pdf", "pillow.pdf"])
def test_a_pdf_gives_a_whole_book_or_is_held_back(library, name):
    """Unlike an archive's members, its pages are made only for the book."""
    library.configure("paths", other_formats=True)
    for gid, version in enumerate([data := WRITERS[name](), *mutations(data, 100)], start=1):
        library.add(str(gid), {name: version, "own": b"%d" % gid})
    library.sync()
    held = {f"{locator}.cbz" for locator in library.held_back()}
    books = [book for book in library.komga.glob("*.cbz") if book.name not in held]
    for book in books:
        with zipfile.ZipFile(book) as archive:
            assert sum(member[0].isdigit() for member in archive.namelist()) == 3
    assert len(books) > 1
