"""Subfolders, archives and other downloaders; whatever is not imported is listed."""

import os
import random
import shutil
import struct
import sys
import zipfile
from datetime import UTC, datetime

import pytest

from h2hdb_ingest.scan import ScanOptions, scan
from support import on_both_databases, wait_until
from support.downloaders import comicinfo, ehviewer, info_json, info_txt, pages, write, zipped
from support.galleries import galleryinfo, page

INFO = {"galleryinfo.txt": galleryinfo().encode()}


@pytest.fixture
def any_format(library):
    library.configure("paths", other_formats=True)
    return library


def collect(library):
    """Seven galleries with a gid, numbered from 11, and four things without."""
    write(
        library.downloads,
        {
            "Packed [11].zip": zipped(INFO | pages(11, -11) | {"__MACOSX/._001.jpg": b"x"}),
            "By title.cbz": zipped(
                {"info.txt": info_txt(12)} | pages(12, -12), "inner/", zipfile.ZIP_DEFLATED
            ),
            "fork/13-Fork.CBZ": zipped({"ComicInfo.xml": comicinfo(13)} | pages(13, -13)),
            "Holiday Scans [2019].cbz": zipped(pages("holiday")),
            "Old [20].epub": b"PK",
            "Scans/1.png": page("scan"),
        },
    )
    write(library.downloads / "exhentai/14 Title", {"info.json": info_json(14)} | pages(14, -14))
    write(
        library.downloads / "15-Viewer",
        {".ehviewer": ehviewer(15), ".thumb": page(0)} | pages(15, -15),
    )
    write(library.downloads / "Text", {"info.txt": info_txt(16)} | pages(16, -16))
    write(
        library.downloads / "Wrapped",
        {"info.json": info_json(17), "a.zip": zipped(pages(17, -17), "x/")},
    )
    write(library.downloads / "Half", {"info.json": info_json(18, count=3)} | pages(18, -18))


def not_imported(library):
    return {
        item["locator"]: item["cause"] for item in library.answer("status")["not_imported"]["items"]
    }


def pages_of(library, gid):
    return [data for name, data in library.members(gid).items() if name[0].isdigit()]


class TestSubfolders:
    @on_both_databases
    def test_their_pages_follow_in_natural_order_under_true_locators(self, library):
        order = [
            "cover.jpg",
            "z.jpg",
            "1/1.jpg",
            "ch2/1.jpg",
            "ch2/10.jpg",
            "ch2/a/1.jpg",
            "Ch10/1.jpg",
        ]
        folder = library.add("Book [1]", 0)
        write(
            folder,
            {name: page(name) for name in order} | {"ch2/notes.txt": b"", ".small/1.jpg": b""},
        )
        library.add("Book [1]/ch2/Nested [2]")
        assert library.sync().publications == 2
        assert (pages_of(library, 1), not_imported(library)) == ([page(name) for name in order], {})
        locators = {file.relative_locator for file in library.files("Book [1]").values()}
        assert locators == {f"Book [1]/{name}" for name in [*order, "galleryinfo.txt"]}
        library.config.index_path.unlink()
        library.add("Book [1]", 0, downloaded="2025-01-01 00:00")
        assert library.sync().books_built == 0

    def test_a_change_in_one_is_seen_and_a_bad_one_holds_the_gallery_back(
        self, library, aged_files
    ):
        folder = write(library.add("Book [1]", 0), {"ch1/1.jpg": page(1)})
        library.sync()
        write(folder, {"ch1/2.jpg": page(2)})
        assert library.sync().files_hashed == 1
        os.mkfifo(folder / "ch1/3.jpg")
        assert (library.sync().held_back, len(pages_of(library, 1))) == (1, 2)


def test_with_the_setting_off_all_is_listed_and_nothing_imported(library):
    library.add("Book [1]", {"1.jpg": page(1), "bonus.zip": zipped(pages(2))})
    collect(library)
    assert "not import 11" in library.call("--once", "--dry-run").stdout
    assert (library.call("--once").returncode, set(library.publications())) == (0, {1})
    listed = not_imported(library)
    assert sum("other_formats is off" in cause for cause in listed.values()) == 9
    assert ("format is not read" in listed["Old [20].epub"], "gid" in listed["Scans"]) == (
        True,
        True,
    )
    assert "bonus.zip: is kept as it is" in library.call("status").stdout
    assert "Not imported: Its format is not read" in library.call("explain", "old").stdout
    library.call("report", "--output", report := library.home / "report.html")
    assert "Holiday Scans [2019].cbz" in report.read_text()
    library.remove("Scans")
    assert library.sync().not_imported == 10


