"""Looking through the library, and at one gallery."""

from dataclasses import dataclass

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.directory import Card, State
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Sheet
from h2hdb_ingest.operations.explain import Account, Clerk, Queues
from h2hdb_ingest.operations.looking import read_store


@dataclass(frozen=True, slots=True)
class Cover:
    card: Card
    sheet: Sheet | None


@dataclass(frozen=True, slots=True)
class Dossier:
    card: Card
    account: Account
    files: Listing[Sheet]


async def browse(index: Index, text: str, state: State | None, window: Window) -> Listing[Cover]:
    found = await index.directory.search(text, state, window)
    cards = await index.directory.cards(*found.items)
    sheets = await index.pages.covers(card.reading for card in cards)
    return Listing(found.total, [Cover(card, sheets.get(card.reading)) for card in cards])


async def dossier(
    config: Config, index: Index, queues: Queues, locator: str, window: Window
) -> Dossier | None:
    if not (cards := await index.directory.cards(locator)):
        return None
    [card] = cards
    async with read_store(config) as store:
        account = await Clerk(config, index, store, queues).account(locator)
    return Dossier(card, account, await index.pages.of(card.reading, window))
