"""Switching to and from PyPI's h2hdb-ingest, and deciding as it does."""

import json
import random
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from support import on_both_databases
from support.checker import signatures
from support.galleries import page
from support.peers import peer_python

pytestmark = pytest.mark.slow


def run_peer(library, version="0.3.7"):
    done = library.cli("--once", python=peer_python(version), env={"TZ": "UTC"})
    assert done.returncode == 0, done.stderr
    return done.stderr


def manifest_version(library, gid):
    with zipfile.ZipFile(library.artifact(gid)) as book:
        return json.loads(book.comment)["version"]


@on_both_databases
def test_nothing_is_redone_and_the_other_program_can_take_it_back(library):
    library.configure("paths", cbz_grouping="date-yyyy")
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", [gid, "advert"], tags=f"artist:{gid}")
    library.add("A duplicate [4]", [3], title="")
    run_peer(library)
    library.check()
    copies, revision = signatures(library.komga), library.revision

    summary = library.sync()
    assert (summary.files_hashed, summary.books_built, summary.komga_changes) == (0, 0, 0)
    assert (signatures(library.komga), library.revision) == (copies, revision)
    assert manifest_version(library, 1) == 2

    library.add("Ours [5]")
    library.sync()
    library.add("Theirs [6]")
    run_peer(library)
    library.check()
    assert library.sync().books_built == 0
    assert set(library.publications()) == {1, 2, 3, 5, 6}

    library.configure("paths", rebuild_legacy_cbz=True)
    assert library.sync().books_built == 4  # Ours is still in the store.
    assert {manifest_version(library, gid) for gid in library.publications()} == {3}


def test_a_library_of_version_0_1_is_migrated(library):
    old_python = peer_python("0.1.0")
    library.config.sqlite_path.unlink()
    core_file = library.home / "core.json"
    core_file.write_text(json.dumps(library.settings["core"]))
    library.add_many(2)

    def migrate(python):
        subprocess.run([python, "-m", "h2hdb", "migrate", "--config", core_file], check=True)

    migrate(old_python)
    run_peer(library, "0.1.0")
    backup = library.store / ".h2hdb-cbz-state.json"
    saved, old_books = backup.read_bytes(), set(library.store.glob("*.cbz"))
    assert json.loads(saved)["version"] == 1
    migrate(sys.executable)

    assert library.sync().books_built == 2
    assert library.komga_names() == {"Book [1].cbz", "Book [2].cbz"}
    assert backup.read_bytes() == saved
    assert old_books < set(library.store.glob("*.cbz"))


def random_gallery(rng):
    """All uploads of one work name the same artists, since our spam rule differs otherwise."""
    work = random.Random(number := rng.randrange(12))
    pages = [f"{number} {side}" for side in "abc"] + ["advert"] * rng.choice([0, 1, 1, 2])
    artists = [f"artist:{name}" for name in work.sample("abcdef", work.choice([0, 1, 1, 2]))]
    extra = rng.choice([[], [], ["other:Already Uploaded"], ["bare"]])
    return {
        "pages": {f"{position}.jpg": page(label) for position, label in enumerate(pages)},
        "title": "t" * rng.randint(1, 2),
        "tags": ", ".join(["language:english", *artists, *extra]),
        "downloaded": f"2021-01-0{rng.randint(1, 2)} 00:00",
    }


def outcome(library):
    fingerprints = {"metadata_fingerprint", "directory_entry_count", "directory_observation_sha256"}
    sources = {n: replace(s, **dict.fromkeys(fingerprints)) for n, s in library.sources().items()}
    return {
        "sources": sources,
        "files": {name: library.files(name) for name in sources},
        "publications": {
            gid: replace(p, artifacts=(), modified_at=p.published_at)
            for gid, p in library.publications().items()
        },
        "komga": library.komga_names(),
        # Only this program withdraws the download of a gallery that is back.
        "downloads": {request.gid for request in library.core.get_download_requests()}
        - {source.gid for source in sources.values()},
        "deletions": library.core.get_gallery_deletion_requests(),
    }


@pytest.mark.parametrize("seed", range(3))
def test_both_programs_decide_alike_on_a_random_library(new_library, seed):
    rng = random.Random(seed)
    ours, theirs = new_library(), new_library()
    theirs.downloads = ours.downloads
    theirs.configure("paths", download_path=ours.downloads)
    for additions in (16, 4, 4, 4):
        for _ in range(additions):
            name = f"{rng.choice(['Book', 'book', 'Tome'])} [{rng.randint(1, 10)}]"
            shutil.rmtree(ours.downloads / name, ignore_errors=True)
            ours.add(name, **random_gallery(rng))
        ours.run()
        run_peer(theirs)
        assert outcome(ours) == outcome(theirs)

        renamed, requested, *removed = rng.sample(sorted(ours.downloads.iterdir()), 4)
        renamed.rename(renamed.with_name(f"Re{renamed.name}"))
        for library in (ours, theirs):
            library.core.request_gallery_deletion(library.sources()[requested.name].gid)
        for folder in (requested, *removed):
            shutil.rmtree(folder)
    assert any(source.duplicate_of_gallery_name for source in ours.sources().values())


def test_a_book_that_was_taken_over_takes_an_edit_and_comes_back(library):
    library.add_many(2)
    run_peer(library)
    library.sync()
    taken_over = library.artifact(1)
    library.call("override", "edit", "1", "--title", "Corrected")
    assert library.sync().books_built == 1
    assert b"Corrected" in library.members(1)["ComicInfo.xml"]
    library.call("override", "undo", "1")
    assert library.sync().books_built == 0
    assert library.artifact(1) == taken_over
