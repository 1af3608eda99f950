"""A messy download folder with every kind of gallery, and what the library should make of it."""

import itertools
import shutil
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace

from support import downloaders as dl
from support.containers import pdf, rarred, seven_zipped, tarred
from support.downloaders import write, zipped
from support.galleries import encoded, galleryinfo, page
from support.pages import art

ADVERT = page("advert")
SHELVES = ("", "", "Sorted", "Sorted/2024", "本棚", "Share")
SERIES = (
    "[Mill Works] Paper Boats",
    "[山の工房 (北)] 港の日記",
    unicodedata.normalize("NFD", "Café Étoile"),
    "(Fair 9) [A & B] Salt: Road? <Redux>",
)
_WORDS = ("Harbour", "Winter", "Paper", "Quiet", "Amber", "Northern", "Hollow", "Little", "Far")
_THINGS = ("Ferry", "Orchard", "Lantern", "Valley", "Garden", "Bridge", "Tide", "Kite", "Mill")


def _hath(item):
    info = galleryinfo(item.title, f"artist:{item.artist}", downloaded=item.downloaded)
    return {"galleryinfo.txt": info.encode()}


def _gallery_dl(item):
    info = dl.info_json(item.gid, len(item.pages), title=item.title, tags=[f"artist:{item.artist}"])
    return {"info.json": info}


def _info_txt(item):
    return dl.info_txt(item.gid, len(item.pages), item.title, images=list(item.files))


# Each returns the files of a folder or the bytes of an archive, whose suffix ends the form's name.
DOWNLOADS = {
    "H@H": lambda item: item.files | _hath(item),
    "H@H.zip": lambda item: zipped(item.files | _hath(item), inner="Inner/"),
    "H@H.rar": lambda item: rarred(item.files | _hath(item)),
    "H@H.7z": lambda item: seven_zipped(item.files | _hath(item)),
    "H@H.tar": lambda item: tarred(item.files | _hath(item), "gz"),
    "H@H beside a PDF": lambda item: {"book.pdf": item.as_pdf()} | _hath(item),
    "gallery-dl": lambda item: item.files | _gallery_dl(item),
    "gallery-dl beside a CBZ": lambda item: {"book.cbz": zipped(item.files)} | _gallery_dl(item),
    "gallery-dl with sidecars": lambda item: dl.with_sidecars(item.gid, item.files),
    "eze": lambda item: item.files | {"info.json": dl.eze(item.gid, title=item.title)},
    "info.txt": lambda item: item.files | {"info.txt": _info_txt(item)},
    "comment.zip": lambda item: zipped(item.files, comment=_info_txt(item)),
    "EhViewer": lambda item: item.files | {".ehviewer": dl.ehviewer(item.gid, len(item.pages))},
    "EhViewer.cbz": lambda item: zipped(item.files | {"ComicInfo.xml": dl.comicinfo(item.gid)}),
}
SCANS = {
    "scan": lambda item: item.files,
    "scan.cbz": lambda item: zipped(item.files),
    "scan.cbr": lambda item: rarred(item.files),
    "scan.cb7": lambda item: seven_zipped(item.files),
    "scan.cbt": lambda item: tarred(item.files),
    "scan.pdf": lambda item: item.as_pdf(),
}


@dataclass(eq=False)
class Item:
    title: str
    pages: list[bytes]
    form: str
    gid: int | None
    shelf: str
    artist: str
    name: str
    downloaded: str = "2024-01-01 00:00"
    is_resample: bool = False
    # True if another item has its gid or some of its pages.
    is_related: bool = False

    @property
    def locator(self):
        gid = f" [{self.gid}{'-780x' * self.is_resample}]" if self.gid else ""
        suffix = "" if self.form == "info.txt" else "".join(self.form.partition(".")[1:])
        return f"{self.shelf}/{self.name}{gid}{suffix}".lstrip("/")

    @property
    def files(self):
        return {f"{number:03}.jpg": content for number, content in enumerate(self.pages, start=1)}

    def content(self):
        return (DOWNLOADS | SCANS)[self.form](self)

    def as_pdf(self):
        return pdf(*([content] for content in self.pages))


