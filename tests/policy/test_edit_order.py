"""What edits make of one book's ComicInfo.xml."""

from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2hdb_ingest.cbz.comicinfo import comicinfo
from h2hdb_ingest.model import COMICINFO, Header, Profile
from h2hdb_ingest.policy.edits import Edits, parse_tag
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.overrides import Edit, RenameTag

DAY = datetime(2020, 1, 2, tzinfo=UTC)


def header(*tags, title="Salt Road 2", url="", **elements):
    tags = tuple(map(parse_tag, tags))
    return Header(7, title, "", "", DAY, DAY, DAY, tags, "", url, elements, COMICINFO)


def edit(**fields):
    return Edit(verb="edit", gids=(7,), **fields)


def rename(old, new):
    return RenameTag(verb="rename-tag", old=old, new=new)


def info(book, *entries, series=False):
    profile = Profile(768, series=series)
    xml = comicinfo(book_metadata(book, "B [7]", profile, Edits(entries)), (), 0, profile)
    return {element.tag: element.text for element in ElementTree.fromstring(xml)}


@pytest.mark.parametrize("series", [False, True, "grouped"])
def test_edits_replace_what_the_source_states_under_any_setting(series):
    book = header(Title="Old", Series="Old", Number="9", Volume="9", LanguageISO="en")
    change = edit(title="T", series="S", number="2", volume="3", language="french")
    found = info(book, change, series=series)
    fields = [found[name] for name in ("Title", "Series", "Number", "Volume", "LanguageISO")]
    assert fields == ["T", "S", "2", "3", "fr"]
    assert "Count" not in found
    cleared = info(book, change, edit(series="", number="", volume="", language=""), series=series)
    assert cleared.get("Series") == ("T" if series else None)
    assert cleared.keys().isdisjoint({"Number", "Volume", "LanguageISO"})


def test_tags_change_in_the_elements_that_state_them():
    stated = {"Writer": "Ann, Bo", "Penciller": "Cy", "Tags": "female:hat,sea, language:english"}
    book = header("author:Ann", "author:Bo", "artist:Cy", "female:hat", **stated)
    change = edit(add_tags=("artist:Di",), remove_tags=("SEA", "author:bo"), language="german")
    found = info(
        book, change, rename("female:hat", "female:cap"), rename("author:ann", "author:Em")
    )
    assert (found["Writer"], found["Penciller"]) == ("Em", "Cy, Di")
    assert found["Tags"] == "female:cap, author:Em, artist:Cy, language:german, artist:Di"
    assert info(book, rename("a", "b")) == info(book)


def test_a_title_that_ehviewer_put_into_series_follows_the_edit():
    book = header(title="Old", url="https://example.org/g/7", Series="Old")
    assert info(book, edit(title="New 3"), series="grouped")["Series"] == "New"


TAGS = st.sampled_from("abcd")
ENTRIES = st.one_of(
    st.builds(rename, TAGS, TAGS),
    st.builds(edit, add_tags=st.tuples(TAGS), remove_tags=st.tuples(TAGS)),
)


@given(st.sets(TAGS), st.lists(ENTRIES, max_size=8))
def test_each_entry_acts_on_the_result_of_the_earlier_ones(tags, entries):
    edited = Edits(entries).apply(header(*sorted(tags))).header
    for entry in entries:
        if isinstance(entry, RenameTag):
            tags = {entry.new if tag == entry.old else tag for tag in tags}
        else:
            tags = tags - {*entry.remove_tags} | {*entry.add_tags}
    assert sorted(tag.value for tag in edited.tags) == sorted(tags)
