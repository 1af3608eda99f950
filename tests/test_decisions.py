"""An override does what it says beforehand and no more, and undoing it restores Komga's folder."""

import random
import sqlite3
from contextlib import closing

import pytest

from support.checker import sha256, signatures
from support.downloaders import info_json, pages, write, zipped
from support.galleries import page
from support.web import Web


def override(library, *words):
    """Return the lines that name a book."""
    done = library.call("override", *words)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith(("Add", "Re"))]


def copies(library):
    return {name: sha256(library.komga / name) for name in library.komga_names()}


def pages_of(library, gid):
    return [data for name, data in library.members(gid).items() if name[0].isdigit()]


def add_adverts(library):
    for gid in (21, 22, 23):
        library.add(f"Long [{gid}]", [gid, -gid, "ad 1", "ad 2"], tags=f"artist:{gid}")


def test_hiding_a_folder_spares_the_duplicate_of_another_folder_of_its_gid(library):
    library.add("A [1]", ["same"], title="The longer title")
    library.add("B [2]", ["same"])
    library.add("B [2-780x]", ["small"])
    library.sync()
    assert override(library, "hide", "B [2-780x]") == ["Removes B [2-780x]"]
    library.sync()
    assert library.winners() == {"A [1]"}
    library.remove("B [2-780x]")
    assert library.sync().publications == 1


@pytest.mark.slow
def test_a_page_override_changes_no_other_page(library):
    add_adverts(library)
    library.add("Short [4]", ["own", "ad 1", "ad 2"])
    library.sync()
    assert override(library, "drop-page", "Long [21]/2.jpg") == ["Rebuilds Long [21]"]
    override(library, "drop-page", "Short [4]/2.jpg")
    library.sync()
    assert (pages_of(library, 21), pages_of(library, 4)) == (
        [page(21)],
        [page("own"), page("ad 2")],
    )
    override(library, "keep-page", "Short [4]/2.jpg")
    library.sync()
    assert (len(pages_of(library, 21)), len(pages_of(library, 4))) == (2, 3)


def test_the_last_page_cannot_be_dropped(library):
    add_adverts(library)
    library.add("Single [1]", {"1.jpg": page("only"), "notes.txt": b"notes"})
    library.sync()
    override(library, "drop-page", "Long [21]/1.jpg")  # No pass has applied this one yet.
    for name in ("Single [1]/1.jpg", "Long [21]/2.jpg"):
        done = library.call("override", "drop-page", name)
        assert (done.returncode, "Hide the gallery" in done.stderr) == (2, True)
        assert f"leave {name.partition('/')[0]} with no pages" in done.stderr
    override(library, "hide", 1)
    assert override(library, "drop-page", "Single [1]/1.jpg") == []


@pytest.mark.slow
@pytest.mark.parametrize("damaged", ["Folder [1]/galleryinfo.txt", "2-Packed.zip"])
def test_a_held_back_book_returns_when_its_hiding_is_undone(library, damaged):
    library.configure("paths", other_formats=True)
    library.add("Folder [1]")
    write(library.downloads, {"2-Packed.zip": zipped({"info.json": info_json(2)} | pages(1, 2))})
    library.sync()
    file = library.downloads / damaged
    file.write_bytes(file.read_bytes()[:40])
    assert library.sync().held_back == 1
    name = damaged.partition("/")[0]
    library.configure("books", quality=50)  # Its book no longer matches, but cannot be rebuilt.
    library.sync()
    before = copies(library)
    assert override(library, "hide", name) == [f"Removes {name}"]
    for _ in range(2):
        assert library.sync().publications == 1
    assert override(library, "undo", 1) == [f"Adds {name}"]
    library.sync()
    assert copies(library) == before


@pytest.mark.slow
def test_an_archive_that_was_never_readable_offers_no_hiding(library):
    library.configure("paths", other_formats=True)
    library.add("Whole [1]")
    write(library.downloads, {"Cut [2].zip": zipped(pages(1, 2))[:200]})
    library.sync()
    assert "held back, and its gid is not known" in library.call("override", "hide", "Cut").stderr
    web = Web(library)
    hide = "//button[text() = 'Hide']"
    shown = [web.page("/gallery", path=name).xpath(hide) for name in ("Whole [1]", "Cut [2].zip")]
    assert [len(buttons) for buttons in shown] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("decision", [("hide", 1), ("prefer", 2), ("drop-page", "A [1]/2.jpg")])
def test_a_tie_goes_the_same_way_after_an_undo(library, decision):
    for name in ("A [1]", "B [2]"):
        library.add(name, ["same", "pages"])
        library.sync()
    before = copies(library)
    for words in (decision, ("undo", 1)):
        override(library, *words)
        library.sync()
    assert (copies(library), library.sync().komga_changes) == (before, 0)


def test_undoing_brings_back_the_replaced_override_and_repeating_adds_none(library):
    for place in "abc":
        library.add(f"{place}/Book [1]", [place])
    library.sync()
    override(library, "prefer", "a/Book [1]")
    assert override(library, "prefer", "b/Book [1]") == ["Adds b/Book [1]", "Removes a/Book [1]"]
    assert override(library, "prefer", "b/Book [1]") == []
    assert [entry["id"] for entry in library.answer("override", "list")] == [2]
    assert '"version": 2' in library.config.overrides_path.read_text()
    library.config.index_path.unlink()
    said = library.call("override", "undo", 2).stdout
    assert "Override 1 applies again: prefer a/Book [1]" in said and "cannot tell" in said
    assert '"version": 1' in library.config.overrides_path.read_text()
    library.sync()
    assert pages_of(library, 1) == [page("a")]


