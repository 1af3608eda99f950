"""Messy download folders: whatever can be published is, and the rest is reported."""

import errno
import os
import re
import unicodedata
from xml.etree import ElementTree

import pytest

from h2hdb_ingest.model import Signature
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.scan.folder import Folder
from support import on_both_databases
from support.galleries import galleryinfo, page


def test_clutter_is_neither_content_nor_change(library):
    folder = library.add("Book [1]")
    library.sync()
    build = library.core.get_active_catalog_build()
    for name in ("._1.jpg", ".DS_Store", "THUMBS.DB", "desktop.ini", "@eaDir/1.jpg/thumb.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(page(name))
    for bin_ in ("#recycle", "__MACOSX", "@Recycle", ".Trash-1000", "#snapshot/daily"):
        library.add(f"{bin_}/Deleted [2]")
    library.sync()
    assert library.core.get_active_catalog_build() == build


def test_the_ignore_list_can_be_extended_and_overruled(library):
    library.configure("paths", ignore=["*.url", "Private [2]", "!Thumbs.db"])
    library.add("Book [1]", {"1.jpg": page(1), "site.URL": b"link", "Thumbs.db": b"kept"})
    library.add("Private [2]")
    library.sync()
    assert set(library.sources()) == {"Book [1]"}
    assert set(library.files("Book [1]")) == {"1.jpg", "Thumbs.db", "galleryinfo.txt"}


def _fifo(folder):
    os.mkfifo(folder / "pipe.jpg")


def _dangling_link(folder):
    (folder / "3.jpg").symlink_to("nowhere")


def _link_out(folder):
    (folder.parents[1] / "secret").write_text("outside")
    (folder / "3.jpg").symlink_to(folder.parents[1] / "secret")


def _huge_file(folder):
    with (folder / "video.mkv").open("wb") as file:
        file.truncate(5 << 30)


def _info(content):
    return lambda folder: (folder / "galleryinfo.txt").write_bytes(content)


@pytest.mark.quick_cases(0, 5)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_info(b""), "line 1: the file is empty"),
        (_info(galleryinfo().encode()[:60]), "line 3: the file ends without"),
        (_info(galleryinfo(title="é").encode("latin-1")), "line 1: the text is not UTF-8"),
        (_info(galleryinfo(uploaded="01/02/2020 10:00").encode()), "line 2: .* ambiguous"),
        (_info(b"x" * (9 << 20)), "the limit is"),
        (lambda folder: (folder / "galleryinfo.txt").unlink(), "galleryinfo.txt is missing"),
        (_fifo, "pipe.jpg is not a regular file"),
        (_dangling_link, "broken symbolic link"),
        (_link_out, "outside the download folder"),
        (_huge_file, "video.mkv has .* bytes"),
    ],
)
def test_a_damaged_gallery_keeps_its_rows_and_its_book(library, damage, cause):
    damaged, _ = library.add_many(2)
    library.sync()
    before = library.sources()["Book [1]"], library.artifact(1)
    damage(damaged)
    library.add("New [3]")
    assert library.sync().held_back == 1
    assert (library.sources()["Book [1]"], library.artifact(1)) == before
    assert set(library.publications()) == {1, 2, 3}
    [event] = library.logged("Gallery held back")
    assert event["path"] == str(damaged) and event["remedy"]
    assert re.search(cause, event["cause"])
    assert library.held_back() == {"Book [1]": event["cause"]}

    build = library.core.get_active_catalog_build()
    assert library.sync().held_back == 1
    assert library.logged("Gallery held back") == []
    assert library.core.get_active_catalog_build() == build


