"""`deduplication.prefer_complete`: a gallery gives way to a longer one that has all its pages."""

import random
import shutil

import pytest

from h2hdb_ingest.index.database import delete_index
from support.checker import sha256


@pytest.fixture
def library(library):
    library.configure("deduplication", prefer_complete=True)
    return library


def decisions(library):
    query = "SELECT locator, state, winner FROM galleries WHERE NOT is_gone AND state NOT NULL"
    return {row[0]: row[1:] for row in library.query(library.config.index_path, query)}


def test_the_shorter_versions_leave_and_return_with_no_download(library):
    library.add("Draft [1]", "ab")
    library.add("Second [2]", "bac")
    library.sync()
    assert library.winners() == {"Second [2]"}
    book = library.artifact(2)

    library.add("Final [3]", "abcde")
    changes = library.answer("--once", "--dry-run")["changes"]
    assert {
        "effect": "remove",
        "locator": "Second [2]",
        "reason": "superseded by Final [3]",
    } in changes
    library.sync()
    assert (set(library.sources()), library.answer("status")["superseded"]) == ({"Final [3]"}, 2)
    assert library.answer("status")["removed"]["total"] == 0
    [draft] = library.answer("explain", "1")["galleries"]
    assert draft["lost_to"]["winner"] == "Final [3]"
    assert "it has 5 pages, not 2" in library.call("explain", "1").stdout

    revision = library.revision
    delete_index(library.config.index_path)
    assert (library.sync().books_built, library.revision) == (0, revision)
    library.remove("Final [3]", queues=3)
    assert library.sync().books_built == 0
    assert (library.winners(), library.artifact(2)) == ({"Second [2]"}, book)


def test_it_is_off_by_default_and_can_be_overruled(library):
    library.add("Draft [1]", "ab")
    library.add("Final [2]", "abc")
    library.configure("deduplication", prefer_complete=False)
    assert library.sync().publications == 2
    library.configure("deduplication", prefer_complete=True)
    assert library.sync().publications == 1
    library.call("override", "prefer", "1")
    assert library.sync().publications == 2
    library.call("override", "undo", "--all")
    library.call("override", "hide", "2")
    library.sync()
    assert library.winners() == {"Draft [1]"}


def test_only_pages_count_and_every_one_of_them(library):
    for gid in (7, 8):
        library.add(f"Other [{gid}]", [gid, -gid, "advert"], tags=f"artist:{gid}")
    library.add("Final [1]", "abcd")
    (library.add("With advert [2]", ["a", "b", "advert"]) / "notes.txt").write_text("Its own.")
    library.add("One differs [3]", "abx")
    (library.add("As long [4]", "abcda") / "notes.txt").write_text("Another.")
    library.add("No pages [5]", 0)
    library.add("Mostly adverts [6]", ["advert"])
    library.sync()
    assert {g for g, (state, _) in decisions(library).items() if state != "published"} == {
        "With advert [2]"
    }


def test_the_duplicates_and_resamples_of_a_superseded_gallery_leave_with_it(library):
    library.add("Draft [1]", "ab", title="The longest title")
    library.add("Draft [1-780x]", "AB")
    library.add("Copy [2]", "ab")
    library.add("Final [3]", "abc")
    library.sync()
    assert set(library.sources()) == {"Final [3]"}
    assert decisions(library)["Copy [2]"] == ("superseded", "Draft [1]")


def test_a_gallery_gives_way_only_to_one_that_gets_a_book(library):
    library.add("Draft [1]", "ab")
    library.add("Final [2]", "abc")
    library.add("Final [2-780x]", "ABC")
    (library.add("Damaged [3]", "abz") / "galleryinfo.txt").write_text("Title: cut short")
    library.sync()
    library.call("override", "prefer", "Final [2-780x]")
    library.sync()
    assert library.winners() == {"Draft [1]", "Final [2-780x]"}


@pytest.mark.parametrize("winner", ["Book [1]", "Book [1-780x]"])
def test_an_original_on_the_deletion_view_is_named_whichever_is_published(library, winner):
    library.configure("deduplication", prefer_complete=False)
    for name, pages, day in (("Book [1]", "ab", 1), ("Book [1-780x]", "AB", 2)):
        library.add(
            name, pages, title="t" * (2 + (name == winner)), downloaded=f"2021-01-0{day} 00:00"
        )
    library.add("Copy [2]", "xy")
    library.add("Copy [3]", "xy")
    library.sync()
    assert winner in library.winners()
    [(command,)] = library.query(library.config.sqlite_path, "SELECT * FROM todelete_rm_commands")
    status = library.answer("status")
    [listed] = status["on_deletion_view"]["items"]
    assert listed["locator"] == "Book [1]" and "Book [1]" in command
    assert "resample" in listed["warning"]
    assert "resample" in library.call("explain", "Book [1]").stdout
    size = sum(file.stat().st_size for file in (library.downloads / "Copy [2]").iterdir())
    assert status["duplicate_bytes"] == size
    assert "exact duplicates take" in library.call("status").stdout


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_partial_passes_agree_with_a_full_one(library, aged_files, seed):
    library.configure("resident", komga_first=True, catalog_mb_per_day=0.001)
    chance, galleries = random.Random(seed), {}

    def write(step):
        name = f"Book [{chance.randint(1, 14)}{chance.choice(['', '', '', '-780x'])}]"
        shutil.rmtree(library.downloads / name, ignore_errors=True)
        work, first = chance.choice("xyz"), chance.randrange(2)
        galleries[name] = [f"{work}{n}" for n in range(first, first + chance.randint(2, 5))]
        labels = galleries[name] + chance.sample("AB", chance.randrange(2))
        tags = f"artist:{chance.choice('stuv')}"
        library.add(
            name, labels, title="t" * step, tags=tags, downloaded=f"20{step + 10}-01-01 00:00"
        )
        return name

    def state():
        return decisions(library), {n: sha256(library.komga / n) for n in library.komga_names()}

    for step in range(1, 8):
        write(step)
    library.run()
    seen = set()
    for step in range(8, 20):
        if chance.random() < 0.2:
            library.call("override", chance.choice(["hide", "prefer"]), chance.choice([*galleries]))
            library.run_partial()
        else:
            library.run_partial(write(step))
        partial = state()
        assert library.run(rate_limited=True).books_built == 0
        assert state() == partial
        seen |= {outcome for outcome, _ in partial[0].values()}
    assert "superseded" in seen


def test_the_users_own_download_request_stays(library):
    library.add("Draft [1]", "ab")
    library.add("Final [2]", "abc")
    library.core.request_download(1, "")
    library.expected_downloads.add(1)
    library.sync()
    assert library.winners() == {"Final [2]"}


def test_a_removed_gallery_that_returns_as_a_superseded_one_is_no_longer_removed(library):
    library.add("Draft [1]", "ab")
    library.add("Other [3]")
    library.sync()
    library.remove("Draft [1]", queues=1)
    library.add("Final [2]", "abc")
    library.sync()
    library.add("Draft [1]", "ab")
    library.expected_downloads.clear()
    library.sync()
    assert library.answer("status")["removed"]["total"] == 0
