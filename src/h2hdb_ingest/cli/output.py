"""Output on the terminal: results, errors, log lines and the progress bar."""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

import anyio
from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.runtime.logs import JsonLines, printable
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import in_background

LOST_PLACES = "Warning: Komga loses the reader's place in these, as path and bytes change together:"
_REDRAW_SECONDS = 0.2
_IDLE_SECONDS = 1


def print_lines(*lines: object) -> None:
    for line in lines:
        print(printable(line))


def print_json(record: BaseModel) -> None:
    print(record.model_dump_json(indent=2, ensure_ascii=True))


async def require_consent(refusal: str) -> None:
    with suppress(EOFError):
        answer = await to_thread.run_sync(input, "Go on? [y/N] ", abandon_on_cancel=True)
        if answer.strip().lower() in ("y", "yes"):
            return
    raise RefusedError(refusal, "Answer yes, or give --yes.")


def print_error(error: IngestError, *, as_json: bool) -> None:
    if as_json:
        event = json.dumps({"event": "Failed", "cause": error.cause, "remedy": error.remedy})
        text = JsonLines().format(logging.makeLogRecord({"msg": event, "levelname": "ERROR"}))
    else:
        text = f"h2hdb-ingest: {printable(error.cause)}.\n{printable(error.remedy)}".rstrip()
    print(text, file=sys.stderr)


@asynccontextmanager
async def console_logging(
    catalog: Catalog, progress: Progress, *, as_json: bool = False, brief: bool = False
) -> AsyncIterator[None]:
    """Log to stderr. A terminal also gets a progress bar and, if `brief`, only warnings."""
    handler = _StderrHandler()
    plain = logging.Formatter("%(asctime)s [%(levelname)s] %(message)s")
    handler.setFormatter(JsonLines() if as_json else plain)
    catalog.take_logging(handler, as_json=as_json)
    if as_json:
        yield
        return
    if brief and sys.stderr.isatty():
        handler.setLevel(logging.WARNING)
    async with progress_bar(progress):
        yield


def progress_bar(progress: Progress) -> AbstractAsyncContextManager[None]:
    if not sys.stderr.isatty():
        return nullcontext()
    return in_background(lambda: _draw_bar(progress))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Look up sys.stderr each time, because the progress bar replaces it while it is shown.
        with suppress(OSError):  # A closed pipe must not stop the service.
            print(self.format(record), file=sys.stderr)


def quiet_catalog(arguments: Namespace) -> Catalog:
    """Return the configured catalog with its logging turned off."""
    catalog = Catalog(load_config(arguments.config))
    catalog.silence_logging()
    return catalog


async def _draw_bar(progress: Progress) -> None:
    """Redraw the progress bar until cancelled. Log lines scroll above it."""
    # Imported late, because these are slow to import and only a terminal needs them.
    from rich import progress as rich
    from rich.console import Console
    from rich.table import Column

    bar = rich.Progress(
        rich.TextColumn("{task.description}"),
        rich.BarColumn(bar_width=20),
        rich.TextColumn("{task.fields[amount]}", table_column=Column(overflow="fold")),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("", amount="", visible=False)
    with bar:
        while True:
            busy = progress.phase != "idle"
            if (bar.tasks[0].description, bar.tasks[0].total) != (progress.phase, progress.total):
                bar.remove_task(task)
                task = bar.add_task(progress.phase, total=progress.total, amount="", visible=busy)
            tightest = sorted(progress.space, key=lambda space: space.free - space.needed)[:1]
            amount = "\n".join([progress.amount, *map(str, tightest)])
            bar.update(task, completed=progress.done, amount=amount, refresh=busy)
            await anyio.sleep(_REDRAW_SECONDS if busy else _IDLE_SECONDS)
