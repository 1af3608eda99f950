"""`verify`, `prune`, `compact` and `abandon`: repairing the library and freeing space."""

from argparse import Namespace

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.core import Catalog, check_schema
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.cli.output import (
    console_logging,
    print_json,
    print_lines,
    progress_bar,
    quiet_catalog,
)
from h2hdb_ingest.config import load_catalog, load_config
from h2hdb_ingest.operations.compact import compact
from h2hdb_ingest.operations.prune import prune
from h2hdb_ingest.operations.verify import Damage, Verification, verify
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.resident.turn import open_store, prepare_folders
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size, counted, local_time
from h2hdb_ingest.steps.clean_up import retire_builds
from h2hdb_ingest.steps.context import Options


async def run_verify(arguments: Namespace) -> int:
    catalog, repair, delete = quiet_catalog(arguments), arguments.repair, arguments.delete_untracked
    on_damage = (lambda _: None) if arguments.json else _print_damage
    async with progress_bar(progress := Progress()):
        result = await verify(catalog, progress, on_damage, repair=repair, delete=delete)
    if arguments.json:
        print_json(result)
    elif catalog.config.paths.artifact_store_path is None:
        print_lines("There are no books to verify: paths.artifact_store_path is not set.")
    else:
        _print_untracked(result, was_asked=delete)
        if result.not_compared:
            print_lines(f"Not compared with the catalog: {result.not_compared}")
        if result.catalog_behind:
            books = counted(result.catalog_behind, "book")
            until = local_time(result.catalog_due) if result.catalog_due else "the next revision"
            print_lines(f"The catalog and OPDS are behind Komga by {books}, until {until}.")
        repaired = f", {result.repaired:,} repaired" if repair else ""
        print_lines(
            f"Checked {counted(result.checked, 'file')}: {result.damaged:,} damaged{repaired}."
        )
        if not repair and not all(damage.needs_pass for damage in result.findings):
            print_lines(
                "--repair restores what has an intact copy or source; the rest needs a backup."
            )
    return int(result.damaged > result.repaired)


def _print_untracked(result: Verification, *, was_asked: bool) -> None:
    print_lines(*(f"Deleted: {path}" for path in result.untracked_deleted))
    print_lines(*(f"Untracked: {path}" for path in result.untracked))
    if result.untracked and was_asked:
        print_lines("  The store has no identical book, so these stay. Delete them if you wish.")
    elif result.untracked:
        print_lines(
            "  This program built these, but no longer tracks them, so Komga may show them twice.",
            "  After a pass, `verify --delete-untracked` deletes those that the store has too.",
        )


def _print_damage(damage: Damage) -> None:
    if damage.needs_pass:
        print_lines(
            f"{damage.fault.capitalize()}: {damage.path}",
            "  The catalog disagrees with the store's records. Make a pass to put that right.",
        )
    elif damage.repaired is None:
        print_lines(f"{damage.fault.capitalize()}: {damage.path}")
    elif damage.repaired:
        print_lines(f"Repaired: {damage.path}")
    else:
        print_lines(
            f"Cannot restore: {damage.path}",
            "  No intact copy is left, and no rebuild gives the same bytes. Use a backup, or see "
            "docs/recovery.md.",
        )


async def run_prune(arguments: Namespace) -> int:
    freed = await prune(quiet_catalog(arguments), arguments.older_than, dry_run=arguments.dry_run)
    books, size = counted(freed.books, "historical book"), byte_size(freed.bytes)
    if arguments.json:
        print_json(freed)
    elif arguments.dry_run:
        print_lines(f"Would delete {books} and free {size}. Nothing was changed.")
    else:
        print_lines(f"Deleted {books} and freed {size}.")
    return 0


async def run_compact(arguments: Namespace) -> int:
    catalog, progress = Catalog(load_config(arguments.config)), Progress()
    into = arguments.into and load_catalog(arguments.into, catalog.config)
    async with (
        console_logging(catalog, progress, as_json=arguments.log_json, brief=True),
        heartbeat_file(catalog, progress, "once"),
    ):
        result = await compact(catalog, into, progress)
    if arguments.json:
        print_json(result)
        return 0
    print_lines(
        f"{result.catalog} now holds one revision, with {counted(result.galleries, 'gallery')} "
        f"and {counted(result.publications, 'publication')}."
    )
    if result.bytes_before and result.bytes_after:
        print_lines(
            f"It went from {byte_size(result.bytes_before)} to {byte_size(result.bytes_after)}.",
            f"The old catalog is kept as {result.backup}; delete that to free its space.",
        )
    else:
        print_lines(
            "The old catalog is unchanged. Point every program at the new one before the next pass."
        )
    if postponed := result.repeat_downloads_put_off:
        print_lines(
            f"{counted(postponed, 'repeat download')} that were due will come up in a week."
        )
    return 0


async def run_abandon(arguments: Namespace) -> int:
    """Discard the unfinished build, whoever began it, and release its books."""
    catalog, progress = Catalog(load_config(arguments.config)), Progress()
    async with console_logging(catalog, progress, as_json=arguments.log_json, brief=True):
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
            await turn.release()
            await turn.prune_retired_builds()
    print_lines(
        f"Abandoned the unfinished build {build.id}." if build else "No build is unfinished."
    )
    return 0
