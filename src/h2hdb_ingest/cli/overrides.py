"""`override` and `remove`: the user's decisions about a page or a gallery."""

import json
from argparse import Namespace

from h2hdb_ingest.catalog.requests import request_deletion
from h2hdb_ingest.cli.edits import TAKES_EFFECT, print_moves
from h2hdb_ingest.cli.output import print_lines, quiet_catalog, require_consent
from h2hdb_ingest.config import load_config
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.operations.overrides import plan_removal
from h2hdb_ingest.operations.preview import describe
from h2hdb_ingest.runtime.words import counted


async def run_override(arguments: Namespace) -> int:
    config, verb = load_config(arguments.config), arguments.verb
    if verb == "list":
        _print_overrides(await overrides.list_overrides(config), arguments.json)
        return 0
    if verb == "undo":
        undone = await overrides.undo(config, arguments.id)
        print_lines(
            f"Undid {counted(len(undone.overrides), 'override')}.",
            *(f"Override {o.id} applies again: {o.verb} {o.about}" for o in undone.restored),
            *describe(undone.changes),
        )
        print_moves(undone.changes or [])
        print_lines(TAKES_EFFECT)
        return 0
    if verb == "distinct":
        override = await overrides.mark_distinct(config, *arguments.gallery)
        print_lines(f"Override {override.id}: {override.verb} {override.about}")
        return 0
    if verb in ("prefer", "hide"):
        override, changes = await overrides.override_gallery(config, verb, arguments.gallery)
    else:
        override, changes = await overrides.override_page(config, verb, arguments.page)
    print_lines(
        f"Override {override.id}: {override.verb} {override.about}",
        *describe(changes),
        TAKES_EFFECT,
    )
    return 0


def _print_overrides(listed: list[overrides.ListedOverride], as_json: bool) -> None:
    if as_json:
        print(json.dumps([entry.model_dump(mode="json") for entry in listed], indent=2))
        return
    for entry in listed:
        stale = "" if entry.matches else " (no longer matches anything)"
        print_lines(f"{entry.id:>4}  {entry.verb:<10}  {entry.about}{stale}")
    if not listed:
        print_lines("There are no overrides.")


async def run_remove(arguments: Namespace) -> int:
    """Request a gallery's deletion, so that deleting its folders queues no download."""
    catalog = quiet_catalog(arguments)
    removal = await plan_removal(catalog.config, arguments.gallery)
    folders = [f"  {folder}" for folder in removal.folders]
    if not arguments.yes:
        print_lines(
            f"This requests the deletion of gid {removal.gid}, which cannot be cancelled:", *folders
        )
        await require_consent("Nothing was requested")
    await request_deletion(catalog, removal.gid)
    print_lines(
        f"The deletion of gid {removal.gid} is requested. It leaves once you delete:", *folders
    )
    return 0
