"""The `similar` command, which finds published books that look alike and changes no book."""

import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import numpy as np
from anyio import to_thread
from pydantic import TypeAdapter

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import active_build_id
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.index.books import BookSpec
from h2hdb_ingest.index.fingerprints import Fingerprints
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.lookalikes.books import Book, Match, compare_books, fingerprint_of
from h2hdb_ingest.lookalikes.search import candidate_pairs
from h2hdb_ingest.model import Fingerprint, Profile
from h2hdb_ingest.operations.lookalikes import Evidence, Pair, SearchResult
from h2hdb_ingest.operations.recommendation import is_translation, ranks
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.workers.memory import PageBudget
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool

_PAIRS_AT_ONCE = 64
# A pass has priority over the search.
_NICENESS = 10
_MATCH: TypeAdapter[Match | None] = TypeAdapter(Match | None)

type _Both = Sequence[tuple[BookSpec, Book]]


@dataclass(frozen=True)
class _Workers:
    pool: WorkerPool
    budget: PageBudget
    progress: Progress

    async def run[R](self, task: Callable[..., R], *arguments: object) -> R:
        try:
            return await self.pool.run(partial(task, *arguments))
        except WorkerDiedError as error:
            remedy = "Try again, perhaps with fewer paths.cbz_workers; what is done is kept."
            raise IngestError("A worker died while reading books", remedy) from error

    async def map[K, R](
        self,
        task: Callable[..., R],
        calls: Mapping[K, tuple[Any, ...]],
        save: Callable[[dict[K, R]], Awaitable[None]],
    ) -> None:
        """Run `task(*arguments, budget)` for each call. Save what is done, even if cancelled."""
        results: dict[K, R] = {}

        async def run(key: K) -> None:
            results[key] = await self.run(task, *calls[key], self.budget)
            self.progress.advance()

        try:
            async with anyio.create_task_group() as tasks:
                for key in calls:
                    tasks.start_soon(run, key)
        finally:
            with anyio.CancelScope(shield=True):
                await save(results)


async def similar(catalog: Catalog, progress: Progress, *, new_only: bool = False) -> list[Pair]:
    """Search all books. With `new_only`, no pair that has been compared is compared again."""
    config = catalog.config
    if (store := config.paths.artifact_store_path) is None:
        raise RefusedError("There are no books to compare", "Set paths.artifact_store_path.")
    overrides = await read_overrides(config.overrides_path)
    dismissed, edits = overrides.distinct_pairs(), Edits(overrides.edits())
    async with (
        Index.open_read_only(config) as index,
        heartbeat_file(catalog, progress, "similar"),
        Fingerprints.open(config.beside_index("fingerprints")) as cache,
    ):
        # An empty index would make us drop all fingerprints, which take hours to compute.
        if not await index.get("build") and await active_build_id(catalog):
            raise IngestError("The index is being rebuilt", "Search again after the next pass.")
        with (
            PageBudget.open(config.paths.page_memory_mb, config.paths.cbz_workers) as budget,
            WorkerPool(config.paths.cbz_workers, niceness=_NICENESS) as pool,
        ):
            workers = _Workers(pool, budget, progress)
            current = index.accepted.artifacts()
            progress.begin("taking fingerprints", await cache.keep_only(current), "books")
            async for names in cache.missing():
                calls = {name: (store / name,) for name in names}
                await workers.map(fingerprint_of, calls, partial(_record, store, cache))

            progress.begin("searching")
            candidates = await find_candidates(cache, workers.run)
            candidates = [c for c in candidates if frozenset(map(artifact_gid, c)) not in dismissed]
            new = [pair for pair in candidates if not (new_only and await cache.comparison(*pair))]
            progress.begin("comparing pages", len(new), "pairs")
            books_of = partial(_books_of, config, store, index, cache)
            for batch in itertools.batched(new, _PAIRS_AT_ONCE, strict=False):
                await _compare(cache, workers, {pair: await books_of(pair) for pair in batch})
            pairs = []
            for pair in candidates:
                match = _MATCH.validate_json(await cache.comparison(*pair) or b"null")
                if match and (both := await books_of(pair)):
                    pairs.append(_pair(match, both, config.profile, edits))
        pairs.sort(key=lambda pair: (pair.relation, pair.keep, pair.other))
        await SearchResult(searched=datetime.now(UTC), pairs=pairs).save(config)
    return pairs


async def _record(store: Path, cache: Fingerprints, taken: dict[str, Fingerprint | None]) -> None:
    await cache.record({name: found for name, found in taken.items() if found})
    for name in (name for name, found in taken.items() if not found):
        log.warning("Cannot read a book; run verify", path=store / name)


async def find_candidates(
    cache: Fingerprints, run: Callable[..., Awaitable[Any]] = to_thread.run_sync
) -> list[tuple[str, str]]:
    """Return the pairs of books with similar pages.

    `run` executes the search. A worker, unlike a thread, can be stopped and returns its memory.
    """
    names, counts, hashes = await cache.all_hashes()
    found = await run(candidate_pairs, np.frombuffer(hashes, np.uint64), np.array(counts, np.int64))
    return [(names[one], names[other]) for one, other in found]


async def _books_of(
    config: Config, store: Path, index: Index, cache: Fingerprints, pair: tuple[str, str]
) -> _Both | None:
    both = []
    for name in pair:
        if not (spec := await index.books.spec_of(name)):  # A pass has replaced it meanwhile.
            return None
        source = GalleryFiles(config.paths.download_path / spec.locator, spec.members)
        both.append((spec, Book(store / name, await cache.of(name), source)))
    return both


async def _compare(
    cache: Fingerprints, workers: _Workers, pairs: Mapping[tuple[str, str], _Both | None]
) -> None:
    async def save(matches: dict[tuple[str, str], Match | None]) -> None:
        await cache.record_comparisons({pair: _MATCH.dump_json(m) for pair, m in matches.items()})

    calls = {pair: (both[0][1], both[1][1]) for pair, both in pairs.items() if both}
    await workers.map(compare_books, calls, save)


def _pair(match: Match, both: _Both, profile: Profile, edits: Edits) -> Pair:
    specs = [spec for spec, _ in both]
    books = [
        Evidence(
            gid=spec.header.gid,
            locator=spec.locator,
            pages=book.fingerprint.page_count,
            coloured_pages=book.fingerprint.coloured_pages,
            source_bytes=spec.bytes,
            source_short_side=side.source_side,
        )
        for (spec, book), side in zip(both, match.sides, strict=True)
    ]
    first, second = ranks(match, both)
    keep, other = books if first > second else reversed(books)
    translation = is_translation(specs, profile, edits)
    return Pair(
        relation="variant" if translation else match.relation,
        keep=keep.gid,
        other=other.gid,
        matching_pages=match.matching,
        differing_pages=match.differing,
        books=(keep, other),
        translation=translation,
    )
