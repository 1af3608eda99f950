"""Comics that have no gid: which become books, their IDs, and what a downloader sees of them."""

import os
import random
import shutil
import signal

import pytest

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.database import delete_index
from h2hdb_ingest.store.local_ids import local_ids_path
from support import wait_until
from support.containers import pdf, seven_zipped, tarred
from support.downloaders import info_json, write, zipped
from support.galleries import page

FIRST = 2**31


@pytest.fixture
def library(library):
    library.configure("paths", local_books=True)
    return library


def pages(label, count=3):
    return {f"{number:02}.jpg": page(f"{label} {number}") for number in range(1, count + 1)}


def put(library, locator, files=None):
    """Write a folder of images, or an archive of them."""
    files = pages(locator) if files is None else files
    if locator.endswith((".cbz", ".zip")):
        write(library.downloads, {locator: zipped(files)})
    else:
        write(library.downloads / locator, files)
    return library.downloads / locator


def move(library, old, new):
    (library.downloads / new).parent.mkdir(parents=True, exist_ok=True)
    (library.downloads / old).rename(library.downloads / new)


def ids(library):
    return {source.source_locator: source.gid for source in library.sources().values()}


def not_imported(library):
    query = "SELECT locator, cause FROM galleries WHERE problem = 'not imported'"
    return dict(library.query(library.config.index_path, query))


def deletion_view(library):
    return [
        row[0]
        for row in library.query(library.config.sqlite_path, "SELECT * FROM todelete_rm_commands")
    ]


def test_any_archive_pdf_or_folder_becomes_a_book_though_nothing_has_a_gid(library):
    put(library, "Folder")
    put(library, "Scans/Zip.cbz")
    write(
        library.downloads,
        {
            "Seven.cb7": seven_zipped(pages("seven")),
            "Tar.cbt": tarred(pages("tar")),
            "Paper.pdf": pdf(*([image] for image in pages("pdf").values())),
        },
    )
    assert library.call("--once").returncode == 0
    library.check()
    assert sorted(library.publications()) == list(range(FIRST, FIRST + 5))
    assert library.komga_names() == {f"{n}.cbz" for n in ("Folder", "Zip", "Seven", "Tar", "Paper")}
    book = library.members(ids(library)["Folder"])
    assert list(book) == ["ComicInfo.xml", "0001.jpg", "0002.jpg", "0003.jpg"]
    assert book["0001.jpg"] == page("Folder 1")
    assert library.sources()["Folder"].page_count == 3
    revision = library.revision
    assert (library.sync().books_built, library.revision) == (0, revision)
    assert library.call("verify").returncode == 0


def test_chapters_are_books_and_the_covers_beside_them_are_not(library):
    cover = page("cover")
    write(library.downloads, {"stray.jpg": cover, "Docs.zip": zipped({"a.txt": b"text"})})
    put(library, "Saga", {"cover.jpg": cover, "Saga.png": cover, "Chapter 3.jpg": cover})
    write(library.downloads / "Saga", {"ComicInfo.xml": b"<ComicInfo/>"})
    books = ["Saga/Chapter 1", "Saga/002", "Saga/Chapter 3.cbz", "1984", "Tales/Vol. 1/Ch. 1"]
    for locator in [*books, "Album", "Album/Omake", "Mixed", "Mixed/Sequel", ".thumbs/covers"]:
        put(library, locator)
    put(library, "Announced", {"folder.jpg": cover})
    put(library, "Tales", {"scan.jpg": cover})
    write(library.add("Gallery [7]") / "Part 2", pages("part"))

    library.sync()
    assert set(ids(library)) == {*books, "Album", "Mixed", "Mixed/Sequel", "Gallery [7]"}
    assert len(library.members(ids(library)["Album"])) == 1 + 6
    assert len(library.members(7)) == 2 + 5
    assert not_imported(library) == {
        "": "It has images that lie directly in the download folder",
        ".thumbs/covers": "It is in a hidden folder, which is where programs keep their own files",
        "Docs.zip": "It has no images",
        "Tales": "It has a single image beside other books",
    }
    refused = library.call("remove", "Mixed", "--yes")
    assert (refused.returncode, library.core.get_gallery_deletion_requests()) == (2, [])
    assert "also holds Mixed/Sequel" in refused.stderr


