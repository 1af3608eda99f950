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
from PIL import Image, ImageDraw

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.cli.arguments import CONFIG_VARIABLE
from h2hdb_ingest.cli.ingest import ingest_once
from h2hdb_ingest.cli.output import print_lines
from h2hdb_ingest.config import Config, Paths, load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.runtime.durable import make_folder
from h2hdb_ingest.runtime.ownership import open_owned
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.scan.walk import Tree

_LAYOUTS = {"flat": None, "books": "{name}", "artists": "{artist}/{name}", "series": "{series}"}
# Each has a gid, a title, and the subject and colour of its pages.
_SAMPLE_GALLERIES = (
    (1001, "Harbour Sketches", "Harbour", "lightsteelblue"),
    (1002, "Mountain Diary", "Mountain", "darkseagreen"),
    (1003, "Garden Notes", "Garden", "khaki"),
    (1004, "Garden", "Garden", "khaki"),
)
_SAMPLE_PAGES = 4


async def run_quickstart(arguments: Namespace) -> int:
    home = arguments.into.resolve()
    downloads = arguments.download_dir and arguments.download_dir.resolve()
    config_file, core_file = home / "ingest.json", home / "core.json"
    if not config_file.exists():
        downloads = await to_thread.run_sync(_prepare_folders, home, downloads, arguments.layout)
        settings = _settings(home, downloads, arguments)
        await _write_if_absent(core_file, settings["core"])
        await _write_if_absent(config_file, settings)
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
        *[f"h2hdb's own:      {core_file}"] * core_file.exists(),
        "",
        *_advice(config.paths),
        "",
        "To see what it did, in words and then in a browser:",
        *(f"  {line}" for line in _next_commands(config_file)),
        "",
        "To keep the library current, run:",
        f"  {shlex.join([*_launcher(), '--config', str(config_file)])}",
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


def _next_commands(config_file: Path) -> list[str]:
    lines, command = [f"export {CONFIG_VARIABLE}={shlex.quote(str(config_file))}"], _launcher()
    if len(command) == 1:
        script = Path(command[0])
        if shutil.which(script.name) != str(script):
            lines.append(f'export PATH={shlex.quote(str(script.parent))}:"$PATH"')
        command = [script.name]
    return [*lines, *(shlex.join([*command, name]) for name in ("status", "web"))]


def _advice(paths: Paths) -> list[str]:
    if paths.cbz_folders:
        return ["In Komga or Kavita, add a library on the first of these folders. That is all."]
    name = paths.cbz_path and paths.cbz_path.name
    return [
        "In Komga, add a library on the first of these folders, and set its one-shots directory",
        f"to {name!r}. Kavita needs a folder for each book: see --layout.",
    ]


def _launcher() -> list[str]:
    script = Path(sys.argv[0]).absolute()
    return [sys.executable, "-m", "h2hdb_ingest"] if script.suffix == ".py" else [str(script)]


def _prepare_folders(home: Path, downloads: Path | None, layout: str | None) -> Path:
    if downloads is None:
        downloads = home / "downloads"
        if not downloads.exists():
            write_samples(downloads)
    elif any(path.is_relative_to(downloads) for path in (home, home / "komga", home / "store")):
        raise RefusedError(
            f"{home} would put books inside {downloads}, which is never written to",
            "Choose another folder with --into.",
        )
    # Checked before the configuration is written, so that a mistyped path is not saved.
    tree = Tree(downloads, other_formats=True, local_books=layout == "series")
    tree.require_mounted(allow_empty=True)
    if not any(folder.may_be_gallery for folder in tree.walk()):
        raise RefusedError(
            f"There is no gallery in {downloads}",
            "Name a folder with galleries or archives; see docs/input.md. Those with no "
            "downloader's metadata need --layout series.",
        )
    make_folder(home)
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
        choices["paths", "local_books"] = True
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
        },
        "resident": {"instalments": True},
    }
    for (section, name), value in _settings_from_flags(arguments).items():
        settings.setdefault(section, {})[name] = value
    return settings


def write_samples(downloads: Path) -> None:
    for gid, title, subject, colour in _SAMPLE_GALLERIES:
        folder = downloads / f"{title} [{gid}]"
        make_folder(folder)
        for number in range(1, _SAMPLE_PAGES + 1):
            _sample_page(f"{subject}\npage {number}", colour).save(folder / f"{number}.jpg")
        _sample_page("An advert\nin every gallery", "lightcoral").save(folder / "advert.jpg")
        (folder / GALLERYINFO).write_text(
            f"Title:       {title}\n"
            "Upload Time: 2024-05-01 12:00\n"
            "Uploaded By: sample\n"
            "Downloaded:  2024-05-02 08:30\n"
            f"Tags:        language:english, artist:{subject.lower()} studio, other:sample\n",
            encoding="utf-8",
        )


def _sample_page(text: str, colour: str) -> Image.Image:
    page = Image.new("RGB", (1200, 1700), colour)
    draw = ImageDraw.Draw(page)
    draw.rounded_rectangle((80, 80, 1120, 1620), radius=40, outline="black", width=8)
    draw.text((600, 850), text, "black", anchor="mm", align="center", font_size=120)
    return page
