"""The user's decisions: finding the gallery or page that is meant, overrides and removals."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IndexDamagedError, RefusedError
from h2hdb_ingest.index.galleries import GalleryRecord, Identity
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.model import Signature
from h2hdb_ingest.operations.explain import find_galleries
from h2hdb_ingest.operations.preview import preview
from h2hdb_ingest.policy.names import LOCAL_IDS, as_text, leaf
from h2hdb_ingest.policy.overrides import (
    Distinct,
    Edit,
    GalleryOverride,
    Override,
    Overrides,
    PageOverride,
    RenameTag,
)
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.store.overrides import change_overrides, read_overrides
from h2hdb_ingest.store.state_file import StateFile


class GalleryRef(NamedTuple):
    """An exact gallery, as a screen showed it, rather than a gid or name that a person typed."""

    locator: str
    gid: int


async def resolve_gallery(
    config: Config, text: str | GalleryRef, *, any_folder: bool
) -> tuple[str, Identity]:
    """Find the gallery that is meant. With `any_folder`, several of one gid may match."""
    async with Index.read_transaction(config) as index:
        if isinstance(text, GalleryRef):
            if (identity := await index.galleries.identity_of(text.locator)) and (
                identity.gid == text.gid
            ):
                return text.locator, identity
            raise RefusedError(
                f"There is no gallery {text.gid} at {text.locator}", "It may have moved or gone."
            )
        path = as_text(text).strip().rstrip("/")
        places = await find_galleries(index, config, text)
        if not path.isdigit():
            by_path = [place for place in places if f"/{path}".endswith(f"/{place}")]
            places = by_path or [place for place in places if leaf(place) == path] or places
        found = {
            place: known
            for place in places
            # A gid must match exactly, or 1001 could select 21001.
            if (known := await index.galleries.identity_of(place))
            and (not path.isdigit() or path == str(known.gid))
            and place in await index.galleries.locators_of(known.gid)
        }
        unread = [r.held_back for r in await index.galleries.records(*places) if r.held_back]
    if not found and len(places) == len(unread) == 1:
        raise RefusedError(
            f"{places[0]} is held back, and its gid is not known: {unread[0].cause}",
            "Repair or delete it, or add it to paths.ignore.",
        )
    if not found:
        raise RefusedError(
            f"{as_text(text)} is no gallery in the download folder",
            "The explain command says what it is.",
        )
    if len({identity.gid for identity in found.values()} if any_folder else found) > 1:
        raise RefusedError(
            f"{as_text(text)} could mean {' or '.join(list(found)[:5])}",
            "Give the whole name of one.",
        )
    return next(iter(found.items()))


async def hash_of(config: Config, index: Index, page: str) -> str:
    if re.fullmatch("[0-9a-fA-F]{64}", page):
        return page.lower()
    root = config.paths.download_path
    for path in (await to_thread.run_sync(Path(page).resolve), root / page):
        if await to_thread.run_sync(path.is_file):
            file = ListedFile(str(path), Signature.of(await to_thread.run_sync(path.stat)), page)
            await to_thread.run_sync(file.read)
            if file.problem:
                raise RefusedError(file.problem.cause, "Give its SHA-256 instead.")
            return file.sha256
        # A member of an archive is known by the path that the catalog has for it.
        for gallery in path.parents if path.is_relative_to(root) else ():
            if gallery.is_relative_to(root) and (
                sha256 := await index.pages.hash_at(
                    as_text(str(gallery.relative_to(root))), os.fsencode(path.relative_to(gallery))
                )
            ):
                return sha256
    raise RefusedError(f"There is no file {as_text(page)}", "Give a page's path, or its SHA-256.")


class ListedOverride(BaseModel):
    """An override as listed. `matches` is false if nothing on disk matches it now."""

    id: int
    verb: str
    about: str
    made: datetime | None
    matches: bool


class Decision(NamedTuple):
    """An override, and what it does to the books. That is None if the index could not tell."""

    override: Override
    changes: list[BookChange] | None


async def override_page(
    config: Config, verb: Literal["keep-page", "drop-page"], page: str, about: str = ""
) -> Decision:
    async with Index.open_read_only(config) as index:
        sha256 = await hash_of(config, index, page)
        if not await index.pages.exists(sha256):
            raise RefusedError(
                f"No gallery has the page {as_text(page)}", "Is it newer than the last pass?"
            )
    entry = PageOverride(verb=verb, sha256=sha256, about=about or as_text(page))
    changes = await _preview(config, entry)
    emptied = [c.locator for c in changes or () if c.is_empty and verb == "drop-page"]
    if emptied:
        others = f" and {counted(len(emptied) - 1, 'other gallery')}" if emptied[1:] else ""
        raise RefusedError(
            f"That would leave {emptied[0]}{others} with no pages",
            "Hide the gallery instead.",
        )
    return Decision(await add_override(config, entry), changes)


async def override_gallery(
    config: Config, verb: Literal["prefer", "hide"], gallery: str | GalleryRef
) -> Decision:
    locator, (gid, contents) = await resolve_gallery(config, gallery, any_folder=verb == "hide")
    for hiding in (await read_overrides(config.overrides_path)).galleries("hide"):
        if verb == "prefer" and (hiding.gid == gid or {*hiding.contents} & {*contents}):
            raise RefusedError(f"Override {hiding.id} hides {locator}", "Undo that one first.")
        if hiding.gid == gid:  # It is replaced, and what it hides must stay hidden.
            contents = tuple(sorted({*contents, *hiding.contents}))
    entry = GalleryOverride(verb=verb, gid=gid, contents=contents, about=locator)
    changes = await _preview(config, entry)
    return Decision(await add_override(config, entry), changes)


async def _preview(config: Config, entry: Override) -> list[BookChange] | None:
    present = await read_overrides(config.overrides_path)
    return await preview(config, present, present.plus(entry))


async def new_hides(index: Index, galleries: Iterable[GalleryRecord]) -> list[GalleryOverride]:
    """Return the overrides for `hide_all`."""
    made = datetime.now(UTC).replace(microsecond=0)
    return [
        GalleryOverride(verb="hide", about=gallery.locator, made=made, **identity._asdict())
        for gallery in galleries
        if (identity := await index.galleries.identity_of(gallery.locator))
    ]


async def preview_hides(config: Config, hides: list[GalleryOverride]) -> list[BookChange] | None:
    present = await current_overrides(config)
    return await preview(config, present, present.plus_hides(hides))


async def hide_all(config: Config, hides: list[GalleryOverride]) -> int | None:
    """Hide the galleries as one override. Return the ID of the latest that hides any of them."""
    saved = await update_overrides(config, lambda present: present.plus_hides(hides))
    gids = {entry.gid for entry in hides}
    return max((entry.id for entry in saved.galleries("hide") if entry.gid in gids), default=None)


async def mark_distinct(config: Config, one: str | GalleryRef, other: str | GalleryRef) -> Override:
    (first, a), (second, b) = [
        await resolve_gallery(config, name, any_folder=True) for name in (one, other)
    ]
    if a.gid == b.gid:
        raise RefusedError(f"Both are the gallery {a.gid}", "Name the two books of a pair.")
    return await add_override(
        config, Distinct(verb="distinct", gids=(a.gid, b.gid), about=f"{first} and {second}")
    )


class Undone(NamedTuple):
    overrides: list[Override]
    # Those that they had replaced, which are in force again.
    restored: list[Override]
    changes: list[BookChange] | None


async def undo(config: Config, number: int | None) -> Undone:
    """Undo the override with this ID. None undoes all, even if the overrides file is lost."""

    def remove(overrides: Overrides) -> Overrides:
        if number is None:
            return overrides.cleared()
        if not overrides.numbered(number):
            raise RefusedError(
                f"There is no override {number}", "`h2hdb-ingest override list` shows them."
            )
        return overrides.without(number)

    required = number is not None and await _had_overrides(config)
    before = await read_overrides(config.overrides_path, required=required)
    changes = await preview(config, before, after := remove(before))
    await update_overrides(config, remove, accept_loss=number is None)
    return Undone(
        [entry for entry in before.overrides if number in (None, entry.id)],
        [entry for entry in before.replaced if after.numbered(entry.id)],
        changes,
    )


async def current_overrides(config: Config) -> Overrides:
    """Read the overrides, and refuse a file that was lost."""
    return await read_overrides(config.overrides_path, required=await _had_overrides(config))


async def list_overrides(
    config: Config, entries: Sequence[Override] | None = None
) -> list[ListedOverride]:
    """List the given overrides, or all of them."""
    if entries is None:
        entries = (await current_overrides(config)).overrides
    matching = {entry.id for entry in entries}
    if config.index_path.exists():
        async with Index.open_read_only(config) as index:
            applied = {found.override for found in await index.galleries.applied_overrides()}
            matching = {e.id for e in entries if e.id in applied or await _matches(index, e)}
    return [ListedOverride(**dict(entry), matches=entry.id in matching) for entry in entries]


async def add_override(config: Config, entry: Override) -> Override:
    dated = entry.model_copy(update={"made": datetime.now(UTC).replace(microsecond=0)})
    changed = await update_overrides(config, lambda present: present.plus(dated))
    return changed.repeated_by(dated) or changed.overrides[-1]


async def update_overrides(
    config: Config, change: Callable[[Overrides], Overrides], *, accept_loss: bool = False
) -> Overrides:
    required = await _had_overrides(config) and not accept_loss
    changed = await change_overrides(config.overrides_path, change, required=required)
    await StateFile.note_overrides(config.state_path)
    return changed


async def _had_overrides(config: Config) -> bool:
    if (await StateFile.read(config.state_path)).had_overrides:
        return True
    if config.index_path.exists():
        with suppress(IndexDamagedError):
            async with Index.open_read_only(config) as index:
                return (await index.read_state_file(config)).had_overrides
    return False


async def _matches(index: Index, entry: Override) -> bool:
    if isinstance(entry, PageOverride):
        return await index.pages.exists(entry.sha256)
    if isinstance(entry, RenameTag):
        return True  # It applies to later downloads too.
    if isinstance(entry, Edit):
        return any([await index.galleries.locators_of(gid) for gid in entry.gids])
    if isinstance(entry, Distinct):
        return all([await index.galleries.locators_of(gid) for gid in entry.gids])
    folders = await index.galleries.locators_of(entry.gid)
    return any(
        entry.verb == "hide" or entry.match_score(place, entry.gid, None) for place in folders
    )


class Removal(BaseModel):
    gid: int
    folders: list[str]


async def plan_removal(config: Config, gallery: str) -> Removal:
    _, (gid, _) = await resolve_gallery(config, gallery, any_folder=True)
    async with Index.open_read_only(config) as index:
        locators = await index.galleries.locators_of(gid)
        # Its folder would be listed for deletion, with all that is in it.
        if gid in LOCAL_IDS and (inner := await index.galleries.first_inside(locators[0])):
            raise RefusedError(
                f"{locators[0]} also holds {inner}", "Hide it, or delete its images."
            )
    return Removal(
        gid=gid, folders=[as_text(str(config.paths.download_path / p)) for p in locators]
    )
