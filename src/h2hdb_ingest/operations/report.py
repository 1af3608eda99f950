"""What was left out of the library and why, with pictures."""

from dataclasses import dataclass

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.accounts import Defeat, HeldBack, Notice
from h2hdb_ingest.index.choices import Overridden
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.thumbnails import Original, Thumbnails, find_original
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.store.overrides import read_overrides

# With thumbnails of about 10 kB, these keep a report under 15 MB.
_PICTURED, _THUMBNAIL_SIDE = Window(300), 160
_LISTED, _HOLDERS = Window(1000), Window(20)


@dataclass(frozen=True)
class Report:
    spam: Listing[review.DroppedPage]
    duplicates: Listing[review.Comparison[Defeat]]
    held_back: Listing[HeldBack]
    not_imported: Listing[HeldBack]
    warnings: Listing[Notice]
    overridden: Listing[Overridden]
    overrides: Overrides
    # By the pages' hashes.
    thumbnails: dict[str, bytes | None]


async def report(config: Config) -> Report:
    async with Index.read_transaction(config.index_path) as index:
        result = Report(
            await review.dropped_pages(index, _PICTURED, _HOLDERS),
            await review.duplicates(config, index, _PICTURED),
            await index.accounts.held_back(_LISTED),
            await index.accounts.not_imported(_LISTED),
            await index.accounts.warnings(_LISTED),
            Listing.of(await index.choices.overridden(), _LISTED),
            await read_overrides(config.overrides_path),
            thumbnails={},
        )
        sides = [side for pair in result.duplicates.items for side in pair.sides]
        sheets = [page.sheet for page in result.spam.items]
        sheets += [cover for side in sides for cover in side.pages.items[:1]]
        originals = {s.sha256: await find_original(config, index, s.gid, s.sha256) for s in sheets}

    async def draw(page: Original) -> None:
        result.thumbnails[page.file.sha256] = await pictures.thumbnail(page, _THUMBNAIL_SIDE)

    with Thumbnails.open(config) as pictures:
        async with anyio.create_task_group() as tasks:
            for page in filter(None, originals.values()):
                tasks.start_soon(draw, page)
            await review.measure(result.duplicates.items, pictures)
    return result
