"""What was left out of the library and why, with pictures."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.imaging.thumbnails import thumbnail
from h2hdb_ingest.index.accounts import Defeat, DroppedPage, HeldBack, Listing
from h2hdb_ingest.index.choices import Overridden
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.store.overrides import read_overrides

# With thumbnails of about 10 kB, these keep a report under 10 MB.
_PICTURED = 300
_LISTED = 1000

type _Page = tuple[str, SourceFile]


@dataclass(frozen=True)
class Report:
    spam: Listing[DroppedPage]
    duplicates: int
    # By the winner's locator: each loser's locator and defeat, and the winner's first page.
    groups: dict[str, list[tuple[str, Defeat]]]
    covers: dict[str, SourceFile | None]
    held_back: Listing[HeldBack]
    not_imported: Listing[HeldBack]
    overridden: Listing[Overridden]
    # The numbers of the overrides that drop pages, by their hashes.
    dropped: dict[str, int]
    thumbnails: dict[_Page, bytes | None]


async def report(config: Config) -> Report:
    async with Index.peek(config.index_path) as index:
        spam = await index.accounts.spam(_PICTURED)
        held_back = await index.accounts.held_back(_LISTED)
        not_imported = await index.accounts.not_imported(_LISTED)
        overridden = await index.choices.overridden()
        losers = await index.accounts.duplicates(_PICTURED)
        groups: dict[str, list[tuple[str, Defeat]]] = {}
        for loser in losers.items:
            defeat = await index.accounts.defeat_of(loser, config.deduplication)
            groups.setdefault(defeat.winner_locator, []).append((loser.entry.locator, defeat))
        covers = {winner: await index.accounts.first_page(winner) for winner in groups}
    pages = [(page.locator, page.file) for page in spam.items]
    pages += [(winner, file) for winner, file in covers.items() if file]
    paths = config.paths
    jpegs = await map_in_threads(
        partial(_thumbnail, paths.download_path), pages, workers=paths.cbz_workers
    )
    return Report(
        spam,
        losers.total,
        groups,
        covers,
        held_back,
        not_imported,
        Listing(len(overridden), overridden[:_LISTED]),
        (await read_overrides(config.overrides_path)).pages("drop-page"),
        dict(zip(pages, jpegs, strict=True)),
    )


def _thumbnail(root: Path, page: _Page) -> bytes | None:
    locator, file = page
    if file.signature.size > MAX_PAGE_BYTES:
        return None
    try:
        with closing(Source(root / locator)) as source, source.open(file) as content:
            data = content.read()
    except GalleryError:  # Gone or changed since the last pass.
        return None
    return thumbnail(data)
