"""`report`: one self-contained HTML page of what was left out of the library, and why."""

import base64
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

import aiofiles
from anyio import to_thread

from h2hdb_ingest.cli.output import print_lines
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.operations.review import Report, report
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.web.rendering import render


async def run_report(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    root, output = config.paths.download_path, arguments.output.resolve()
    if output.is_relative_to(root):
        raise RefusedError(f"{output} lies inside the download folder", "Choose another place.")
    if output.is_dir() or not output.parent.is_dir():
        raise RefusedError(f"Cannot write {output}", "Name a file in a folder that exists.")
    result = await report(config)
    page = await to_thread.run_sync(_render, result, root)
    async with aiofiles.open(output, "w", encoding="utf-8") as file:
        await file.write(page)
    others = f", {result.not_imported.total:,} not imported" if result.not_imported.total else ""
    print_lines(
        f"Wrote {output}: {counted(result.spam.total, 'spam page')}, "
        f"{counted(result.duplicates.total, 'duplicate')}, "
        f"{result.held_back.total:,} held back{others}."
    )
    return 0


def _render(result: Report, root: Path) -> str:
    inline = {
        sha256: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        for sha256, jpeg in result.thumbnails.items()
        if jpeg
    }
    return render("report", **vars(result), inline=inline, root=root, now=datetime.now(UTC))