def test_covers_extras_and_hidden_folders_cost_no_book_its_pages_and_make_none(library):
    put(library, "Hard", {f"Hard Cover {n}.jpg": page(n) for n in range(3)})
    put(library, "Strip", {"long.jpg": page("long")})
    for locator in ("Hard/Extras", "Hard/.thumbs", "Strip/Omake", ".dot Hill v01", ".cache/A.cbz"):
        put(library, locator)
    put(library, "Announced", {"cover.jpg": page("cover"), "ComicInfo.xml": b"<ComicInfo/>"})
    library.sync()
    counts = {locator: len(library.members(gid)) - 1 for locator, gid in ids(library).items()}
    assert counts == {"Hard": 6, "Strip": 4, ".dot Hill v01": 3}
    assert not_imported(library).keys() == {"Announced", ".cache/A.cbz"}


def test_numbered_covers_make_no_book_but_a_whole_book_of_covers_does(library):
    put(library, "Saga", {f"Saga v0{n}-1.jpg": page(n) for n in (1, 2)})
    put(library, "Art", {f"Harbour Cover {n}.jpg": page(f"art {n}") for n in range(20)})
    for locator in (books := {"Saga/Saga v01.cbz", "Saga/Saga v02.cbz", "Art/Sketches"}):
        put(library, locator)
    library.sync()
    assert (set(ids(library)), not_imported(library)) == (books | {"Art"}, {})


def test_an_archive_is_not_local_while_the_folder_of_its_name_gives_a_gid(library):
    put(library, "Half.cbz", pages("half", 2))
    put(library, "Half", {"info.json": info_json(4501, 5), "03.jpg": page("loose")})
    write(library.downloads, {"Repacked.cbt": tarred(pages("repacked"))})
    put(library, "Repacked", {"info.json": info_json(4502, 3)})
    library.sync()
    assert ids(library) == {"Repacked.cbt": 4502}
    assert not_imported(library)["Half.cbz"] == "It is unfinished: it has 2 of 5 pages"


def test_a_gallery_whose_name_lost_its_gid_is_told_to_put_it_back(library):
    library.add("Title [8]")
    library.sync()
    move(library, "Title [8]", "Title")
    library.sync()
    assert "Put [8] back" in library.call("status").stdout
    move(library, "Title", "Other [8]")
    library.sync()
    assert (ids(library), library.held_back()) == ({"Other [8]": 8}, {})


def test_chapters_of_the_same_name_do_not_compete_for_a_file_name(library):
    for locator in ("Tide/Ch. 1", "Moss/Ch. 1.cbz", "Moss/Vol. 2/Ch. 1", "Shelf/Reed 2.cbz"):
        put(library, locator)
    library.sync()
    names = ("Tide - Ch. 1", "Moss - Ch. 1", "Moss - Vol. 2 - Ch. 1", "Reed 2")
    assert library.komga_names() == {f"{name}.cbz" for name in names}


def test_mihons_unfinished_chapters_wait(library):
    put(library, "Tide/Chapter 1")
    put(library, "Tide/Chapter 2_tmp")
    put(library, "Tide/Chapter 3_tmp", pages(3) | {"ComicInfo.xml": b"<ComicInfo/>"})
    put(library, "Tide/Chapter 4", pages(4) | {"004.tmp": b""})
    library.sync()
    assert set(ids(library)) == {"Tide/Chapter 1"}
    assert ["unfinished" in cause for cause in not_imported(library).values()] == [True] * 3

    move(library, "Tide/Chapter 2_tmp", "Tide/Chapter 2")
    library.sync()
    assert ids(library) == {"Tide/Chapter 1": FIRST, "Tide/Chapter 2": FIRST + 1}


def test_shared_credits_do_not_hand_a_short_chapters_id_to_another(library):
    for locator in "ABC":
        put(library, locator, {"00.jpg": page(locator)} | pages("credits", 2))
    library.sync()
    shutil.rmtree(library.downloads / "A")
    put(library, "D", {"00.jpg": page("D")} | pages("credits", 2))
    move(library, "B", "E")
    library.sync()
    assert ids(library) == {"E": FIRST + 1, "C": FIRST + 2, "D": FIRST + 3}


