"""Why a gallery is or is not in the library, and where its files are."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import deletion_requests, download_tokens
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.accounts import Defeat, HeldBack, SpamPage
from h2hdb_ingest.index.choices import Overridden, Removed
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.model import Gallery
from h2hdb_ingest.operations.looking import read_store
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.store.artifacts import Store

_GALLERIES = 20
_LINES = Window(50)


class Account(BaseModel):
    """With no `name`, the catalog does not record the gallery."""

    locator: str
    gid: int | None
    folder: str
    held_back: HeldBack | None = None
    not_imported: HeldBack | None = None
    removed_at: str | None = None
    name: str | None = None
    in_library: bool = False
    lost_to: Defeat | None = None
    overrides: list[Overridden] = []
    spam: Listing[SpamPage] = Listing(0, [])
    warnings: list[str] = []
    deletion_requested: bool = False
    download_queued: bool = False
    # Why the core's deletion view lists this folder, though it is the published one.
    on_deletion_view: str | None = None
    book: str | None = None
    komga: str | None = None


class Explanation(BaseModel):
    galleries: list[Account]
    more_match: bool


class Queues(NamedTuple):
    """The gids that the catalog is asked to delete, and to download."""

    deletions: frozenset[int] = frozenset()
    downloads: frozenset[int] = frozenset()


async def read_queues(catalog: Catalog) -> Queues:
    with suppress(IngestError):  # The rest is worth saying while the catalog is out of reach.
        await catalog.check_ready()
        deletions, downloads = await deletion_requests(catalog), await download_tokens(catalog)
        return Queues(frozenset(deletions), frozenset(downloads))
    return Queues()


async def explain(catalog: Catalog, gid_or_name: str) -> Explanation:
    config, queues = catalog.config, await read_queues(catalog)
    async with Index.read_transaction(config.index_path) as index, read_store(config) as store:
        removed = await index.choices.removed(_wanted(gid_or_name))
        if by_gid := [gone for gone in removed if str(gone.gid) == _wanted(gid_or_name)]:
            matches, removed = [], by_gid
        else:
            matches = await find_galleries(index, config, gid_or_name, required=not removed)
            # A gid that is there is not also part of a removed gallery's name.
            removed = [] if matches and _wanted(gid_or_name).isdigit() else removed
        clerk = Clerk(config, index, store, queues)
        accounts = [await clerk.account(match) for match in matches[:_GALLERIES]]
    accounts += [clerk.obituary(gone) for gone in removed[: _GALLERIES - len(accounts)]]
    return Explanation(galleries=accounts, more_match=len(matches) + len(removed) > _GALLERIES)


async def find_galleries(
    index: Index, config: Config, gid_or_name: str, *, required: bool = True
) -> list[str]:
    matches = await index.accounts.search(wanted := _wanted(gid_or_name), _GALLERIES + 1)
    if required and not matches:
        raise IngestError(
            f"No gallery in {config.paths.download_path} has the gid or name {wanted!r}",
            "It may be newer than the last pass, or matched by paths.ignore.",
        )
    return matches


def _wanted(gid_or_name: str) -> str:
    return leaf(as_text(gid_or_name).strip().rstrip("/"))


@dataclass(frozen=True)
class Clerk:
    config: Config
    index: Index
    store: Store | None
    queues: Queues

    async def account(self, locator: str) -> Account:
        match = await self.index.accounts.match(locator)
        identity = await self.index.choices.identity_of(locator)
        known = match.gallery.header if match.gallery else identity
        account = self._blank(locator, known.gid if known else None)
        account.held_back, account.not_imported = match.trouble, match.not_imported
        account.overrides = await self.index.choices.overridden(locator)
        if match.gallery:
            await self._add_record(account, match.gallery)
        return account

    def obituary(self, gone: Removed) -> Account:
        return self._blank(gone.locator, gone.gid).model_copy(
            update={"removed_at": gone.removed_at}
        )

    def _blank(self, locator: str, gid: int | None) -> Account:
        folder = as_text(str(self.config.paths.download_path / locator))
        return Account(
            locator=locator,
            gid=gid,
            folder=folder,
            deletion_requested=gid in self.queues.deletions,
            download_queued=gid in self.queues.downloads,
        )

    async def _add_record(self, account: Account, gallery: Gallery) -> None:
        accounts, entry, store = self.index.accounts, gallery.entry, self.store
        account.name, account.in_library = entry.name, entry.selected
        if not entry.selected:
            account.lost_to = await accounts.defeat_of(gallery, self.config.deduplication)
        account.spam = await accounts.spam_in(entry.locator, _LINES)
        account.warnings = [
            n.warning for n in (await accounts.warnings(_LINES, entry.locator)).items
        ]
        listed = await self.index.choices.published_on_deletion_view(
            self.queues.deletions, entry.locator
        )
        account.on_deletion_view = listed.get(entry.locator)
        if entry.artifact and store:
            account.book = as_text(str(store.file_of(entry.artifact.name)))
            for path in await store.copies.paths_of(entry.artifact.name):
                account.komga = as_text(str(store.library / path))
