"""`quickstart`: set up a first library, with sample galleries if needed, and overwrite nothing."""

import json
import logging
import shlex
import shutil
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiofiles
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.cli.arguments import CONFIG_VARIABLE
from h2hdb_ingest.cli.ingest import ingest_once
from h2hdb_ingest.cli.output import print_lines
from h2hdb_ingest.cli.samples import write_samples
from h2hdb_ingest.config import Config, Paths, load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.resident.process import launcher
from h2hdb_ingest.runtime.durable import make_folder
from h2hdb_ingest.runtime.ownership import open_owned
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.scan.walk import Tree

_FOLDERS = ("komga", "store", "backups")
_LAYOUTS = {"flat": None, "books": "{name}", "artists": "{artist}/{name}", "series": "{series}"}
# A new library departs from the defaults, which keep older libraries as they are.
_SETTINGS_NOTICE = """\
These are turned on, and you can change each in the configuration:
  paths.local_books              Scans and other comics with no gid are taken too.
  resident.komga_first           Komga gets a change in seconds, and OPDS gets it later.
  deduplication.prefer_complete  A version that a more complete one contains is left out.
  retention.history_days         Replaced and removed books are deleted after 90 days.
  schedule                       The service compacts, verifies, finds look-alikes and backs up.
                                 Point schedule.backup_path at another disk if you have one."""


async def run_quickstart(arguments: Namespace) -> int:
    home = arguments.into.resolve()
    downloads = arguments.download_dir and arguments.download_dir.resolve()
    config_file, core_file = home / "ingest.json", home / "core.json"
    if not config_file.exists():
        arguments.layout = arguments.layout or (None if downloads else "series")
        downloads = await to_thread.run_sync(_prepare_folders, home, downloads)
        settings = _settings(home, downloads, arguments)
        await _write_if_absent(core_file, settings["core"])
        await _write_if_absent(config_file, settings)
        print_lines(*_SETTINGS_NOTICE.splitlines(), "")
        sys.stdout.flush()
    config = load_config(config_file)
    if downloads and downloads != config.paths.download_path:
        raise RefusedError(
            f"{config_file} is already set up for {config.paths.download_path}",
            f"To publish {downloads}, choose another folder with --into.",
        )
    for (section, name), value in _settings_from_flags(arguments).items():
        if getattr(getattr(config, section), name) != value:
            raise RefusedError(f"{config_file} already exists", f"Edit its {section}.{name}.")
    catalog = Catalog(config)
    catalog.take_logging(logging.NullHandler())
    if config.sqlite_path and not config.index_path.exists():  # No pass has begun yet.
        await catalog.create_schema()
    exit_code = await ingest_once(catalog, arguments)
    print_lines(
        *await _left_out(config),
        "",
        f"Books for Komga:  {config.paths.cbz_path}",
        f"Books for OPDS:   {config.paths.artifact_store_path}",
        f"Configuration:    {config_file}",
        *([f"h2hdb's own:      {core_file}"] if core_file.exists() else []),
        "",
        *_advice(config.paths),
        "",
        "To use the other commands in this terminal, such as status:",
        *(f"  {line}" for line in _status_commands(config_file)),
        "",
        "To keep the library current and see it in a browser, run this and open its link:",
        f"  {shlex.join([*launcher(), '--config', str(config_file), '--web'])}",
    )
    return exit_code


async def _write_if_absent(path: Path, settings: object) -> None:
    with suppress(FileExistsError):
        async with aiofiles.open(
            path, "x", encoding="utf-8", opener=partial(open_owned, mode=0o666)
        ) as file:
            await file.write(json.dumps(settings, indent=2) + "\n")


async def _left_out(config: Config) -> list[str]:
    async with Index.open_read_only(config) as index:
        duplicates = (await index.galleries.counts())["duplicate"]
        spam = (await index.pages.dropped(Window(0))).total
    left_out = f"Left out {counted(duplicates, 'duplicate')} and {counted(spam, 'spam page')}"
    return [f"{left_out}, which stay in the download folder."] if duplicates or spam else []


def _status_commands(config_file: Path) -> list[str]:
    lines, command = [f"export {CONFIG_VARIABLE}={shlex.quote(str(config_file))}"], launcher()
    if len(command) == 1:
        script = Path(command[0])
        if shutil.which(script.name) != str(script):
            lines.append(f'export PATH={shlex.quote(str(script.parent))}:"$PATH"')
        command = [script.name]
    return [*lines, shlex.join([*command, "status"])]


def _advice(paths: Paths) -> list[str]:
    if paths.cbz_folders:
        return ["In Komga or Kavita, add a library on the first of these folders. That is all."]
    name = paths.cbz_path and paths.cbz_path.name
    return [
        "In Komga, add a library on the first of these folders, and set its one-shots directory",
        f"to {name!r}. Kavita needs a folder for each book: see --layout.",
    ]


def _prepare_folders(home: Path, downloads: Path | None) -> Path:
    if downloads is None:
        downloads = home / "downloads"
        if not downloads.exists():
            write_samples(downloads)
    elif any(
        path.is_relative_to(downloads) for path in (home, *(home / name for name in _FOLDERS))
    ):
        raise RefusedError(
            f"{home} would put books inside {downloads}, which is never written to",
            "Choose another folder with --into.",
        )
    elif any(downloads.is_relative_to(home / name) for name in ("komga", "store")):
        raise RefusedError(
            f"{downloads} lies in a folder that {home} needs for books",
            "Choose another folder with --into.",
        )
    # Checked before the configuration is written, so that a mistyped path is not saved.
    tree = Tree(downloads, other_formats=True, local_books=True)
    tree.require_mounted(allow_empty=True)
    if not any(folder.may_be_gallery for folder in tree.walk()):
        raise RefusedError(
            f"There is no gallery in {downloads}",
            "Name a folder that holds archives, PDFs or folders of images.",
        )
    make_folder(home / "backups")
    return downloads


def _settings_from_flags(arguments: Namespace) -> dict[tuple[str, str], object]:
    """Return the settings that the flags ask for, keyed by section and name."""
    choices: dict[tuple[str, str], object] = {}
    if arguments.short_side:
        choices["paths", "max_image_short_side"] = arguments.short_side
    if arguments.format:
        choices["books", "format"] = arguments.format
    if arguments.layout:
        choices["paths", "cbz_folders"] = _LAYOUTS[arguments.layout]
        choices["books", "series"] = arguments.layout != "flat"
    if arguments.layout == "series":
        choices["books", "series"] = "grouped"
    return choices


def _settings(home: Path, downloads: Path, arguments: Namespace) -> dict[str, dict[str, object]]:
    settings: dict[str, dict[str, object]] = {
        "core": {"database": {"sql_type": "sqlite", "database": str(home / "catalog.sqlite3")}},
        "paths": {
            "download_path": str(downloads),
            "cbz_path": str(home / "komga"),
            "artifact_store_path": str(home / "store"),
            "max_image_short_side": Paths.model_fields["max_image_short_side"].default,
            "other_formats": True,
            "local_books": True,
        },
        "deduplication": {"prefer_complete": True},
        "resident": {"instalments": True, "komga_first": True},
        "retention": {"history_days": 90},
        "schedule": {
            "compact_days": 30,
            "verify_days": 90,
            "similar_days": 1,
            "backup_days": 1,
            "backup_path": str(home / "backups"),
        },
    }
    for (section, name), value in _settings_from_flags(arguments).items():
        settings.setdefault(section, {})[name] = value
    return settings
