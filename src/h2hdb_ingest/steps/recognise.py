"""Telling whether a book in the store would serve an order. All of this blocks."""

import hashlib
import itertools
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from h2hdb_ingest.cbz.comicinfo import comicinfo
from h2hdb_ingest.cbz.manifest import read_manifest
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.books import Book
from h2hdb_ingest.index.orders import Order, Predecessor
from h2hdb_ingest.model import GALLERYINFO, Member, Profile
from h2hdb_ingest.policy.digests import ManifestDigest
from h2hdb_ingest.policy.manifests import accepted_manifests, book_manifest, digests_in
from h2hdb_ingest.policy.names import leaf
from h2hdb_ingest.policy.pages import claimed_suffix
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import describe


def recognise(
    orders: Sequence[Order], stored: Mapping[int, list[str]], store: Store, config: Config
) -> dict[str, Book]:
    """A book for each order that `stored` has one for, by locator."""
    found = {}
    for order in orders:
        published = [order.predecessor.artifact] if order.predecessor else []
        for name in [*published, *stored.get(order.header.gid, [])]:
            if (artifact := describe(file := store.file_of(name), name)) and (
                served := _served(order, name, file, config)
            ):
                found[order.locator] = Book(artifact, served)
                break
    return found


def _served(order: Order, name: str, file: Path, config: Config) -> str | None:
    """The order's recipe, if the book with this name will do for it."""
    source, _ = digests_in(stored := read_manifest(file))
    before, legacy = order.predecessor, not config.paths.rebuild_legacy_cbz
    if source is None:
        is_placeholder = stored == book_manifest(config.profile, None, None)
        return stored if is_placeholder and order.held_back and not before else None
    if stored not in accepted_manifests(config.profile, source, order.content, legacy=legacy):
        return None
    if source == order.manifest or (
        _reads_as(order, before, config.profile)
        if before and before.artifact == name
        else _proves_the_same(file, source, order, config.profile)
    ):
        return stored.replace(source, order.manifest)
    return None


def _reads_as(order: Order, before: Predecessor, profile: Profile) -> bool:
    """Would a new book differ only in its galleryinfo.txt, as after a repeat download?"""

    earlier = replace(before.members, drops_spam=order.members.drops_spam)
    pairs = itertools.zip_longest(_contents(order.members), _contents(earlier))
    same_files = all(new == old for new, old in pairs)
    new, old = order.header, before.header
    if not (old.category or old.url):  # A reading from the catalog has neither.
        old = replace(old, category=new.category, url=new.url)
    return same_files and comicinfo(new, 0, profile) == comicinfo(old, 0, profile)


def _proves_the_same(file: Path, source: str, order: Order, profile: Profile) -> bool:
    """For a book from history: do today's files, with its own galleryinfo.txt, give its digest?"""

    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(file) as book:
        info, digest = book.read(GALLERYINFO), ManifestDigest()
        files = {f.name: (f.sha256, f.signature.size) for f, _ in order.members}
        files[GALLERYINFO] = hashlib.sha256(info).hexdigest(), len(info)
        for name in sorted(files, key=lambda name: (name.casefold(), name)):
            digest.add(name, *files[name])
        pages = sum(name[0].isdigit() for name in book.namelist())
        same_files = digest.finish(files[GALLERYINFO][0]) == source
        return same_files and book.read("ComicInfo.xml") == comicinfo(order.header, pages, profile)
    return False


def _contents(members: Iterable[Member]) -> Iterator[tuple[str, str | None]]:
    for file, excluded in members:
        if not excluded and file.name != GALLERYINFO:
            # Pages are numbered anew, so only their order counts.
            yield file.sha256, None if claimed_suffix(file.disk_name) else leaf(file.disk_name)
