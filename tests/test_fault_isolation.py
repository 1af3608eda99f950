"""One bad gallery, file or page does not stop the others."""

import errno
import os
import shutil
import tracemalloc
from datetime import UTC, datetime

import pytest

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.policy.names import alias
from h2hdb_ingest.scan.metadata.galleryinfo import parse_galleryinfo
from support import on_both_databases
from support.checker import sha256
from support.containers import tarred
from support.galleries import galleryinfo, page

IN_WORKERS = "import os, signal, sys\nif '--multiprocessing-fork' in sys.argv:\n"


@pytest.mark.slow
def test_a_gallery_that_does_not_fit_is_held_back_until_there_is_room(library, small_disk):
    small_disk(library.store, "8m")
    library.add_many(2)
    library.sync()
    (ballast := library.store / "ballast").write_bytes(bytes(4 << 20))
    library.add("Large [3]", {f"{number}.bin": os.urandom(1 << 20) for number in range(4)})
    library.add_many(3, first=4)
    library.remove("Book [1]", queues=1)
    for _ in range(3):
        assert library.sync().publications == 4
    assert library.held_back() == {"Large [3]": f"Its book does not fit in {library.store}"}
    ballast.unlink()
    assert library.sync().publications == 5


@pytest.mark.slow
def test_unpacking_an_archive_stops_before_the_store_is_full(library, small_disk, in_every_process):
    in_every_process(
        "import shutil\n"
        "import h2hdb_ingest.sources.unpacking as unpacking\n"
        "read = unpacking.UnpackedArchive._read_entry\n"
        "def noting(*arguments):\n"
        "    try: read(*arguments)\n"
        f"    finally: print(shutil.disk_usage('{library.store}').free, "
        f"file=open('{library.home}/free', 'a'))\n"
        "unpacking.UnpackedArchive._read_entry = noting"
    )
    small_disk(library.store, "8m")
    library.configure("paths", other_formats=True)
    library.add_many(1)
    files = {f"{number}.jpg": os.urandom(1 << 18) for number in range(40)}
    files["galleryinfo.txt"] = galleryinfo().encode()
    (library.downloads / "Large [3].cbt").write_bytes(tarred(files))
    assert library.sync().publications == 1
    assert library.held_back() == {"Large [3].cbt": f"Its book does not fit in {library.store}"}
    assert min(map(int, (library.home / "free").read_text().split())) > 1 << 19


def test_a_linked_folder_in_the_store_holds_back_only_its_own(library):
    library.configure("paths", cbz_grouping="date-yyyy")
    for folder in (library.store, outside := library.home / "outside"):
        folder.mkdir()
    (library.store / "2020").symlink_to(outside)
    library.add_many(1)
    library.add("Other [2]", uploaded="2019-01-01 00:00")
    assert [library.sync().publications for _ in range(2)] == [1, 1]
    assert ("symbolic link" in library.held_back()["Book [1]"], os.listdir(outside)) == (True, [])


def test_a_refusal_after_the_commit_does_not_exit_2(library, strike):
    def refuse():
        raise RefusedError("No")

    library.add_many(1)
    strike("h2hdb_ingest.sync.clean_up", "before", refuse)
    assert library.call("--once").returncode == 1


@on_both_databases
def test_a_name_beside_its_own_escaped_spelling(library):
    raw = os.fsdecode(b"caf\xe9")
    library.add("Book [1]", {f"{raw}.jpg": page(1), "caf\\xe9.jpg": page(2)})
    library.add(f"{raw} [2]")
    library.add("caf\\xe9 [2]")
    library.add("Clash [3]", {f"{raw}.jpg": page(3), alias(f"{raw}.jpg"): page(4)})
    for _ in range(2):
        assert library.sync().publications == 2
    assert {page(1), page(2)} < set(library.members(1).values())
    assert set(library.held_back()) == {"Clash [3]", "caf\\xe9 [2] (not UTF-8)"}


