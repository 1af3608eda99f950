"""Grouping books into series, and the default language."""

import json
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from h2hdb_ingest.model import FIRST_LOCAL_ID, UNKNOWN_UPLOAD, Header, Profile
from h2hdb_ingest.policy.edits import NO_EDITS, Edits
from h2hdb_ingest.policy.formats import without_archive_suffix
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.names import leaf
from h2hdb_ingest.policy.overrides import Edit
from h2hdb_ingest.scan.metadata.common import parse_tags
from support import let_files_age
from support.downloaders import pages, write, zipped
from support.galleries import page

TIME = datetime(2020, 1, 2, tzinfo=UTC)
GROUPED = Profile(768, series="grouped")


def series_of(header, locator, edits=NO_EDITS):
    return book_metadata(header, locator, GROUPED, edits).series


def gallery(title, tags="", locator="4001", **elements):
    tags = parse_tags(tags.split(","))
    header = Header(
        4001, title, "", "", TIME, TIME, TIME, tags, "", "url", elements, "ComicInfo.xml"
    )
    return series_of(header, locator)


def local(locator, edits=NO_EDITS, **elements):
    title = elements.get("Title") or without_archive_suffix(leaf(locator))
    times = UNKNOWN_UPLOAD, TIME, TIME
    header = Header(FIRST_LOCAL_ID, title, "", "", *times, (), "", "", elements, "ComicInfo.xml")
    return series_of(header, locator, edits)


def test_the_parts_of_a_work_meet():
    parts = [
        gallery("[Mill Works] Paper Boats", "artist:oda"),
        gallery("(Fair 3) [Mill Works (Oda)] Paper Boats 2 [Digital]", "artist:abe, artist:oda"),
        gallery("[MILL WORKS] \uff30aper boats \uff13", "language:japanese"),
        gallery("Paper Boats 4", "group:mill works"),
        gallery("[Mill Works] Paper Boats 5", Series="[Mill Works] Paper Boats 5"),
        local("(C97) [Mill Works] Paper Boats 6 [v2].zip"),
        local("[Mill Works] Paper Boats/Chapter 7"),
        local("Old/(Fair 9) [Mill Works (Oda)] Paper Boats 8.zip"),
    ]
    names = {name.casefold() for part in parts for name in (part.name, part.folder)}
    assert names == {"paper boats (mill works)"}
    assert [part.number for part in parts] == [*"12345678"]


def test_other_works_and_translations_stay_apart():
    works = [
        gallery("[Oda] Paper Boats"),
        gallery("[Abe] Paper Boats"),
        gallery("Paper Boats", "artist:ito"),
        gallery("[Oda] Paper Boats", "language:translated, language:english"),
        gallery("[Oda] Paper Boats [French]"),
        local("[Uno] Paper Boats.cbz"),
    ]
    assert len({work.name for work in works}) == len({work.folder for work in works}) == len(works)


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (local("[AB] Salt Road c012.cbz"), ("Salt Road", None, "12", "name")),
        (local("[CD]_Salt_Road_v02_ch13.cbz"), ("Salt Road", 2, "13", "name")),
        (local("[EF] Salt Road - 14.zip"), ("Salt Road", None, "14", "name")),
        (local("Salt Road/[GH] Chapter 15"), ("Salt Road", None, "15", "parent folder")),
        (local("Salt Road/GH_Chapter 16.cbz"), ("Salt Road", None, "16", "parent folder")),
        (local("Salt Road/[GH] v04.cbz"), ("Salt Road", 4, "4", "parent folder")),
        (local("Salt Road/Extras"), ("Salt Road", None, "1", "parent folder")),
        (local("Salt Road/Extras.cbz"), ("Salt Road", None, "1", "parent folder")),
        (local("Salt Road v03.cbz"), ("Salt Road", 3, "3", "name")),
        (local("Salt Road/Vol. 1/Ch. 2"), ("Salt Road", 1, "2", "parent folder")),
        (local("Misc/scan 9.cbz", Title="Salt Road 4"), ("Salt Road", None, "4", "title")),
        (local("Salt Road/9.cbz", Title="Ch. 4"), ("Salt Road", None, "4", "parent folder")),
        (local("Gate 7.cbz", Series="Gate 7"), ("Gate 7", None, "1", "ComicInfo.xml")),
        (local("Gate 7 v02.cbz", Series="Gate 7"), ("Gate 7", 2, "2", "ComicInfo.xml")),
        (local("86 Chapter 186.cbz", Series="86"), ("86", None, "186", "ComicInfo.xml")),
        (local("86/86 Chapter 86.cbz", Series="86"), ("86", None, "86", "ComicInfo.xml")),
        (local("7 v07.cbz", Series="7"), ("7", 7, "7", "ComicInfo.xml")),
        (local("7/Chapter 7.cbz", Series="7"), ("7", None, "7", "ComicInfo.xml")),
        (local("塩の道3.cbz", Series="塩の道"), ("塩の道", None, "3", "ComicInfo.xml")),
        (local("x 9.cbz", Series="Gate", Number="½"), ("Gate", None, "½", "ComicInfo.xml")),
        (gallery("Salt Road", locator="Misc/4001"), ("Salt Road", None, "1", "title")),
        (gallery("", locator="Salt Road 2 [4001]"), ("Salt Road", None, "2", "name")),
    ],
)
def test_where_a_series_comes_from(series, expected):
    assert (series.name, series.volume, series.number, series.origin) == expected


