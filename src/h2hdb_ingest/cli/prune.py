"""`prune`: delete the books that have not been current for some days."""

from argparse import Namespace

from h2hdb_ingest.cli.output import quiet_catalog, say, say_json
from h2hdb_ingest.operations.prune import prune
from h2hdb_ingest.runtime.words import byte_size, counted


async def main(arguments: Namespace) -> int:
    freed = await prune(quiet_catalog(arguments), arguments.older_than, dry_run=arguments.dry_run)
    books, size = counted(freed.books, "historical book"), byte_size(freed.bytes)
    if arguments.json:
        say_json(freed)
    elif arguments.dry_run:
        say(f"Would delete {books} and free {size}. Nothing was changed.")
    else:
        say(f"Deleted {books} and freed {size}.")
    return 0
