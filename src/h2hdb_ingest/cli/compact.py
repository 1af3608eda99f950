"""`compact`: replace the catalog with one that holds only the present."""

from argparse import Namespace

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.cli.output import say, say_json, showing
from h2hdb_ingest.config import load_catalog, load_config
from h2hdb_ingest.operations.compact import compact
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size, counted


async def main(arguments: Namespace) -> int:
    catalog, progress = Catalog(load_config(arguments.config)), Progress()
    into = arguments.into and load_catalog(arguments.into, catalog.config)
    async with (
        showing(catalog, progress, as_json=arguments.log_json, brief=True),
        heartbeat_file(catalog, progress, "once"),
    ):
        result = await compact(catalog, into, progress)
    if arguments.json:
        say_json(result)
        return 0
    say(
        f"{result.catalog} now holds one revision, with {counted(result.galleries, 'gallery')} "
        f"and {counted(result.publications, 'publication')}."
    )
    if result.bytes_before and result.bytes_after:
        say(
            f"It went from {byte_size(result.bytes_before)} to {byte_size(result.bytes_after)}.",
            f"The old catalog is kept as {result.backup}; delete that to free its space.",
        )
    else:
        say(
            "The old catalog is unchanged. Point every program at the new one before the next pass."
        )
    if put_off := result.repeat_downloads_put_off:
        say(f"{counted(put_off, 'repeat download')} that were due will come up in a week.")
    return 0
