"""`backup` and `restore`."""

from argparse import Namespace

from h2hdb_ingest.cli.output import print_json, print_lines, quiet_catalog
from h2hdb_ingest.operations.backup import BackupSummary, restore, write_backup
from h2hdb_ingest.runtime.words import counted, local_time


async def run_backup(arguments: Namespace) -> int:
    summary = await write_backup(quiet_catalog(arguments), arguments.file)
    if arguments.json:
        print_json(summary)
    else:
        print_lines(f"Wrote {arguments.file}, with {_decisions(summary)}, {_queues(summary)}.")
    return 0


async def run_restore(arguments: Namespace) -> int:
    result = await restore(quiet_catalog(arguments), arguments.file, overwrite=arguments.overwrite)
    if arguments.json:
        print_json(result)
        return 0
    backup = result.backup
    print_lines(f"Restored {_decisions(backup)} from the backup of {local_time(backup.made)}.")
    if result.has_queues:
        print_lines(f"Restored {_queues(backup)}.")
    elif backup.downloads or backup.deletions:
        print_lines(f"The catalog keeps its own queues. --overwrite adds {_queues(backup)}.")
    print_lines("Now start the service, or run with --once.")
    return 0


def _decisions(backup: BackupSummary) -> str:
    return f"{counted(backup.overrides, 'override')} and {counted(backup.local_books, 'local ID')}"


def _queues(backup: BackupSummary) -> str:
    downloads = counted(backup.downloads, "download request")
    return f"{downloads} and {counted(backup.deletions, 'deletion request')}"
