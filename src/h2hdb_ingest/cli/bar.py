"""The progress bar on a terminal."""

import sys

import anyio
from rich import progress as rich
from rich.console import Console

from h2hdb_ingest.runtime.progress import Progress

_REDRAW_SECONDS = 0.2
_IDLE_SECONDS = 1


async def draw_bar(progress: Progress) -> None:
    """Runs until it is cancelled, with the log's lines scrolling above the bar."""
    bar = rich.Progress(
        rich.TextColumn("{task.description}"),
        rich.BarColumn(),
        rich.TextColumn("{task.fields[amount]}"),
        rich.TimeRemainingColumn(compact=True),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=600,
    )
    task = bar.add_task("", amount="", visible=False)
    with bar:
        while True:
            busy = progress.phase != "idle"
            if bar.tasks[0].description != progress.phase:
                bar.remove_task(task)
                task = bar.add_task(progress.phase, total=progress.total, amount="", visible=busy)
            rate = f", {speed:,.1f}/s" if (speed := bar.tasks[0].speed) else ""
            bar.update(task, completed=progress.done, amount=progress.amount + rate, refresh=busy)
            await anyio.sleep(_REDRAW_SECONDS if busy else _IDLE_SECONDS)
