"""The settings with their defaults and limits, and loading them from a file."""

import hashlib
import itertools
import json
import os
import re
import string
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

import h2hdb
import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.machine import usable_cpus
from h2hdb_ingest.model import AgeRating, Format, Profile

type Grouping = Literal["flat", "date-yyyy", "date-yyyy-mm", "date-yyyy-mm-dd"]
type _Language = Annotated[str, Field(pattern=r"^[ -~]{1,40}$")]

FOLDER_FIELDS = (
    *("name", "title", "gid", "artist", "group", "parody", "language"),
    *("year", "month", "day", "source", "series"),
)


def _refuse_blank(value: object) -> object:
    # An unset variable in a compose file arrives as "", which would mean the working directory.
    if isinstance(value, str) and not value.strip():
        raise ValueError("must not be empty")
    return value


def _resolve(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:16]


def _check_header_value(value: SecretStr) -> SecretStr:
    key = value.get_secret_value().strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ValueError("must be one line of ASCII text")
    return SecretStr(key)


def _check_mode(value: object) -> object:
    if value and not (isinstance(value, str) and re.fullmatch("0?[4-7][0-7]{2}", value)):
        raise ValueError('must be three octal digits in quotes, such as "644"')
    return value


def _default_workers() -> int:
    return min(4, usable_cpus())


