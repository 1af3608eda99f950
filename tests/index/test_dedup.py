"""Each rule of deduplication at its threshold, as the catalog records it."""

import pytest

from h2hdb_ingest.policy.dedup import repeats_pages
from support import on_both_databases
from support.galleries import page

LATER = "2025-01-01 00:00"


@pytest.mark.quick_cases(0, 1, 2)
@pytest.mark.parametrize(
    ("artists", "is_spam"),
    [
        (["a", "b", "c"], True),
        (["a", "b"], False),
        (["a", "b", "b"], False),
        (["ab", "c", "d"], False),
        (["ab", "cd", "e"], True),
        (["", "", ""], False),
    ],
)
def test_spam_leaves_the_book_but_stays_in_the_record(library, artists, is_spam):
    for gid, names in enumerate(artists, start=1):
        library.add(f"Book [{gid}]", [gid, "shared"], tags=", ".join(f"artist:{n}" for n in names))
    library.sync()
    assert (page("shared") not in library.members(1).values()) == is_spam
    assert "2.jpg" in library.files("Book [1]")


def test_a_page_that_turns_out_to_be_spam_leaves_older_books(library):
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", [gid, "shared"], tags=f"artist:{gid}")
        summary = library.sync()
    assert summary.books_built == 3
    assert page("shared") not in library.members(1).values()


@pytest.mark.parametrize("shared", ["content", "gid"])
@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        ({"title": "a"}, {"title": "longer", "tags": "other:Already Uploaded"}),
        ({"title": "abc"}, {"title": "題題", "downloaded": LATER}),
        ({"downloaded": LATER}, {}),
    ],
)
def test_the_preferences_in_order(library, shared, winner, loser):
    by_content = shared == "content"
    loser_name = "Z [2]" if by_content else "Z [1]"
    library.without_books().add(loser_name, ["same" if by_content else "other"], **loser)
    library.sync()
    library.add("A [1]", ["same"], **winner)
    library.sync()
    assert library.winners() == {"A [1]"}
    owner = library.sources()[loser_name].duplicate_of_gallery_name
    assert owner == ("A [1]" if by_content else None)


@on_both_databases
def test_ties_go_to_the_incumbent_and_then_to_the_greatest(library):
    for name in ("Z [1]", "A [2]", "B [2]"):
        library.without_books().add(name, ["same"])
    library.sync()
    assert library.winners() == {"B [2]"}
    library.add("C [3]", ["same"])
    library.config.index_path.unlink()  # The catalog alone knows who was first.
    library.sync()
    assert library.winners() == {"B [2]"}
    assert library.sources()["C [3]"].duplicate_of_gallery_name == "B [2]"


def test_galleries_without_pages_are_no_duplicates_of_each_other(library):
    library.add("Empty [1]", 0)
    library.add("Empty [2]", 0)
    assert library.sync().publications == 2


@pytest.mark.parametrize(
    ("files", "repeated", "flagged"), [(19, 9, False), (21, 10, True), (1, 0, False)]
)
def test_the_repeated_page_flag(files, repeated, flagged):
    assert repeats_pages(files, repeated) == flagged


def test_the_repeated_page_flag_reaches_the_catalog(library, monkeypatch):
    library.without_books().add("Doubled [1]", [*range(10)] * 2)
    library.add("Nearly [2]", [*range(10, 19)] * 2)
    core, flags = type(library.core), {}
    stage = core.stage_catalog_content_digests

    def spy(self, build, rows, **options):
        flags.update({r.gallery_name: r.duplicate_hash_deletion_candidate for r in rows})
        return stage(self, build, rows, **options)

    monkeypatch.setattr(core, "stage_catalog_content_digests", spy)
    library.sync()
    assert flags == {"Doubled [1]": True, "Nearly [2]": False}


SPELLINGS = ["north pier", "pier north", "northpier"]
WORK = [f"work {number}" for number in range(4)]


def pages_of(library, gid):
    return [data for name, data in library.members(gid).items() if name.endswith(".jpg")]


@pytest.mark.parametrize("with_credits", [False, True])
def test_uploads_of_one_work_are_no_evidence_but_their_spam_is_still_dropped(library, with_credits):
    for gid, artist in enumerate(SPELLINGS, start=1):
        credit = [f"credit {gid}"] * with_credits
        library.add(f"Upload [{gid}]", [*WORK, *credit, "advert"], tags=f"artist:{artist}")
    library.sync()
    assert len(pages_of(library, 3)) == 5 + with_credits
    for gid in (4, 5):
        library.add(f"Other [{gid}]", [gid, "advert"], tags=f"artist:{gid}")
    assert library.sync().publications == (5 if with_credits else 3)
    assert pages_of(library, 3) == [page(label) for label in [*WORK, *credit]]


def test_spam_never_takes_most_of_a_book(library):
    for gid in (1, 2, 3):
        library.add(f"Long [{gid}]", [f"{gid} a", f"{gid} b", "ad 1", "ad 2"], tags=f"artist:{gid}")
    library.add("Short [4]", ["own", "ad 1", "ad 2"])
    library.add("Adverts alone [5]", {"1.jpg": page("ad 1"), "a.txt": b"a", "b.txt": b"b"})
    library.sync()
    assert [len(pages_of(library, gid)) for gid in range(1, 6)] == [2, 2, 2, 3, 1]
    assert library.answer("explain", 4)["galleries"][0]["spam"]["total"] == 0
    library.config.index_path.unlink()
    library.add("Short [4]", ["own", "ad 1", "ad 2"], downloaded=LATER)
    assert library.sync().books_built == 0


def test_with_prefer_complete_the_fullest_folder_of_a_gid_wins(library):
    library.without_books()
    for gid in (7, 8, 9):
        library.add(f"Other [{gid}]", [gid, -gid, "advert"], tags=f"artist:{gid}")
    long = {"title": "A Title (work in progress)"}
    draft = library.add("Draft [1]", ["a", "b", "advert"], downloaded=LATER, **long)
    (draft / "notes.txt").write_text("notes")
    library.add("Done [1-780x]", 3)
    library.add("Small [2-780x]", 2, downloaded=LATER, **long)
    library.add("Large [2]", 2)
    library.add("Early [3]", ["same"], **long)
    library.add("Late [3]", ["same"], downloaded=LATER)
    library.sync()
    losers = {"Draft [1]": "more pages", "Small [2-780x]": "full-size", "Early [3]": "later"}
    assert library.winners() > losers.keys()
    library.configure("deduplication", prefer_complete=True)
    library.sync()
    for _ in range(2):
        assert library.winners() > {"Done [1-780x]", "Large [2]", "Late [3]"}
        for loser, rule in losers.items():
            assert rule in library.answer("explain", loser)["galleries"][0]["lost_to"]["rule"]
        library.config.index_path.unlink()
        library.sync()


def test_a_duplicate_is_never_given_a_reason_that_would_have_made_it_win(library):
    library.without_books().configure("deduplication", prefer_complete=True)
    library.add("Early [1]", ["same"], title="The longest title")
    library.add("Late [1]", ["same"], title="Short", downloaded=LATER)
    library.add("Other [2]", ["same"], title="Middling")
    library.sync()
    assert library.winners() == {"Other [2]"}
    rules = {g["locator"]: g["lost_to"]["rule"] for g in library.answer("explain", 1)["galleries"]}
    assert rules == {
        "Early [1]": "it is the best of all the copies",
        "Late [1]": "its title is longer",
    }