class Collection:
    def __init__(self, root, rng):
        self.root, self.rng = root, rng
        self.items = []
        # By locator, each with the item that it should have been.
        self.flawed = {}
        self._numbers = itertools.count(1001)

    def new(self, form=None, title=None, **fields):
        """Return an item with pages of its own, without writing it."""
        rng, number = self.rng, next(self._numbers)
        form = form or rng.choice([*DOWNLOADS, *SCANS])
        title = title or f"{rng.choice(_WORDS)} {rng.choice(_THINGS)} ({number:x})"
        pages = [page(f"{number} {n}") for n in range(rng.randint(3, 5))]
        gid = number if form in DOWNLOADS else None
        item = Item(title, pages, form, gid, rng.choice(SHELVES), f"studio {number}", title)
        return replace(item, **fields)

    def add(self, item):
        self._write(item.locator, item.content())
        self.items.append(item)
        return item

    def add_flawed(self, flaw):
        item = self.new(flaw.form, shelf=self.rng.choice(["", "Inbox"]))
        locator = replace(item, form="scan").locator + flaw.suffix if flaw.suffix else item.locator
        self._write(locator, flaw.spoil(item, item.content()))
        self.flawed[locator] = flaw, item

    def repair(self, locator):
        """Put a flawed item right, in place if its name stays."""
        _, item = self.flawed.pop(locator)
        if locator != item.locator:
            _delete(self.root / locator)
        for path in (self.root / locator).glob("*.part"):
            _delete(path)
        self.add(item)

    def _write(self, locator, content):
        if isinstance(content, bytes):
            write(self.root, {locator: content})
        else:
            write(self.root / locator, content)

    def add_relative(self, item, form=None, **fields):
        item.is_related = True
        return self.add(self.new(form, **{"pages": item.pages, "is_related": True} | fields))

    def remove(self, item):
        self.items.remove(item)
        _delete(self.root / item.locator)

    def move(self, item, **fields):
        old = self.root / item.locator
        vars(item).update(fields)
        (new := self.root / item.locator).parent.mkdir(parents=True, exist_ok=True)
        old.rename(new)

    def rewrite(self, item, **fields):
        self.remove(item)
        vars(item).update(fields)
        self.add(item)

    def fill(self):
        for form in [*DOWNLOADS, *SCANS] * 3 + ["H@H"] * 15:
            self.add(self.new(form))
        for form in ["H@H"] * 8 + ["H@H.zip", "gallery-dl", "scan.cbz"]:
            (item := self.new(form)).pages.append(ADVERT)
            self.add(item)
        for series, number in itertools.product(SERIES, (1, 2, 3)):
            self.add(self.new(self.rng.choice(["H@H", "scan.cbz"]), f"{series} {number}"))
        for saga, number in itertools.product(("Saga", "物語 [完]"), range(1, 5)):
            self.add(self.new(self.rng.choice([*SCANS]), f"Chapter {number}", shelf=saga))
        for original in self.items[:20:3]:
            self.add_relative(original)
        for short in self.items[20:40:5]:
            self.add_relative(short, pages=[*short.pages, page(f"more {short.title}")])
        for original in self.items[60:63]:
            small = [page(content, (8, 12)) for content in original.pages]
            self.add_relative(original, "H@H", gid=original.gid, pages=small, is_resample=True)
        for title, width in itertools.product(("Dunes", "Pines"), (300, 200)):
            drawn = (art(f"{title} {n}").resize((width, width * 17 // 12)) for n in range(3))
            self.add(self.new("H@H", f"{title} at {width}px", pages=[*map(encoded, drawn)]))
        for flaw in FLAWS:
            self.add_flawed(flaw)
        clutter = ("Thumbs.db", "@eaDir/1.jpg/thumb.jpg", "#recycle/Old/1.jpg", "._001.jpg")
        for folder in ("", "Sorted", "Saga", self.items[0].locator):
            write(self.root / folder, dict.fromkeys(clutter, page("clutter")))
        write(self.root, {"Saga/cover.jpg": page("cover"), "notes.txt": b"To read"})


@dataclass
class Flaw:
    """How an item is spoilt, and the words of the remedy that putting it right follows."""

    form: str
    remedy: str
    # From the item and its sound content to what is written in its place.
    spoil: Callable
    # Set if the spoilt file has this suffix in place of the item's own.
    suffix: str | None = None


def _cut(_, content):
    return content[: len(content) // 2]


def _with(name, spoil):
    return lambda _, files: files | {name: spoil(files.get(name))}


FLAWS = (
    *(Flaw(form, "fetch it again", _cut) for form in ("scan.cbz", "scan.pdf", "H@H.rar", "H@H.7z")),
    Flaw("scan.cbz", "Fetch it again", lambda _, data: data.replace(b"JFIF", b"JFIG", 1)),
    Flaw("scan.cbz", "fetch it again", lambda *_: b""),
    Flaw("scan.cb7", "has no password", lambda item, _: seven_zipped(item.files, "-psecret")),
    Flaw("scan.cbz", "no password", lambda i, _: seven_zipped(i.files, "-psecret", name="a.zip")),
    Flaw(
        "scan", "unpack it into a folder", lambda i, _: zipped({"a.cbz": zipped(i.files)}), ".zip"
    ),
    Flaw("scan.cbz", "a plain ZIP", lambda i, _: seven_zipped(i.files, "-v300b"), ".7z.001"),
    Flaw("scan.cbz", "Convert it to a CBZ", lambda _, content: content, ".epub"),
    Flaw("scan", "Let the download finish", lambda _, files: files, "_tmp"),
    Flaw("scan", "Let the download finish", _with("009.jpg.part", lambda _: b"half")),
    Flaw("scan", "take the number out", lambda _, files: files, " [2019]"),
    Flaw("H@H", "Let the download finish", lambda item, _: item.files),
    Flaw("gallery-dl", "Let the download finish", lambda _, files: dict([*files.items()][1:])),
    Flaw("gallery-dl", "download the gallery again", _with("info.json", lambda text: text[:60])),
    Flaw("H@H", "download the gallery again", _with("galleryinfo.txt", lambda text: text[:20])),
    Flaw("H@H", "as UTF-8", _with("galleryinfo.txt", lambda text: text + "é".encode("latin-1"))),
    Flaw("H@H", "YYYY-MM-DD", _with("galleryinfo.txt", lambda text: text.replace(b"2020-", b"x"))),
)


def _delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
