"""`explain`: why a gallery is or is not in the library, and where its files are."""

from argparse import Namespace
from collections.abc import Iterator

from h2hdb_ingest.cli.output import quiet_catalog, say, say_json
from h2hdb_ingest.operations.explain import Account, explain
from h2hdb_ingest.operations.sentences import standing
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
    yield from standing(account)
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
