"""The gid at a path can change, as when a download overwrites one with the same name."""

import random

import pytest

from support import on_both_databases
from support.downloaders import info_json, pages, write, zipped
from support.galleries import page


@pytest.fixture(autouse=True)
def _other_formats(library):
    library.configure("paths", other_formats=True)


def save(library, name, gid, label=None):
    files = {"info.json": info_json(gid, 1)} | pages(label or gid)
    write(library.downloads, {name: zipped(files)})


def move(library, old, new):
    (library.downloads / old).replace(library.downloads / new)


def places(library):
    return {name: source.gid for name, source in library.sources().items()}


@pytest.mark.quick_cases(0)
@on_both_databases
@pytest.mark.parametrize("label", [1, "other pages"])
def test_the_old_gallery_leaves_and_the_new_one_takes_its_name(library, label):
    save(library, "Title.zip", 1)
    library.sync()
    save(library, "Title.zip", 2, label)
    totals = library.answer("--once", "--dry-run")["totals"]
    assert {effect for effect, count in totals.items() if count} == {"add", "remove"}
    library.expected_downloads.add(1)
    summary = library.sync()
    assert (summary.added, summary.changed, summary.removed) == (1, 0, 1)
    assert (places(library), library.komga_names()) == ({"Title.zip": 2}, {"Title.cbz"})
    assert library.members(2)["0001.jpg"] == page(label)


def test_two_that_swap_places_are_neither_queued_nor_built(library):
    save(library, "A.zip", 1)
    save(library, "B.zip", 2)
    library.sync()
    for old, new in (("A.zip", "C.zip"), ("B.zip", "A.zip"), ("C.zip", "B.zip")):
        move(library, old, new)
    assert library.sync().books_built == 0
    assert places(library) == {"A.zip": 2, "B.zip": 1}


def test_one_that_is_moved_over_another_is_not_queued_while_it_settles(library, aged_files):
    save(library, "A.zip", 1)
    save(library, "B.zip", 2)
    library.sync()
    move(library, "B.zip", "A.zip")
    library.sync(settle=60)
    assert places(library) == {"A.zip": 1, "B.zip": 2}
    library.expected_downloads.add(1)
    library.sync()
    assert places(library) == {"A.zip": 2}


def test_one_that_has_made_way_is_found_among_later_instalments(library, monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.steps.instalments.FIRST_BYTES", 8 << 20)
    save(library, "A.zip", 1)
    library.sync()
    move(library, "A.zip", "Z.zip")
    for gid, name in enumerate("ABCDEFG", start=2):
        save(library, f"{name}.zip", gid)
    assert library.sync(instalments=True).publications == 8
    assert library.logged("Withdrew a download, since its gallery is there") == []
    assert library.revision == 2


def test_one_that_has_moved_and_is_held_back_stays_beside_one_with_the_same_name(library):
    save(library, "a/Title.zip", 1)
    library.sync()
    library.remove("a")
    write(library.downloads, {"Title [1].zip": b"PK\x03\x04 cut short"})
    save(library, "b/Title.zip", 2)
    library.sync()
    assert set(library.publications()) == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_catalog_follows_any_overwriting(library, seed):
    rng, there, published = random.Random(seed), {}, set()
    for _ in range(8):
        for name in rng.choices(["A.zip", "B.zip", "C.zip"], k=2):
            if others := rng.random() < 0.4 and sorted(there.keys() - {name}):
                move(library, old := rng.choice(others), name)
                there[name] = there.pop(old)
            else:
                there[name] = rng.randint(1, 4)
                save(library, name, there[name], rng.choice("abc"))
        library.expected_downloads = (library.expected_downloads | published) - {*there.values()}
        library.sync()
        assert places(library) == there
        published = {*there.values()}
