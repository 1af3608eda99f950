"""Laying the user's edits and renamed tags over a gallery's header, in the order they were made."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from h2hdb_ingest.model import UNTAGGED, Header, Tag
from h2hdb_ingest.policy.comicinfo import ANY_TAG_LISTS, TAG_LISTS, series_is_title
from h2hdb_ingest.policy.languages import NOT_LANGUAGES
from h2hdb_ingest.policy.names import fold
from h2hdb_ingest.policy.overrides import Edit, RenameTag

# What resetting a field takes out of an edit, where that is more than the field of that name.
_CLEARED: dict[str, dict[str, object]] = {
    "number": {"number": None, "first_number": None},
    "tags": {"add_tags": (), "remove_tags": ()},
}


class Edited(NamedTuple):
    """A header with its edited title and tags."""

    header: Header
    # The ComicInfo elements `Series`, `Number` and `Volume`, as far as edits set or clear them.
    elements: Mapping[str, str]


def parse_tag(text: str) -> Tag:
    name, value = text.split(":", 1) if ":" in text else ("", text)
    return Tag(name.strip().lower() or UNTAGGED, value.strip())


def tag_key(tag: Tag) -> str:
    return fold(f"{tag.name}:{tag.value}")


class Edits:
    """All edits, indexed so that applying them costs only as much as those of one gallery."""

    def __init__(self, entries: Iterable[Edit | RenameTag] = ()) -> None:
        self.entries = list(entries)
        # Each comes with its position among the entries.
        self._by_gid: dict[int, list[tuple[int, Edit]]] = defaultdict(list)
        self._renames: dict[str, list[tuple[int, Tag]]] = defaultdict(list)
        for position, entry in enumerate(self.entries):
            if isinstance(entry, RenameTag):
                new = parse_tag(entry.new)
                self._renames[tag_key(parse_tag(entry.old))].append((position, new))
            else:
                for gid in entry.gids:
                    self._by_gid[gid].append((position, entry))

    def apply(self, header: Header) -> Edited:
        own = _after_resets(self._by_gid.get(header.gid, []))
        if not (own or self._renames):
            return Edited(header, {})
        follow = partial(self._follow, own)
        tags = [follow(tag) for tag in header.tags]
        tags += [follow(tag, position) for position, edit in own for tag in _added_tags(edit)]
        if tuple(tags) != header.tags or header.elements:
            header = _with_tags(header, list(filter(None, tags)), follow)
        elements: dict[str, str] = {}
        for _, edit in own:
            header = _with_title(header, edit.title) if edit.title else header
            number = edit.number
            if edit.first_number is not None:
                number = str(edit.first_number + edit.gids.index(header.gid))
            values = {"Series": edit.series, "Number": number, "Volume": edit.volume}
            elements |= {name: value for name, value in values.items() if value is not None}
            if edit.language is not None:
                header = replace(header, elements={**header.elements, "LanguageISO": ""})
        return Edited(header, elements)

    def of_gid(self, gid: int) -> list[Edit]:
        return [edit for _, edit in self._by_gid.get(gid, [])]

    def affecting(self, header: Header) -> list[Edit | RenameTag]:
        """Return the gallery's own edits, and the renames that change its tags."""
        own, found = self.of_gid(header.gid), list[Edit | RenameTag]()
        for entry in self.entries:
            if entry in own or (
                isinstance(entry, RenameTag)
                and Edits([*found, entry]).apply(header) != Edits(found).apply(header)
            ):
                found.append(entry)
        return found

    def gids_titled(self, text: str) -> list[int]:
        """Return the gids whose edited titles have this text in them."""
        titles = {gid: e.title for gid, own in self._by_gid.items() for _, e in own if e.title}
        return [gid for gid, title in titles.items() if fold(text) in fold(title)]

    def renamed_tags(self) -> dict[str, Tag]:
        """Map the key of each renamed tag to what it becomes in a gallery with no edits."""
        return {key: self._renamed(parse_tag(key), -1) for key in self._renames}

    def gids_differing(self, other: Edits) -> set[int] | None:
        """Return the gids for which the two may differ, or None if they may for any gid."""
        changed = {*self.entries} ^ {*other.entries}
        edits = [entry for entry in changed if isinstance(entry, Edit)]
        common = [[entry for entry in e.entries if entry not in changed] for e in (self, other)]
        if len(edits) < len(changed) or common[0] != common[1]:
            return None
        return {gid for edit in edits for gid in edit.gids}

    def _follow(self, own: list[tuple[int, Edit]], tag: Tag, since: int = -1) -> Tag | None:
        """Return what the entries after this position make of a tag. None means removed."""
        for position, edit in own:
            if position > since:
                tag, since = self._renamed(tag, since, position), position
                if _removes(edit, tag):
                    return None
        return self._renamed(tag, since)

    def _renamed(self, tag: Tag, since: int, until: float = math.inf) -> Tag:
        for position, new in self._renames.get(tag_key(tag), ()):
            if since < position < until:
                return self._renamed(new, position, until)
        return tag


