"""`similar`: list the pairs of books that look alike."""

import logging
from argparse import Namespace

from pydantic import RootModel

from h2hdb_ingest.cli.output import print_json, print_lines, progress_bar, quiet_catalog
from h2hdb_ingest.operations.lookalikes import Evidence, Pair
from h2hdb_ingest.operations.similar import similar
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size, counted


async def run_similar(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    catalog.take_logging(logging.StreamHandler())
    async with progress_bar(progress := Progress()):
        pairs = await similar(catalog, progress)
    if arguments.json:
        print_json(RootModel[list[Pair]](pairs))
        return 0
    for pair in pairs:
        keep, other = pair.books
        if pair.translation:
            labels, detail = ("", ""), ", in different languages"
        elif pair.relation == "variant":
            labels, detail = ("", ""), f", {pair.differing_pages:,} with other lettering"
        else:
            labels, detail = ("keep", "other"), ""
        print_lines(
            f"{pair.relation}: {counted(pair.matching_pages, 'matching page')}{detail}",
            f"  {labels[0]:<6}{_describe(keep)}",
            f"  {labels[1]:<6}{_describe(other)}",
        )
    print_lines(f"Found {counted(len(pairs), 'pair')}.")
    if any(pair.relation != "variant" for pair in pairs):
        print_lines(
            "`override hide GID` hides a book; `override distinct GID GID` dismisses a pair."
        )
    return 0


def _describe(book: Evidence) -> str:
    size = f"{book.source_short_side:,} px, {byte_size(book.source_bytes)}"
    return f"{book.locator} (gid {book.gid}; {counted(book.pages, 'page')}, {size})"
