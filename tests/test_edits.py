"""Edits and renamed tags, from the command to the books, Komga's folder and the search."""

import json
import os
import pty
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import anyio
import pytest

from h2hdb_ingest.index.database import delete_index
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.operations.library import search as search_library
from h2hdb_ingest.steps import find_books
from support.checker import sha256
from support.galleries import page
from support.web import Web, text_of


def override(library, *arguments):
    done = library.call("override", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def folder(library):
    return {name: sha256(library.komga / name) for name in library.komga_names()}


def info(library, name):
    with zipfile.ZipFile(library.komga / name) as book:
        return {e.tag: e.text for e in ElementTree.fromstring(book.read("ComicInfo.xml"))}


def search(library, text):
    async def run():
        async with Index.read_transaction(library.config) as index:
            found, _ = await search_library(library.config, index, text, None, Window(9))
        return sorted(result.gallery.gid for result in found.items)

    return anyio.run(run)


@pytest.fixture
def three(library, aged_files):
    library.configure("paths", cbz_folders="{series}")
    library.configure("books", series="grouped")
    library.add("A [1]", title="Paper Boats", tags="artist:Mill, other:Café, language:english")
    library.add("B [2]", title="Boats Again", tags="artist:reed, other:sea")
    library.add("C [3]", title="Salt Road", tags="artist:fern")
    library.sync()
    return library


@pytest.mark.slow
def test_an_edit_rebuilds_only_its_books_and_undo_brings_them_back(three, monkeypatch):
    before, examined, match = folder(three), [], find_books._Matcher._match
    monkeypatch.setattr(
        find_books._Matcher,
        "_match",
        lambda self, spec: examined.append(spec.locator) or match(self, spec),
    )
    edit = "edit", "1", "B [2]", "--series", "Boats & <Co>"
    assert "A [1] moves to Boats & _Co_/" in override(three, *edit, "--dry-run")
    assert three.answer("override", "list") == []
    said = override(three, *edit)
    assert said.index("loses the reader's place") < said.index("override undo 1")
    assert "loses" not in override(three, "edit", "2", "--number", "2.5", "--volume", "\uff103")
    assert "no current book" in override(three, "rename-tag", "no:such", "no:matter")
    lost = three.answer("--once", "--dry-run")["lost_places"]
    assert [book["new_path"] for book in lost] == [
        f"Boats & _Co_/{n}.cbz" for n in ("A [1]", "B [2]")
    ]

    assert three.sync().books_built == 2
    assert set(examined) == {"A [1]", "B [2]"}
    first, second = (info(three, book["new_path"]) for book in lost)
    assert first["Series"] == second["Series"] == "Boats & <Co>"
    assert (first["Number"], second["Number"], second["Volume"]) == ("1", "2.5", "3")
    assert 'Override 2 edits it: number "2.5", volume "3".' in three.call("explain", "2").stdout

    edited = folder(three)
    delete_index(three.config.index_path)
    assert three.sync().books_built == 0
    assert folder(three) == edited
    override(three, "undo", "--all")
    assert three.sync().books_built == 0
    assert folder(three) == before


def test_a_partial_pass_takes_edits_and_renames(three):
    three.configure("resident", komga_first=True)
    three.sync()
    before = folder(three)
    override(three, "edit", "3", "--title", "Pepper Lane 4")
    override(three, "rename-tag", "ARTIST:mill", "artist:Wheel")
    assert three.run_partial().books_built == 2
    assert info(three, "Pepper Lane (fern)/C [3].cbz")["Number"] == "4"
    assert info(three, "Paper Boats (Wheel) [English]/A [1].cbz")["Penciller"] == "Wheel"
    override(three, "undo", "--all")
    assert three.run_partial().books_built == 0
    assert folder(three) == before


def test_edits_outlast_renames_and_repeat_downloads_and_change_no_winner(library):
    library.add("Long [1]", ["x"], title="The longer title", tags="a:old")
    library.add("Short [2]", ["x"], title="Short")
    library.sync()
    override(library, "edit", "1", "--title", "T", "--add-tag", "already uploaded")
    override(library, "rename-tag", "a:old", "a:new")
    library.remove("Long [1]")
    library.add("Again [1]", ["x"], title="The longer title", tags="a:old, b:more")
    library.add("Later [3]", tags="a:OLD")
    library.sync()
    assert library.winners() == {"Again [1]", "Later [3]"}
    assert library.publications()[1].title == "The longer title"
    assert info(library, "Again [1].cbz")["Title"] == "T"
    assert info(library, "Again [1].cbz")["Tags"] == "a:new, b:more, already uploaded"
    assert info(library, "Later [3].cbz")["Tags"] == "a:new"


@pytest.mark.slow
def test_an_edit_encodes_no_page_and_a_repair_gives_the_same_bytes(library, in_every_process):
    library.add("A [1]", {"1.png": page("a", (900, 1200), "PNG")})
    library.sync()
    override(library, "edit", "1", "--title", "New")

    in_every_process("import h2hdb_ingest.imaging.pages as pages; del pages._encode")
    assert library.sync().books_built == 1
    in_every_process("")
    override(library, "edit", "1", "--title", "Not taken yet")
    library.artifact(1).unlink()
    (library.komga / "A [1].cbz").unlink()
    assert library.answer("verify", "--repair")["repaired"] == 2
    library.check()


@pytest.mark.slow
def test_a_held_back_gallery_keeps_its_book_until_it_can_be_read(library):
    metadata = library.add("A [1]") / "galleryinfo.txt"
    library.sync()
    before, text = folder(library), metadata.read_text()
    metadata.write_text("broken")
    library.sync()
    override(library, "edit", "1", "--title", "New")
    assert library.sync().held_back == 1
    assert folder(library) == before
    metadata.write_text(text)
    library.sync()
    assert info(library, "A [1].cbz")["Title"] == "New"


@pytest.mark.slow
def test_the_page_and_status_follow_edits_through_an_undo_and_a_lost_file(three):
    for gid, number, volume in ((1, 2, 1), (2, 1, 2)):
        override(three, "edit", gid, "--series", "Sea", "--number", number, "--volume", volume)
    three.sync()
    assert three.answer("status")["overrides"] == 2
    web = Web(three)
    [link, _] = web.page("/library", q="sea boats").xpath(
        "//a[starts-with(@href, '/series')]/@href"
    )
    assert web.page(link).xpath("//input[@name='gid']/@value") == ["2", "1"]

    away = three.config.overrides_path.rename(three.home / "away")
    assert "is gone" in web.client.get("/review/decisions").text
    assert "Pending" not in text_of(web.page("/library"))
    away.rename(three.config.overrides_path)
    [form, _] = web.page("/review/decisions").xpath("//form[button = 'Undo']")
    assert "Komga loses the reader's place" in text_of(web.click(form, "Undo"))


def test_a_local_book_keeps_its_edit_when_it_is_moved(library):
    library.configure("paths", local_books=True, cbz_folders="{series}")
    stated = "<ComicInfo><Series>Gate 7</Series><Number>4</Number><Tags>a, b</Tags></ComicInfo>"
    with zipfile.ZipFile(library.downloads / "Gate.cbz", "w") as book:
        book.writestr("1.jpg", page("gate"))
        book.writestr("ComicInfo.xml", stated)
    library.sync()
    override(library, "edit", "Gate", "--series", "Doors", "--remove-tag", "A", "--language", "fr")
    (library.downloads / "Gate.cbz").rename(library.downloads / "Moved.cbz")
    library.sync()
    [name] = library.komga_names()
    assert name.startswith("Doors/Moved")
    found = info(library, name)
    assert [found[key] for key in ("Series", "Number", "LanguageISO")] == ["Doors", "4", "fr"]
    assert found["Tags"] == "b, language:french"


def test_bad_input_is_refused_whole(three):
    for arguments, message in [
        (["edit", "1"], "nothing to edit"),
        (["edit", "1", "--title", " "], "title is blank"),
        (["edit", "1", "--title", "a\nb"], "U+000A"),
        (["edit", "1", "--series", os.fsdecode(b"caf\xe9")], "not UTF-8"),
        (["edit", "1", "--volume", "two"], "not a whole number"),
        (["edit", "1", "--volume", "9" * 20], "not a whole number"),
        (["edit", "1", "--language", "blorp"], "no known language"),
        (["edit", "1", "--add-tag", "artist: "], "is blank"),
        (["edit", "1", "--add-tag", "a, b"], "comma"),
        (["edit", "1", "--add-tag", "a", "--remove-tag", "a"], "both added and removed"),
        (["edit", "1", "999", "--title", "T"], "'999'"),
        (["rename-tag", "a:b", "A: b"], "both a:b"),
        (["rename-tag", "", "b"], "is blank"),
    ]:
        done = three.call("override", *arguments)
        assert done.returncode, arguments
        assert message in done.stderr
    assert three.answer("override", "list") == []


@pytest.mark.slow
def test_a_terminal_is_asked_before_a_place_is_lost(three):
    command = [sys.executable, "-m", "h2hdb_ingest", "--config", three.config_file, "override"]
    for answer, code in (b"n\n", 2), (b"y\n", 0):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        done = subprocess.run([*command, "edit", "1", "--series", "S"], stdin=terminal, timeout=60)
        os.close(keyboard)
        os.close(terminal)
        assert done.returncode == code
    assert len(three.answer("override", "list")) == 1


def test_the_dry_run_names_the_places_that_a_setting_loses(library):
    library.add("A [1]")
    library.sync()
    library.configure("paths", cbz_folders="{title}")
    assert library.answer("--once", "--dry-run")["lost_places"] == []
    library.configure("books", series=True)
    assert "A [1].cbz moves to A Title/A [1].cbz" in library.call("--once", "--dry-run").stdout
    library.configure("paths", cbz_folders=None)
    assert library.answer("--once", "--dry-run")["lost_places"] == []


def test_search_and_explain_follow_the_edits(three):
    override(three, "edit", "1", "--title", 'The "Kites"', "--series", "Winds", "--add-tag", "x:y")
    override(three, "edit", "1", "--remove-tag", "OTHER:cafe\u0301")
    override(three, "rename-tag", "other:SEA", "other:ocean")
    override(three, "rename-tag", "other:ocean", "x:y")
    found = {text: search(three, text) for text in ("kites winds", '"x:y"', "café", "sea", "fern")}
    assert found == {"kites winds": [1], '"x:y"': [1, 2], "café": [], "sea": [], "fern": [3]}
    [explained] = three.answer("explain", "kites")["galleries"]
    assert explained["tags"] == ["artist:Mill", "language:english", "x:y"]
    [explained] = three.answer("explain", "2")["galleries"]
    assert [edit["override"] for edit in explained["edits"]] == [3, 4]


def test_a_reset_brings_back_the_book_of_one_gallery_among_several(three):
    before = folder(three)
    override(three, "edit", "1", "2", "--series", "Boats", "--number", "4", "--add-tag", "x:y")
    override(three, "edit", "1", "--title", "Kites", "--language", "fr", "--volume", "2")
    fields = ("title", "series", "number", "volume", "language", "tags")
    override(three, "edit", "1", *(f"--reset={name}" for name in fields))
    three.sync()
    assert folder(three).items() - before.items() == {
        ("Boats/B [2].cbz", sha256(three.artifact(2)))
    }


@pytest.mark.slow
def test_the_web_page_shows_the_edited_title_and_tags(three):
    override(three, "edit", "1", "--title", "<Kites>", "--add-tag", "x:y")
    web = Web(three)
    assert "<Kites>" in text_of(web.page("/library", q="kites"))
    screen = web.page("/gallery", path="A [1]")
    assert "<Kites>" in text_of(screen.find(".//h1"))
    assert "x:y" in screen.xpath("//ul[@class='tags']//a/text()")
    assert 'title "<Kites>"' in text_of(web.page("/review/decisions"))


@pytest.mark.slow
def test_a_changed_copy_is_named_when_a_pass_discards_it(three):
    def condition():
        conditions = three.answer("status")["health"]["conditions"]
        return next((c for c in conditions if c["name"] == "changed_copies"), None)

    copies = sorted(three.komga.rglob("*.cbz"), key=lambda path: path.name)
    os.utime(copies[0], (1, 1))
    copies[1].chmod(0o644)
    three.sync()
    assert condition() is None

    for copy in copies:
        with zipfile.ZipFile(copy, "a") as book:
            book.writestr("note.txt", "mine")
    override(three, "edit", "2", "--series", "Moved")
    override(three, "hide", "3")
    three.sync()
    assert len(three.logged("Discarded a change to a book in Komga")) == 3
    three.sync()
    assert condition()["level"] == "attention"
    assert all(copy.name in condition()["cause"] for copy in copies)
    assert "override edit" in three.call("status").stdout

    state, long_ago = (
        json.loads(three.config.state_path.read_text()),
        datetime.now(UTC) - timedelta(8),
    )
    state["changed_copies"] = dict.fromkeys(state["changed_copies"], long_ago.isoformat())
    three.config.state_path.write_text(json.dumps(state))
    assert condition() is None
