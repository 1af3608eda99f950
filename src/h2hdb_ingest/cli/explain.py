"""`explain`: why a gallery is or is not in the library, and where its files are."""

from argparse import Namespace
from collections.abc import Iterator

from h2hdb_ingest.cli.looking import quiet_catalog
from h2hdb_ingest.cli.screen import say, say_json
from h2hdb_ingest.operations.explain import Account, explain
from h2hdb_ingest.runtime.words import counted


async def main(arguments: Namespace) -> int:
    explanation = await explain(quiet_catalog(arguments), arguments.gallery)
    if arguments.json:
        say_json(explanation)
        return 0
    for position, account in enumerate(explanation.galleries):
        if position:
            say("")
        say(account.name or account.locator, *(f"  {line}" for line in _in_words(account)))
    if explanation.more_match:
        say("", "More galleries match; give a gid or more of the name.")
    return 0


def _in_words(account: Account) -> Iterator[str]:
    if held := account.held_back:
        yield from (f"Held back: {held.cause}.", held.remedy)
    if account.in_library:
        yield f"In the library as gid {account.gid}{', as it was before' if held else ''}."
    elif defeat := account.lost_to:
        yield f"Not in the library: it has the same {defeat.shared} as {defeat.winner}."
        yield f"That one wins because {defeat.rule}."
    elif other := account.not_imported:
        yield from (f"Not imported: {other.cause}.", other.remedy)
    elif account.removed_at:
        yield f"Removed from the library on {account.removed_at[:10]}, when its folder was gone."
    elif any(override.verb == "hide" for override in account.overrides):
        yield "Not in the library: it is hidden."
    else:
        yield "Not in the library." if held else "Seen, and waiting to be published."
    yield from (f"Override {entry.override} applies: {entry.verb}." for entry in account.overrides)
    if held and account.in_library and any(o.verb.endswith("-page") for o in account.overrides):
        yield "While it is held back, its book keeps the pages that it had."
    if account.deletion_requested:
        yield "Its deletion is requested, so deleting the folder queues no download."
    elif account.on_deletion_view:
        yield f"Warning: the core's deletion view lists this folder, as {account.on_deletion_view}."
    if account.download_queued:
        yield "A download of it is queued."
    for page in account.spam.items:
        yield (
            f"Dropped by an override: {page.name}"
            if not page.artists
            else f"Dropped as spam: {page.name}, which {counted(page.galleries, 'gallery')} "
            f"by {counted(page.artists, 'artist')} share"
        )
    if account.spam.omitted:
        yield f"And {account.spam.omitted:,} more pages."
    yield from (f"Warning: {warning}" for warning in account.warnings)
    yield f"Folder: {account.folder}"
    if account.book:
        yield from (f"Book:   {account.book}", f"Komga:  {account.komga or 'not there yet'}")
