"""`status` and `explain`: the state of the whole library, and of one gallery."""

from argparse import Namespace
from collections.abc import Iterator

from h2hdb_ingest.cli.output import print_json, print_lines, quiet_catalog
from h2hdb_ingest.index.galleries import Problem
from h2hdb_ingest.index.listing import Listing
from h2hdb_ingest.operations.explain import Explanation, explain
from h2hdb_ingest.operations.health import Health
from h2hdb_ingest.operations.status import Status, status
from h2hdb_ingest.resident.jobs import JobStatus
from h2hdb_ingest.runtime.words import byte_size, counted, first_few, local_time
from h2hdb_ingest.store.artifacts import BookTotals

_MAX_LISTED = 20


async def run_status(arguments: Namespace) -> int:
    if arguments.json:
        print_json(await status(quiet_catalog(arguments)))
    else:
        print_lines(*_status_lines(await status(quiet_catalog(arguments), _MAX_LISTED)))
    return 0


def _status_lines(status: Status) -> Iterator[str]:
    yield from _health_lines(status.health)
    yield f"Revision:   {status.revision or 'none yet'}"
    if not status.has_index:
        yield "Index:      missing, so the counts are 0 until the next pass"
    elif not status.running and (status.has_unfinished_build or not status.last_pass):
        yield "Unfinished: a pass was cut short; the next one resumes it"
    yield (
        f"Galleries:  {status.galleries:,} ({status.publications:,} in the library, "
        f"{counted(status.duplicates, 'duplicate')})"
    )
    if status.duplicate_bytes:
        yield f"  exact duplicates take {byte_size(status.duplicate_bytes)} of the download folder"
    if status.superseded:
        yield f"Superseded: {status.superseded:,}, left out for a more complete version"
    yield from _disk_usage_lines(status)
    if (last := status.last_pass) and last.finished:
        yield (
            f"Last pass:  {local_time(last.finished)}, {last.seconds:,.1f} s: "
            f"{last.added:,} added, {last.changed:,} changed, {last.removed:,} removed"
        )
    if "service" not in status.running:
        yield f"Service:    {status.health.service}"
    for role, progress in status.running.items():
        label = "Service:" if role == "service" else "One pass:"
        yield f"{label:<12}{progress.phase} {progress.amount}".rstrip()
        for space in progress.space:
            warning = "; it will not fit" if space.needed > space.free else ""
            yield f"  {space.path}: {space}{warning}"
    yield from _job_lines(status.jobs)
    if cluster := status.cluster:
        yield f"Cluster:    in the pass of {local_time(cluster.begun)}"
        yield from (f"  {line}" for line in cluster.sentences())
    if since := status.downloading_since:
        yield f"Lease:      a downloader has held it since {local_time(since)}"
    if status.komga.total:
        yield f"Komga:      {counted(status.komga.total, 'file')} out of date"
        for error in status.komga.items:
            yield from (f"  {error.path}", f"    {error.cause}. {error.remedy}")
    if (untracked := status.untracked).total:
        yield f"Untracked:  {counted(untracked.total, 'book')} of ours, which Komga may show twice"
        yield from (*(f"  {path}" for path in untracked.items), *_more(untracked.omitted))
        yield "  After a pass, `verify --delete-untracked` deletes those that the store has too."
    yield from _override_and_removal_lines(status)
    yield from _cause_lines("Held back: ", status.held_back)
    if status.not_imported.total:
        yield from _cause_lines("Not imported:", status.not_imported)
    yield f"Warnings:   {status.warnings.total:,}"
    yield from (f"  {notice.locator}: {notice.warning}" for notice in status.warnings.items)
    yield from _more(status.warnings.omitted)


def _health_lines(health: Health) -> Iterator[str]:
    if health.healthy:
        yield "Health:     healthy"
    for condition in health.conditions:
        yield f"{f'{condition.level.capitalize()}:':<12}{condition.cause}"
        if condition.remedy:
            yield f"  {condition.remedy}"


def _job_lines(jobs: list[JobStatus]) -> Iterator[str]:
    for job in jobs:
        yield f"{f'{job.name.capitalize()}:':<12}next run: {job.describe_next_run()}"
        if job.last_run:
            ended = "failed" if job.failures else "last run"
            yield f"  {ended} {local_time(job.last_run)}: {job.last_result}"


