"""Importing the JSON state of early releases (versions 1 and 2) into a new state database."""

import sqlite3
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import artifact_gid

_LEGACY_PROTECTION = "__legacy__"

type _Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel)


class _Signature(_Strict):
    device: Annotated[int, Field(ge=0)]
    inode: Annotated[int, Field(ge=0)]
    size_bytes: _Count
    modified_ns: _Count
    changed_ns: _Count


class _Copy(_Strict):
    artifact: str
    signature: _Signature


class _State(_Strict):
    version: Annotated[int, Field(ge=1, le=2)]
    owned: set[str]
    published: set[str] = set()
    protected: set[str] = set()
    protections: dict[Annotated[str, Field(min_length=1)], set[str]] | None = None
    current: dict[str, _Copy] = {}
    pending: dict[str, str] = {}
    current_revision: _Count | None = None
    pending_revision: _Count | None = None


def import_json_state(path: Path, database: sqlite3.Connection) -> str | None:
    """Copy the JSON state into `database`. Return what is wrong with it, or None on success."""
    try:
        state = _State.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}"
    if not state.published | state.protected <= state.owned:
        return "it refers to an artifact that it does not list"
    if link := next((name for name in state.owned if (path.parent / name).is_symlink()), None):
        return f"the artifact {link!r} is a symbolic link"
    protections = state.protections if state.version == 2 else None
    if protections is None:
        protections = {_LEGACY_PROTECTION: state.protected}
    database.executemany(
        "INSERT INTO artifacts VALUES (?, ?, ?)",
        ((name, artifact_gid(name), name in state.published) for name in state.owned),
    )
    database.executemany(
        "INSERT INTO protections VALUES (?, ?)",
        ((owner, name) for owner, names in protections.items() for name in names),
    )
    database.executemany(
        "INSERT INTO current_projection VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (name, copy.artifact, *Signature(*copy.signature.model_dump().values()).narrowed())
            for name, copy in state.current.items()
        ),
    )
    database.executemany("INSERT INTO pending_projection VALUES (?, ?)", state.pending.items())
    database.execute(
        "UPDATE projection_revision SET current_revision = ?, pending_revision = ?",
        (state.current_revision, state.pending_revision),
    )
    return None
