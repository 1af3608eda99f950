"""The progress bar on a terminal."""

import sys

import anyio
from rich import progress as rich
from rich.console import Console
from rich.table import Column

from h2hdb_ingest.runtime.progress import Progress

_REDRAW_SECONDS = 0.2
_IDLE_SECONDS = 1


async def draw_bar(progress: Progress) -> None:
    """Runs until it is cancelled, with the log's lines scrolling above the bar."""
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
