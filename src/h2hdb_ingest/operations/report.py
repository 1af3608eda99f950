"""What was left out of the library and why, with thumbnails."""

from dataclasses import dataclass

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import AppliedOverride, Defeat, Notice, Problem
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.thumbnails import Original, Thumbnails, find_original
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.store.overrides import read_overrides

# With thumbnails of about 10 kB, these keep a report under 15 MB.
_WITH_THUMBNAILS, _THUMBNAIL_SIDE = Window(300), 160
_LISTED, _GALLERIES_OF_A_PAGE = Window(1000), Window(20)


@dataclass(frozen=True)
class Report:
    spam: Listing[review.DroppedPage]
    duplicates: Listing[review.Comparison[Defeat]]
    held_back: Listing[Problem]
    not_imported: Listing[Problem]
    warnings: Listing[Notice]
    overridden: Listing[AppliedOverride]
    overrides: Overrides
    # By the pages' hashes.
    thumbnails: dict[str, bytes | None]


async def report(config: Config) -> Report:
    async with Index.read_transaction(config) as index:
        result = Report(
            await review.dropped_pages(index, _WITH_THUMBNAILS, _GALLERIES_OF_A_PAGE),
            await review.duplicates(config, index, _WITH_THUMBNAILS),
            await index.galleries.problems("held back", _LISTED),
            await index.galleries.problems("not imported", _LISTED),
            await index.galleries.warnings(_LISTED),
            Listing.of(await index.galleries.applied_overrides(), _LISTED),
            await read_overrides(config.overrides_path),
            thumbnails={},
        )
        sides = [side for pair in result.duplicates.items for side in pair.sides]
        pages = [page.example for page in result.spam.items]
        pages += [cover for side in sides for cover in side.pages.items[:1]]
        originals = {p.sha256: await find_original(config, index, p.gid, p.sha256) for p in pages}

    async def draw(page: Original) -> None:
        result.thumbnails[page.file.sha256] = await thumbnails.thumbnail(page, _THUMBNAIL_SIDE)

    with Thumbnails.open(config) as thumbnails:
        async with anyio.create_task_group() as tasks:
            for page in filter(None, originals.values()):
                tasks.start_soon(draw, page)
            await review.measure(result.duplicates.items, thumbnails)
    return result
