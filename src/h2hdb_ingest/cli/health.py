"""`health`: the container probe. One line, and exit 0 or 1."""

from argparse import Namespace

from h2hdb_ingest.cli.output import quiet_catalog, say
from h2hdb_ingest.errors import IngestError, expected
from h2hdb_ingest.operations.health import examine


async def main(arguments: Namespace) -> int:
    try:
        say(f"healthy: {await examine(quiet_catalog(arguments))}")
    except (IngestError, OSError) as error:  # Docker reserves exit code 2, so all is 1.
        say(f"unhealthy: {expected(error)}")
        return 1
    return 0