ResolvedPath = Annotated[Path, BeforeValidator(_refuse_blank), AfterValidator(_resolve)]
# An unset variable in a compose file arrives as "".
_BlankIsNone = BeforeValidator(lambda value: None if value == "" else value)
_Days = Annotated[Annotated[float, Field(gt=0, le=36_500)] | None, _BlankIsNone]
_Key = Annotated[SecretStr, AfterValidator(_check_header_value)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Paths(_Section):
    download_path: ResolvedPath
    cbz_path: ResolvedPath | None = None
    artifact_store_path: ResolvedPath | None = None
    index_path: ResolvedPath | None = None
    max_image_short_side: int = Field(default=768, ge=1)
    cbz_grouping: Grouping = "flat"
    cbz_folders: str | None = None
    cbz_mode: Annotated[str | None, BeforeValidator(_check_mode)] = None
    cbz_sort: str = "no"
    cbz_workers: int = Field(default_factory=_default_workers, ge=1, le=32)
    hash_workers: int = Field(default_factory=_default_workers, ge=1, le=32)
    page_memory_mb: int | None = Field(default=None, ge=64)
    stale_temp_age_seconds: float = Field(default=60, ge=60)
    scan_batch_galleries: int = Field(default=128, ge=1, le=200)
    scan_batch_files: int = Field(default=2048, ge=1, le=2048)
    ignore: tuple[str, ...] = ()
    trust_inodes: bool = True
    rebuild_legacy_cbz: bool = False
    local_books: bool = False
    other_formats: bool = Field(default=False, validate_default=True)

    @property
    def copy_mode(self) -> int | None:
        return int(self.cbz_mode, 8) if self.cbz_mode else None

    @field_validator("other_formats")
    @classmethod
    def _follow_local_books(cls, value: bool, info: ValidationInfo) -> bool:
        # Only reading an archive's metadata shows that it has no gid.
        return value or info.data.get("local_books", False)

    @field_validator("cbz_sort")
    @classmethod
    def _refuse_sort_modes(cls, value: str) -> str:
        if value != "no":
            raise ValueError('must be "no": the historical sort modes are not supported')
        return value

    @field_validator("cbz_folders")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        if not template:  # An unset variable in a compose file arrives as "".
            return None
        for text, field, style, conversion in string.Formatter().parse(template):
            if field is not None and (field not in FOLDER_FIELDS or style or conversion):
                fields = ", ".join(FOLDER_FIELDS)
                raise ValueError(f"{{{field}}} is not a plain field; the fields are {fields}")
            if not text.isprintable() or {*text} & {*'\\:*?"<>|'}:
                raise ValueError("has a character that a folder's name cannot have over SMB")
        folders = template.removesuffix("/").split("/")
        if len(folders) > 8 or any(not folder or folder.startswith(".") for folder in folders):
            raise ValueError("must be up to 8 relative folders, none empty or beginning with a dot")
        return "/".join(folders)

    @field_validator("ignore")
    @classmethod
    def _refuse_paths(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in glob for glob in globs):
            raise ValueError("a glob matches one file or folder name, so leave out any /")
        return globs

    @model_validator(mode="after")
    def _refuse_nested_roots(self) -> Self:
        if (self.cbz_path is None) != (self.artifact_store_path is None):
            raise ValueError("set both cbz_path and artifact_store_path, or neither")
        names = ("download_path", "cbz_path", "artifact_store_path")
        roots = [(name, root) for name in names if (root := getattr(self, name))]
        for (inner_name, inner), (outer_name, outer) in itertools.permutations(roots, 2):
            if inner.is_relative_to(outer):
                raise ValueError(f"{inner_name} must not be, or lie inside, {outer_name}")
        return self


class Books(_Section):
    format: Format = "jpeg"
    quality: int = Field(default=90, ge=1, le=100)
    series: bool | Literal["grouped"] = False
    age_rating: AgeRating | None = None
    right_to_left: bool | Annotated[tuple[_Language, ...], Field(max_length=50)] = False
    default_language: Annotated[_Language | None, _BlankIsNone] = None

    def profile(self, paths: Paths) -> Profile:
        right_to_left = self.right_to_left
        if isinstance(right_to_left, tuple):  # Normalized, so that reordering rebuilds nothing.
            right_to_left = (
                tuple(sorted({name.strip().casefold() for name in right_to_left})) or False
            )
        return Profile(paths.max_image_short_side, **{**dict(self), "right_to_left": right_to_left})


class Resident(_Section):
    periodic_scan_seconds: float = Field(default=1800, gt=0)
    poll_seconds: float = Field(default=5, gt=0)
    lease_seconds: int = Field(default=300, ge=2)
    heartbeat_seconds: float = Field(default=60, gt=0)
    settle_seconds: float = Field(default=5, ge=0)
    catalog_mb_per_day: float | None = Field(default=1000, gt=0)
    instalments: bool = False
    komga_first: bool = False

    @model_validator(mode="after")
    def _check_heartbeat_interval(self) -> Self:
        if self.heartbeat_seconds >= self.lease_seconds:
            raise ValueError("heartbeat_seconds must be less than lease_seconds")
        return self


class Deduplication(_Section):
    spam: bool = True
    prefer_originals: bool = False
    prefer_complete: bool = False


class Retention(_Section):
    history_days: Annotated[Annotated[float, Field(ge=0)] | None, _BlankIsNone] = None


class Schedule(_Section):
    compact_days: _Days = None
    verify_days: _Days = None
    similar_days: _Days = None
    backup_days: _Days = None
    backup_path: Annotated[ResolvedPath | None, _BlankIsNone] = None

    @property
    def intervals(self) -> dict[str, float]:
        """The interval in seconds of each job that is scheduled, by its name."""
        settings = {key: days for key, days in self if key.endswith("_days") and days}
        return {key.removesuffix("_days"): days * 86_400 for key, days in settings.items()}

    @model_validator(mode="after")
    def _require_backup_path(self) -> Self:
        if self.backup_days and not self.backup_path:
            raise ValueError("backup_days needs backup_path, the folder to write backups to")
        return self


class Komga(_Section):
    url: HttpUrl
    library_id: str = Field(min_length=1)
    api_key: _Key


class Web(_Section):
    token: Annotated[_Key | None, _BlankIsNone] = None


class Cluster(_Section):
    address: Annotated[str | None, _BlankIsNone] = None
    ca_file: ResolvedPath | None = None
    cert_file: ResolvedPath | None = None
    key_file: ResolvedPath | None = None
    encode_locally: bool = True

    @property
    def uses_tls(self) -> bool:
        return (self.address or "").startswith("tls://")

    @model_validator(mode="after")
    def _require_secure_address(self) -> Self:
        if self.address is None:
            return self
        if not re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}", self.address):
            raise ValueError("address must look like tls://desktop:8786")
        if not is_secure_address(self.address):
            raise ValueError(
                "address must be tls:// unless it is loopback, since whoever reaches a Dask "
                "scheduler can run code on its workers and clients"
            )
        files = self.ca_file, self.cert_file, self.key_file
        if any((file is not None) != self.uses_tls for file in files):
            raise ValueError("tls:// needs ca_file, cert_file and key_file, and tcp:// takes none")
        return self


def is_secure_address(address: str) -> bool:
    """True if the Dask address uses TLS or is a loopback address."""
    scheme, _, location = address.rpartition("://")
    host = location.rpartition(":")[0].strip("[]")
    with suppress(ValueError):
        return scheme == "tls" or host == "localhost" or ip_address(host).is_loopback
    return False