def test_undoing_an_edit_names_its_book_and_warns_of_the_move(library):
    library.configure("paths", cbz_folders="{series}")
    library.add_many(2)
    library.sync()
    for _ in range(2):
        override(library, "edit", 1, "--series", "Tides")
    library.sync()
    said = library.call("override", "undo", 1).stdout
    assert "Rebuilds Book [1]" in said and "Book [1] moves to" in said
    assert library.answer("override", "list") == []


def test_the_preview_writes_nothing_and_needs_no_sound_index(library):
    library.add_many(2)
    library.sync()
    index = library.config.index_path
    before = signatures(library.store)[index]
    with closing(sqlite3.connect(index, autocommit=True)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert override(library, "hide", 1) == ["Removes Book [1]"]
    assert signatures(library.store)[index] == before
    library.query(index, "DROP INDEX files_by_hash")  # As during a large scan.
    assert "cannot tell" in library.call("override", "hide", 2).stdout
    index.write_bytes(b"damaged" * 1000)
    assert override(library, "undo", 1) == []


@pytest.mark.slow
def test_a_book_gets_its_file_name_back(library):
    library.configure("paths", other_formats=True)
    for shelf, gid in (("a", 1), ("b", 2)):
        packed = zipped({"info.json": info_json(gid)} | pages(gid, -gid))
        write(library.downloads, {f"{shelf}/Book.zip": packed})
        library.sync()
    library.remove("a", queues=1)
    library.add("Other [3]")
    library.sync()
    before = copies(library)
    assert "Book [2].cbz" in before
    for words in (("hide", 2), ("undo", 1)):
        override(library, *words)
        library.sync()
    assert copies(library) == before


def fill(library, choose):
    """Publish a small library in three passes, so that the winners and names have a history."""
    add_adverts(library)
    library.add("Short [24]", ["own", "ad 1", "ad 2"])
    for _ in range(3):
        for _ in range(4):
            shelf, gid, work = choose.choice("abc"), choose.randint(1, 6), choose.choice("xyz")
            labels = [f"{work} {number}" for number in range(choose.randint(1, 3))]
            labels += ["ad 1"] * choose.randint(0, 1)
            name = choose.choice([f"Book [{gid}]", f"Book [{gid}-780x]"] * 2 + ["Local", "LOCAL"])
            if (library.downloads / shelf / name).exists():
                continue
            folder = library.add(f"{shelf}/{name}", labels)
            if "Book" not in name:
                (folder / "galleryinfo.txt").unlink()
        library.run()
    library.remove(choose.choice(sorted(library.downloads.glob("?/*"))))
    library.run()
    for info in choose.sample(sorted(library.downloads.glob("?/*/galleryinfo.txt")), 2):
        info.write_text("damaged")
    library.run()


def choose_decision(library, choose):
    file = choose.choice(sorted(library.downloads.rglob("*.jpg")))
    verb = choose.choice(["hide", "hide", "prefer", "prefer", "drop-page", "keep-page", "edit"])
    if verb == "edit":
        return verb, file.parent, choose.choice(["--title", "--series"]), choose.choice("PQ")
    return verb, file if "page" in verb else file.parent


def books(library):
    query = "SELECT locator, artifact FROM accepted WHERE selected"
    return dict(library.query(library.config.index_path, query))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_decision_and_its_undo_restore_komgas_folder(library, aged_files, seed):
    choose, is_partial = random.Random(seed), seed % 2
    library.configure("paths", other_formats=True, local_books=True)
    library.configure("paths", cbz_folders="{series}" if seed > 3 else None)
    library.configure("deduplication", prefer_complete=seed % 4 > 1)
    library.configure("resident", komga_first=bool(is_partial))
    fill(library, choose)

    def apply(*words):
        """Check that the pass adds and removes the books that the command has named."""
        done, before = library.call("override", *words), books(library)
        assert done.returncode in (0, 2), done.stderr
        library.run_partial() if is_partial and choose.random() < 0.8 else library.run()
        after, said = books(library), done.stdout.splitlines()
        happened = {f"Adds {name}" for name in after.keys() - before.keys()}
        happened |= {f"Removes {name}" for name in before.keys() - after.keys()}
        assert {line for line in said if line.startswith(("Adds", "Removes"))} == happened, words

    def ids():
        return {entry["id"] for entry in library.answer("override", "list")}

    made, changes = [], 0
    for step in range(12):
        before, earlier = copies(library), ids()
        apply(*(words := choose_decision(library, choose)))
        made += [(number, before, words) for number in ids() - earlier]
        changes += copies(library) != before
        while made and (step == 11 or choose.random() < 0.5):
            number, expected, words = made.pop()
            apply("undo", number)
            assert copies(library) == expected, words
    assert changes > 2
    assert library.run().komga_changes == 0
