"""Small JSON files in which a process reports its status to others. They are safe to lose."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import aiofiles
import aiofiles.os
from anyio import to_thread
from pydantic import BaseModel, ValidationError

from h2hdb_ingest.config import Config
from h2hdb_ingest.runtime.ownership import open_owned


class StatusFile(BaseModel):
    @classmethod
    async def read(cls, path: Path) -> Self | None:
        with suppress(FileNotFoundError, ValidationError):
            async with aiofiles.open(path, "rb") as file:
                return cls.model_validate_json(await file.read())
        return None

    async def write(self, path: Path, *, mode: int = 0o666, flush: bool = False) -> None:
        """With `flush`, a power cut leaves the old content or the new, and never an empty file."""
        temporary = Path(f"{path}.new")
        opener = partial(open_owned, mode=mode)
        async with aiofiles.open(temporary, "w", encoding="utf-8", opener=opener) as file:
            await file.write(self.model_dump_json())
            if flush:
                await file.flush()
                await to_thread.run_sync(os.fsync, file.fileno())
        await aiofiles.os.replace(temporary, path)


class LibraryStatusFile(StatusFile):
    """A status file that a library has once, beside its index."""

    suffix: ClassVar[str]
    mode: ClassVar[int] = 0o600
    flush: ClassVar[bool] = False

    @classmethod
    def path(cls, config: Config) -> Path:
        return config.beside_index(cls.suffix)

    @classmethod
    async def load(cls, config: Config) -> Self | None:
        return await cls.read(cls.path(config))

    @classmethod
    async def load_or_empty(cls, config: Config) -> Self:
        return await cls.load(config) or cls()

    async def save(self, config: Config) -> None:
        await self.write(self.path(config), mode=self.mode, flush=self.flush)
