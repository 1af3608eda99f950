"""Editing galleries and renaming tags: checking the input, and foreseeing what it does to books."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.model import UNTAGGED, Header
from h2hdb_ingest.operations.overrides import GalleryRef, resolve_gallery
from h2hdb_ingest.operations.preview import changed_books
from h2hdb_ingest.policy.comicinfo import ELEMENTS
from h2hdb_ingest.policy.edits import Edits, describe, parse_tag
from h2hdb_ingest.policy.languages import language_name
from h2hdb_ingest.policy.names import UNPRINTABLE
from h2hdb_ingest.policy.overrides import Edit, EditedField, RenameTag
from h2hdb_ingest.runtime.words import first_few
from h2hdb_ingest.store.overrides import read_overrides

_MAX_TEXT = 1000
_NAMED_GALLERIES = 3


async def new_edit(
    config: Config,
    galleries: Sequence[str | GalleryRef],
    *,
    title: str | None = None,
    series: str | None = None,
    number: str | None = None,
    first_number: str | None = None,
    volume: str | None = None,
    language: str | None = None,
    add_tags: Sequence[str] = (),
    remove_tags: Sequence[str] = (),
    reset: Sequence[EditedField] = (),
) -> Edit:
    """Return a checked edit for `add_override`. None leaves a field alone, and "" clears it."""
    edit = Edit(
        verb="edit",
        gids=(),
        reset=tuple(reset),
        title=None if title is None else _title(title),
        series=series and _text("The series", series),
        number=number and unicodedata.normalize("NFKC", _text("The number", number)),
        first_number=_first_number(first_number) if first_number else None,
        volume=volume and _volume(volume),
        language=language and _language(language),
        add_tags=tuple(map(_new_tag, add_tags)),
        remove_tags=tuple(map(_tag, remove_tags)),
    )
    if not (galleries and describe(edit)):
        raise RefusedError(
            "There is nothing to edit", "Give a title, series, number, volume, language or tag."
        )
    if both := {*edit.add_tags} & {*edit.remove_tags}:
        raise RefusedError(f"The tag {min(both)} is both added and removed", "Do one of the two.")
    locators = {}
    for gallery in galleries:
        locator, identity = await resolve_gallery(config, gallery, any_folder=True)
        locators[identity.gid] = locator
    names = first_few([*locators.values()], _NAMED_GALLERIES)
    return edit.model_copy(update={"gids": tuple(locators), "about": f"{names}: {describe(edit)}"})


def new_rename(old: str, new: str) -> RenameTag:
    """Return a checked rename for `add_override`."""
    old, new = _tag(old), _new_tag(new)
    if old == new:
        raise RefusedError(f"The old and the new tag are both {old}", "Give two different tags.")
    return RenameTag(verb="rename-tag", old=old, new=new, about=f"{old} to {new}")


async def books_changed_by(config: Config, entry: Edit | RenameTag) -> list[BookChange]:
    present = (await read_overrides(config.overrides_path)).edits()
    return await changed_books(config, Edits(present), Edits([*present, entry]))


async def changes_nothing(config: Config, edit: Edit, headers: Iterable[Header]) -> bool:
    """True if the galleries with these unedited headers already are as the edit would make them."""
    present = (await read_overrides(config.overrides_path)).edits()
    before, after = Edits(present), Edits([*present, edit])
    return all(before.apply(header) == after.apply(header) for header in headers)


def _text(subject: str, text: str) -> str:
    text = unicodedata.normalize("NFC", text.strip())
    if re.search("[\ud800-\udfff]", text):
        raise RefusedError(
            f"{subject} is not UTF-8", "Check the encoding of your terminal or script."
        )
    if found := re.search(f"[{UNPRINTABLE}\ufffe\uffff]", text):
        raise RefusedError(
            f"{subject} has the control character U+{ord(found[0]):04X}", "Give one line of text."
        )
    if len(text) > _MAX_TEXT:
        raise RefusedError(f"{subject} is too long", f"Give at most {_MAX_TEXT:,} characters.")
    return text


def _title(text: str) -> str:
    if not (title := _text("The title", text)):
        raise RefusedError("The title is blank", "Give one, or go back to the source's.")
    return title


def _first_number(text: str) -> int:
    if not (text := _text("The first number", text)).isdecimal():
        raise RefusedError(
            f"The first number {text!r} is not a whole number", "Give one such as 1."
        )
    return int(text)


def _volume(text: str) -> str:
    text = _text("The volume", text)
    if text and not (text.isdecimal() and ELEMENTS["Volume"](text)):
        raise RefusedError(
            f"The volume {text!r} is not a whole number that ComicInfo allows",
            "Give one such as 3. The number may be any text, such as 2.5.",
        )
    return ELEMENTS["Volume"](text)


def _language(text: str) -> str:
    text = _text("The language", text)
    if text and not language_name(text):
        raise RefusedError(
            f"{text!r} is no known language",
            'Give its English name or its code, such as "japanese" or "ja".',
        )
    return language_name(text)


def _tag(text: str) -> str:
    name, value = parse_tag(_text("A tag", text))
    if not value:
        raise RefusedError(f"The tag {text!r} is blank", 'Give one such as "artist:mill works".')
    return value if name == UNTAGGED and ":" not in value else f"{name}:{value}"


def _new_tag(text: str) -> str:
    if "," in (tag := _tag(text)):
        raise RefusedError(
            f"The tag {tag!r} has a comma, at which readers would split it", "Give each tag alone."
        )
    return tag
