"""The dry run against the real pass that follows it, over random histories."""

import random
import shutil

import anyio
import pytest

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.operations.dry_run import dry_run
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options
from support.checker import signatures
from support.galleries import galleryinfo, page


def change_at_random(library, rng):
    folders = sorted(library.downloads.iterdir())
    folder, gid = rng.choice(folders), rng.randint(1, 12)
    info = {"tags": f"artist:{rng.choice('abcd')}", "title": "t" * rng.randint(1, 3)}
    match rng.choice(
        [
            "add",
            "add",
            "edit",
            "retag",
            "again",
            "break",
            "remove",
            "rename",
            "copy",
            "book",
            "group",
            "index",
        ]
    ):
        case "add":
            library.add(
                f"Book [{gid}]", [rng.randint(1, 6), "own", "advert"][: rng.randint(1, 3)], **info
            )
        case "edit":
            (folder / "1.jpg").write_bytes(page(rng.random()))
        case "retag":
            (folder / "galleryinfo.txt").write_text(galleryinfo(**info))
        case "again":
            file = folder / "galleryinfo.txt"
            file.write_text(file.read_text().replace("2021-05", "2022-05"))
        case "break":
            (folder / "galleryinfo.txt").write_text("")
        case "remove" if len(folders) > 2:
            shutil.rmtree(folder)
        case "rename":
            folder.rename(folder.with_name(f"Re{folder.name}"))
        case "copy" if copies := sorted(library.komga.rglob("*.cbz")):
            rng.choice(copies).unlink()
        case "book" if books := sorted(library.store.rglob("*.cbz")):
            rng.choice(books).unlink()
        case "group":
            library.configure("paths", cbz_grouping=rng.choice(["flat", "date-yyyy"]))
            library.configure("paths", cbz_folders=rng.choice([None, "{artist}", "{title}/{name}"]))
        case "index":
            library.config.index_path.unlink(missing_ok=True)


def shown(library):
    """Map each winner's locator to its book's hash and the state of Komga's copy."""
    sources, copies = library.sources(), signatures(library.komga)
    by_name = {path.name: (path, stat) for path, stat in copies.items()}
    return {
        sources[p.source_gallery_name].source_locator: (book.sha256, by_name.get(book.name))
        for p in library.publications().values()
        for book in p.artifacts
    }


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_it_says_what_the_next_pass_does_and_changes_nothing(library, seed):
    rng = random.Random(seed)
    library.add_many(4)
    library.run()
    for _ in range(6):
        for _ in range(3):
            change_at_random(library, rng)
        untouched, before = signatures(library.home), shown(library)
        result = anyio.run(dry_run, Catalog(library.config), Options(), Progress())
        assert signatures(library.home) == untouched
        summary, after = library.run(), shown(library)

        said = {effect: set() for effect in result.totals}
        for change in result.changes:
            said[change.effect].add(change.locator)
        stayed = before.keys() & after.keys()
        new_book = {place for place in stayed if before[place][0] != after[place][0]}
        new_copy = {place for place in stayed if before[place][1] != after[place][1]}
        assert (said["add"], said["remove"]) == (after.keys() - stayed, before.keys() - stayed)
        assert said["hold back"] == set(library.held_back())
        assert result.books_to_build == summary.books_built
        assert new_book <= said["rebuild"] | said["update"] <= stayed
        assert said["move"] == new_copy - new_book - said["rebuild"]