def test_a_restart_is_told_by_the_year_on_its_folder_or_before_its_number():
    folders = {
        "Hawk (1990)/Hawk 013 (1991).cbz": "Hawk (1990)",
        "Hawk (1990)/Annuals/2.cbz": "Hawk (1990)",
        "Hawk (2016)/Hawk 001 (2016).cbz": "Hawk (2016)",
        "Misc/Hawk (2016) #014 (2017).cbz": "Hawk (2016)",
        "Bought (2020)/Hawk 001 (1990) 36p.cbz": "Hawk",
        "Hawk (1990).cbz": "Hawk",
    }
    assert {locator: local(locator).folder for locator in folders} == folders
    assert local("Hawk (2016)/Hawk 2.cbz", Series="Hawk").folder == "Hawk (2016)"


def test_a_chapter_that_gets_a_title_stays_in_its_series():
    edits = Edits([Edit(verb="edit", gids=(FIRST_LOCAL_ID,), title="The Beginning")])
    assert local("Saga/Chapter 2.cbz", edits) == local("Saga/Chapter 2.cbz")
    assert local("Misc/scan.cbz", edits).name == "The Beginning"


def test_a_stated_series_keeps_its_name_but_not_its_folder():
    series = local("a.cbz", Series="Gate", Volume="2016", LanguageISO="fr-CA")
    assert (series.name, series.folder, series.number) == ("Gate", "Gate (2016) [French]", "1")


def elements(library, gid):
    return {e.tag: e.text for e in ElementTree.fromstring(library.members(gid)["ComicInfo.xml"])}


def test_a_new_part_joins_the_first_without_changing_it(library):
    library.configure("paths", cbz_folders="{series}")
    library.configure("books", series="grouped")
    library.add("One [1]", title="[Oda] Paper Boats")
    library.sync()
    first = library.artifact(1)
    library.add("Two [2]", title="[Oda] Paper Boats 2")
    library.sync()
    name = "Paper Boats (Oda) [English]"
    assert library.artifact(1) == first
    assert library.komga_names() == {f"{name}/One [1].cbz", f"{name}/Two [2].cbz"}
    book = elements(library, 2)
    assert (book["Series"], book["Number"], book.keys() & {"Count", "Format"}) == (name, "2", set())
    assert "The series comes from its title." in library.call("explain", 2).stdout
    series = library.answer("explain", 2)["galleries"][0]["series"]
    assert (series["name"], series["number"], series["origin"]) == (name, "2", "title")


def test_the_default_language_applies_where_none_is_stated(library):
    library.configure("paths", cbz_folders="{language}")
    library.configure("books", right_to_left=["japanese"], default_language="JA")
    library.add("Original [1]", tags="artist:a")
    library.add("Tagged [2]", tags="language:korean")
    library.add("Titled [3]", tags="", title="Boats [French]")
    library.sync()
    books = [elements(library, gid) for gid in (1, 2, 3)]
    assert [book["LanguageISO"] for book in books] == ["ja", "ko", "fr"]
    assert ["Manga" in book for book in books] == [True, False, False]
    assert {name.split("/")[0] for name in library.komga_names()} == {
        "japanese",
        "korean",
        "french",
    }

    library.configure("books", default_language="Japanese")
    assert library.sync().books_built == 0
    library.configure("books", default_language="japanes")
    done = library.call("--once")
    assert done.returncode == 2 and "no known language" in done.stdout + done.stderr


@pytest.mark.slow
def test_local_books_are_grouped_and_survive_the_loss_of_the_index(library):
    library.configure("paths", local_books=True, cbz_folders="{series}/{year}")
    library.configure("books", series="grouped")
    stated = "<Series>Gate</Series><Number>2</Number><Year>1998</Year><PageCount>9</PageCount>"
    chapter = {"category": "somesite", "manga": "Gate", "chapter": 3, "lang": "fr", "count": 1}
    files = {
        "a.cbz": zipped({"ComicInfo.xml": f"<ComicInfo>{stated}</ComicInfo>".encode()} | pages(1)),
        "b.cbz": zipped({"info.json": json.dumps(chapter).encode()} | pages(2)),
        "Salt Road v03 (2019).cbz": zipped(pages(3)),
        "Salt Road/Chapter 4/1.jpg": page(4),
    }
    write(library.downloads, files)
    let_files_age()
    library.sync()
    assert library.komga_names() == {
        "Gate/1998/a.cbz",
        "Gate [French]/Unknown/b.cbz",
        "Salt Road/2019/Salt Road v03 (2019).cbz",
        "Salt Road/Unknown/Salt Road - Chapter 4.cbz",
    }
    books = [elements(library, gid) for gid in library.publications()]
    assert sorted((book["Series"], book["Number"]) for book in books) == [
        ("Gate", "2"),
        ("Gate [French]", "3"),
        ("Salt Road", "3"),
        ("Salt Road", "4"),
    ]
    library.config.index_path.unlink()
    summary = library.sync()
    assert (summary.books_built, summary.komga_changes) == (0, 0)
