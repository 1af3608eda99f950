"""Which gallery or page a person means. One that could be several is refused."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from anyio import to_thread

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.choices import Identity
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import Signature
from h2hdb_ingest.operations.explain import find_galleries
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.scan.hashing import ListedFile


class Shown(NamedTuple):
    """A gallery as a screen showed it, as opposed to a gid or a name that a person has typed."""

    locator: str
    gid: int


async def the_gallery(
    config: Config, text: str | Shown, *, any_folder: bool
) -> tuple[str, Identity]:
    """With `any_folder`, several will do if they share a gid."""
    async with Index.glance(config.index_path) as index:
        if isinstance(text, Shown):
            if (identity := await index.choices.identity_of(text.locator)) and (
                identity.gid == text.gid
            ):
                return text.locator, identity
            raise RefusedError(
                f"There is no gallery {text.gid} at {text.locator}", "It may have moved or gone."
            )
        path = as_text(text).strip().rstrip("/")
        places = await find_galleries(index, config, text)
        if not path.isdigit():
            by_path = [place for place in places if f"/{path}".endswith(f"/{place}")]
            places = by_path or [place for place in places if leaf(place) == path] or places
        found = {
            place: known
            for place in places
            # Acting on 21001 because 1001 is gone would be worse than asking again.
            if (known := await index.choices.identity_of(place))
            and (not path.isdigit() or path == str(known.gid))
            and place in await index.choices.folders_of(known.gid)
        }
    if not found:
        raise RefusedError(
            f"{as_text(text)} is no gallery in the download folder", "`explain` says what it is."
        )
    if len({identity.gid for identity in found.values()} if any_folder else found) > 1:
        raise RefusedError(
            f"{as_text(text)} could mean {' or '.join(list(found)[:5])}",
            "Give the whole name of one.",
        )
    return next(iter(found.items()))


async def hash_of(config: Config, index: Index, page: str) -> str:
    if re.fullmatch("[0-9a-fA-F]{64}", page):
        return page.lower()
    root = config.paths.download_path
    for path in (await to_thread.run_sync(Path(page).resolve), root / page):
        if await to_thread.run_sync(path.is_file):
            file = ListedFile(str(path), Signature.of(await to_thread.run_sync(path.stat)), page)
            await to_thread.run_sync(file.read)
            if file.problem:
                raise RefusedError(file.problem.cause, "Give its SHA-256 instead.")
            return file.sha256
        # A member of an archive is known by the path that the catalog has for it.
        for gallery in path.parents if path.is_relative_to(root) else ():
            if gallery.is_relative_to(root) and (
                sha256 := await index.choices.page_at(
                    as_text(str(gallery.relative_to(root))), os.fsencode(path.relative_to(gallery))
                )
            ):
                return sha256
    raise RefusedError(f"There is no file {as_text(page)}", "Give a page's path, or its SHA-256.")
