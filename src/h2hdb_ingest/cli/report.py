"""`report`: one self-contained HTML page of what was left out of the library, and why."""

import base64
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

import aiofiles
import jinja2
from anyio import to_thread

from h2hdb_ingest.cli.looking import existing_index
from h2hdb_ingest.cli.screen import counted, say
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import GalleryError, RefusedError
from h2hdb_ingest.imaging.thumbnails import thumbnail
from h2hdb_ingest.index import findings
from h2hdb_ingest.index.findings import Defeat
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.model import Gallery
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.logs import printable
from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.sources.steady import steady_file

# With thumbnails of about 10 kB, these keep the page under 10 MB.
_PICTURED = 300
_LISTED = 1000


async def main(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    root, output = config.paths.download_path, arguments.output.resolve()
    if output.is_relative_to(root):
        raise RefusedError(f"{output} lies inside the download folder", "Choose another place.")
    if output.is_dir() or not output.parent.is_dir():
        raise RefusedError(f"Cannot write {output}", "Name a file in a folder that exists.")
    async with existing_index(config) as index:
        spam = await findings.spam(index, _PICTURED)
        held_back = await findings.held_back(index, _LISTED)
        duplicates = await index.value("SELECT count(*) FROM published WHERE NOT selected")
        groups = await _duplicate_groups(index)
        covers = {place: await findings.first_page(index, place) for place in groups}
    files = [(page.locator, page.name) for page in spam.items]
    files += [(place, name) for place, name in covers.items() if name]
    pictures = await map_in_threads(
        _picture, [root.joinpath(*file) for file in files], workers=config.paths.cbz_workers
    )
    page = await to_thread.run_sync(
        _render,
        {
            "root": root,
            "now": datetime.now(UTC).astimezone(),
            "spam": spam,
            "duplicates": duplicates,
            "groups": groups,
            "held_back": held_back,
            "covers": covers,
            "pictures": dict(zip(files, pictures, strict=True)),
        },
    )
    async with aiofiles.open(output, "w", encoding="utf-8") as file:
        await file.write(page)
    say(
        f"Wrote {output}: {counted(spam.total, 'spam page')}, {counted(duplicates, 'duplicate')}, "
        f"{held_back.total:,} held back."
    )
    return 0


async def _duplicate_groups(index: Database) -> dict[str, list[tuple[Gallery, Defeat]]]:
    """The losers, by the locator of the gallery that beat them."""
    groups: dict[str, list[tuple[Gallery, Defeat]]] = {}
    for loser in await IndexedSnapshot(index, "published").find("NOT selected", limit=_PICTURED):
        defeat = await findings.defeat_of(index, loser)
        groups.setdefault(defeat.winner.locator, []).append((loser, defeat))
    return groups


def _picture(path: Path) -> str | None:
    try:
        with steady_file(str(path)) as (file, _):
            jpeg = thumbnail(file.read(256 << 20))
    except GalleryError, OSError:  # Gone or changed since the last pass.
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else None


def _render(values: dict[str, object]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("h2hdb_ingest.cli", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"text": lambda name: printable(as_text(str(name))), "counted": counted}
    return templates.get_template("report.html.jinja").render(values)
