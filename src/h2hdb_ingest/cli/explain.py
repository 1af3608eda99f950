"""`explain`: why a gallery is or is not in the library, and where its files are."""

from argparse import Namespace

from h2hdb_ingest.cli.looking import existing_index
from h2hdb_ingest.cli.screen import counted, say
from h2hdb_ingest.config import Paths, load_config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index import findings
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.model import Gallery
from h2hdb_ingest.policy.names import as_text, group_folder, leaf
from h2hdb_ingest.runtime.sqlite import Database, Row

_GALLERIES = 20
_LINES = 50

_MATCHES = f"""
SELECT locator, cause, remedy, published.name
FROM published FULL JOIN folders USING (locator)
WHERE CAST(coalesce(published.gid, folders.gid) AS TEXT) = ?1
    OR ?2 AND (instr(casefold(locator), casefold(?1)) OR name = ?1)
ORDER BY selected DESC, locator LIMIT {_GALLERIES + 1}
"""


async def main(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    wanted = leaf(as_text(arguments.gallery).strip().rstrip("/"))
    async with existing_index(config) as index:
        # A number is a gid if any gallery has it, and only otherwise part of a name.
        matches = await index.run(_MATCHES, wanted, False) or await index.run(
            _MATCHES, wanted, True
        )
        if not matches:
            raise IngestError(
                f"No gallery in {config.paths.download_path} has the gid or name {wanted!r}",
                "It may be removed, newer than the last pass, matched by paths.ignore, or "
                "without a galleryinfo.txt.",
            )
        for position, match in enumerate(matches[:_GALLERIES]):
            lines = await _account(index, config.paths, match)
            if position:
                say("")
            say(match["name"] or match["locator"], *(f"  {line}" for line in lines))
    if len(matches) > _GALLERIES:
        say("", "More galleries match; give a gid or more of the name.")
    return 0


async def _account(index: Database, paths: Paths, match: Row) -> list[str]:
    locator = match["locator"]
    published = await IndexedSnapshot(index, "published").find(
        "snapshot.locator = ?", locator, limit=1
    )
    lines = []
    if match["cause"]:
        lines += [f"Held back: {match['cause']}.", match["remedy"]]
    if not published:
        waiting = "Not in the library." if match["cause"] else "Seen, and waiting to be published."
        return [*lines, waiting, f"Folder: {paths.download_path / locator}"]
    [gallery] = published
    lines += await _verdict(index, gallery, as_before=bool(match["cause"]))
    dropped = await findings.spam_in(index, locator, _LINES)
    lines += [
        f"Dropped as spam: {as_text(page.name)}, which {counted(page.galleries, 'gallery')} "
        f"by {counted(page.artists, 'artist')} share"
        for page in dropped.items
    ]
    lines += [f"And {dropped.omitted:,} more pages."] if dropped.omitted else []
    lines += [
        f"Warning: {n.warning}" for n in (await findings.warnings(index, _LINES, locator)).items
    ]
    return lines + _places(gallery, paths)


async def _verdict(index: Database, gallery: Gallery, *, as_before: bool) -> list[str]:
    if gallery.selected:
        when = ", as it was before" if as_before else ""
        return [f"In the library as gid {gallery.header.gid}{when}."]
    defeat = await findings.defeat_of(index, gallery)
    return [
        f"Not in the library: it has the same {defeat.shared} as {defeat.winner.name}.",
        f"That one wins because {defeat.rule}.",
    ]


def _places(gallery: Gallery, paths: Paths) -> list[str]:
    places = [f"Folder: {paths.download_path / gallery.locator}"]
    if gallery.artifact and gallery.friendly_name and paths.artifact_store_path and paths.cbz_path:
        group = group_folder(paths.cbz_grouping, gallery.header.uploaded)
        places.append(f"Book:   {paths.artifact_store_path / gallery.artifact.name}")
        places.append(f"Komga:  {paths.cbz_path / group / gallery.friendly_name}")
    return places
