"""An unreachable gallery is not removed, and one that returns is not downloaded again."""

import shutil

import pytest

from h2hdb_ingest.errors import RefusedError


def unmount(library, folder):
    """Replace `folder` with an empty one, and return a function that undoes this."""
    away = folder.rename(library.home / "away")
    folder.mkdir()
    return lambda: (shutil.rmtree(folder), away.rename(folder))


@pytest.mark.parametrize(("count", "held"), [(10, 10), (9, 0)])
def test_a_folder_that_loses_all_its_galleries_holds_them_back(library, count, held):
    library.without_books().add_many(12)
    gids = range(21, 21 + count)
    for gid in gids:
        library.add(f"disk2/{gid % 2}/Book [{gid}]", 1)
    library.sync()
    remount = unmount(library, library.downloads / "disk2")
    library.expected_downloads |= set() if held else set(gids)
    for _ in range(2):
        summary = library.sync()
        assert (summary.held_back, summary.publications) == (held, 12 + held)
    assert all("disk2 is still there" in cause for cause in library.held_back().values())
    remount()
    library.expected_downloads.clear()
    assert (library.sync().publications, library.held_back()) == (12 + count, {})


@pytest.mark.quick_cases(0, 2)
@pytest.mark.parametrize("way", ["flag", "folder removed", "moved", "requested"])
def test_held_back_galleries_can_be_removed_on_purpose(library, way):
    library.without_books().add_many(12)
    folders = [library.add(f"disk2/Book [{gid}]", 1) for gid in range(21, 31)]
    library.sync()
    for gid, folder in enumerate(folders, start=21):
        if way == "moved":
            folder.rename(library.downloads / folder.name)
        elif way == "requested":
            library.core.request_gallery_deletion(gid)
            library.remove(folder)
        else:
            library.remove(folder, queues=gid)
    if way == "folder removed":
        library.remove("disk2")
    elif way == "flag":
        assert library.call("--once").returncode == 3
    summary = library.sync(allow_removals=way == "flag")
    assert (summary.held_back, summary.galleries) == (0, 22 if way == "moved" else 12)


def test_a_lost_mount_holds_back_even_one_gallery(library, bind):
    library.add_many(1)
    library.add("../disk/Book [2]")
    (place := library.downloads / "disk 2").mkdir()
    bind(place, library.home / "disk")
    library.sync()
    bind(place)
    assert [library.sync().held_back for _ in range(2)] == [1, 1]
    bind(place, library.home / "disk")
    assert (library.sync().held_back, set(library.publications())) == (0, {1, 2})


@pytest.mark.slow
def test_only_a_download_that_we_caused_is_withdrawn(library):
    folders = library.add_many(4)
    library.sync()
    library.core.request_download(1)
    for gid, folder in enumerate(folders[:3], start=1):
        library.remove(folder, queues=gid)
    library.sync()
    library.core.request_download(2)
    assert library.call("compact").returncode == 0
    library.add_many(3)
    library.expected_downloads.remove(3)
    library.sync()


@pytest.mark.slow
def test_a_folder_that_is_renamed_to_no_gid_is_held_back(library):
    renamed, removed, _ = library.add_many(3)
    library.add("Never had one")
    library.sync()
    renamed = renamed.rename(library.downloads / "Book")
    library.remove(removed, queues=2)
    for _ in range(2):
        library.sync()
        assert "renamed to Book, which has no gid" in library.held_back()["Book [1]"]
        assert library.komga_names() == {"Book [1].cbz", "Book [3].cbz"}
        library.config.index_path.unlink()
    renamed.rename(library.downloads / "Mended [1]")
    assert (library.sync().books_built, list(library.held_back())) == (0, ["Never had one"])


class TestLostStore:
    @pytest.fixture
    def lost(self, library):
        library.add_many(2)
        library.sync()
        library.store.rename(library.home / "unmounted")
        return library

    def test_allowing_removals_is_not_enough_and_nothing_is_made(self, lost):
        for flags in ([], ["--allow-removals"]):
            done = lost.call("--once", *flags)
            assert (done.returncode, lost.store.exists()) == (2, False)
            assert "--rebuild-store` restores or rebuilds its 2 current books" in done.stderr
        with pytest.raises(RefusedError):
            lost.run(allow_removals=True)

    def test_its_own_flag_says_so_first_and_takes_komgas_copies_back(self, lost):
        (lost.komga / "Book [2].cbz").unlink()
        dry_run = lost.answer("--once", "--rebuild-store", "--dry-run")
        assert (dry_run["books_to_build"], lost.store.exists()) == (1, False)
        assert lost.sync(rebuild_store=True).books_built == 1
        assert lost.events[0]["books_to_restore_or_rebuild"] == 2
        assert lost.komga_names() == {"Book [1].cbz", "Book [2].cbz"}
