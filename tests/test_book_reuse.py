"""A repeat download reuses the book, and a new tag reuses its encoded pages."""

import os
import shutil

import pytest

from support.checker import rot, sha256, signatures
from support.galleries import galleryinfo, page
from support.peers import released_python

LATER = "2025-01-01 00:00"
PAGES = {f"{number}.png": page(number, (800, 900), "PNG") for number in (1, 2, 3)}
ADVERT = {"2a.png": page("advert", (800, 900), "PNG")}


@pytest.fixture
def encodes(library, in_every_process):
    """Return a function that makes a pass and counts the pages that it resized."""
    tally = library.home / "tally"
    in_every_process(
        "import sys\n"
        "if '--multiprocessing-fork' in sys.argv:\n"
        "    import pic_scale\n"
        "    resize = pic_scale.resize\n"
        f"    pic_scale.resize = lambda *a: open('{tally}', 'a').write('x') and resize(*a)"
    )

    def count():
        tally.write_text("")
        assert library.call("--once").returncode == 0
        return len(tally.read_text())

    return count


@pytest.mark.slow
@pytest.mark.parametrize("first", ["ours", pytest.param("1.0.0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("lose_index", [False, True])
def test_a_repeat_download_keeps_the_book_and_the_copy(library, first, lose_index):
    library.add("Book [1]")
    if first == "ours":
        assert library.call("--once").returncode == 0
    else:
        assert library.cli("--once", python=released_python(first)).returncode == 0
    book, copies = library.artifact(1), signatures(library.komga)
    for day in (1, 2, 3):
        library.add("Book [1]", downloaded=f"2025-01-0{day} 00:00")
        if lose_index:
            library.config.index_path.unlink()
        assert library.sync().changed == 1
        assert library.sources()["Book [1]"].download_time.day == day
    if lose_index:
        library.config.index_path.unlink()
    revision = library.revision
    assert (library.sync().books_built, library.revision) == (0, revision)
    assert (list(library.store.glob("*.cbz")), signatures(library.komga)) == ([book], copies)


def test_a_repeat_download_under_other_names_keeps_the_book(library):
    library.add("Book [1]", {"1.jpg": page(1), "2.jpg": page(2)})
    library.sync()
    library.add("Book [1-1280x]", {"a.jpg": page(1), "b.jpg": page(2)}, downloaded=LATER)
    assert (library.sync().books_built, library.winners()) == (0, {"Book [1-1280x]"})


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize(
    ("pages", "info"),
    [
        ([2, 1], {}),
        ([1, 2], {"title": "Another"}),
        ([1, 2], {"comment": "Another"}),
        ([1, 2], {"tags": "language:english, artist:someone, other:new"}),
        ([1, 2], {"uploaded": "2020-01-03 03:04"}),
    ],
)
def test_whatever_a_reader_would_see_makes_a_new_book(library, pages, info):
    library.add("Book [1]", [1, 2])
    library.sync()
    library.add("Book [1]", pages, **info)
    assert library.sync().books_built == 1


def test_a_kept_book_can_still_be_repaired_from_its_gallery(library):
    library.add("Book [1]", PAGES)
    library.sync()
    library.add("Book [1]", PAGES, downloaded=LATER)
    library.sync()
    rot(library.artifact(1))
    rot(library.komga / "Book [1].cbz")
    assert library.call("verify", "--repair").returncode == 0
    library.check()


def _retag(library, folder):
    (folder / "galleryinfo.txt").write_text(galleryinfo(tags="artist:1, other:new"))


def _add_a_page(library, folder):
    (folder / "0.png").write_bytes(page(0, (800, 900), "PNG"))


def _make_spam(library, folder):
    for gid in (2, 3):
        library.add(f"Book [{gid}]", {"1.jpg": page(gid), **ADVERT}, tags=f"artist:{gid}")


def _corrupt_the_book(library, folder):
    rot(library.artifact(1))
    _retag(library, folder)


def _shrink_more(library, folder):
    library.configure("paths", max_image_short_side=500)


def _describe_more(library, folder):
    library.configure("books", series=True, age_rating="Teen", right_to_left=True)


def _lower_the_quality(library, folder):
    library.configure("books", quality=50)


def _lose_the_index(library, folder):
    library.config.index_path.unlink()
    _make_spam(library, folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "encoded"),
    [
        (_retag, 0),
        (_add_a_page, 1),
        (_make_spam, 0),
        (_lose_the_index, 0),
        (_corrupt_the_book, 6),
        (_shrink_more, 6),
        (_describe_more, 0),
        (_lower_the_quality, 6),
    ],
)
def test_encoded_pages_are_reused_and_the_book_equals_a_fresh_one(
    library, new_library, encodes, change, encoded
):
    odd = {"0.txt": b"text", "1 bare": page("bare", (800, 900)), "4.jpg": b"no image"}
    odd |= {"5.jpg": page(5, (800, 900))[:-2], "6.jpg": page(6)}
    folder = library.add("Book [1]", PAGES | ADVERT | odd, tags="artist:1")
    library.sync()
    change(library, folder)
    assert encodes() == encoded
    fresh = new_library()
    fresh.configure("paths", max_image_short_side=library.config.paths.max_image_short_side)
    fresh.configure("books", **library.settings.get("books", {}))
    shutil.copytree(library.downloads, fresh.downloads, dirs_exist_ok=True)
    fresh.sync()
    assert sha256(library.artifact(1)) == sha256(fresh.artifact(1))
    assert library.answer("status")["warnings"] == fresh.answer("status")["warnings"]


@pytest.mark.slow
def test_a_page_that_is_no_longer_spam_is_the_only_one_encoded(library, encodes):
    folder = library.add("Book [1]", PAGES | ADVERT, tags="artist:1")
    _make_spam(library, folder)
    library.sync()
    os.unlink(library.downloads / "Book [3]" / "2a.png")
    assert encodes() == 2  # Once for each of the two books that have it.
    assert len(library.members(1)) == 6
