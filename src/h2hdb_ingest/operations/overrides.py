"""Making, listing and undoing overrides."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.naming import Shown, hash_of, the_gallery
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.policy.overrides import (
    Distinct,
    GalleryOverride,
    Override,
    Overrides,
    PageOverride,
)
from h2hdb_ingest.store.overrides import change_overrides, read_overrides


class Listed(BaseModel):
    """`matches` is false for one that nothing in the download folder answers to any more."""

    id: int
    verb: str
    about: str
    made: datetime | None
    matches: bool


async def override_page(
    config: Config, verb: Literal["keep-page", "drop-page"], page: str, about: str = ""
) -> Override:
    async with Index.peek(config.index_path) as index:
        sha256 = await hash_of(config, index, page)
        if not await index.choices.has_page(sha256):
            raise RefusedError(
                f"No gallery has the page {as_text(page)}", "Is it newer than the last pass?"
            )
    return await _add(config, PageOverride(verb=verb, sha256=sha256, about=about or as_text(page)))


async def override_gallery(
    config: Config, verb: Literal["prefer", "hide"], gallery: str | Shown
) -> Override:
    locator, (gid, contents) = await the_gallery(config, gallery, any_folder=verb == "hide")
    if verb == "prefer":
        for hiding in (await read_overrides(config.overrides_path)).galleries("hide"):
            if hiding.gid == gid or {*hiding.contents} & {*contents}:
                raise RefusedError(f"Override {hiding.id} hides {locator}", "Undo that one first.")
    return await _add(config, GalleryOverride(verb=verb, gid=gid, contents=contents, about=locator))


async def call_distinct(config: Config, one: str | Shown, other: str | Shown) -> Override:
    (first, a), (second, b) = [
        await the_gallery(config, name, any_folder=True) for name in (one, other)
    ]
    return await _add(
        config, Distinct(verb="distinct", gids=(a.gid, b.gid), about=f"{first} and {second}")
    )


async def undo(config: Config, number: int | None) -> list[int]:
    """All of them, for None. Returns their numbers."""
    undone: list[int] = []

    def remove(overrides: Overrides) -> Overrides:
        undone.extend(entry.id for entry in overrides.overrides if number in (None, entry.id))
        if number is not None and not undone:
            raise RefusedError(f"There is no override {number}", "`override list` shows them.")
        return overrides.without(set(undone))

    await change_overrides(config.overrides_path, remove)
    return undone


async def list_overrides(config: Config, entries: Sequence[Override] | None = None) -> list[Listed]:
    """All of them, unless some are given."""
    if entries is None:
        entries = (await read_overrides(config.overrides_path)).overrides
    matching = {entry.id for entry in entries}
    if config.index_path.exists():
        async with Index.peek(config.index_path) as index:
            applied = {found.override for found in await index.choices.overridden()}
            matching = {e.id for e in entries if e.id in applied or await _matches(index, e)}
    return [Listed(**dict(entry), matches=entry.id in matching) for entry in entries]


async def _add(config: Config, entry: Override) -> Override:
    dated = entry.model_copy(update={"made": datetime.now(UTC).replace(microsecond=0)})
    changed = await change_overrides(config.overrides_path, lambda present: present.plus(dated))
    return changed.overrides[-1]


async def _matches(index: Index, entry: Override) -> bool:
    if isinstance(entry, PageOverride):
        return await index.choices.has_page(entry.sha256)
    if isinstance(entry, Distinct):
        return all([await index.choices.folders_of(gid) for gid in entry.gids])
    folders = await index.choices.folders_of(entry.gid)
    return any(entry.verb == "hide" or entry.likeness(place, entry.gid, None) for place in folders)
