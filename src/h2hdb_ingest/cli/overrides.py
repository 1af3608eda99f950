"""`override` and `remove`: the user's decisions about a page or a gallery."""

import json
import sys
from argparse import Namespace

from h2hdb_ingest.catalog.requests import request_deletion
from h2hdb_ingest.cli.output import LOST_PLACES, print_lines, quiet_catalog, require_consent
from h2hdb_ingest.config import Config, load_config
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.operations.edits import books_changed_by, new_edit, new_rename
from h2hdb_ingest.operations.overrides import plan_removal
from h2hdb_ingest.operations.preview import describe
from h2hdb_ingest.policy.overrides import Edit, RenameTag
from h2hdb_ingest.runtime.words import counted

_TAKES_EFFECT = "The service acts on it within seconds; otherwise run with --once."


async def run_override(arguments: Namespace) -> int:
    config, verb = load_config(arguments.config), arguments.verb
    if verb in ("edit", "rename-tag"):
        return await _edit(config, arguments)
    if verb == "list":
        _print_overrides(config, await overrides.list_overrides(config), arguments.json)
        return 0
    if verb == "undo":
        undone = await overrides.undo(config, arguments.id)
        print_lines(
            f"Undid {counted(len(undone.overrides), 'override')}.",
            *(f"Override {o.id} applies again: {o.verb} {o.about}" for o in undone.restored),
            *describe(undone.changes),
        )
        _print_moves(undone.changes or [])
        print_lines(_TAKES_EFFECT)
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
        _TAKES_EFFECT,
    )
    return 0


def _print_moves(books: list[BookChange]) -> bool:
    """Warn of the books that change their path and bytes together. True if there are any."""
    if moved := [book for book in books if book.new_folder is not None]:
        print_lines(
            LOST_PLACES,
            *(f"  {book.locator} moves to {book.new_folder}/" for book in moved),
        )
    return bool(moved)


async def _edit(config: Config, arguments: Namespace) -> int:
    entry: Edit | RenameTag
    if arguments.verb == "rename-tag":
        entry = new_rename(arguments.old, arguments.new)
    else:
        entry = await new_edit(
            config,
            arguments.gallery,
            title=arguments.title,
            series=arguments.series,
            number=arguments.number,
            volume=arguments.volume,
            language=arguments.language,
            add_tags=arguments.add_tag,
            remove_tags=arguments.remove_tag,
            reset=arguments.reset,
        )
    books = await books_changed_by(config, entry)
    print_lines(f"This changes {counted(len(books), 'book') if books else 'no current book'}.")
    moved = _print_moves(books)
    if arguments.dry_run:
        print_lines("Nothing was changed.")
        return 0
    if moved and sys.stdin.isatty() and not arguments.yes:
        await require_consent("Nothing was edited")
    override = await overrides.add_override(config, entry)
    print_lines(
        f"Override {override.id}: {override.verb} {override.about}",
        _TAKES_EFFECT,
        f"`h2hdb-ingest override undo {override.id}` takes it back.",
    )
    return 0


def _print_overrides(config: Config, listed: list[overrides.ListedOverride], as_json: bool) -> None:
    if as_json:
        print(json.dumps([entry.model_dump(mode="json") for entry in listed], indent=2))
        return
    for entry in listed:
        stale = "" if entry.matches else " (no longer matches anything)"
        print_lines(f"{entry.id:>4}  {entry.verb:<10}  {entry.about}{stale}")
    if not listed:
        print_lines("There are no overrides.")
        if not config.state_path.exists():
            print_lines(f"If a pass has run before, check the mount of {config.state_path.parent}.")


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
