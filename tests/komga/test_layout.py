"""The folders that `cbz_folders` makes."""

import os
import signal
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.model import UNKNOWN_UPLOAD, Header, LayoutInput, Profile, Tag
from h2hdb_ingest.policy.layout import templated_folders
from support.peers import released_python

UPLOADED = datetime(2020, 1, 2, tzinfo=UTC)


def folders(template, title="Title", tags=(), locator="Book [7]", uploaded=UPLOADED, limit=255):
    header = Header(
        7, title, "", "", uploaded, UPLOADED, UPLOADED, tuple(Tag(*tag) for tag in tags)
    )
    return templated_folders(
        template,
        LayoutInput(locator, "Book [7].cbz", uploaded, lambda: header),
        Profile(768),
        limit,
    )


@pytest.mark.parametrize(
    ("template", "book", "expected"),
    [
        ("{name}", {}, ["Book [7]"]),
        ("{year}-{month}/{day}/{gid} {title}", {}, ["2020-01", "02", "7 Title"]),
        ("{year}/{artist}", {"uploaded": UNKNOWN_UPLOAD}, ["Unknown", "Unknown"]),
        ("{title}", {"title": ""}, ["Book [7]"]),
        ("{group}", {"tags": [("group", "b"), ("group", "A")]}, ["A"]),
        ("{language}", {"tags": [("language", "rewrite"), ("language", "thai")]}, ["thai"]),
        ("{parody}", {"tags": [("parody", "rewrite")]}, ["rewrite"]),
        ("{artist}", {"tags": [("artist", "speechless"), ("artist", "z")]}, ["speechless"]),
        ("{parody}", {"tags": [("parody", "a/b: {c}?")]}, ["a_b_ {c}_"]),
        ("{title}", {"title": ".."}, ["_"]),
        ("{title}", {"title": " .hidden. "}, ["hidden"]),
        ("{title}", {"title": "aux.txt"}, ["aux_.txt"]),
        ("{title}", {"title": "@eaDir"}, ["@_eaDir"]),
        ("{source}/{name}", {}, ["Book [7]"]),
        ("{source}", {"locator": "a/.b:/Book [7]"}, ["a", "b_"]),
    ],
)
def test_fields(template, book, expected):
    assert folders(template, **book) == expected


@given(
    st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("./ 題"), max_size=300),
    st.sampled_from([143, 255]),
)
def test_any_title_gives_one_safe_folder(title, limit):
    [name] = folders("{title}", title, limit=limit)
    assert 0 < len(name.encode()) <= limit and name[0] != "." and name[-1] not in ". "
    assert not set(name) & set('/\\:*?"<>|\0\n')
    assert folders("{title}", "x" * 300 + "a") != folders("{title}", "x" * 300 + "b")


@pytest.mark.slow
def test_values_that_differ_in_case_share_the_folder_that_came_first(library):
    library.configure("paths", cbz_folders="{artist}/{name}")
    library.add("Book [2]", tags="artist:pier")
    library.sync()
    for gid, artist in ((1, "PIER"), (3, "Pier"), (4, "Other"), (5, "other")):
        library.add(f"Book [{gid}]", tags=f"artist:{artist}")
    library.sync()
    assert sorted(name.lower() for name in os.listdir(library.komga)) == ["other", "pier"]
    library.config.index_path.unlink()
    library.remove("Book [2]", queues=2)
    assert library.sync().komga_changes == 1
    assert library.answer("explain", 1)["galleries"][0]["komga"].endswith(
        "/pier/Book [1]/Book [1].cbz"
    )


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("killed", [False, True])
def test_a_new_template_only_moves_files(library, killed):
    library.configure("paths", cbz_folders="{artist}/{name}", cbz_grouping="date-yyyy")
    library.add_many(3)
    library.sync()
    inodes = {path.name: path.stat().st_ino for path in library.komga.rglob("*.cbz")}
    build = library.core.get_active_catalog_build()
    library.configure("paths", cbz_folders="{name}")
    assert library.answer("--once", "--dry-run")["totals"]["move"] == 3
    if killed:
        assert (
            library.start("--once", fault=["os.rename", "after", 2, "SIGKILL"]).wait(60)
            == -signal.SIGKILL
        )
    assert (library.sync().books_built, library.core.get_active_catalog_build()) == (0, build)
    assert {path.name: path.stat().st_ino for path in library.komga.glob("*/*.cbz")} == inodes
    assert sorted(os.listdir(library.komga)) == ["Book [1]", "Book [2]", "Book [3]"]
    assert library.artifact(1).parent == library.store / "2020"


def test_an_operators_file_in_a_books_folder_keeps_its_name(library):
    library.configure("paths", cbz_folders="{gid}")
    library.put_operator_file("1/Book [1].cbz")
    library.add_many(1)
    library.sync()
    assert library.komga_names() == {"1/Book [1].cbz", "1/Book [1] [1].cbz"}
    assert library.answer("status")["reflinks"] in (True, False)


@pytest.mark.slow
def test_an_upgrade_moves_only_the_book_whose_parody_was_dropped(library):
    library.configure("paths", cbz_folders="{parody}")
    library.add("Book [1]", tags="parody:rewrite")
    library.add("Book [2]", tags="parody:other")
    assert library.cli("--once", python=released_python("1.1.0")).returncode == 0
    assert library.komga_names() == {"Unknown/Book [1].cbz", "other/Book [2].cbz"}
    before = (library.komga / "other/Book [2].cbz").stat()
    assert library.sync().books_built == 0
    assert library.komga_names() == {"rewrite/Book [1].cbz", "other/Book [2].cbz"}
    assert (library.komga / "other/Book [2].cbz").stat().st_ctime_ns == before.st_ctime_ns
