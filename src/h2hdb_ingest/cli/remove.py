"""`remove`: request a gallery's deletion, so that deleting its folders queues no download."""

from argparse import Namespace
from contextlib import suppress

from anyio import to_thread

from h2hdb_ingest.catalog.published import request_deletion
from h2hdb_ingest.cli.output import quiet_catalog, say
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.operations.overrides import plan_removal


async def main(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    removal = await plan_removal(catalog.config, arguments.gallery)
    folders = [f"  {folder}" for folder in removal.folders]
    if not arguments.yes:
        say(
            f"This requests the deletion of gid {removal.gid}, which cannot be cancelled:", *folders
        )
        if not await to_thread.run_sync(_agrees, abandon_on_cancel=True):
            raise RefusedError("Nothing was requested", "Answer yes, or give --yes.")
    await request_deletion(catalog, removal.gid)
    say(f"The deletion of gid {removal.gid} is requested. It leaves once you delete:", *folders)
    return 0


def _agrees() -> bool:
    with suppress(EOFError):
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    return False