class Config(_Section):
    core: h2hdb.CoreConfig
    paths: Paths
    books: Books = Books()
    deduplication: Deduplication = Deduplication()
    resident: Resident = Resident()
    retention: Retention = Retention()
    schedule: Schedule = Schedule()
    komga: Komga | None = None
    web: Web = Web()
    cluster: Cluster = Cluster()

    @field_validator("core")
    @classmethod
    def _require_database(cls, core: h2hdb.CoreConfig) -> h2hdb.CoreConfig:
        # With its defaults, the core would connect to MariaDB on localhost as root.
        if not core.database.model_fields_set:
            raise ValueError("the database section is required")
        if core.database.sql_type != "sqlite" and {"/", "."} & set(core.database.database):
            raise ValueError('database.database looks like a file, so set sql_type to "sqlite"')
        return core

    @model_validator(mode="after")
    def _refuse_writes_to_downloads(self) -> Self:
        written = {
            "paths.index_path": self.index_path,
            "core.database.database": self.sqlite_path,
            "core.logger.file": self.core.logger.file,
            "schedule.backup_path": self.schedule.backup_path,
        }
        for name, path in written.items():
            if path and _resolve(path).is_relative_to(self.paths.download_path):
                raise ValueError(f"{name} must not lie inside paths.download_path")
        return self

    @model_validator(mode="after")
    def _refuse_compacting_mariadb(self) -> Self:
        if self.schedule.compact_days and not self.sqlite_path:
            raise ValueError(
                "schedule.compact_days needs a SQLite catalog; on MariaDB, remove it and run "
                "`h2hdb-ingest compact --into CORE_JSON` instead"
            )
        return self

    @property
    def profile(self) -> Profile:
        return self.books.profile(self.paths)

    @property
    def sqlite_path(self) -> Path | None:
        database = self.core.database
        return Path(database.database).absolute() if database.sql_type == "sqlite" else None

    @property
    def catalog_address(self) -> str:
        """The catalog's location, without credentials."""
        database = self.core.database
        return str(self.sqlite_path or f"{database.host}:{database.port}/{database.database}")

    @property
    def is_komga_first(self) -> bool:
        """True if Komga's folder may be ahead of the catalog."""
        return self.resident.komga_first and self.paths.cbz_path is not None

    @property
    def index_path(self) -> Path:
        if self.paths.index_path:
            return self.paths.index_path
        if self.paths.artifact_store_path:
            return self.paths.artifact_store_path / ".h2hdb-ingest-index.sqlite3"
        name = f"index-{_short_hash(self.catalog_address, self.paths.download_path)}.sqlite3"
        return platformdirs.user_cache_path("h2hdb-ingest") / name

    @property
    def overrides_path(self) -> Path:
        """The overrides file. It lies with the data that is backed up, never in a cache folder."""
        if folder := self.paths.artifact_store_path or (
            self.sqlite_path and self.sqlite_path.parent
        ):
            return folder / "h2hdb-ingest-overrides.json"
        name = f"overrides-{_short_hash(self.paths.download_path)}.json"
        return platformdirs.user_data_path("h2hdb-ingest") / name

    @property
    def state_path(self) -> Path:
        """The state file. Every pass may write it, so it needs a folder known to be writable."""
        if store := self.paths.artifact_store_path:
            return store / "h2hdb-ingest-state.json"
        if self.sqlite_path:
            return Path(f"{self.sqlite_path}.h2hdb-ingest-state.json")
        name = f"state-{_short_hash(self.paths.download_path)}.json"
        return (self.paths.index_path or self.overrides_path).with_name(name)

    def with_catalog(self, database: h2hdb.DatabaseConfig) -> Config:
        """Return a copy with another catalog, but the same library and index."""
        core = self.core.model_copy(update={"database": database})
        paths = self.paths.model_copy(update={"index_path": self.index_path})
        return Config(**{**dict(self), "core": core, "paths": paths, "schedule": Schedule()})

    def with_sqlite(self, path: Path) -> Config:
        return self.with_catalog(self.core.database.model_copy(update={"database": str(path)}))

    def beside_index(self, suffix: str) -> Path:
        return Path(f"{self.index_path}.{suffix}")


def load_config(path: Path) -> Config:
    return _load(path, Config.model_validate)


def load_catalog(path: Path, config: Config) -> Config:
    """Return `config` with the catalog named in the h2hdb configuration file at `path`."""
    return _load(
        path, lambda core: config.with_catalog(h2hdb.CoreConfig.model_validate(core).database)
    )


def _load(path: Path, validate: Callable[[object], Config]) -> Config:
    """Load and validate a file. Error messages never quote a value, which may be a secret."""
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_refuse_duplicate_keys)
        return validate(h2hdb.resolve_environment_placeholders(document))
    except OSError as error:
        cause = str(error.strerror)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except ValidationError as error:
        cause = "; ".join(map(_describe, error.errors()))
    except (ValueError, TypeError) as error:
        cause = str(error)
    raise RefusedError(
        f"Cannot use the configuration {path}: {cause}",
        "Correct it; docs/configuration.md lists every setting.",
    )


def _refuse_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    section: dict[str, object] = {}
    for key, value in pairs:
        if key in section and section[key] != value:
            raise ValueError(f"{key} is set twice")
        section[key] = value
    return section


def _describe(problem: ErrorDetails) -> str:
    setting = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = "unknown setting"
    elif setting == "core.logger.level":  # The core's own message quotes the value.
        message = "must be debug, info, warning, error or critical"
    return f"{setting}: {message}" if setting else message
