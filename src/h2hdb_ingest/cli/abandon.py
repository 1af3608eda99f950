"""`abandon`: discard the unfinished build, whoever began it, and release its books."""

from argparse import Namespace

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.core import Catalog, check_schema
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.cli.output import say, showing
from h2hdb_ingest.config import load_config
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.resident.turn import open_store, prepare_folders
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.cleanup import retire_builds
from h2hdb_ingest.steps.context import Options


async def main(arguments: Namespace) -> int:
    catalog, progress = Catalog(load_config(arguments.config)), Progress()
    async with showing(catalog, progress, as_json=arguments.log_json, brief=True):
        await check_schema(catalog)
        await prepare_folders(catalog, Options())
        async with (
            heartbeat_file(catalog, progress, "once"),
            leased_turn(catalog, progress) as turn,
            open_store(catalog, Options()) as store,
        ):
            if build := await Build.unfinished(turn):
                progress.begin("abandoning the build")
                await build.abandon()
                await retire_builds(turn, store)
            await turn.give_back()
            await turn.prune_spent_builds()
    say(f"Abandoned the unfinished build {build.id}." if build else "No build is unfinished.")
    return 0
