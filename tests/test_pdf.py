"""A PDF's page gives its one image unchanged, or else a drawing at the book's size."""

import io
import random

import pypdf
import pytest
from PIL import Image
from pypdf.generic import ArrayObject, NameObject, NumberObject

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.unpacking import UnpackedArchive
from support.containers import pdf
from support.downloaders import write
from support.galleries import encoded, page

NOISE = Image.frombytes("RGB", (300, 400), random.Random(0).randbytes(360_000))


def read(tmp_path, data, short_side=50):
    """Return each page's content, by listing and then extracting as a pass does."""
    path = str(write(tmp_path, {"a.pdf": data}) / "a.pdf")
    listing = UnpackedArchive.list(path, io.BytesIO(), bool, lambda *_: False)
    archive = UnpackedArchive.extract(path, io.BytesIO(), bool, listing.members, short_side)
    assert archive.hashes == listing.hashes
    contents = []
    for name in archive.members:
        with archive.open(name) as member:
            contents.append(member.read())
    return contents


def edited(data, edit):
    edit(writer := pypdf.PdfWriter(clone_from=io.BytesIO(data)))
    writer.write(result := io.BytesIO())
    return result.getvalue()


def test_one_image_is_given_without_loss_and_other_pages_are_drawn(tmp_path):
    jpeg = encoded(NOISE)
    first, *others = read(tmp_path, pdf([jpeg], [NOISE], [NOISE, NOISE], []))
    lossless, two, blank = (Image.open(io.BytesIO(data)) for data in others)
    assert (first, lossless.tobytes()) == (jpeg, NOISE.tobytes())
    assert (two.size, blank.size) == ((75, 50), (50, 75))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK"])
def test_a_scan_of_any_mode_keeps_its_size(tmp_path, mode):
    image = Image.linear_gradient("L").resize((600, 800)).convert(mode)
    [data] = read(tmp_path, encoded(image, "PDF", resolution=300))
    assert Image.open(io.BytesIO(data)).size == (600, 800)


def test_a_rotated_page_is_turned(tmp_path):
    [data] = read(tmp_path, pdf([NOISE], rotation=90))
    assert Image.open(io.BytesIO(data)).tobytes() == NOISE.rotate(-90, expand=True).tobytes()


def test_a_transparent_image_is_laid_on_white(tmp_path):
    (image := NOISE.convert("RGBA")).paste((0, 0, 0, 0), (0, 0, 9, 9))
    (expected := NOISE.copy()).paste("white", (0, 0, 9, 9))
    [data] = read(tmp_path, pdf([image]))
    assert Image.open(io.BytesIO(data)).tobytes() == expected.tobytes()


def test_a_jpeg_that_the_page_inverts_is_not_copied(tmp_path):
    def invert(writer):
        [image] = writer.pages[0]["/Resources"]["/XObject"].values()
        image.get_object()[NameObject("/Decode")] = ArrayObject(map(NumberObject, (1, 0)))

    [data] = read(tmp_path, edited(pdf([encoded(Image.new("L", (60, 80), 0))]), invert))
    assert Image.open(io.BytesIO(data)).convert("L").getpixel((20, 20)) == 255


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda writer: writer.encrypt("secret"), "is encrypted"),
        (lambda writer: writer.add_blank_page(10, 2000), "100 times as long"),
        (lambda writer: [writer.add_blank_page(9, 9) for _ in range(3)], "more than 3 pages"),
        (lambda writer: writer.pages[0]["/Resources"].pop("/XObject"), "page 1 shows is missing"),
    ],
)
def test_what_is_refused(tmp_path, monkeypatch, edit, cause):
    monkeypatch.setattr("h2hdb_ingest.sources.pdf.MAX_PAGES", 3)
    with pytest.raises(GalleryError, match=cause):
        read(tmp_path, edited(pdf([page(1)]), edit))


@pytest.mark.slow
def test_a_library_that_draws_differently_rebuilds_nothing(library, in_every_process):
    library.configure("paths", other_formats=True)
    library.add("Book [1]", {"a.pdf": pdf([page(1), page(2)], [NOISE])})
    library.sync()
    drawn, whole = (Image.open(io.BytesIO(library.members(1)[f"000{n}.jpg"])) for n in (1, 2))
    assert (drawn.size, whole.size) == ((1024, 768), NOISE.size)
    in_every_process(
        "import pypdfium2 as p; real = p.PdfPage.render\n"
        "p.PdfPage.render = lambda *a, **k: real(*a, **k, grayscale=True)"
    )
    library.config.index_path.unlink()
    (library.downloads / "Book [1]/a.pdf").touch()
    summary = library.sync()
    assert (summary.files_hashed > 0, summary.books_built) == (True, 0)
