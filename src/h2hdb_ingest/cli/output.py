"""Output on the terminal: results, errors, log lines and the progress bar."""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.runtime.logs import JsonLines, printable
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import in_background


def say(*lines: object) -> None:
    for line in lines:
        print(printable(line))


def say_json(record: BaseModel) -> None:
    print(record.model_dump_json(indent=2, ensure_ascii=True))


def say_error(error: IngestError, *, as_json: bool) -> None:
    if as_json:
        event = json.dumps({"event": "Failed", "cause": error.cause, "remedy": error.remedy})
        text = JsonLines().format(logging.makeLogRecord({"msg": event, "levelname": "ERROR"}))
    else:
        text = f"h2hdb-ingest: {printable(error.cause)}.\n{printable(error.remedy)}".rstrip()
    print(text, file=sys.stderr)


@asynccontextmanager
async def showing(
    catalog: Catalog, progress: Progress, *, as_json: bool = False, brief: bool = False
) -> AsyncIterator[None]:
    """Put the log on the screen. A terminal gets a bar, and if `brief`, warnings alone."""
    handler = _Screen()
    plain = logging.Formatter("%(asctime)s [%(levelname)s] %(message)s")
    handler.setFormatter(JsonLines() if as_json else plain)
    catalog.take_logging(handler, as_json=as_json)
    if as_json:
        yield
        return
    if brief and sys.stderr.isatty():
        handler.setLevel(logging.WARNING)
    async with bar(progress):
        yield


def bar(progress: Progress) -> AbstractAsyncContextManager[None]:
    if not sys.stderr.isatty():
        return nullcontext()
    from h2hdb_ingest.cli.bar import draw_bar  # Late, because rich is slow to import.

    return in_background(lambda: draw_bar(progress))


class _Screen(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the bar swaps in a stream that scrolls above it.
        with suppress(OSError):  # A closed pipe must not stop the service.
            print(self.format(record), file=sys.stderr)


def quiet_catalog(arguments: Namespace) -> Catalog:
    catalog = Catalog(load_config(arguments.config))
    catalog.silence_logging()
    return catalog
