"""Each container gives the book that its folder would, or a cause."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
import zlib
from contextlib import closing

import pytest

from h2hdb_ingest.scan import ScanOptions, scan
from h2hdb_ingest.sources.zip import ZipArchive
from h2hdb_ingest.workers.memory import PageBudget
from h2hdb_ingest.workers.thumbnails import dimensions_of, thumbnail_of
from support import SAMPLES, needs_samples, unavailable
from support.containers import pdf, seven_zipped, tarred
from support.downloaders import info_json, info_txt, pages, write, zipped
from support.galleries import galleryinfo, page

INFO = {"galleryinfo.txt": galleryinfo().encode()}
PAGES = {"10.jpg": page(10), "2.jpg": page(2), "1 頁.jpg": page(1)}
IN_ORDER = [page(1), page(2), page(10)]
SOUND = INFO | PAGES


@pytest.fixture
def any_format(library):
    library.configure("paths", other_formats=True)
    return library


async def scanned(root, files):
    return await scan(write(root, files), options=ScanOptions(other_formats=True))


def pages_of(library, gid):
    return [data for name, data in library.members(gid).items() if name[0].isdigit()]


def listed(library):
    items = library.answer("status")["not_imported"]["items"]
    return {item["locator"]: f"{item['cause']}. {item['remedy']}" for item in items}


ZIPS = {
    "bzip2": lambda files: zipped(files, compression=zipfile.ZIP_BZIP2),
    "LZMA": lambda files: zipped(files, compression=zipfile.ZIP_LZMA),
    "zstd": lambda files: zipped(files, compression=zipfile.ZIP_ZSTANDARD),
    "Deflate64": lambda files: seven_zipped(files, "-mm=Deflate64", name="a.zip"),
    "LZMA, no end marker": lambda files: seven_zipped(files, "-mm=LZMA:eos=off", name="a.zip"),
    "xz": lambda files: seven_zipped(files, "-mm=xz", name="a.zip"),
}


@pytest.mark.parametrize("method", ZIPS)
def test_every_zip_method_is_read(tmp_path, method):
    files = PAGES | {"empty": b"", "long": os.urandom(40_000) * 4 + bytes(1 << 20)}
    (path := tmp_path / "a.zip").write_bytes(ZIPS[method](files))
    with closing(ZipArchive(str(path))) as archive:
        for name, content in files.items():
            with archive.open(name) as member:
                assert member.read(16) + member.read(len(content)) == content


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({f"/{name}": data for name, data in SOUND.items()}, [*SOUND]),
        ({f"表\\{name}": data for name, data in SOUND.items()}, [f"表/{name}" for name in SOUND]),
        (
            {f"a/b/c/{name}": data for name, data in SOUND.items()} | {"ComicInfo.xml": b"<a/>"},
            [f"a/b/c/{name}" for name in SOUND],
        ),
        (SOUND | {"bonus.pdf": b"%PDF-"}, [*SOUND, "bonus.pdf"]),
    ],
    ids=["leading slash", "backslashes", "wrappers below a tagger's file", "a PDF among pages"],
)
async def test_odd_but_harmless_members(tmp_path, files, expected):
    [gallery] = (await scanned(tmp_path, {"A [1].cbz": zipped(files)})).galleries
    assert {file.disk_name for file in gallery.files} == set(expected)


def test_a_backslash_that_is_half_a_character_separates_nothing(tmp_path):
    data = zipped({"AAxAA1.jpg": b""}).replace(b"AAxAA", "表\\表".encode("sjis"))
    with closing(ZipArchive(str(write(tmp_path, {"a.zip": data}) / "a.zip"))) as archive:
        assert [*map(os.fsencode, archive.members)] == ["表/表1.jpg".encode("sjis")]


def test_info_txt_may_be_the_zips_comment(any_format):
    with zipfile.ZipFile(data := io.BytesIO(zipped(PAGES, "inner/")), "a") as archive:
        archive.comment = info_txt(7, count=3)
    write(any_format.downloads, {"By title.zip": data.getvalue()})
    any_format.sync()
    assert pages_of(any_format, 7) == IN_ORDER


@pytest.mark.slow
def test_every_container_gives_the_same_pages_whatever_its_suffix(any_format, aged_files):
    def own(gid):
        return {name: data + b"%d" % gid for name, data in PAGES.items()}

    library = any_format
    files = {
        "Solid [1].cb7": seven_zipped(INFO | own(1)),
        "Misnamed [2].cbz": seven_zipped({f"a/b/{n}": d for n, d in (INFO | own(2)).items()}),
        "Misnamed [3].cbr": zipped(INFO | own(3)),
        "Plain [4].cbt": tarred({f"./{name}": data for name, data in (INFO | own(4)).items()}),
        "By title.cbt": tarred({"info.json": info_json(5, 3)} | own(5), "gz"),
        "Beside [6]/galleryinfo.txt": INFO["galleryinfo.txt"],
        "Beside [6]/pages.7z": seven_zipped(own(6)),
        "Beside [7]/galleryinfo.txt": INFO["galleryinfo.txt"],
        "Beside [7]/pages.pdf": pdf(*([data + b"7"] for data in IN_ORDER)),
    }
    write(library.downloads, files)
    assert library.sync().held_back == 0
    for gid in range(1, 8):
        assert pages_of(library, gid) == [data + b"%d" % gid for data in IN_ORDER]
    assert library.members(1)["galleryinfo.txt"] == INFO["galleryinfo.txt"]

    def note(event, arguments):  # A hook cannot be removed, so it keeps only these paths.
        if event == "open" and str(arguments[0]).endswith(tuple(files)):
            opened.append(arguments[0])

    opened = []
    sys.addaudithook(note)
    library.run()
    assert opened == []
    library.config.index_path.unlink()
    assert library.sync().books_built == 0


@pytest.mark.slow
def test_a_solid_archive_is_unpacked_twice_and_only_in_workers(
    any_format, tmp_path, in_every_process
):
    in_every_process(
        "import multiprocessing, h2hdb_ingest.sources.libarchive as m\n"
        "def counted(request, real=m.seven_zip):\n"
        f"    with open({str(log := tmp_path / 'log')!r}, 'a') as log:\n"
        "        print(multiprocessing.parent_process() is not None, file=log)\n"
        "    return real(request)\n"
        "m.seven_zip = counted"
    )
    write(any_format.downloads, {"A [1].7z": seven_zipped(INFO | pages(*range(30)))})
    any_format.configure("paths", scan_batch_files=4)
    assert any_format.cli("--once").returncode == 0
    assert (len(pages_of(any_format, 1)), log.read_text().split()) == (30, ["True", "True"])


async def test_a_member_has_a_thumbnail(tmp_path):
    [gallery] = (await scanned(tmp_path, {"A [1].7z": seven_zipped(SOUND)})).galleries
    [file] = (file for file in gallery.files if file.name == "2.jpg")
    budget = PageBudget(tmp_path, 1 << 30, 1)
    assert dimensions_of(tmp_path / "A [1].7z", file, budget) == (16, 24)
    assert thumbnail_of(tmp_path / "A [1].7z", file, 8, budget).startswith(b"\xff\xd8")


def test_without_the_setting_a_pdf_stays_an_extra_and_other_books_are_listed(library):
    library.add("Book [1]", {"1.jpg": page(1), "notes.pdf": pdf([page(2)])})
    library.add("Book [2]", {"only.pdf": pdf([page(3)])})
    write(library.downloads, dict.fromkeys(["A.pdf", "B.cbt", "C.epub", "D.7z.001"], b"x"))
    library.sync()
    assert (pages_of(library, 1), pages_of(library, 2)) == ([page(1)], [])
    assert "extra-0001-notes.pdf" in library.members(1)
    found = listed(library)
    assert ["is off" in found[name] for name in ("A.pdf", "B.cbt")] == [True, True]
    assert ("not read" in found["C.epub"], "multi-volume" in found["D.7z.001"]) == (True, True)


async def test_a_pdf_beside_pages_or_their_archive_is_an_extra(tmp_path):
    files = {"A [1]/1.jpg": page(1), "B [2]/a.zip": zipped(PAGES)}
    for folder in ("A [1]", "B [2]"):
        files |= {f"{folder}/{name}": data for name, data in (INFO | {"x.pdf": b"x"}).items()}
    loose, packed = (await scanned(tmp_path, files)).galleries
    assert {"1.jpg", "x.pdf"} < {file.disk_name for file in loose.files}
    assert {"a.zip/2.jpg", "x.pdf"} < {file.disk_name for file in packed.files}


def test_a_pdf_beside_only_its_cover_gives_the_pages(any_format):
    any_format.add("Book [1]", {"cover.jpg": page(1), "a.pdf": pdf([page(2)], [page(10)])})
    any_format.add("Book [2]", {"cover.jpg": page(3), "a.epub": b"x"})
    any_format.add("Book [3]", {"Art.jpg": page(4), "Art.zip": zipped({"layers/a.psd": b"x"})})
    any_format.sync()
    assert (pages_of(any_format, 1), pages_of(any_format, 2)) == (IN_ORDER, [page(3)])
    assert "extra-0001-Art.zip" in any_format.members(3)


@pytest.mark.slow
async def test_a_bad_container_names_its_cause_and_stops_no_other(tmp_path):
    noise = SOUND | {"3.jpg": os.urandom(100_000)}
    cases = {
        "encrypted": [
            seven_zipped(SOUND, "-psecret"),
            seven_zipped(SOUND, "-psecret", "-mhe=on"),
            seven_zipped(SOUND, "-psecret", "-mem=AES256", name="a.zip"),
        ],
        "cut short": [
            seven_zipped(noise, "-v64k"),
            tarred(SOUND)[:1024],
            tarred(noise)[:1024].ljust(len(tarred(noise)), b"\0"),
            *(tarred(noise, method)[:50_000] for method in ("", "gz", "bz2", "xz", "zst")),
            pdf([page(1)])[:-20],
        ],
        "which is not read": [
            seven_zipped(SOUND, "-m0=Deflate64"),
            seven_zipped(SOUND, "-mm=PPMd", name="a.zip"),
        ],
        "is a link": [
            seven_zipped(SOUND, "-snl", name=name, link="3.jpg")
            for name in ("a.7z", "a.tar", "a.zip")
        ],
        "occurs twice": [tarred(SOUND | {"./2.jpg": b""})],
        "leads out": [tarred(SOUND | {"../2.jpg": b""})],
        "holds another archive": [
            tarred(INFO | {"a.pdf": b""}),
            zipped(INFO | {"a.pdf": b"", "cover.jpg": page(1)}),
        ],
        "is damaged": [seven_zipped(SOUND, "-m0=Copy").replace(b"JFIF", b"XFIF")],
    }
    files = {f"{cause}/{n} [1].cbz": data for cause in cases for n, data in enumerate(cases[cause])}
    result = await scanned(tmp_path, files | {"Good [2].cbt": tarred(SOUND)})
    assert [gallery.header.gid for gallery in result.galleries] == [2]
    assert {held.locator for held in result.held_back} == files.keys()
    assert not [held for held in result.held_back if held.locator.split("/")[0] not in held.cause]


async def test_a_split_zip_is_named_as_such(tmp_path):
    if not shutil.which("zip"):
        unavailable("needs Info-ZIP's zip")
    source = write(tmp_path / "in", SOUND | {"3.jpg": os.urandom(100_000)})
    (root := tmp_path / "out").mkdir()
    subprocess.run(["zip", "-qr", "-s", "64k", root / "A [1].zip", "."], cwd=source, check=True)
    [held] = (await scanned(root, {})).held_back
    assert "multi-volume" in held.cause


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import h2hdb_ingest.sources.unpacking as m; m.MAX_MEMBERS = 2", "members"),
        (
            "import h2hdb_ingest.sources.archive as m; m.MAX_UNPACKED_BYTES = 1000",
            "unpacks to more than 1,000 bytes",
        ),
        (
            "import h2hdb_ingest.workers.containers as w, h2hdb_ingest.sources.tar as m\n"
            "w.MEMBER_CPU_SECONDS = 0.2; m._blocks = lambda *_: iter(bytes, None)",
            "too much time or memory",
        ),
        (
            "import h2hdb_ingest.sources.tar as m; m._blocks = lambda *_: [bytes(1 << 30)]",
            "needs more memory",
        ),
    ],
    ids=["members", "size", "time", "memory"],
)
def test_a_container_past_a_limit_keeps_its_book(any_format, in_every_process, code, cause):
    any_format.configure("paths", page_memory_mb=200)
    write(any_format.downloads, {"A [1].cbt": tarred(SOUND)})
    any_format.sync()
    book = any_format.artifact(1)
    write(any_format.downloads, {"A [1].cbt": tarred(SOUND | {"3.jpg": page(3)})})
    any_format.add_many(1, first=2)
    in_every_process(code)
    assert (any_format.sync().publications, any_format.artifact(1)) == (2, book)
    assert cause in any_format.held_back()["A [1].cbt"]


@pytest.mark.slow
def test_a_container_may_be_larger_than_the_memory_budget(any_format):
    any_format.configure("paths", page_memory_mb=64)
    files = SOUND | {"large": bytes(50 << 20)}
    packed = {"A [1].7z": seven_zipped(files, "-m0=Copy"), "B [2].cbt": tarred(files)}
    write(any_format.downloads, packed)
    assert any_format.sync().held_back == 0


@pytest.mark.slow
def test_without_libarchive_a_7z_is_listed_until_it_is_there(
    any_format, monkeypatch, aged_files, spawned_workers
):
    write(any_format.downloads, {"A [1].7z": seven_zipped(SOUND), "B [2].cbt": tarred(INFO)})
    with monkeypatch.context() as patch:
        patch.setenv("LIBARCHIVE", "/no/such/library")
        assert any_format.sync().publications == 1
    assert "apt install" in listed(any_format)["A [1].7z"]
    any_format.sync()
    assert pages_of(any_format, 1) == IN_ORDER


@pytest.mark.slow
def test_a_folder_with_a_7z_that_loses_its_gid_queues_nothing(any_format):
    any_format.add_many(1, first=2)
    folder = write(any_format.downloads / "A [1]", INFO | {"a.7z": seven_zipped(PAGES)})
    any_format.sync()
    folder.rename(folder.with_name("A"))
    assert any_format.sync().publications == 2


@needs_samples
async def test_a_rar_that_is_not_whole_is_refused(tmp_path):
    whole = (SAMPLES / "archives" / "rar4.rar").read_bytes()
    (volume := bytearray(whole))[10] |= 1  # In the main header's flags.
    volume[7:9] = zlib.crc32(volume[9:20]).to_bytes(4, "little")[:2]
    two_members = whole[: whole.index(b"IEND", whole.index(b"IEND") + 1) + 8]
    files = {"1/a.part1.rar": volume, "1/a.part2.rar": volume, "2/a.rar": two_members}
    files |= {f"{gid}/galleryinfo.txt": INFO["galleryinfo.txt"] for gid in (1, 2)}
    first, second = (await scanned(tmp_path, files)).held_back
    assert ("multi-volume" in first.cause, "no end marker" in second.cause) == (True, True)


@needs_samples
@pytest.mark.slow
def test_the_public_samples(any_format):
    good = {"rar4.rar": 3, "rar5.rar": 1, "rar5-solid.rar": 3, "7zip.7z": 1, "komga.pdf": 1}
    bad = {"rar4-solid.rar": "solid RAR 4", "rar5-encrypted.rar": "is encrypted"}
    for gid, name in enumerate(good | bad, start=1):
        data = (SAMPLES / "archives" / name).read_bytes()
        write(any_format.downloads / f"{name} [{gid}]", INFO | {name: data, "own": b"%d" % gid})
    any_format.sync()
    assert [len(pages_of(any_format, gid)) for gid in range(1, 6)] == [*good.values()]
    held = {locator.split()[0]: cause for locator, cause in any_format.held_back().items()}
    assert held.keys() == bad.keys() and all(bad[name] in held[name] for name in bad)
