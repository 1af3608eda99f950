"""The first pass after an upgrade corrects the books that 1.1.0 built wrongly, and no others."""

import tarfile

import pytest

from support import let_files_age
from support.checker import signatures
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
from support.galleries import page
from support.peers import released_python

pytestmark = pytest.mark.slow


def labels(gid):
    return f"{gid}a", f"{gid}b"


def named(gid, *names):
    return dict(zip(names, map(page, labels(gid)), strict=True))


THUMB = {"thumb.jpg": page("small")}
WRONG = {
    "1-Thumbnail": {".ehviewer": ehviewer(1)} | THUMB | ehviewer_pages(*labels(1)),
    "Order": {"info.txt": info_txt(2, images=["z.jpg", "a.jpg"])} | named(2, "z.jpg", "a.jpg"),
    "Markup": {"info.txt": info_txt(3, comment="<b>Bold</b>")} | pages(*labels(3)),
    "Tags": {"ComicInfo.xml": comicinfo(4, more="<Tags>f:hat</Tags>")} | pages(*labels(4)),
    "Extras": {"info.json": info_json(5)} | with_sidecars(5, pages(*labels(5))),
}
RIGHT = {
    "In order": {"info.txt": info_txt(11, images=["001.jpg", "002.jpg"]), "00 notes.txt": b"x"}
    | pages(*labels(11)),
    "Real thumb": {"info.json": info_json(12)} | named(12, "a.jpg", "thumb.jpg"),
    "13-Plain": {".ehviewer": ehviewer(13)} | ehviewer_pages(*labels(13)),
}
NEW = {
    "21-Binary": {".ehviewer": binary_ehviewer(21)} | ehviewer_pages(*labels(21)),
    "22-Packed": {"ComicInfo.xml": comicinfo(22, more="<PageCount>2</PageCount>")}
    | {"22.cbz": zipped(ehviewer_pages(*labels(22)))}
    | THUMB,
    "Sidecars": with_sidecars(23, pages(*labels(23))),
    "Eze": {"info.json": eze(24)} | pages(*labels(24)),
}


def publish_with_release(library):
    library.add("Half [6]", 0)
    write(library.downloads / "Half [6]", named(6, "第3話/1.jpg", "第3.5話/1.jpg"))
    library.add("Decimals [14]", named(14, "1.jpg", "1.5.jpg"))
    let_files_age()
    done = library.cli("--once", python=released_python("1.1.0"))
    assert done.returncode in (0, 3), done.stderr
    return {gid: library.artifact(gid) for gid in library.publications()}


def assert_corrects(library, artifacts, corrected):
    copies = signatures(library.komga)
    summary = library.sync()
    assert {gid for gid in artifacts if library.artifact(gid) != artifacts[gid]} == corrected
    kept = copies.items() & signatures(library.komga).items()
    assert sum(path.suffix == ".cbz" for path, _ in kept) == len(artifacts) - len(corrected)
    for gid in library.publications():
        members = library.members(gid)
        assert [members[name] for name in members if name[0].isdigit()] == [*map(page, labels(gid))]
    revision = library.revision
    assert (library.sync().books_built, library.revision) == (0, revision)
    return summary


@pytest.mark.parametrize("index", ["kept", "lost"])
def test_with_other_formats(library, index):
    library.configure("paths", other_formats=True)
    for name, files in (WRONG | RIGHT | NEW).items():
        write(library.downloads / name, files)
    write(library.downloads, {"B.cbz": zipped(pages(*labels(25))), "B/info.json": info_json(25)})
    artifacts = publish_with_release(library)
    assert set(artifacts) == {1, 2, 3, 4, 5, 6, 11, 12, 13, 14}
    if index == "lost":
        library.config.index_path.unlink()

    changes = library.answer("--once", "--dry-run")["changes"]
    assert {change["locator"]: change["effect"] for change in changes} == (
        dict.fromkeys([*WRONG, "Half [6]"], "rebuild") | dict.fromkeys([*NEW, "B.cbz"], "add")
    )
    summary = assert_corrects(library, artifacts, {1, 2, 3, 4, 5, 6})
    # Only the two pages of each new gallery are hashed.
    assert (summary.books_built, summary.files_hashed, summary.not_imported) == (11, 10, 0)
    assert b"<Summary>Bold<" in library.members(3)["ComicInfo.xml"]
    assert b"female:hat" in library.members(4)["ComicInfo.xml"]
    assert len(library.members(5)) == 3


def test_a_gallery_that_is_away_at_the_upgrade_is_corrected_when_it_returns(library):
    library.configure("paths", other_formats=True)
    write(library.downloads / "Order", WRONG["Order"])
    artifacts = publish_with_release(library)
    info = library.downloads / "Order" / "info.txt"
    info.rename(library.home / "info.txt")
    assert library.sync().held_back == 1
    (library.home / "info.txt").rename(info)
    assert_corrects(library, artifacts | {6: library.artifact(6)}, {2})


def test_a_thumbnail_that_hid_a_missing_page_holds_the_book_back(library):
    library.configure("paths", other_formats=True)
    write(library.downloads / "1-Short", WRONG["1-Thumbnail"] | {".ehviewer": ehviewer(1, 3)})
    artifacts = publish_with_release(library)
    library.sync()
    assert library.held_back() == {"1-Short": "It is unfinished: it has 2 of 3 pages"}
    assert library.artifact(1) == artifacts[1]


def test_a_book_without_pages_gets_those_of_the_archive_beside_its_metadata(library):
    library.configure("paths", other_formats=True)
    with tarfile.open(library.add("Packed [7]", 0) / "pages.cbt", "w") as archive:
        archive.add(write(library.home / "pages", pages(*labels(7))), "pages")
    assert_corrects(library, publish_with_release(library), {6, 7})


def test_without_other_formats_only_half_chapters_change(library):
    library.add("Thumb [15]", named(15, "00000001.jpg", "thumb.jpg") | {".ehviewer": ehviewer(15)})
    summary = assert_corrects(library, publish_with_release(library), {6})
    assert (summary.books_built, summary.files_hashed, summary.changed) == (1, 0, 1)


def test_metadata_that_it_did_not_read_changes_no_book(library):
    library.configure("paths", other_formats=True)
    parent = library.add("Parent [1]")
    write(parent / "ch2", with_sidecars(1, pages("ch2 a", "ch2 b")))
    write(parent / "ch3", {".ehviewer": binary_ehviewer(2)} | pages(*labels(2)))
    both = {"info.json": eze(3, title="Another title"), "info.txt": info_txt(3)}
    write(library.downloads / "Both", both | pages(*labels(3)))
    packed = {"info.json": info_json(4)} | pages(*labels(4))
    write(library.downloads, {"B.cbz": zipped(packed), "B/info.txt": info_txt(5)})
    packed = {".ehviewer": ehviewer(6)} | pages(*labels(6))
    write(library.downloads, {"C.cbz": zipped(packed, comment=info_txt(6, title="Comment"))})
    let_files_age()
    library.cli("--once", python=released_python("1.1.0"))
    before = signatures(library.komga)
    assert set(library.publications()) == {1, 3, 4, 6}
    assert (library.sync().books_built, signatures(library.komga)) == (0, before)