def test_a_repaired_gallery_comes_in_and_once_exits_3_until_then(library):
    _, broken = library.add_many(2)
    (broken / "galleryinfo.txt").write_text("")
    assert library.call("--once").returncode == 3
    assert set(library.publications()) == {1}
    (broken / "galleryinfo.txt").write_text(galleryinfo())
    summary = library.sync()
    assert (summary.held_back, summary.books_built, library.held_back()) == (0, 1, {})


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("unreadable", ["shelf", "shelf/Book [1]", "shelf/Book [1]/new.jpg"])
def test_what_cannot_be_read_is_not_deleted_and_is_tried_again(library, monkeypatch, unreadable):
    library.add("shelf/Book [1]")
    library.add("Other [2]")
    library.sync()
    (library.downloads / "shelf/Book [1]/new.jpg").write_bytes(page("new"))
    real_open = os.open

    def failing_open(path, *args, **kwargs):  # Permission bits would not stop root.
        if str(path).startswith(str(library.downloads / unreadable)):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real_open(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", failing_open)
        assert library.sync().should_retry
    assert "Input/output error" in library.held_back()["shelf/Book [1]"]
    assert set(library.publications()) == {1, 2}
    assert library.sync().held_back == 0
    assert page("new") in library.members(1).values()


def test_a_gallery_that_moved_and_broke_is_not_taken_as_deleted(library):
    folder, _ = library.add_many(2)
    library.sync()
    (folder.rename(library.downloads / "Moved [1]") / "galleryinfo.txt").write_text("")
    assert library.sync().held_back == 1
    assert set(library.publications()) == {1, 2}


def test_a_held_back_duplicate_that_comes_to_win_gets_a_stand_in(library):
    library.add("Winner [1]", ["same"], title="The longer title")
    loser = library.add("Loser [2]", ["same"], title="Short")
    library.add("Other [3]")
    library.sync()
    (loser / "galleryinfo.txt").write_text("")
    library.remove("Winner [1]", queues=1)
    library.sync()
    assert list(library.members(2)) == ["ComicInfo.xml"]
    (loser / "galleryinfo.txt").write_text(galleryinfo(title="Short"))
    library.sync()
    assert library.members(2)["0001.jpg"] == page("same")


@on_both_databases
def test_folders_that_the_catalog_cannot_point_at_are_held_back(library, backend):
    library.add("Good [1]")
    names = ["", "No gid", "Zero [0]", f"Huge [{2**63}]", os.fsdecode(b"Caf\xe9 [5]")]
    for name in [*names, f"Large [{2**32}]"]:
        library.add(name)
    library.add("/".join(["deep"] * 40) + "/Book [6]")
    library.sync()
    too_large = {f"Large [{2**32}]"} if backend == "mariadb" else set()
    expected = {*names[:4], "Caf\\xe9 [5]", "/".join(["deep"] * 33)} | too_large
    assert set(library.held_back()) == expected
    assert set(library.sources()) == {"Good [1]", f"Large [{2**32}]"} - too_large


@on_both_databases
def test_values_past_the_cores_limits_are_shortened_with_a_warning(library):
    tags = f"language:{'l' * 100}, other:{'v' * 300}, other:{'v' * 301}, {'n' * 300}:x"
    library.add("Book [1]", title="題" * 30_000, comment="c" * 70_000, tags=tags)
    library.sync()
    source = library.sources()["Book [1]"]
    assert (source.title, source.comment) == ("題" * 21_845, "c" * 65_535)
    assert [(len(tag.name), len(tag.value)) for tag in source.tags] == [(8, 64), (5, 191), (191, 1)]
    assert len(library.logged("Gallery warning")) == 3


@on_both_databases
def test_awkward_file_names_are_published_and_never_point_elsewhere(library):
    names = ["a\\b.jpg", os.fsdecode(b"\xff.jpg"), "x.jpg", "x.jpg ", "X.JPG", "new\nline.jpg"]
    names += ["ß" * 125 + ".jpg", "ΐ" * 100 + ".jpg", "😀.jpg", "😁.jpg"]
    library.add("Back\\slash [1]", {name: page(ascii(name)) for name in names})
    assert library.sync().held_back == 0
    [(name, source)] = library.sources().items()
    assert source.source_locator == "Back\\slash [1]"
    files = library.files(name).values()
    assert len(files) == len(names) + 1
    assert all(
        (library.downloads / f.relative_locator).exists() for f in files if f.relative_locator
    )
    assert {page(ascii(name)) for name in names} < set(library.members(1).values())
    library.config.index_path.unlink()
    revision = library.revision
    assert (library.sync().books_built, library.revision) == (0, revision)


@on_both_databases
def test_one_folder_name_in_two_places_gets_two_stable_names(library):
    library.add("b/Book [1]", ["b"])
    library.sync()
    library.add("a/Book [1]", ["a"])
    library.add("c/book [1]", ["c"])
    library.sync()
    locators = {name: source.source_locator for name, source in library.sources().items()}
    assert locators["Book [1]"] == "b/Book [1]"
    assert sorted(locators.values()) == ["a/Book [1]", "b/Book [1]", "c/book [1]"]
    library.remove("b")
    library.sync()
    del locators["Book [1]"]
    assert {name: source.source_locator for name, source in library.sources().items()} == locators


@pytest.mark.parametrize("limit", [255, 143])
def test_friendly_names_are_visible_fit_and_last(library, monkeypatch, limit):
    monkeypatch.setattr(os, "pathconf", lambda *_: limit)
    titles = ["x" * 251, "題" * 83, "...dots", unicodedata.normalize("NFD", "Café"), "a\nb"]
    for gid, title in enumerate(titles, start=1):
        library.add(f"{title} [{gid}]", 1)
    library.sync()
    names = {gid: p.artifacts[0].name for gid, p in library.publications().items()}
    for gid, name in names.items():
        assert name.endswith(f"[{gid}].cbz") and len(name.encode()) <= limit and name[0] != "."
    assert len(names[1]) == limit
    assert library.sync().komga_changes == 0


def test_links_lead_neither_out_nor_round(library):
    folder = library.add("Book [1]")
    (folder / "loop").symlink_to(library.downloads)
    (folder / "3.jpg").symlink_to("1.jpg")
    (library.downloads / "Alias [1]").symlink_to(folder)
    library.add("../outside/Foreign [2]")
    (library.downloads / "out").symlink_to(library.home / "outside")
    library.sync()
    assert set(library.sources()) == {"Book [1]"}
    assert set(library.held_back()) == {"out"}
    assert library.members(1)["0003.jpg"] == library.members(1)["0001.jpg"]


def test_a_link_left_behind_by_a_move_does_not_hold_the_gallery_back(library):
    library.add("old/Book [1]", 1)
    library.sync()
    (library.downloads / "old").rename(library.downloads / "new")
    (library.downloads / "old").symlink_to("new")
    assert library.sync().held_back == 0
    assert [source.source_locator for source in library.sources().values()] == ["new/Book [1]"]


@pytest.mark.slow
def test_users_text_stays_text(library):
    title = "</Title><x a='&amp;'> \x1b[31m'); DROP TABLE files; --"
    library.add("..\n2026-01-01 [ERROR] forged [1]", title=title, tags="artist:<b>&")
    library.add("bad\n2026-01-01 [ERROR] forged")
    done = library.cli("--once")
    library.check()
    assert not [line for line in done.stderr.splitlines() if line.startswith("2026-01-01")]
    assert library.publications()[1].source_title == title
    info = ElementTree.fromstring(library.members(1)["ComicInfo.xml"])
    assert (info.findtext("Title"), info.findtext("Penciller")) == (
        title.replace("\x1b", ""),
        "<b>&",
    )


def test_bad_pages_are_kept_and_reported(library):
    library.add("Book [1]", {"1.jpg": b"", "2.png": b"no image", "3.jpg": page(3)})
    assert library.sync().held_back == 0
    members = library.members(1)
    assert (members["0001.jpg"], members["0002.png"]) == (b"", b"no image")
    assert [event["warning"] for event in library.logged("Page warning")] == [
        "1.jpg: is empty; stored unchanged",
        "2.png: cannot be decoded; stored unchanged",
    ]


@pytest.mark.parametrize(("trust_inodes", "rehashed"), [(True, 2), (False, 0)])
def test_inodes_can_be_left_out_of_signatures(
    library, monkeypatch, trust_inodes, rehashed, aged_files
):
    library.configure("paths", trust_inodes=trust_inodes)
    library.add("Book [1]")
    library.sync()
    real, add = Signature.of, Folder.add

    def add_with_another_inode(folder, name, status):
        add(folder, name, status)
        folder._inode_sum += 1

    monkeypatch.setattr(Folder, "add", add_with_another_inode)
    monkeypatch.setattr(Signature, "of", lambda s: real(s)._replace(inode=2**64 - s.st_ino))
    summary = library.sync()
    assert (summary.files_hashed, summary.komga_changes) == (rehashed, int(trust_inodes))
    library.add("Other [2]")  # Its worker sees other inodes than the scan did.
    assert library.sync().publications == 2


def test_a_filesystem_that_cannot_flush_folders_works_with_one_warning(library, monkeypatch):
    real_fsync = os.fsync

    def fsync(descriptor):
        if os.path.isdir(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.EINVAL, "Invalid argument")
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.delattr(os, "link")
    durable._warn_of_unflushable_folders.cache_clear()
    library.add_many(2)
    assert library.sync().publications == 2
    assert len(library.logged("This filesystem cannot flush folders")) == 1