def _disk_usage_lines(status: Status) -> Iterator[str]:
    if store := status.store:
        current, historical = _describe_totals(store.current), _describe_totals(store.historical)
        yield f"Store:      current {current}; historical {historical}"
        if store.historical.books:
            yield f"  `prune --older-than 0` would free {byte_size(store.historical.bytes)}"
        kind = "reflinks, which take no space" if status.reflinks else "whole copies, not reflinks"
        yield f"Copies:     Komga's are {kind}"
    if (catalog := status.catalog) and status.revision:
        whole = f"{byte_size(catalog.bytes)}; " if catalog.bytes else ""
        yield (
            f"Catalog:    {whole}history about {byte_size(catalog.history_bytes)}; "
            f"one more revision adds about {byte_size(catalog.revision_bytes)}"
        )
        if catalog.history_bytes:
            command = "compact" if catalog.bytes else "compact --into CORE_JSON"
            yield f"  `{command}` would free about {byte_size(catalog.history_bytes)}"
        if catalog.backup_bytes:
            yield f"  deleting the .old file beside it would free {byte_size(catalog.backup_bytes)}"


def _describe_totals(totals: BookTotals) -> str:
    return f"{byte_size(totals.bytes)} in {counted(totals.books, 'book')}"


def _override_and_removal_lines(status: Status) -> Iterator[str]:
    if status.overrides:
        hidden = counted(status.hidden, "gallery")
        yield f"Overrides:  {status.overrides:,} in effect; {hidden} hidden"
    if gids := status.deletion_requests:
        yield f"Deletions:  requested for {_gids(gids)}"
    if gids := status.queued_downloads:
        yield f"Downloads:  queued by the removal of {_gids(gids)}"
    if status.removed.total:
        yield f"Removed:    {status.removed.total:,}"
        yield from (f"  {gone.removed_at[:10]}  {gone.locator}" for gone in status.removed.items)
        yield from _more(status.removed.omitted)
    if (listed := status.on_deletion_view).total:
        folders = counted(listed.total, "folder")
        yield f"Warning:    the core's deletion view lists {folders} that you may want to keep"
        yield from (f"  {notice.locator}: {notice.warning}" for notice in listed.items)
        yield from _more(listed.omitted)


def _gids(gids: list[int]) -> str:
    return f"gid {first_few(gids, _MAX_LISTED)}"


def _cause_lines(label: str, listing: Listing[Problem]) -> Iterator[str]:
    yield f"{label} {listing.total:,}"
    for item in listing.items:
        yield from (f"  {item.locator or '.'}", f"    {item.cause}. {item.remedy}")
    yield from _more(listing.omitted)


def _more(count: int) -> list[str]:
    return [f"  and {count:,} more, which --json lists"] if count else []


async def run_explain(arguments: Namespace) -> int:
    found = await explain(quiet_catalog(arguments), arguments.gallery)
    if arguments.json:
        print_json(found)
        return 0
    for position, explanation in enumerate(found.galleries):
        if position:
            print_lines("")
        print_lines(
            explanation.name or explanation.locator,
            *(f"  {line}" for line in _explanation_lines(explanation)),
        )
    if found.more_match:
        print_lines("", "More galleries match; give a gid or more of the name.")
    return 0


def _explanation_lines(explanation: Explanation) -> Iterator[str]:
    yield from explanation.sentences()
    for page in explanation.spam.items:
        yield (
            f"Dropped by an override: {page.name}"
            if not page.artists
            else f"Dropped as spam: {page.name}, which {counted(page.galleries, 'gallery')} "
            f"by {counted(page.artists, 'artist')} share"
        )
    if explanation.spam.omitted:
        yield f"And {explanation.spam.omitted:,} more pages."
    yield from (f"Warning: {warning}" for warning in explanation.warnings)
    if explanation.is_local:
        yield f"ID:     {explanation.gid}"
    yield f"Folder: {explanation.folder}"
    if explanation.book:
        yield from (
            f"Book:   {explanation.book}",
            f"Komga:  {explanation.komga or 'not there yet'}",
        )
