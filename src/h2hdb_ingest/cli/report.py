"""`report`: one self-contained HTML page of what was left out of the library, and why."""

import base64
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

import aiofiles
import jinja2
from anyio import to_thread

from h2hdb_ingest.cli.screen import say
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.operations.report import Report, report
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.logs import printable
from h2hdb_ingest.runtime.words import counted


async def main(arguments: Namespace) -> int:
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
    say(
        f"Wrote {output}: {counted(result.spam.total, 'spam page')}, "
        f"{counted(result.duplicates, 'duplicate')}, {result.held_back.total:,} held back{others}."
    )
    return 0


def _render(result: Report, root: Path) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("h2hdb_ingest.cli", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "text": lambda name: printable(as_text(str(name))),
        "counted": counted,
        "inline": lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
    }
    now = datetime.now(UTC).astimezone()
    return templates.get_template("report.html.jinja").render(vars(result), root=root, now=now)
