"""The `books` settings: what each does to a book, and what it costs to change."""

import io
import json
import zipfile

import pytest
from lxml import etree
from PIL import Image

from support import SAMPLES, needs_samples
from support.downloaders import info_json, pages, write
from support.galleries import galleryinfo, page

PAGES = {
    "1.jpg": page(1),
    "2.webp": page(2, format="WEBP"),
    "3.png": page(3, (900, 1200), "PNG"),
    "4.webp": page(4, (900, 1200), "WEBP"),
    "5 strip.png": page(5, (20, 17_000), "PNG"),
    "6 strip.jpg": page(6, (20, 17_000)),
    "7.jpg": b"no image",
}


def described(library, gid):
    info = etree.fromstring(library.members(gid)["ComicInfo.xml"])
    return {element.tag: element.text for element in info}


@pytest.mark.parametrize(
    ("format", "suffixes", "copied"),
    [
        ("jpeg", "jpg jpg jpg jpg jpg jpg jpg", [1, 6, 7]),
        ("webp", "webp webp webp webp jpg jpg jpg", [2, 6, 7]),
        ("original", "jpg webp png webp png jpg jpg", [1, 2, 3, 4, 5, 6, 7]),
    ],
)
def test_formats(library, format, suffixes, copied):
    library.configure("books", format=format)
    library.add("Book [1]", PAGES)
    library.sync()
    names, contents = zip(*list(library.members(1).items())[1:-1], strict=True)
    assert " ".join(name.partition(".")[2] for name in names) == suffixes
    assert [n for n, data in enumerate(contents, start=1) if data in PAGES.values()] == copied
    assert Image.open(io.BytesIO(contents[3])).width == (900 if format == "original" else 768)


def test_original_decodes_nothing_and_ignores_size_and_quality(library, in_every_process):
    in_every_process("import sys; sys.modules['PIL'] = None")
    library.configure("books", format="original")
    library.add("Book [1]", PAGES)
    assert library.sync().books_built == 1
    library.configure("books", quality=10)
    library.configure("paths", max_image_short_side=10)
    assert library.sync().books_built == 0


@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_quality_counts(library, format):
    noise = io.BytesIO()
    Image.effect_mandelbrot((300, 300), (-2, -1, 1, 1), 99).save(noise, "PNG")
    library.add("Book [1]", {"1.png": noise.getvalue()})
    sizes = []
    for quality in (30, 95):
        library.configure("books", format=format, quality=quality)
        library.sync()
        sizes.append(library.artifact(1).stat().st_size)
    with zipfile.ZipFile(library.artifact(1)) as book:
        assert json.loads(book.comment)["pagePolicy"].startswith(f"{format}-q95-")
    assert sizes[0] < sizes[1]


@pytest.fixture
def described_library(library):
    library.configure("paths", other_formats=True)
    folder = library.add(
        "Book [1]", title="", tags="language:translated, language:Japanese, character:c"
    )
    (folder / "galleryinfo.txt").write_text(
        "Category: Sketches\n" + galleryinfo("", "language:Japanese, character:c")
    )
    write(library.downloads / "Other", {"info.json": info_json(2)} | pages(1, 2))
    library.sync()
    library.configure("books", series=True, age_rating="Mature 17+", right_to_left=["JA", "korean"])
    library.sync()
    return library


def test_comicinfo_says_what_the_settings_ask(described_library):
    library = described_library
    shared = {"Count": "1", "Format": "One-Shot", "AgeRating": "Mature 17+"}
    own = {"Series": "1", "Genre": "Sketches", "Manga": "YesAndRightToLeft"}
    assert (shared | own).items() <= described(library, 1).items()
    own = {"Series": "River Notes", "Genre": "Non-H", "Web": "https://e-hentai.org/g/2/0a1b2c3d4e/"}
    assert (shared | own).items() <= described(library, 2).items()
    assert "Manga" not in described(library, 2) and "Web" not in described(library, 1)

    library.configure("books", right_to_left=["Korean", "ja"])
    library.config.index_path.unlink()
    write(library.downloads / "Other", {"info.json": info_json(2, uploader="another")})
    assert library.sync().books_built == 0


@needs_samples
def test_it_stays_valid_against_the_schema(described_library):
    schema = etree.XMLSchema(etree.parse(SAMPLES / "comicinfo" / "ComicInfo.xsd"))
    for gid in (1, 2):
        assert schema.validate(etree.fromstring(described_library.members(gid)["ComicInfo.xml"]))


@pytest.mark.slow
def test_the_dry_run_and_the_log_say_beforehand_what_a_change_costs(library):
    library.add_many(3)
    library.sync()
    size = sum(path.stat().st_size for path in library.store.glob("*.cbz"))
    library.configure("books", age_rating="Everyone")
    dry_run = library.answer("--once", "--dry-run")
    assert (dry_run["books_to_build"], dry_run["bytes_to_build"]) == (3, size)
    assert "It would build 3 books, of about" in library.call("--once", "--dry-run").stdout
    library.sync()
    events = [event["event"] for event in library.events]
    assert events.index("Rebuilding books") < events.index("Book built")
    assert library.logged("Rebuilding books")[0]["books"] == 3
