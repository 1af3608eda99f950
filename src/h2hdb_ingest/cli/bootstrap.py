"""The first publication of a new catalog, and of no other."""

from argparse import Namespace

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.cli.ingest import conclude, supervise
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import LeaseBusyError, RefusedError
from h2hdb_ingest.resident.turn import run_pass
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options
from h2hdb_ingest.steps.results import Summary


async def main(arguments: Namespace) -> int:
    catalog = Catalog(load_config(arguments.config))

    async def take_first_turn(progress: Progress) -> Summary:
        try:
            async with leased_turn(catalog, progress) as turn:
                # Under the lease, so that two processes cannot both see revision 0.
                if (revision := await current_revision(catalog)) == 0:
                    return await run_pass(turn, Options())
                await turn.give_back()
        except LeaseBusyError as busy:
            raise RefusedError(busy.cause, busy.remedy) from busy
        raise RefusedError(
            f"The catalog at {catalog.config.catalog_address} already has revision {revision}",
            "Use `h2hdb-ingest --config FILE --once`; it also finishes an interrupted bootstrap.",
        )

    return conclude(await supervise(catalog, arguments, "once", take_first_turn))
