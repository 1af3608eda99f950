"""Why a gallery is or is not in the library, and where its files are."""

from pydantic import BaseModel

from h2hdb_ingest.config import Config, Paths
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.accounts import Accounts, Defeat, HeldBack, Listing, Match
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.looking import peek_store
from h2hdb_ingest.policy.names import as_text, gid_of, leaf
from h2hdb_ingest.store.artifacts import Store

_GALLERIES = 20
_LINES = 50


class SpamPage(BaseModel):
    name: str
    sha256: str
    galleries: int
    artists: int


class Account(BaseModel):
    """With no `name`, the catalog does not record the gallery yet."""

    locator: str
    gid: int | None
    folder: str
    held_back: HeldBack | None
    not_imported: HeldBack | None = None
    name: str | None = None
    in_library: bool = False
    lost_to: Defeat | None = None
    spam: Listing[SpamPage] = Listing(0, [])
    warnings: list[str] = []
    book: str | None = None
    komga: str | None = None


class Explanation(BaseModel):
    galleries: list[Account]
    more_match: bool


async def explain(config: Config, gid_or_name: str) -> Explanation:
    wanted = leaf(as_text(gid_or_name).strip().rstrip("/"))
    async with Index.peek(config.index_path) as index, peek_store(config) as store:
        if not (matches := await index.accounts.search(wanted, _GALLERIES + 1)):
            raise IngestError(
                f"No gallery in {config.paths.download_path} has the gid or name {wanted!r}",
                "It may be removed, newer than the last pass, or matched by paths.ignore.",
            )
        galleries = [
            await _account(index.accounts, config.paths, store, m) for m in matches[:_GALLERIES]
        ]
    return Explanation(galleries=galleries, more_match=len(matches) > _GALLERIES)


async def _account(accounts: Accounts, paths: Paths, store: Store | None, match: Match) -> Account:
    locator, gallery = match.locator, match.gallery
    account = Account(
        locator=locator,
        gid=gallery.header.gid if gallery else None if match.not_imported else gid_of(locator),
        folder=as_text(str(paths.download_path / locator)),
        held_back=match.trouble,
        not_imported=match.not_imported,
    )
    if gallery is None:
        return account
    entry = gallery.entry
    account.name, account.in_library = entry.name, entry.selected
    account.lost_to = None if entry.selected else await accounts.defeat_of(gallery)
    dropped = await accounts.spam_in(locator, _LINES)
    account.spam = Listing(
        dropped.total,
        [
            SpamPage(
                name=as_text(page.file.disk_name),
                sha256=page.file.sha256,
                galleries=page.galleries,
                artists=page.artists,
            )
            for page in dropped.items
        ],
    )
    account.warnings = [n.warning for n in (await accounts.warnings(_LINES, locator)).items]
    if entry.artifact and store:
        account.book = as_text(str(store.file_of(entry.artifact.name)))
        for path in await store.copies.paths_of(entry.artifact.name):
            account.komga = as_text(str(store.library / path))
    return account
