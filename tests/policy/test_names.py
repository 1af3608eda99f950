import itertools
import os

import h2hdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.policy import names

characters = st.characters(exclude_characters="/\0", exclude_categories=["Cs"])
titles = st.text(characters | st.sampled_from(".\\ ß題"), max_size=300)


@pytest.mark.parametrize(
    ("folder", "gid"),
    [
        ("Title [123]", 123),
        ("Title [123-1280x]", 123),
        ("[7] Title [2020] ... [123]", 123),
        ("parent [9]/123", 123),
        ("123-780x", 123),
        ("Title [123] (copy)", 123),
        ("Title 123", None),
        ("Title [123] [English]", None),
        ("Title [１２３]", None),
    ],
)
def test_the_gid_comes_from_the_folders_own_name(folder, gid):
    assert names.gid_of(folder) == gid


def test_pages_sort_naturally_with_a_fixed_tie_break():
    ordered = [
        "01.jpg",
        "1.jpg",
        "1.png",
        "1a.jpg",
        "2.jpg",
        "３.jpg",
        "10.jpg",
        "9" * 200 + ".jpg",
    ]
    ordered += ["A.jpg", "a.jpg", "ch2-9.jpg", "Ch2-10.jpg", "ch10-1.jpg"]
    assert sorted(set(ordered), key=names.reading_order) == ordered


@pytest.mark.parametrize(
    "form", ["第{}話/1.jpg", "Ch {}/1.jpg", "c{}_p1.jpg", "{}th.jpg", "{}.jpg"]
)
def test_a_half_chapter_follows_its_whole_one(form):
    ordered = [form.format(number) for number in ("3", "3.5", "3.10", "4", "10")]
    assert sorted(set(ordered), key=names.reading_order) == ordered


@given(st.integers(0), st.integers(1), st.integers(0, 9))
def test_a_smaller_number_sorts_first_however_it_is_padded(number, step, width):
    earlier, later = f"p{number:0{width}}.jpg", f"p{number + step}.jpg"
    assert names.reading_order(earlier) < names.reading_order(later)


def test_a_taken_name_gains_the_gid_and_then_a_number():
    candidates = itertools.islice(names.friendly_names("a/Book", 7, 255), 4)
    assert list(candidates) == ["Book.cbz", "Book [7].cbz", "Book [7-2].cbz", "Book [7-3].cbz"]


@given(titles, st.sampled_from([143, 255]))
def test_friendly_names_fit_are_visible_and_stay_in_their_folder(title, limit):
    candidates = list(itertools.islice(names.friendly_names(f"{title} [7]", 7, limit), 3))
    assert candidates[0].endswith("[7].cbz")
    for name in candidates:
        assert len(name.encode()) <= limit
        assert name[0] != "." and not {"/", "\\", "\n"} & set(name)


@given(st.binary(min_size=1, max_size=255).map(os.fsdecode) | titles)
def test_the_core_accepts_every_storable_name(name):
    stored = names.storable_name(f"x{name.replace('/', '')}")
    assert h2hdb.GallerySourceFile(stored, 0, "0" * 64).name.encode() == stored.encode()
    assert len(stored.casefold()) <= 255 and not stored.endswith(" ")
