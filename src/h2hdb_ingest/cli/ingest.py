"""The main job: the resident service, or with `--once`, a single pass."""

import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.cli.output import say, showing
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import EXIT_HELD_BACK, IngestError, describe_error
from h2hdb_ingest.resident.history import record_failure
from h2hdb_ingest.resident.process import check_startup, heartbeat_file, stopping_on_signal
from h2hdb_ingest.resident.turn import prepare_folders, run_pass
from h2hdb_ingest.runtime.progress import Progress, Role
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.steps.context import Options
from h2hdb_ingest.steps.results import Summary


async def main(arguments: Namespace) -> int:
    catalog = Catalog(load_config(arguments.config))
    if arguments.once:
        return await ingest_once(catalog, arguments)
    from h2hdb_ingest.resident.service import serve  # Late, to spare `--once` the watcher.

    await supervise(catalog, arguments, "service", partial(serve, catalog))
    return 0


async def ingest_once(catalog: Catalog, arguments: Namespace) -> int:
    instalments = catalog.config.resident.instalments

    async def take_turn(progress: Progress) -> Summary:
        async with leased_turn(catalog, progress) as turn:
            try:
                return await run_pass(turn, replace(options_of(arguments), instalments=instalments))
            except Exception as error:  # Whatever it is, it is raised again.
                await record_failure(catalog.config, describe_error(error))
                raise

    return conclude(await supervise(catalog, arguments, "once", take_turn))


def options_of(arguments: Namespace) -> Options:
    return Options(arguments.allow_removals, arguments.accept_catalog, arguments.rebuild_store)


async def supervise[R](
    catalog: Catalog, arguments: Namespace, role: Role, work: Callable[[Progress], Awaitable[R]]
) -> R | None:
    """Check the set-up and do `work`, in view of the user and the probe. None after a signal."""
    progress, once = Progress(), role == "once"
    async with (
        showing(catalog, progress, as_json=arguments.log_json, brief=once),
        stopping_on_signal(exit_code=int(once)),
    ):
        await check_startup(catalog, allow_empty=arguments.allow_removals)
        try:
            await prepare_folders(catalog, options_of(arguments))  # The pulse is kept there.
        except IngestError, OSError:
            if once:  # The service meets it again in its first turn, and waits for its store.
                raise
        async with heartbeat_file(catalog, progress, role):
            return await work(progress)
    return None


def conclude(summary: Summary | None) -> int:
    if summary is None:
        raise IngestError("Stopped before the pass was done", "Run it again to resume.")
    if sys.stdout.isatty():
        say(
            f"Revision {summary.revision} lists {summary.publications:,} of "
            f"{counted(summary.galleries, 'gallery')}: {summary.added:,} added, "
            f"{summary.changed:,} changed, {summary.removed:,} removed.",
            f"Built {counted(summary.books_built, 'book')} in {summary.seconds:,.1f} s.",
        )
        if summary.not_imported:
            say(f"{summary.not_imported:,} not imported; the status command says why.")
        if summary.held_back:
            say(f"{counted(summary.held_back, 'gallery')} held back; the status command says why.")
    return EXIT_HELD_BACK if summary.held_back else 0