@on_both_databases
@pytest.mark.parametrize("title", ["İ" + "x" * 70_000, "ΐ" * 20_000], ids=["one", "all"])
def test_a_title_whose_casefold_is_longer_is_shortened(library, title):
    library.add("Book [1]", title=title)
    library.sync()
    assert 65_530 <= len(library.publications()[1].sort_title.encode()) <= 65_535


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    "info",
    [
        {"tags": ",".join(map(str, range(1_000_000)))},
        {"comment": "ab\n" * 2_000_000},
        {"comment": "ab " * 2_000_000},
    ],
    ids=["tags", "lines", "words"],
)
def test_a_huge_galleryinfo_takes_a_few_times_its_size(info):
    data = galleryinfo(**info).encode()
    tracemalloc.start()
    parse_galleryinfo(data, 1, datetime.now(UTC))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * len(data)


@pytest.mark.slow
def test_a_page_that_kills_its_worker_is_tried_ever_less_often(library, in_every_process):
    deaths = library.home / "deaths"
    in_every_process(
        f"{IN_WORKERS}    import pic_scale; resize = pic_scale.resize\n"
        "    def deadly(image, *rest):\n"
        f"        if image.size == (801, 900): open('{deaths}', 'a').write('x'); os.abort()\n"
        "        return resize(image, *rest)\n"
        "    pic_scale.resize = deadly"
    )
    folder = library.add("Deadly [1]", {"1.jpg": page(1, (801, 900))})

    def deaths_after_a_pass():
        library.sync()
        return len(deaths.read_text())

    assert [deaths_after_a_pass() for _ in range(3)] == [1, 2, 2]
    library.add("New [2]")
    assert (deaths_after_a_pass(), set(library.publications())) == (2, {2})
    library.query(library.config.index_path, "UPDATE galleries SET retry_at = retry_at - 901")
    assert deaths_after_a_pass() == 3
    library.query(library.config.index_path, "UPDATE galleries SET retry_at = retry_at - 901")
    assert (deaths_after_a_pass(), list(library.held_back())) == (3, ["Deadly [1]"])
    (folder / "1.jpg").write_bytes(page(1))
    assert library.sync().publications == 2


@pytest.mark.slow
@pytest.mark.parametrize("module", ["numpy", "pic_scale"])
def test_a_cpu_that_a_library_dies_on_is_not_the_pages_fault(new_library, in_every_process, module):
    old, new = new_library(), new_library()
    for library in (old, new):
        library.add(
            "Book [1]", {f"1.{kind}": page(1, (800, 900), kind) for kind in ("png", "jpeg")}
        )
    new.sync()
    in_every_process(
        f"{IN_WORKERS}    sys.addaudithook(lambda event, what: event == 'import' "
        f"and what[0] == '{module}' and signal.raise_signal(signal.SIGILL))"
    )
    done = old.cli("--once")
    assert ("this CPU" in done.stderr, old.held_back()) == (True, {}), done.stderr
    if module == "numpy":
        assert sha256(old.artifact(1)) == sha256(new.artifact(1))
    else:
        assert done.returncode == 1


def test_a_temporary_file_that_cannot_be_written_names_the_store(library, in_every_process):
    in_every_process(
        f"{IN_WORKERS}    import h2hdb_ingest.cbz.zipwriter as z; add = z.ZipWriter.add\n"
        "    def fail(writer, name, content):\n"
        f"        if name == 'galleryinfo.txt': raise OSError({errno.EIO}, 'Input/output error')\n"
        "        add(writer, name, content)\n"
        "    z.ZipWriter.add = fail"
    )
    library.add_many(1)
    done = library.call("--once")
    assert (done.returncode, f"Cannot use {library.store}: Input" in done.stderr) == (1, True)
    assert library.held_back() == {}


def test_removals_go_out_when_no_book_fits_any_more(library, small_disk):
    small_disk(library.store)
    library.add("Winner [1]", ["same"], title="The longer title")
    library.add("Loser [2]", ["same"], title="Short")
    library.add("Other [3]")
    library.sync()
    (library.store / "ballast").write_bytes(
        bytes(shutil.disk_usage(library.store).free - (1 << 20))
    )
    library.remove("Winner [1]", queues=1)
    library.sync()
    assert (set(library.publications()), list(library.held_back())) == ({2, 3}, ["Loser [2]"])
