"""Archives and folders that are moved, packed and unpacked, and commands that name them."""

import os

import pytest

from support.checker import rot
from support.downloaders import comicinfo, info_json, pages, write, zipped
from support.galleries import galleryinfo

INFO = {"galleryinfo.txt": galleryinfo().encode()}
RAR, CUT_SHORT = b"Rar!\x1a\x07\x00", b"PK\x03\x04 cut short"


@pytest.fixture(autouse=True)
def _other_formats(library):
    library.configure("paths", other_formats=True)
    library.add("Bystander [900]", 1)


def files(gid, **more):
    return {"info.json": info_json(gid, **more)} | pages(gid, -gid)


def save(library, name, gid):
    write(library.downloads, {name: zipped(files(gid))})


def to_delete(library, gallery):
    _, *lines = library.call("remove", gallery, "--yes").stdout.splitlines()
    return [os.path.relpath(line.strip(), library.downloads) for line in lines]


class TestUnpacking:
    @pytest.mark.parametrize("unpacked", [files(7), INFO | pages(7, -7)], ids=["json", "txt"])
    def test_a_folder_of_archives_does_not_become_a_gallery(self, library, unpacked):
        for gid in (7, 8):
            save(library, f"Shelf/{gid}.zip", gid)
        library.sync()
        write(library.downloads / "Shelf", unpacked)
        save(library, "Shelf/9.zip", 9)
        library.sync()
        assert library.winners() == {"Bystander [900]", "7.zip", "8.zip", "9.zip"}
        assert "beside several archives" in library.call("explain", "Shelf").stdout
        assert to_delete(library, 7) == ["Shelf/7.zip"]

    def test_a_published_folder_that_gains_archives_keeps_its_book(self, library):
        write(library.downloads / "Title", files(7))
        library.sync()
        for gid in (8, 9):
            save(library, f"Title/{gid}.zip", gid)
        assert library.sync().publications == 4
        assert "beside several archives" in library.held_back()["Title"]

    def test_an_archive_gives_way_to_its_folder_with_the_same_gid(self, library):
        save(library, "Title/pages.zip", 7)
        library.sync()
        write(library.downloads / "Title", {"ComicInfo.xml": comicinfo(7)})
        assert (library.sync().held_back, set(library.sources())) == (
            0,
            {"Bystander [900]", "Title"},
        )

    def test_one_that_another_gallery_takes_in_is_held_back(self, library):
        save(library, "Title/8.zip", 8)
        library.sync()
        write(library.downloads / "Title", files(7))
        assert library.sync().publications == 3
        assert "among its own files" in library.held_back()["Title/8.zip"]
        library.expected_downloads.add(8)
        assert library.sync(allow_removals=True).publications == 2

    @pytest.mark.parametrize("part", ["7.zip", "ch1/1.jpg"])
    def test_metadata_that_is_no_gallerys_is_judged_by_itself(self, library, part):
        write(library.downloads / "Notes", {"info.txt": b"My shelf", part: zipped(files(7))})
        write(library.downloads / "Broken", {"info.json": b"{", part: zipped(files(7))})
        library.sync()
        [(locator, cause)] = library.held_back().items()
        assert (locator, "info.json" in cause) == ("Broken", True)


class TestNothingIsQueued:
    """Each `sync` checks that nothing is queued and that Komga has every published book."""

    def test_while_a_moved_archive_with_a_number_in_its_name_settles(self, library):
        save(library, "01 Title.zip", 7)
        library.sync()
        (library.downloads / "01 Title.zip").rename(library.downloads / "01 Title [2019].zip")
        assert library.sync(settle=60).publications == 2

    def test_for_an_archive_that_moves_to_where_the_walk_has_been(self, library, strike):
        save(library, "Z.zip", 7)
        library.sync()

        def move():
            (library.downloads / "Z.zip").rename(library.downloads / "A.zip")

        strike("h2hdb_ingest.scan.walk:Tree._descend", "before", move)
        library.run()
        library.check()
        assert "A.zip" in library.winners()

    def test_when_another_downloaders_metadata_goes(self, library):
        folder = write(library.downloads / "Title [7]", {"info.json": info_json(7)} | pages(7, 8))
        library.sync()
        (folder / "info.json").unlink()
        assert library.sync().publications == 2
        assert library.held_back()["Title [7]"] == "Its metadata is missing"

    @pytest.mark.parametrize("part", ["pages.zip", "ch1/1.jpg"])
    def test_when_the_metadata_goes_and_the_pages_stay(self, library, part):
        content = zipped(pages(7)) if part == "pages.zip" else pages(7)["001.jpg"]
        folder = write(library.downloads / "Title [7]", INFO | {part: content})
        library.sync()
        (folder / "galleryinfo.txt").unlink()
        assert library.sync().publications == 2
        assert "metadata is missing" in library.held_back()["Title [7]"]

    @pytest.mark.quick_cases(0)
    @pytest.mark.parametrize(("name", "content"), [("Title.rar", RAR), ("Title.ZIP", CUT_SHORT)])
    def test_for_a_folder_that_becomes_an_unreadable_archive_of_the_same_name(
        self, library, name, content
    ):
        write(library.downloads / "Title", files(7))
        write(library.downloads / "Tit", files(8))
        library.sync()
        library.remove("Title")
        library.remove("Tit", queues=8)
        write(library.downloads, {name: content})
        assert library.sync().publications == 2
        assert f"seems to have become {name}" in library.held_back()["Title"]
        library.core.request_gallery_deletion(7)
        assert library.sync().publications == 1