def test_a_download_in_progress_is_not_a_local_book(library):
    put(library, "Done")
    put(library, "Coming [123456]")
    put(library, "Coming [123456]/More")
    put(library, "234567")
    put(library, "Partial", pages("partial") | {"04.jpg.part": b""})
    library.sync()
    assert set(ids(library)) == {"Done"}
    assert set(not_imported(library)) == {"Coming [123456]", "234567", "Partial"}
    assert all("unfinished" in cause for cause in not_imported(library).values())

    library.add("Coming [123456]", 0)
    (library.downloads / "Partial/04.jpg.part").unlink()
    library.sync()
    assert ids(library) == {"Done": FIRST, "Coming [123456]": 123456, "Partial": FIRST + 1}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sqlite", "mariadb"], indirect=True)
def test_an_id_survives_moves_edits_and_the_loss_of_the_index(library):
    for locator in ("A", "B.cbz", "C.cbz", "D", "E", "F.cbz"):
        put(library, locator)
    library.sync()
    a, b, c, d, e, f = ids(library).values()

    move(library, "A", "Shelf/Renamed")
    put(library, "Shelf/Renamed", pages("A", 9))
    for old, new in (("B.cbz", "swap"), ("C.cbz", "B.cbz"), ("swap", "C.cbz")):
        move(library, old, new)
    shutil.rmtree(library.downloads / "D")
    put(library, "D.cbz", pages("D"))
    move(library, "E", "E2")
    put(library, "E", pages("another book"))
    put(library, "F.cbz", pages("a better scan"))
    library.sync()
    expected = {"Shelf/Renamed": a, "C.cbz": b, "B.cbz": c, "D.cbz": d, "E2": e, "F.cbz": f}
    assert ids(library) == (expected := expected | {"E": FIRST + 6})

    revision = library.revision
    delete_index(library.config.index_path)
    assert (library.sync().books_built, library.revision) == (0, revision)
    delete_index(library.config.index_path)
    move(library, "E2", "E3")
    library.sync()
    assert ids(library)["E3"] == e


@pytest.mark.slow
def test_an_id_is_never_used_twice_and_waits_for_its_book(library):
    credits = {"99.jpg": page("credits")}
    put(library, "Stays")
    put(library, "Vol 1.cbz", pages("first") | credits)
    library.sync()
    (library.downloads / "Vol 1.cbz").unlink()
    assert "queued" not in library.call("--once", "--dry-run").stdout
    library.sync()
    delete_index(library.config.index_path)
    put(library, "Vol 1.cbz", pages("second") | credits)
    library.sync()
    put(library, "Back.cbz", pages("first") | credits)
    library.sync()
    assert ids(library) == {"Stays": FIRST, "Back.cbz": FIRST + 1, "Vol 1.cbz": FIRST + 2}


@pytest.mark.slow
def test_a_copy_loses_to_its_original_and_takes_over_when_that_goes(library):
    original = put(library, "Old/Book")
    library.sync()
    book = library.artifact(FIRST)
    shutil.copytree(original, library.downloads / "New/Book (copy)", copy_function=shutil.copy)
    library.sync()
    assert ids(library) == {"Old/Book": FIRST, "New/Book (copy)": FIRST + 1}
    assert library.artifact(FIRST) == book
    assert (list(library.publications()), deletion_view(library)) == ([FIRST], [])

    shutil.rmtree(original)
    library.sync()
    assert ids(library) == {"New/Book (copy)": FIRST}


