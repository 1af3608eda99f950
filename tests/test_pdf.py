"""A PDF's page gives its one image unchanged, or else a drawing at the book's size."""

import io
import random

import pypdf
import pytest
from PIL import Image
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
)

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.unpacking import read_container
from support.containers import pdf
from support.downloaders import write
from support.galleries import encoded, page
from support.pages import art

NOISE = Image.frombytes("RGB", (300, 400), random.Random(0).randbytes(360_000))
BACKGROUND, OCR = b"q 1 g 0 0 300 400 re f Q ", b" BT /F1 9 Tf 3 Tr (Words) Tj ET"


def read(tmp_path, data, short_side=50):
    """Return each page's content, by listing and then extracting as a pass does."""
    path = str(write(tmp_path, {"a.pdf": data}) / "a.pdf")
    listing = read_container(path, io.BytesIO(), bool)
    archive = read_container(
        path, io.BytesIO(), bool, wanted=listing.members, short_side=short_side
    )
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


def stream(data):
    (result := DecodedStreamObject()).set_data(data)
    return result


def paint(writer, before=b"", after=b""):
    [first] = writer.pages
    first.replace_contents(stream(before + first.get_contents().get_data() + after))


def wrap_in_a_form(writer):
    [first] = writer.pages
    form = stream(first.get_contents().get_data())
    entries = {"/Subtype": NameObject("/Form"), "/BBox": first.mediabox}
    form.update({NameObject(key): value for key, value in entries.items()})
    form[NameObject("/Resources")] = first["/Resources"]
    forms = DictionaryObject({NameObject("/F"): writer._add_object(form)})
    first[NameObject("/Resources")] = DictionaryObject({NameObject("/XObject"): forms})
    first.replace_contents(stream(b"/F Do"))
    first.scale_by(0.5)


def lose_the_image(writer, **painted):
    paint(writer, **painted)
    writer.pages[0]["/Resources"].pop("/XObject")


def test_one_image_is_given_without_loss_and_other_pages_are_drawn(tmp_path):
    jpeg = encoded(NOISE)
    first, *others = read(tmp_path, pdf([jpeg], [NOISE], [NOISE, NOISE], []))
    lossless, two, blank = (Image.open(io.BytesIO(data)) for data in others)
    assert (first, lossless.tobytes()) == (jpeg, NOISE.tobytes())
    assert (two.size, blank.size) == ((75, 50), (50, 75))


@pytest.mark.parametrize(
    "edit", [wrap_in_a_form, lambda w: paint(w, BACKGROUND), lambda w: paint(w, after=OCR)]
)
def test_what_does_not_show_costs_no_loss(tmp_path, edit):
    assert read(tmp_path, edited(pdf([jpeg := encoded(NOISE)]), edit)) == [jpeg]
    [data] = read(tmp_path, edited(pdf([NOISE]), edit))
    assert Image.open(io.BytesIO(data)).tobytes() == NOISE.tobytes()


def test_a_bleed_or_a_slight_stretch_costs_no_loss_but_half_a_spread_is_drawn(tmp_path):
    def cropped(*box):
        return lambda writer: setattr(writer.pages[0], "cropbox", RectangleObject(box))

    data = pdf([jpeg := encoded(art(1).resize((300, 400)))])
    for edit in cropped(15, 15, 285, 385), lambda writer: writer.pages[0].scale(1.09, 1):
        assert read(tmp_path, edited(data, edit)) == [jpeg]
    [half] = read(tmp_path, edited(data, cropped(0, 0, 150, 400)))
    assert Image.open(io.BytesIO(half)).width == 50


def test_an_image_beside_its_page_is_not_copied(tmp_path):
    def move_the_page(writer):
        writer.pages[0].mediabox = RectangleObject([-305, 0, -5, 400])

    [data] = read(tmp_path, edited(pdf([encoded(Image.new("RGB", (10, 400)))]), move_the_page))
    assert Image.open(io.BytesIO(data)).convert("L").getextrema() == (255, 255)


def test_a_white_shape_over_the_image_is_drawn(tmp_path):
    [data] = read(tmp_path, edited(pdf([NOISE]), lambda w: paint(w, after=b" 1 g 0 0 9 9 re f")))
    assert Image.open(io.BytesIO(data)).width == 50


def test_anything_but_objects_may_follow_the_end(tmp_path):
    for rest in (bytes(8192), b"<!-- A footer -->"):
        assert read(tmp_path, pdf([page(1)]) + rest) == [page(1)]
    with pytest.raises(GalleryError, match="cut short"):
        read(tmp_path, pdf([page(1)]) + b"9 0 obj")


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
        (lambda writer: writer.remove_page(0), "it has no pages"),
        (lose_the_image, "page 1 shows is missing"),
        (lambda writer: lose_the_image(writer, before=BACKGROUND, after=OCR), "is missing"),
    ],
)
def test_what_is_refused(tmp_path, monkeypatch, edit, cause):
    monkeypatch.setattr("h2hdb_ingest.sources.pdf.MAX_PAGES", 3)
    with pytest.raises(GalleryError, match=cause):
        read(tmp_path, edited(pdf([page(1)]), edit))


@pytest.mark.slow
def test_a_page_that_cannot_be_drawn_stops_no_other_gallery(library, in_every_process):
    library.configure("paths", other_formats=True)
    library.add("Book [1]", {"a.pdf": pdf([NOISE, NOISE])})
    library.add("Book [2]")
    in_every_process("import pypdfium2 as p; p.PdfPage.render = lambda *_: int('x')")
    library.sync()
    assert library.held_back()["Book [1]"].startswith("a.pdf is damaged")
    assert "0001.jpg" in library.members(2)


@pytest.mark.slow
def test_a_page_too_large_for_the_memory_budget_waits_for_a_larger_one(library):
    library.configure("paths", other_formats=True, page_memory_mb=64)
    library.add("Book [1]", {"a.pdf": pdf([Image.new("RGB", (2500, 2000), "grey")])})
    library.add("Book [2]")
    library.sync()
    assert library.held_back() == {
        "Book [1]": "Unpacking a.pdf needs 60 MB of memory, and may take 48"
    }
    library.configure("paths", page_memory_mb=200)
    assert library.sync().publications == 2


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
