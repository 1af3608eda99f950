"""The folders and archives that each downloader leaves, from the scan to the book."""

import pytest

from h2hdb_ingest.scan import ScanOptions, scan
from support.downloaders import (
    binary_ehviewer,
    comicinfo,
    ehviewer,
    ehviewer_pages,
    eze,
    info_json,
    info_txt,
    pages,
    with_sidecars,
    write,
    zipped,
)
from support.galleries import galleryinfo, page

A, B, C = map(page, "abc")
PAGES, PHONE_PAGES, THUMB = pages(*"abc"), ehviewer_pages(*"abc"), {"thumb.jpg": page("small")}
FORK = {"ComicInfo.xml": comicinfo(7, more="<PageCount>3</PageCount>")}
TAGGED = {"ComicInfo.xml": b"<ComicInfo><Series>Tagged</Series></ComicInfo>"}
INFO = {"galleryinfo.txt": galleryinfo().encode()}
UNORDERED = {"cover.jpg": A, "01.jpg": B, "00_credits.jpg": C}
ORDER = {"info.txt": info_txt(7, 3, images=UNORDERED)}


def inside(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


# Each gives one book of the pages A, B and C.
DOWNLOADS = {
    "thumbnail": inside("7-X", {".ehviewer": ehviewer(7, 3)} | FORK | THUMB | PHONE_PAGES),
    "thumbnail in a CBZ": {"7-X.cbz": zipped(FORK | THUMB | PHONE_PAGES)},
    "thumbnail beside a CBZ": inside("7-X", FORK | THUMB | {"7.cbz": zipped(FORK | PHONE_PAGES)}),
    "binary .ehviewer": inside("7-X", {".ehviewer": binary_ehviewer(7, 3)} | THUMB | PHONE_PAGES),
    "backup": inside(
        "7-X", dict.fromkeys([".ehviewer", ".ehviewer_backup"], ehviewer(7, 3)) | PHONE_PAGES
    ),
    "real thumb.jpg": inside("X", {"info.json": info_json(7, 3), "thumb.jpg": C} | pages(*"ab")),
    "real thumb.jpg, tagged": inside("X", FORK | {"thumb.jpg": C} | pages(*"ab")),
    "real thumb.jpg, H@H": inside("X [7]", INFO | {"thumb.jpg": C} | ehviewer_pages(*"ab")),
    "info.json beside a CBZ": {"7 X.cbz": zipped(PAGES), "7 X/info.json": info_json(7, 3)},
    "info.json beside a tagged ZIP": {
        "7 X 1.5.zip": zipped(PAGES | TAGGED),
        "7 X 1.5/info.json": info_json(7, 3),
    },
    "sidecars": inside("7 X", with_sidecars(7, PAGES)),
    "sidecars and info.json": inside("X", with_sidecars(7, PAGES) | {"info.json": info_json(7)}),
    "sidecars in a ZIP": {"X.zip": zipped(with_sidecars(7, PAGES), "7 X/")},
    "eze": {"X.zip": zipped({"info.json": eze(7)} | PAGES)},
    "stated order": {"X.zip": zipped(ORDER | UNORDERED, "X/")},
    "stated order, beside galleryinfo.txt": inside("X [7]", INFO | ORDER | UNORDERED),
    "stated order, in the comment": {"X.zip": zipped(UNORDERED, comment=ORDER["info.txt"])},
    "stated order, beside a ZIP": inside("X", ORDER | {"X.zip": zipped(UNORDERED, "X/")}),
    "stated order, converted": inside(
        "X", ORDER | {name.replace("jpg", "JPEG"): data for name, data in UNORDERED.items()}
    ),
    "stated order, one page unlisted": inside(
        "X",
        {"info.txt": info_txt(7, images=["b.jpg", "a.jpg"]), "b.jpg": A, "a.jpg": B, "c.jpg": C},
    ),
    "stated order, same stems": inside(
        "X",
        {"info.txt": info_txt(7, images=["1.png", "2.jpg", "1.jpg"])}
        | {"1.png": A, "2.jpg": B, "1.jpg": C},
    ),
    "stated order, renamed since": inside("X", ORDER | PAGES),
    "tagged": {"X [7].cbz": zipped(TAGGED | inside("X", INFO | PAGES))},
    "tagged, gid inside": {"X.cbz": zipped(TAGGED | inside("X [7]", INFO | PAGES))},
    "tagged above ComicInfo.xml": {"X.cbz": zipped(inside("X", FORK | PAGES) | TAGGED)},
    "gid above other metadata": {"X.cbz": zipped(FORK | inside("X", INFO | PAGES))},
    "half chapter": inside(
        "X [7]", INFO | {"第3話/1.jpg": A, "第3.5話/1.jpg": B, "第4話/1.jpg": C}
    ),
}


@pytest.fixture
def library(library):
    library.configure("paths", other_formats=True)
    return library


def contents(library, gid=7):
    members = library.members(gid)
    return [members[name] for name in members if name not in ("ComicInfo.xml", "galleryinfo.txt")]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("kind", DOWNLOADS)
def test_a_download_gives_one_book_of_its_pages_in_order(library, kind):
    write(library.downloads, DOWNLOADS[kind])
    summary = library.sync()
    assert (summary.galleries, summary.held_back, summary.not_imported) == (1, 0, 0)
    assert contents(library) == [A, B, C]

    library.config.index_path.unlink()
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, library.revision) == (0, 0, 1)