@pytest.mark.slow
def test_a_gallery_beats_a_local_book_and_both_lose_their_adverts(library):
    advert = {"99.jpg": page("advert")}
    put(library, "A local book with a very long name.cbz", pages("shared"))
    put(library, "Own", pages("own") | advert)
    library.sync()
    library.add(
        "G [1]", pages("shared") | advert, title="G", tags="artist:a, other:already uploaded"
    )
    for gid in (2, 3):
        library.add(f"G [{gid}]", pages(gid) | advert, tags=f"artist:{gid}")
    library.sync()
    assert library.winners() == {"G [1]", "G [2]", "G [3]", "Own"}
    assert len(library.members(ids(library)["Own"])) == 1 + 3
    assert "it has a gid" in library.call("explain", "very long").stdout

    assert library.call("override", "prefer", "very long").returncode == 0
    assert library.call("override", "hide", "Own").returncode == 0
    move(library, "Own", "Elsewhere")
    library.sync()
    assert set(library.publications()) == {FIRST, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("change", ["in place", "renamed", "packed", "renamed with galleryinfo"])
def test_a_gallery_that_lost_its_metadata_is_held_back(library, change):
    put(library, "Local")
    files = pages("gallery")
    if change == "in place":
        put(library, "5-Title", files | {".ehviewer": b"VERSION2\n0\n5\n0123456789\n1\n1\n20\n3\n"})
    else:
        library.add("Title [5]", files)
    library.sync()
    match change:
        case "in place":
            (library.downloads / "5-Title/.ehviewer").unlink()
        case "renamed with galleryinfo":
            move(library, "Title [5]", "Title")
        case _:
            library.remove("Title [5]")
            put(library, "Title" if change == "renamed" else "Title.cbz", files)

    for _ in range(2):
        library.sync()
        assert set(library.publications()) == {5, FIRST}
        assert any("with the gid 5" in cause for cause in library.held_back().values())
        delete_index(library.config.index_path)
    library.expected_downloads = {5}
    library.sync(allow_removals=True)
    assert set(library.publications()) == {FIRST, FIRST + 1}


def test_a_downloader_never_sees_a_local_id(library):
    put(library, "Twice", {f"{n}{copy}.jpg": page(n) for n in range(12) for copy in "ab"})
    for locator in ("Removed", "Hidden", "Identified", "Ancient", "Asked"):
        put(library, locator)
    for image in (library.downloads / "Ancient").iterdir():
        os.utime(image, (0, 0))
    library.sync()
    before = ids(library)
    assert deletion_view(library) == []

    shutil.rmtree(library.downloads / "Removed")
    library.call("override", "hide", "Hidden")
    put(library, "Identified", {".ehviewer": b"VERSION2\n0\n5\n0123456789\n1\n1\n20\n3\n"})
    assert library.call("remove", "Asked", "--yes").returncode == 0
    library.sync()
    assert ids(library).keys() == {"Twice", "Identified", "Ancient", "Asked"}
    assert set(library.core.get_pending_redownload_gids()).isdisjoint(before.values())
    [command] = deletion_view(library)
    assert "Asked" in command

    put(library, "Asked", pages("a book that nobody asked to delete"))
    library.sync()
    assert deletion_view(library) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "point",
    [
        ("h2hdb_ingest.steps.scan.identify_local_books", "before"),
        ("h2hdb_ingest.index.local_ids:LocalIds._write_headers", "before"),
        ("h2hdb:H2HDB.publish_catalog_build_with_projection", "after"),
    ],
)
@pytest.mark.parametrize("command", ["--once", "compact"])
def test_a_kill_shows_a_downloader_no_id_and_loses_none(library, point, command):
    for locator in "ABC":
        put(library, locator)
    library.sync()
    shutil.rmtree(library.downloads / "A")
    move(library, "B", "Moved")
    put(library, "New")
    victim = library.start("--once", fault=[*point, 1, "SIGKILL"])
    assert victim.wait(60) == -signal.SIGKILL
    wait_until(lambda: not victim.family())
    assert library.core.claim_download_turn(lease_seconds=5) is None

    library.call(command)
    assert library.core.get_download_requests() == []
    library.sync()
    assert ids(library) == {"Moved": FIRST + 1, "C": FIRST + 2, "New": FIRST + 3}


def test_lost_ids_come_back_from_the_catalog_and_damaged_ones_are_refused(library):
    for locator in ("A", "B", "Hidden"):
        put(library, locator)
    library.sync()
    library.call("override", "hide", "Hidden")
    library.sync()
    path = local_ids_path(library.config)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(RefusedError, match=r"local-ids.*damaged"):
        library.run()

    path.unlink()
    delete_index(library.config.index_path)
    move(library, "A", "Moved")
    put(library, "Fresh")
    library.sync()
    assert ids(library) == {"Moved": FIRST, "B": FIRST + 1, "Fresh": FIRST + 3}


