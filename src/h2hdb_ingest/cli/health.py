"""`health`: the container probe, which prints one line and exits 0 or 1."""

from argparse import Namespace

from h2hdb_ingest.cli.output import print_lines, quiet_catalog
from h2hdb_ingest.errors import IngestError, as_ingest_error
from h2hdb_ingest.operations.health import assess


async def run_health(arguments: Namespace) -> int:
    try:
        health = await assess(quiet_catalog(arguments))
    except (IngestError, OSError) as error:  # Always exit 1: Docker reserves exit code 2.
        print_lines(f"unhealthy: {as_ingest_error(error)}")
        return 1
    if not health.healthy:
        print_lines(f"unhealthy: {health.conditions[0]}")
        return 1
    notes = (f"{each.level}: {str(each).removesuffix('.')}" for each in health.conditions)
    print_lines("; ".join([f"healthy: {health.activity}", *notes]))
    return 0