async def test_each_download_is_scanned_as_one_gallery_of_three_pages(tmp_path):
    for kind, files in DOWNLOADS.items():
        write(tmp_path / kind, files)
    result = await scan(tmp_path, options=ScanOptions(other_formats=True))
    found = [(g.locator.partition("/")[0], g.header.gid, len(g.files)) for g in result.galleries]
    assert (sorted(found), result.held_back) == ([(kind, 7, 4) for kind in sorted(DOWNLOADS)], [])


def test_a_thumbnail_or_a_sidecar_does_not_make_a_download_look_whole(library):
    library.add_many(1)
    write(library.downloads / "7-X", FORK | THUMB | ehviewer_pages(*"ab"))
    write(library.downloads / "8 X", with_sidecars(8, PAGES))
    (library.downloads / "8 X" / "003.jpg").unlink()
    write(library.downloads, {"9 X.cbz": zipped(pages(*"ab")), "9 X/info.json": info_json(9, 3)})
    library.without_books().sync()
    listed = library.answer("status")["not_imported"]["items"]
    assert {item["locator"]: item["cause"] for item in listed} == dict.fromkeys(
        ["7-X", "8 X", "9 X.cbz"], "It is unfinished: it has 2 of 3 pages"
    )


def test_a_malformed_sidecar_is_named(library):
    library.add_many(1)
    write(library.downloads / "7 X", with_sidecars(7, PAGES) | {"001.jpg.json": b"{"})
    library.without_books().sync()
    assert library.held_back()["7 X"].startswith("001.jpg.json: it is not sound JSON")


@pytest.mark.slow
def test_a_changed_order_rebuilds_the_book(library):
    write(library.downloads / "X", ORDER | UNORDERED)
    library.sync()
    write(library.downloads / "X", {"info.txt": info_txt(7, 3, images=reversed(UNORDERED))})
    assert (library.sync().books_built, contents(library)) == (1, [C, B, A])


@pytest.mark.slow
def test_a_folder_whose_pages_are_packed_beside_it_keeps_its_book(library, aged_files):
    folder = write(library.downloads / "7 X", {"info.json": info_json(7, 3)} | PAGES)
    library.sync()
    write(library.downloads, {"7 X.cbz": zipped(PAGES)})
    assert (library.sync().not_imported, library.winners()) == (1, {"7 X"})

    for name in PAGES:
        (folder / name).unlink()
    summary = library.sync()
    assert (summary.books_built, summary.held_back, summary.not_imported) == (0, 0, 0)
    assert library.winners() == {"7 X.cbz"}

    write(folder, {"info.json": info_json(7, 3, title="Retitled")})
    assert (library.sync().files_hashed, library.publications()[7].title) == (0, "Retitled")


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["7 X", "7 X.cbz"])
def test_an_archive_or_its_folder_going_alone_holds_the_book_back(library, lost):
    library.add_many(1)
    write(library.downloads, DOWNLOADS["info.json beside a CBZ"])
    library.sync()
    (library.downloads / lost).rename(library.home / lost)
    assert (library.sync().held_back, contents(library)) == (1, [A, B, C])
