"""A store for dry runs: it sees the real files, but writes only to a copy of the state."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

from anyio import to_thread

from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.store.artifacts import ADDED_TABLES, Store
from h2hdb_ingest.store.state import DATABASE, create_state, unsafe_state, vet_state


@dataclass(frozen=True)
class _Rehearsal(Store):
    _restored: dict[str, Path] = field(default_factory=dict)

    @override
    def file_of(self, name: str) -> Path:
        return self._restored.get(name, self.root / name)

    @override
    def lock(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    @override
    async def remove_litter(self, age_seconds: float) -> int:
        return 0

    @override
    async def _copy_back(self, copy: Path, name: str) -> None:
        self._restored[name] = copy

    @override
    def _remove(self, names: list[str]) -> set[str]:
        return set()


@asynccontextmanager
async def rehearse_store(root: Path, library: Path, scratch: Path) -> AsyncIterator[Store]:
    if await to_thread.run_sync(vet_state, root, library):
        async with Store.peek(root, library) as real:
            await real.state.copy_to(scratch / DATABASE)
    else:
        await to_thread.run_sync(create_state, root, library, scratch)
    async with Database.open(scratch / DATABASE, unsafe_state) as state:
        await state.run_script(ADDED_TABLES)
        yield _Rehearsal(root, library, state)