@pytest.mark.slow
@pytest.mark.parametrize("komga_first", [False, True])
def test_the_service_follows_a_series_as_it_grows_and_moves(library, komga_first):
    put(library, "Saga/Chapter 1")
    library.configure("resident", poll_seconds=0.2, settle_seconds=0.5, komga_first=komga_first)
    library.start()
    wait_until(lambda: library.komga_names() == {"Saga - Chapter 1.cbz"})
    put(library, "Saga/Chapter 2")
    wait_until(lambda: library.komga_names() == {"Saga - Chapter 1.cbz", "Saga - Chapter 2.cbz"})
    move(library, "Saga/Chapter 1", "Saga/Prologue")
    shutil.rmtree(library.downloads / "Saga/Chapter 2")
    wait_until(lambda: ids(library) == {"Saga/Prologue": FIRST})
    wait_until(lambda: library.komga_names() == {"Saga - Prologue.cbz"})


def test_the_books_of_a_share_stay_while_it_is_not_mounted(library, bind, tmp_path):
    put(library, "Own")
    write(tmp_path / "share/Book", pages("shared"))
    (place := library.downloads / "Scans").mkdir()
    bind(place, tmp_path / "share")
    library.sync()
    bind(place)
    library.sync()
    assert list(library.held_back()) == ["Scans/Book"]
    bind(place, tmp_path / "share")
    assert library.sync().books_built == 0
    assert ids(library) == {"Own": FIRST, "Scans/Book": FIRST + 1}


def test_a_dry_run_gives_out_no_id(library):
    put(library, "A")
    library.sync()
    before = local_ids_path(library.config).read_bytes()
    move(library, "A", "Moved")
    put(library, "B")
    changes = library.answer("--once", "--dry-run")["changes"]
    assert {c["locator"] for c in changes if c["effect"] == "add"} == {"B", "Moved"}
    assert local_ids_path(library.config).read_bytes() == before


def test_turning_the_setting_off_keeps_the_books_until_they_are_let_go(library):
    library.add("G [1]")
    put(library, "A")
    put(library, "B.cbz")
    library.sync()
    library.configure("paths", local_books=False, other_formats=True)
    library.sync()
    assert set(library.held_back().values()) == {"It is a local book, and paths.local_books is off"}
    library.sync(allow_removals=True)
    assert set(library.publications()) == {1}
    library.configure("paths", local_books=True)
    assert library.sync().books_built == 0
    assert ids(library) == {"G [1]": 1, "A": FIRST, "B.cbz": FIRST + 1}


def test_made_up_gids_and_local_ids_do_not_meet(library):
    library.add(f"Made up [{FIRST}]")
    library.add(f"Large [{2**32 - 1}]")
    put(library, "Local")
    library.sync()
    assert ids(library)["Local"] == FIRST + 1
    library.add(f"Late [{FIRST + 1}]")
    library.sync()
    assert library.held_back() == {f"Late [{FIRST + 1}]": "Its gid is the ID of a local book"}
    assert deletion_view(library) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_ids_follow_their_books_through_partial_and_full_passes(library, seed):
    library.configure("resident", komga_first=True)
    chance, places, first_ids = random.Random(seed), {}, {}
    library.add("G [1]")
    library.sync()
    for step in range(8):
        new = f"Shelf {chance.randrange(2)}/Book {step}"
        label = chance.choice([*places, None])
        if label is None:
            put(library, new, pages(label := f"book {step}"))
            touched = [new]
        elif chance.random() < 0.7:
            move(library, places[label], new)
            put(library, new, pages(label, 3 + step))
            touched = chance.choice([[new], [new, places[label]]])
        else:
            shutil.rmtree(library.downloads / (old := places.pop(label)))
            label, touched = None, [old]
        if label:
            places[label] = new
        library.run_partial(*touched) if chance.random() < 0.6 else library.sync()
        query = "SELECT locator, gid FROM accepted WHERE gid != 1"
        accepted = dict(library.query(library.config.index_path, query))
        assert accepted == {
            at: first_ids.setdefault(name, accepted[at]) for name, at in places.items()
        }
        assert len(set(first_ids.values())) == len(first_ids)
    library.sync()