@on_both_databases
def test_with_it_on_all_that_has_a_gid_is_imported(any_format):
    library = any_format
    collect(library)
    assert (library.sync().held_back, set(library.publications())) == (0, set(range(11, 18)))
    for gid in range(11, 18):
        assert pages_of(library, gid) == [page(gid), page(-gid)]
        assert len(library.members(gid)) == 3 + (gid == 11)
    listed = not_imported(library)
    assert set(listed) == {"Holiday Scans [2019].cbz", "Old [20].epub", "Scans", "Half"}
    assert "2 of 3 pages" in listed["Half"]
    assert library.sources()["13-Fork.CBZ"].source_locator == "fork/13-Fork.CBZ"
    assert {"Packed [11].cbz", "By title.cbz", "13-Fork.cbz"} < library.komga_names()
    assert b"<Year>" not in library.members(15)["ComicInfo.xml"]

    revision = library.revision
    library.config.index_path.unlink()
    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, library.revision) == (0, 0, revision)
    write(library.downloads / "Half", {"003.jpg": page(3)})
    assert (library.sync().added, "Half" in not_imported(library)) == (1, False)


def test_an_unchanged_archive_is_not_opened(any_format, aged_files):
    collect(any_format)
    any_format.sync()
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0]).lower()))
    any_format.run()
    assert not [path for path in opened if path.endswith((".zip", ".cbz", ".jpg", ".txt"))]


def test_duplicates_and_spam_are_found_across_formats(any_format):
    library = any_format
    library.add("Folder [1]", ["a", "b", "advert"], title="The longest title", tags="artist:x")
    same = {"info.json": info_json(2), ".ehviewer": ehviewer(2), ".thumb": page(0)}
    write(library.downloads, {"Same.zip": zipped(same | pages("a", "b"))})
    for gid in (3, 4):
        files = {"info.json": info_json(gid, tags=[f"artist:{gid}"])} | pages(gid, "advert")
        write(library.downloads, {f"{gid}.cbz": zipped(files, "inner/")})
    library.sync()
    assert library.sources()["Same.zip"].duplicate_of_gallery_name == "Folder [1]"
    assert (pages_of(library, 3), set(library.publications())) == ([page(3)], {1, 3, 4})
    assert (
        library.call("report", "--output", report := library.home / "report.html").returncode == 0
    )
    assert "no preview" not in report.read_text()


def test_times_that_are_not_stated_cost_no_folder_and_no_download(any_format):
    for gid, mtime in ((1, 1_700_000_000), (2, 0)):
        folder = write(
            any_format.downloads / f"{gid}-A", {".ehviewer": ehviewer(gid)} | pages(gid, "b")
        )
        for name, time in (("001.jpg", 0), ("002.jpg", mtime)):
            os.utime(folder / name, (time, time))
    any_format.sync()
    assert any_format.sources()["1-A"].download_time == datetime.fromtimestamp(1_700_000_000, UTC)
    assert any_format.core.get_pending_redownload_gids() == []


def test_a_folder_with_notes_keeps_its_archives_apart(any_format):
    files = {"info.txt": b"My shelf", "a.zip": zipped({"info.json": info_json(1)} | pages(1, 2))}
    write(
        any_format.downloads / "Shelf",
        files | {"Sub/.ehviewer": ehviewer(2, 1), "Sub/1.jpg": page(3)},
    )
    any_format.sync()
    assert any_format.winners() == {"a.zip", "Sub"}


def test_turning_it_off_queues_nothing_unasked(any_format):
    library = any_format
    library.add_many(1)
    collect(library)
    library.sync()
    names = library.komga_names()
    library.configure("paths", other_formats=False)
    assert (library.sync().held_back, library.komga_names()) == (7, names)
    library.expected_downloads |= set(range(11, 18))
    assert library.sync(allow_removals=True).publications == 1


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("state", ["whole", "setting off", "half written", "settling"])
def test_a_folder_that_becomes_an_archive_queues_nothing(library, state):
    library.configure("paths", other_formats=state != "setting off")
    folder, _ = library.add_many(2)
    library.sync()
    book, files = library.artifact(1), {file.name: file.read_bytes() for file in folder.iterdir()}
    name, data = (
        "By title.zip" if state == "settling" else "Book [1].zip",
        zipped(files, "Book [1]/"),
    )
    write(library.downloads, {name: data[:200] if state == "half written" else data})
    library.remove(folder)
    assert library.sync(settle=60 * (state == "settling")).books_built == 0
    assert (library.artifact(1), "Book [1].cbz" in library.komga_names()) == (book, True)


def _patched(data, marker, offset, value):
    at = data.index(marker) + offset
    return data[:at] + value + data[at + len(value) :]