NO_EDITS = Edits()


def describe(entry: Edit | RenameTag) -> str:
    """Say what an entry does, or return "" if it does nothing."""
    if isinstance(entry, RenameTag):
        return f"rename the tag {entry.old} to {entry.new}"
    fields = {"title", "series", "number", "volume", "language"}
    values = entry.model_dump(include=fields, exclude_none=True)
    changes = [f'{name} "{value}"' if value else f"no {name}" for name, value in values.items()]
    changes += [f"the source's {name}" for name in entry.reset]
    if entry.first_number is not None:
        changes.append(f"numbered from {entry.first_number}")
    changes += [f"add the tag {tag}" for tag in entry.add_tags]
    return ", ".join([*changes, *(f"remove the tag {tag}" for tag in entry.remove_tags)])


def _after_resets(own: list[tuple[int, Edit]]) -> list[tuple[int, Edit]]:
    """Return a gallery's edits without the fields that a later one resets."""
    cleared: dict[str, object] = {}
    kept = []
    for position, edit in reversed(own):
        kept.append((position, edit.model_copy(update=cleared) if cleared else edit))
        for name in edit.reset:
            cleared |= _CLEARED.get(name, {name: None})
    return kept[::-1]


def _added_tags(edit: Edit) -> list[Tag]:
    language = [Tag("language", edit.language)] if edit.language else []
    return [*language, *map(parse_tag, edit.add_tags)]


def _removes(edit: Edit, tag: Tag) -> bool:
    if edit.language is not None and tag.name == "language" and tag.value not in NOT_LANGUAGES:
        return True
    return any(tag_key(tag) == tag_key(parse_tag(text)) for text in edit.remove_tags)


def _with_title(header: Header, title: str) -> Header:
    elements = dict(header.elements)
    if series_is_title(header):
        elements["Series"] = title
    elif "Title" in elements:
        elements["Title"] = title
    return replace(header, title=title, elements=elements)


def _with_tags(header: Header, tags: list[Tag], follow: Callable[[Tag], Tag | None]) -> Header:
    """Give a header these tags, and make the elements that its source states agree with them."""
    if tuple(tags) != header.tags:
        merged: dict[str, Tag] = {}
        for tag in tags:
            merged.setdefault(tag_key(tag), tag)
        tags = list(merged.values())
    elements, added = dict(header.elements), [tag for tag in tags if tag not in header.tags]
    for element in TAG_LISTS.keys() & elements.keys():
        stated = [entry.strip() for entry in elements[element].split(",")]
        entries = [_edited_entry(element, entry, follow) for entry in stated]
        entries += [tag.value for tag in added if tag.name in TAG_LISTS[element]]
        if entries != stated:
            elements[element] = ", ".join(dict.fromkeys(filter(None, entries)))
    edited = replace(header, tags=tuple(tags), elements=elements)
    if _languages(edited) != _languages(header):
        elements["LanguageISO"] = ""
    return edited


def _edited_entry(element: str, entry: str, follow: Callable[[Tag], Tag | None]) -> str:
    """Return what becomes of one entry of a list such as `Writer`. It is "" if it leaves."""
    names, takes_any_tag = TAG_LISTS[element], element in ANY_TAG_LISTS
    meanings = [Tag(name, entry) for name in names]
    if takes_any_tag and ":" in entry:
        meanings = [parse_tag(entry)]
    for old in meanings:
        if (new := follow(old)) is None:
            return ""
        if new != old:
            if new.name in names:
                return new.value
            return ":".join(new) if takes_any_tag else ""
    return entry


def _languages(header: Header) -> set[str]:
    return {*header.tag_values("language")} - NOT_LANGUAGES
