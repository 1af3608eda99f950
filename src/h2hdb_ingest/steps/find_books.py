"""Find books: give each winner a stored book that matches it, so that only the rest are built."""

from dataclasses import dataclass

from anyio import to_thread

from h2hdb_ingest.cbz.stored import (
    comicinfo_digest,
    files_digest,
    infer_record,
    read_manifest,
    was_built_from,
)
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.books import Book, BookSpec, MissingBooks
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.model import BookRecord
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.manifests import book_manifest, digests_in, manifest_matches
from h2hdb_ingest.policy.names import is_in_legacy_order
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import artifact_at


async def find_books(run: Pass, plan: Plan) -> MissingBooks | None:
    """Return the winners that still need a book, if there are any."""
    if run.store is None:
        return None
    await _find_in_index(run, run.store, plan)
    await _find_in_store(run, run.store, plan)
    await plan.books.keep_for_held_back()
    missing = await plan.books.missing()
    return missing if missing.workload.galleries else None


async def _find_in_index(run: Pass, store: Store, plan: Plan) -> None:
    await plan.books.match_known(run.config, run.edits)
    async for names in plan.books.unpublished():
        async with store.lock():  # `prune` may delete any book until it is protected.
            present = await to_thread.run_sync(store.present, names)
            await store.protect(present, run.protection)
        if lost := set(names) - set(present):
            await plan.books.unassign(lost)


async def _find_in_store(run: Pass, store: Store, plan: Plan) -> None:
    missing = await plan.books.missing()
    run.progress.begin("looking for finished books", missing.workload.galleries, "books")
    async for specs in missing.batches():
        async with store.lock():
            stored = await store.names_by_gid([spec.header.gid for spec in specs])
            known = await store.records.get(name for names in stored.values() for name in names)
            matcher = _Matcher(store, run.config, run.edits, stored, dict(known))
            found = await to_thread.run_sync(matcher.match_all, specs)
            await store.protect([book.artifact.name for book in found.values()], run.protection)
            await store.records.add({n: r for n, r in matcher.records.items() if n not in known})
        await plan.books.assign(found, matcher.records)
        run.progress.advance(len(specs))


@dataclass(frozen=True)
class _Matcher:
    """Compares stored books with what they would be built from now. Does blocking I/O."""

    store: Store
    config: Config
    edits: Edits
    names_by_gid: dict[int, list[str]]
    # Records that are inferred for older books are added to these.
    records: dict[str, BookRecord]

    def match_all(self, specs: list[BookSpec]) -> dict[str, Book]:
        return {spec.locator: book for spec in specs if (book := self._match(spec))}

    def _match(self, spec: BookSpec) -> Book | None:
        sizes = {spec.published.artifact: spec.published.size} if spec.published else {}
        stored = self.names_by_gid.get(spec.header.gid, [])
        restored = [name for name in stored if name == spec.restored]
        for name in dict.fromkeys([*restored, *sizes, *stored]):
            artifact = artifact_at(path := self.store.file_of(name), name)
            if artifact and sizes.get(name, artifact.size) == artifact.size:
                manifest = read_manifest(path)
                if self._is_match(spec, name, manifest):
                    return Book(artifact, manifest, spec.members.source)
                if manifest and spec.held_back and name == spec.restored:
                    return Book(artifact, manifest)
        return None

    def _is_match(self, spec: BookSpec, name: str, manifest: str) -> bool:
        """True if a new book would differ in nothing but its copy of galleryinfo.txt."""
        profile, legacy = self.config.profile, not self.config.paths.rebuild_legacy_cbz
        if digests_in(manifest)[0] is None:
            is_placeholder = manifest == book_manifest(profile, None, None)
            return is_placeholder and spec.held_back and not spec.published
        if name not in self.records and (inferred := self._infer_record(spec, name, manifest)):
            self.records[name] = inferred
        return (
            (record := self.records.get(name)) is not None
            and manifest_matches(profile, manifest, spec.content_digest, legacy=legacy)
            and record.comicinfo_sha256
            == comicinfo_digest(
                spec.metadata(profile, self.edits), spec.members, record.page_count, profile
            )
            and record.files_sha256 == files_digest(spec.members)
        )

    def _infer_record(self, spec: BookSpec, name: str, manifest: str) -> BookRecord | None:
        path = self.store.file_of(name)
        source, content = digests_in(manifest)
        old = spec.published if spec.published and spec.published.artifact == name else None
        for members in (spec.members, old.members if old else ()):
            # A book with no record does not state its page order, so it is rebuilt if in doubt.
            if not is_in_legacy_order(file.disk_name for file, _ in members):
                return None
        profile = self.config.profile  # No edits apply, since such a book is older than any.
        record = old and infer_record(
            path, old.members, spec._replace(header=old.header).metadata(profile)
        )
        if (
            not record
            and content == spec.content_digest
            and (source == spec.source_digest or was_built_from(path, spec.members))
        ):
            record = infer_record(path, spec.members, spec.metadata(profile))
        return record._replace(warnings=old.warnings) if record and old else record
