"""The folded texts by which a gallery is found, and what a search asks of them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from h2hdb_ingest.model import Header, Profile, Tag
from h2hdb_ingest.policy.metadata import book_metadata

_DOUBLE_QUOTES = '"\uff02“”„‟«»「」『』｢｣〝〞〟❝❞'
_SINGLE_QUOTES = "'`\u2018\u2019\u201a\u201b\u2039\u203a\u2032\u2035\u02bb\u02bc❛❜"
_DOUBLE_QUOTE = re.compile(f"[{_DOUBLE_QUOTES}]")
_TERM = re.compile(r'(?:[^\s"]|"[^"]*")+')
# The marks of kana, Hangul, Thai and the Cyrillic short i make other letters, so they stay.
_ACCENT = r"(?!(?<=и)\u0306)[\u0300-\u036f]"
_INVISIBLE = r"\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_IGNORED = re.compile(f"{_ACCENT}|[{_DOUBLE_QUOTES}{_SINGLE_QUOTES}{_INVISIBLE}]")
# What Unicode does not decompose.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "〜": "~"}
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
)
# A series' name without its additions is the same under any profile.
_ANY_PROFILE = Profile(max_short_side=0)


class SearchText(NamedTuple):
    """A source's folded texts, before any edits. `titles` and `tags` have one on each line."""

    titles: str
    tags: str
    series_key: str


def fold_for_search(text: str) -> str:
    """Return one line that is the same in any case, width and form, without accents and quotes."""
    # An acute accent that stands for an apostrophe would decompose into a space.
    text = unicodedata.normalize("NFKD", text.replace("\xb4", "")).casefold()
    text = unicodedata.normalize("NFC", _IGNORED.sub("", text).translate(_PLAIN))
    return " ".join(text.split())


def folded_lines(texts: Iterable[str]) -> str:
    return "\n".join(map(fold_for_search, dict.fromkeys(filter(None, texts))))


def series_key(folder: str) -> str:
    """Return a series' folded name without its artist, year and language."""
    return re.split(r" [(\[]", fold_for_search(folder))[0]


def search_text(header: Header, locator: str) -> SearchText:
    series = book_metadata(header, locator, _ANY_PROFILE).series.folder
    stated = [header.elements.get(name, "") for name in ("Title", "Series", "AlternateSeries")]
    titles = folded_lines([header.title, header.original_title, *stated, series, locator])
    return SearchText(titles, folded_lines(map(":".join, header.tags)), series_key(series))


def tag_query(tag: Tag) -> str:
    """Return the search that finds the galleries with this tag."""
    return f'"{" ".join(_DOUBLE_QUOTE.sub("", ":".join(tag)).split())}"'


class Query:
    """A search's words and phrases, all of which must match."""

    def __init__(self, text: str) -> None:
        terms = _TERM.findall(_DOUBLE_QUOTE.sub('"', text))
        # As in "Series - Chapter 1", which is the name of a book and not of its gallery.
        terms = [term for term in terms if term != "-"] or terms
        self._terms = [(fold_for_search(term), '"' in term) for term in terms]
        self.gids = {int(term) for term, _ in self._terms if re.fullmatch("[0-9]{1,18}", term)}

    def matches(self, gid: int | None, titles: str, tags: str) -> bool:
        for term, is_phrase in self._terms:
            in_tags = term in tags and (not is_phrase or _has_phrase(tags, term))
            if not (in_tags or term in titles or term == str(gid)):
                return False
        return True


def _has_phrase(tags: str, phrase: str) -> bool:
    """True if the phrase is a whole tag, or is in a tag's value."""
    return f"\n{phrase}\n" in f"\n{tags}\n" or any(
        phrase in tag.partition(":")[2] for tag in tags.split("\n")
    )
