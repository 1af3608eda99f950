"""`--once --dry-run`: list what a pass would do."""

from argparse import Namespace

from h2hdb_ingest.cli.ingest import options_of
from h2hdb_ingest.cli.output import bar, quiet_catalog, say, say_json
from h2hdb_ingest.errors import EXIT_HELD_BACK
from h2hdb_ingest.operations.dry_run import preview
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size, counted


async def main(arguments: Namespace) -> int:
    async with bar(progress := Progress()):
        result = await preview(quiet_catalog(arguments), options_of(arguments), progress)
    if arguments.json:
        say_json(result)
    else:
        for change in result.changes:
            reason = f" ({change.reason})" if change.reason else ""
            say(f"{change.effect:<10} {change.locator or '.'}{reason}")
        totals = ", ".join(f"{effect} {count:,}" for effect, count in result.totals.items())
        books, size = counted(result.books_to_build, "book"), byte_size(result.bytes_to_build)
        building = f" It would build {books}, of about {size}." if result.books_to_build else ""
        say(f"A pass would {totals}.{building} Nothing was changed.")
    return EXIT_HELD_BACK if result.totals["hold back"] else 0
