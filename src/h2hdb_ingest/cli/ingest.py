"""The commands that run passes: the service, `--once`, `--once --dry-run` and bootstrap."""

import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.cli.output import (
    LOST_PLACES,
    console_logging,
    print_json,
    print_lines,
    progress_bar,
    quiet_catalog,
)
from h2hdb_ingest.config import Config, load_config
from h2hdb_ingest.errors import (
    EXIT_HELD_BACK,
    IngestError,
    LeaseBusyError,
    RefusedError,
    describe_error,
)
from h2hdb_ingest.operations.dry_run import dry_run
from h2hdb_ingest.resident.history import record_failure
from h2hdb_ingest.resident.process import (
    FailedStart,
    check_startup,
    heartbeat_file,
    stopping_on_signal,
)
from h2hdb_ingest.resident.turn import prepare_folders, run_pass
from h2hdb_ingest.runtime.progress import Progress, Role
from h2hdb_ingest.runtime.words import byte_size, counted
from h2hdb_ingest.steps.context import Options, Summary
from h2hdb_ingest.steps.history import prune_if_full


async def run_ingest(arguments: Namespace) -> int:
    catalog = Catalog(load_config(arguments.config))
    if arguments.once:
        return await ingest_once(catalog, arguments)
    # Late: `--once` needs neither the jobs nor watchfiles.
    from h2hdb_ingest.operations.upkeep import scheduled_jobs
    from h2hdb_ingest.resident.service import serve

    async def run_service(progress: Progress) -> None:
        FailedStart.clear(catalog.config)
        async with _web_page(catalog.config, arguments):
            await serve(catalog, progress, scheduled_jobs(catalog, progress))

    try:
        await _supervise(catalog, arguments, "service", run_service)
    except Exception as error:  # Every failure is recorded, then raised again.
        await FailedStart.record(catalog.config, error)
        raise
    FailedStart.clear(catalog.config)
    return 0


def _web_page(config: Config, arguments: Namespace) -> AbstractAsyncContextManager[None]:
    if arguments.web is None:
        return nullcontext()
    from h2hdb_ingest.cli.web import serving_in_child  # Late: the service alone needs no server.

    return serving_in_child(config, arguments)


async def ingest_once(catalog: Catalog, arguments: Namespace) -> int:
    instalments = catalog.config.resident.instalments

    async def take_turn(progress: Progress) -> Summary:
        await prune_if_full(catalog)
        async with leased_turn(catalog, progress) as turn:
            try:
                return await run_pass(turn, replace(_options(arguments), instalments=instalments))
            except Exception as error:  # Every failure is recorded, then raised again.
                await record_failure(catalog.config, describe_error(error))
                raise

    return _report_summary(await _supervise(catalog, arguments, "once", take_turn))


def _options(arguments: Namespace) -> Options:
    return Options(arguments.allow_removals, arguments.accept_catalog, arguments.rebuild_store)


async def _supervise[R](
    catalog: Catalog, arguments: Namespace, role: Role, work: Callable[[Progress], Awaitable[R]]
) -> R | None:
    """Run the start-up checks, then `work` with logging and a heartbeat file.

    Returns None if a signal stopped it.
    """
    progress, once = Progress(), role == "once"
    async with (
        console_logging(catalog, progress, as_json=arguments.log_json, brief=once),
        stopping_on_signal(exit_code=int(once)),
    ):
        await check_startup(catalog, allow_empty=arguments.allow_removals)
        try:
            await prepare_folders(catalog, _options(arguments))  # For the heartbeat file.
        except IngestError, OSError:
            if once:  # The service gets the same error in its first turn, and keeps retrying.
                raise
        async with heartbeat_file(catalog, progress, role):
            return await work(progress)
    return None


def _report_summary(summary: Summary | None) -> int:
    if summary is None:
        raise IngestError("Stopped before the pass was done", "Run it again to resume.")
    if sys.stdout.isatty():
        print_lines(
            f"Revision {summary.revision} lists {summary.publications:,} of "
            f"{counted(summary.galleries, 'gallery')}: {summary.added:,} added, "
            f"{summary.changed:,} changed, {summary.removed:,} removed.",
            f"Built {counted(summary.books_built, 'book')} in {summary.seconds:,.1f} s.",
        )
        if summary.not_imported:
            print_lines(f"{summary.not_imported:,} not imported; the status command says why.")
        if summary.held_back:
            print_lines(
                f"{counted(summary.held_back, 'gallery')} held back; the status command says why."
            )
    return EXIT_HELD_BACK if summary.held_back else 0


async def run_dry_run(arguments: Namespace) -> int:
    async with progress_bar(progress := Progress()):
        result = await dry_run(quiet_catalog(arguments), _options(arguments), progress)
    if arguments.json:
        print_json(result)
    else:
        for change in result.changes:
            reason = f" ({change.reason})" if change.reason else ""
            print_lines(f"{change.effect:<10} {change.locator or '.'}{reason}")
        if lost := result.lost_places:
            print_lines(LOST_PLACES, *(f"  {b.old_path} moves to {b.new_path}" for b in lost))
        totals = ", ".join(f"{effect} {count:,}" for effect, count in result.totals.items())
        books, size = counted(result.books_to_build, "book"), byte_size(result.bytes_to_build)
        building = f" It would build {books}, of about {size}." if result.books_to_build else ""
        print_lines(f"A pass would {totals}.{building} Nothing was changed.")
    return EXIT_HELD_BACK if result.totals["hold back"] else 0


async def run_bootstrap(arguments: Namespace) -> int:
    """Publish the first revision of a new catalog, and refuse a catalog that has one."""
    catalog = Catalog(load_config(arguments.config))

    async def take_first_turn(progress: Progress) -> Summary:
        try:
            async with leased_turn(catalog, progress) as turn:
                # Under the lease, so that two processes cannot both see revision 0.
                if (revision := await current_revision(catalog)) == 0:
                    return await run_pass(turn, Options())
                await turn.release()
        except LeaseBusyError as busy:
            raise RefusedError(busy.cause, busy.remedy) from busy
        raise RefusedError(
            f"The catalog at {catalog.config.catalog_address} already has revision {revision}",
            "Use `h2hdb-ingest --once`; it also finishes an interrupted bootstrap.",
        )

    return _report_summary(await _supervise(catalog, arguments, "once", take_first_turn))
