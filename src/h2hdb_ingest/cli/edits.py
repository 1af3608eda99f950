"""`override edit` and `override rename-tag`: correcting what books say of themselves."""

import sys
from argparse import Namespace

from h2hdb_ingest.cli.output import LOST_PLACES, print_lines, require_consent
from h2hdb_ingest.config import load_config
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.operations.edits import books_changed_by, new_edit, new_rename
from h2hdb_ingest.operations.overrides import add_override
from h2hdb_ingest.policy.overrides import Edit, RenameTag
from h2hdb_ingest.runtime.words import counted

TAKES_EFFECT = "The service acts on it within seconds; otherwise run with --once."


def print_moves(books: list[BookChange]) -> bool:
    """Warn of the books that change their path and bytes together. True if there are any."""
    if moved := [book for book in books if book.new_folder is not None]:
        print_lines(
            LOST_PLACES,
            *(f"  {book.locator} moves to {book.new_folder}/" for book in moved),
        )
    return bool(moved)


async def run_edit(arguments: Namespace) -> int:
    config = load_config(arguments.config)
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
    moved = print_moves(books)
    if arguments.dry_run:
        print_lines("Nothing was changed.")
        return 0
    if moved and sys.stdin.isatty() and not arguments.yes:
        await require_consent("Nothing was edited")
    override = await add_override(config, entry)
    print_lines(
        f"Override {override.id}: {override.verb} {override.about}",
        TAKES_EFFECT,
        f"`h2hdb-ingest override undo {override.id}` takes it back.",
    )
    return 0
