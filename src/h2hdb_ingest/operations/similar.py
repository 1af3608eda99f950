"""The `similar` command, which finds published books that look alike and changes no book."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import numpy as np
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import active_build_id
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.index.books import BookSpec
from h2hdb_ingest.index.fingerprints import Fingerprints
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.lookalikes.books import Book, Match, compare_books, fingerprint_of
from h2hdb_ingest.lookalikes.search import candidate_pairs
from h2hdb_ingest.model import Profile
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

type _Both = Sequence[tuple[BookSpec, Book]]


@dataclass(frozen=True)
class _Workers:
    pool: WorkerPool
    budget: PageBudget
    progress: Progress

    async def map[R](self, task: Callable[..., R], calls: Sequence[tuple[Any, ...]]) -> list[R]:
        """Return `task(*arguments, budget)` for each tuple of arguments, in order."""
        results: dict[int, R] = {}

        async def run(position: int) -> None:
            try:
                call = partial(task, *calls[position], self.budget)
                results[position] = await self.pool.run(call)
            except WorkerDiedError as error:
                remedy = "Try again, perhaps with fewer paths.cbz_workers; what is done is kept."
                raise IngestError("A worker died while reading books", remedy) from error
            self.progress.advance()

        async with anyio.create_task_group() as tasks:
            for position in range(len(calls)):
                tasks.start_soon(run, position)
        return [results[position] for position in range(len(calls))]


async def similar(catalog: Catalog, progress: Progress) -> list[Pair]:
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
                taken = await workers.map(fingerprint_of, [(store / name,) for name in names])
                await cache.record(
                    {n: found for n, found in zip(names, taken, strict=True) if found}
                )
                for name in (n for n, found in zip(names, taken, strict=True) if not found):
                    log.warning("Cannot read a book; run verify", path=store / name)

            progress.begin("searching")
            candidates = await find_candidates(cache)
            candidates = [c for c in candidates if frozenset(map(artifact_gid, c)) not in dismissed]
            progress.begin("comparing pages", len(candidates), "pairs")
            pairs = []
            for batch in itertools.batched(candidates, _PAIRS_AT_ONCE, strict=False):
                matches = await _confirm(config, store, index, cache, workers, batch)
                pairs += [_pair(match, both, config.profile, edits) for match, both in matches]
        pairs.sort(key=lambda pair: (pair.relation, pair.keep, pair.other))
        await SearchResult(searched=datetime.now(UTC), pairs=pairs).save(config)
    return pairs


async def find_candidates(cache: Fingerprints) -> list[tuple[str, str]]:
    names, counts, hashes = await cache.all_hashes()
    found = await to_thread.run_sync(
        candidate_pairs, np.frombuffer(hashes, np.uint64), np.array(counts, np.int64)
    )
    return [(names[one], names[other]) for one, other in found]


async def _confirm(
    config: Config,
    store: Path,
    index: Index,
    cache: Fingerprints,
    workers: _Workers,
    candidates: Sequence[tuple[str, str]],
) -> list[tuple[Match, _Both]]:
    known: dict[str, tuple[BookSpec, Book]] = {}
    for name in set(itertools.chain(*candidates)):
        # A pass may have replaced it meanwhile.
        if spec := await index.books.spec_of(name):
            source = GalleryFiles(config.paths.download_path / spec.locator, spec.members)
            known[name] = spec, Book(store / name, await cache.of(name), source)
    sides = [(known[a], known[b]) for a, b in candidates if a in known and b in known]
    matches = await workers.map(compare_books, [(a[1], b[1]) for a, b in sides])
    return [(match, both) for match, both in zip(matches, sides, strict=True) if match]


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