SOUND = {"info.json": info_json(9)} | pages("a", "b")
ENTRY = b"PK\1\2"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "cut short"),
        (zipped(SOUND)[:-30], "cut short"),
        (_patched(zipped(SOUND), ENTRY, 8, b"\1"), "is encrypted"),
        (_patched(zipped(SOUND), b"JFIF", 0, b"X"), "Bad CRC-32"),
        (
            _patched(zipped(SOUND, compression=8), b"001.jpg", 9, bytes(20)),
            "001.jpg in A.zip is damaged",
        ),
        (zipped([*SOUND.items(), ("001.jpg", b"")]), "occurs twice"),
        (zipped(SOUND | {"../x.jpg": b""}), "leads out"),
        (zipped(SOUND | {"x" * 2000: b""}), "has a name of more than"),
        (zipped({"inner.cbz": zipped(SOUND)}), "holds another archive"),
        (
            zipped({f"{n}/{name}": data for n in "ab" for name, data in SOUND.items()}),
            "several galleries",
        ),
        (_patched(zipped(SOUND), ENTRY, 10, b"\x62"), "compression method 98"),
        (_patched(zipped(SOUND), ENTRY, 24, struct.pack("<I", 2**32 - 2)), "unpacks to"),
        (zipped(SOUND | {"info.json": b" " * (3 << 20)}, compression=8), "the limit is"),
        (zipped(SOUND | {"info.json": b"{"}), "not sound JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_held_back_and_stops_no_other(any_format, data, cause):
    any_format.add_many(1)
    write(any_format.downloads, {"A.zip": data})
    descriptors = len(os.listdir("/proc/self/fd"))
    assert any_format.without_books().sync().publications == 1
    assert cause in any_format.held_back()["A.zip"]
    assert len(os.listdir("/proc/self/fd")) <= descriptors


async def test_too_many_members_are_refused_before_they_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.sources.zip.MAX_MEMBERS", 2)
    write(tmp_path, {"A.zip": zipped(SOUND)})
    monkeypatch.setattr(zipfile, "ZipInfo", None)
    [held] = (await scan(tmp_path, options=ScanOptions(other_formats=True))).held_back
    assert "more than 2 members" in held.cause


async def test_any_damage_to_an_archive_gives_a_gallery_or_a_cause(tmp_path):
    rng, sound = random.Random(0), zipped(SOUND, compression=zipfile.ZIP_DEFLATED)
    for number in range(600):
        at = rng.choice([rng.randrange(len(sound)), len(sound) - rng.randrange(1, 200)])
        write(tmp_path, {f"{number}.zip": sound[:at] + rng.randbytes(2) + sound[at + 2 :]})
    result = await scan(tmp_path, options=ScanOptions(other_formats=True, batch_files=2))
    assert {gallery.header.gid for gallery in result.galleries} == {9}
    assert len(result.held_back) > 200


def test_names_in_a_legacy_encoding_sort_and_publish(any_format):
    names = {f"AA{number}.jpg": page(number) for number in (10, 2, 1)}
    data = zipped({"info.json": info_json(1, 3)} | names).replace(b"AA1", "表1".encode("sjis"))
    write(any_format.downloads, {"A.zip": data.replace(b"AA2", "表2".encode("sjis"))})
    any_format.sync()
    assert pages_of(any_format, 1) == [page(1), page(2), page(10)]


def test_an_archive_that_changes_before_its_book_is_built_is_held_back(any_format, strike):
    write(any_format.downloads, {"A.zip": zipped(SOUND)})
    any_format.add_many(1)
    other = {"A.zip": zipped(SOUND | pages("c", "d"))}
    strike("h2hdb_ingest.sync.decide", "after", lambda: write(any_format.downloads, other))
    any_format.run()
    assert "changed during the pass" in any_format.held_back()["A.zip"]
    any_format.sync()
    assert pages_of(any_format, 9) == [page("c"), page("d")]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("risk", [None, "request", "rename"])
def test_instalments_lose_nothing_in_unopened_archives(any_format, monkeypatch, risk):
    monkeypatch.setattr("h2hdb_ingest.steps.instalments.FIRST_BYTES", 8 << 20)
    library = any_format

    def add(gid):
        write(
            library.downloads,
            {f"Title {gid}.zip": zipped({"info.json": info_json(gid, 1)} | pages(gid))},
        )

    add(1)
    library.sync()
    for gid in range(2, 8):
        add(gid)
    if risk == "request":
        library.core.request_gallery_deletion(7)
    elif risk == "rename":
        shutil.move(library.downloads / "Title 1.zip", library.downloads / "Z.zip")
    assert library.sync(instalments=True).publications == 7
    assert library.revision == (2 if risk else 3)
    assert library.core.get_gallery_deletion_requests() == [7] * (risk == "request")


@pytest.mark.slow
def test_the_service_picks_up_an_archive_and_its_removal(any_format):
    any_format.add_many(1)
    any_format.configure("resident", settle_seconds=0.5)
    any_format.start().wait_for("Pass done")
    write(any_format.downloads, {"By title.zip": zipped(SOUND)})
    wait_until(lambda: "By title.cbz" in any_format.komga_names())
    (any_format.downloads / "By title.zip").unlink()
    wait_until(lambda: "By title.cbz" not in any_format.komga_names())