@pytest.mark.slow
@pytest.mark.parametrize("change", ["setting off", "repacked"])
def test_a_book_does_not_lose_its_pages_to_an_archive_that_is_not_read(library, change):
    folder = write(library.downloads / "Title [7]", INFO | {"pages.zip": zipped(pages(7, -7))})
    library.sync()
    book = library.artifact(7)
    if change == "repacked":
        (folder / "pages.zip").rename(folder / "pages.epub")
    else:
        library.configure("paths", other_formats=False)
    for _ in range(2):
        assert (library.sync().held_back, library.artifact(7)) == (1, book)
    library.sync(allow_removals=True)
    if change == "repacked":
        assert (library.sync().held_back, library.artifact(7)) == (1, book)
    else:
        assert (library.sync().held_back, "0001.jpg" in library.members(7)) == (0, False)


def test_a_new_gallery_whose_archives_are_not_read_gets_no_empty_book(library):
    library.add("Novel [2]", {"a.epub": b"PK"})
    library.add("Split [3]", {"a.7z.001": b"7z", "a.7z.002": b""})
    library.add("Two [4]", {"a.zip": zipped(pages(1)), "b.zip": zipped(pages(2))})
    assert library.sync().publications == 1
    causes = library.held_back()
    assert "format is not read" in causes["Novel [2]"]
    assert "multi-volume" in causes["Split [3]"]
    assert "several archives" in causes["Two [4]"]


def test_a_kept_book_with_no_galleryinfo_is_repaired_from_its_archive(library):
    save(library, "Title.zip", 7)
    library.sync()
    write(library.downloads, {"Title.zip": zipped(files(7, uploader="another"))})
    assert library.sync().books_built == 0
    rot(library.artifact(7))
    rot(library.komga / "Title.cbz")
    assert library.call("verify", "--repair").returncode == 0
    library.check()


class TestNaming:
    def test_a_number_in_a_damaged_archives_name_is_not_acted_on(self, library):
        save(library, "Title.zip", 2024)
        write(library.downloads, {"2024 Calendar.zip": CUT_SHORT})
        library.sync()
        for command in (("remove", "--yes"), ("override", "hide")):
            assert library.call(*command, "2024 Calendar.zip").returncode == 2
        assert to_delete(library, 2024) == ["Title.zip"]

    @pytest.mark.slow
    def test_while_changes_wait_a_name_means_what_is_there_now(self, library):
        library.configure("resident", catalog_mb_per_day=1e-6)
        save(library, "Title.zip", 7)
        library.sync(rate_limited=True)
        library.add("Uses up the rate limit [901]", 1)
        library.sync(rate_limited=True)
        (library.downloads / "Title.zip").rename(library.downloads / "Old.zip")
        (library.downloads / "Bystander [900]").rename(library.downloads / "Renamed [900]")
        save(library, "Title.zip", 8)
        assert library.sync(rate_limited=True).waiting
        assert library.call("override", "prefer", 900).returncode == 0
        assert library.call("override", "hide", "Title.zip").returncode == 0
        assert [to_delete(library, gid) for gid in (7, 900)] == [["Old.zip"], ["Renamed [900]"]]
        library.sync()
        assert set(library.publications()) == {7, 900, 901}
