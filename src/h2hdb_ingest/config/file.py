"""Reading a configuration file, and saying what is wrong with it."""

import json
from collections.abc import Callable
from pathlib import Path

import h2hdb
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from h2hdb_ingest.config.settings import Config
from h2hdb_ingest.errors import RefusedError


def load_config(path: Path) -> Config:
    return _load(path, Config.model_validate)


def load_catalog(path: Path, config: Config) -> Config:
    """`config` with the catalog that a configuration of the core's own names."""
    return _load(
        path, lambda core: config.with_catalog(h2hdb.CoreConfig.model_validate(core).database)
    )


def _load(path: Path, validate: Callable[[object], Config]) -> Config:
    """No message repeats a value, since any of them may be a secret."""
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_refuse_repeats)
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


def _refuse_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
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
