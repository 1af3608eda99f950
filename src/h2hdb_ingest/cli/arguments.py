"""The commands, their flags and their help texts."""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from h2hdb_ingest import __version__

CONFIG_VARIABLE = "H2HDB_INGEST_CONFIG"
_DEFAULT_ADDRESS = "127.0.0.1:8765"
_ADDRESS_HELP = f"(default: {_DEFAULT_ADDRESS}); 0.0.0.0:8765 opens it to your network"
_EXIT_CODES = """exit codes: 0 done; 1 failed, unhealthy or damaged; 2 refused; 3 done, but some
galleries are held back; 4 another program holds the lease."""

_COMMANDS_BY_PURPOSE = {
    "to begin": {
        "quickstart": "write a configuration, create a catalog and publish",
    },
    "to look": {
        "status": "show the counts, the work in progress and any trouble",
        "explain": "say why a gallery is or is not in the library",
        "web": "serve a page to watch and review the library, and metrics",
        "report": "write an HTML page of what was left out, and why",
        "similar": "list the pairs of books that look alike",
        "health": "exit 0 if the service is alive and advancing, or else 1",
    },
    "to correct": {
        "override": "edit, prefer or hide a gallery, keep or drop a page, or undo that",
        "remove": "request a gallery's deletion, and print its folders",
    },
    "to free space": {
        "prune": "delete the books that have not been current for some days",
        "compact": "replace the catalog with one that holds only the present",
    },
    "to repair": {
        "verify": "rehash every book and Komga copy; exit 1 on damage",
        "backup": "save all that cannot be rebuilt from the downloads, in one file",
        "restore": "take a backup's overrides, local IDs and queues back",
        "abandon": "discard an unfinished build that blocks the passes",
    },
}
_OVERRIDE_VERBS = {
    "keep-page": "never leave this page out",
    "drop-page": "always leave this page out",
    "prefer": "let this gallery win among its duplicates and its gid",
    "hide": "take this book and its exact duplicates out of Komga and OPDS",
    "edit": "correct the title, series, language or tags of galleries",
    "rename-tag": "rename a tag everywhere, in later downloads too",
    "distinct": "never list these two as look-alikes",
    "list": "show the overrides",
    "undo": "take one back, or all",
}
_EDITED_FIELDS = {
    "title": "the title",
    "series": 'the series, exactly as given; "" takes the book out of its series',
    "number": 'the number in the series, such as 2 or 10.5; "" clears it',
    "volume": 'the volume, a whole number; "" clears it',
    "language": 'a name or a code, such as "french" or "fr"; "" clears it',
}
_CONSENT_FLAGS = {
    "allow_removals": "go on even if most or all galleries have vanished",
    "rebuild_store": "rebuild a lost store from Komga's copies and the galleries",
    "accept_catalog": "take a restored or new catalog that is behind Komga's folder",
}
_WITH_JSON = ("status", "explain", "verify", "prune", "compact", "similar", "backup", "restore")


def main_parser() -> ArgumentParser:
    parser = _parser(
        "h2hdb-ingest",
        "Publish a folder of downloaded galleries as an h2hdb catalog, CBZs and a\n"
        "Komga library. Without a COMMAND, it runs as a service until it is stopped.\n\n"
        + "\n\n".join(
            "\n".join([f"{purpose}:", *(f"  {name:<12}{text}" for name, text in group.items())])
            for purpose, group in _COMMANDS_BY_PURPOSE.items()
        ),
        _EXIT_CODES,
    )
    parser.add_argument(
        "--web",
        nargs="?",
        type=address,
        const=_DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"serve the web page too, at this address {_ADDRESS_HELP}",
    )
    parser.add_argument("--once", action="store_true", help="make one pass and exit")
    parser.add_argument(
        "--dry-run", action="store_true", help="with --once: list the changes, but make none"
    )
    for name, text in _CONSENT_FLAGS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, action="store_true", help=f"with --once: {text}")
    parser.add_argument("--json", action="store_true", help="with --dry-run: print one JSON object")
    subparsers = parser.add_subparsers(
        dest="command", metavar="COMMAND", help="one of the above; each has --help"
    )
    commands = {
        name: subparsers.add_parser(name, description=f"{text[0].upper()}{text[1:]}.")
        for group in _COMMANDS_BY_PURPOSE.values()
        for name, text in group.items()
    }
    for name, command in commands.items():
        if name != "quickstart":
            _add_config(command, default=SUPPRESS)  # Keeps a --config given before the command.

    _add_quickstart_arguments(commands["quickstart"])
    for name in _WITH_JSON:
        commands[name].add_argument(
            "--json", action="store_true", default=SUPPRESS, help="print JSON"
        )
    commands["explain"].add_argument(
        "gallery", metavar="GID_OR_NAME", help="a gid, or any part of a folder's name"
    )
    commands["report"].add_argument(
        "--output", type=Path, required=True, metavar="FILE", help="the HTML file to write"
    )
    for name in ("backup", "restore"):
        commands[name].add_argument(
            "file", type=Path, metavar="FILE", help="such as backup.json.gz"
        )
    commands["restore"].add_argument(
        "--overwrite",
        action="store_true",
        help="replace newer overrides, and add the queues to a catalog that is in use",
    )
    commands["web"].add_argument(
        "--listen",
        type=address,
        default=_DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"where to listen {_ADDRESS_HELP}",
    )
    commands["verify"].add_argument(
        "--repair",
        action="store_true",
        help="restore the exact bytes from an intact copy or by rebuilding the book",
    )
    commands["verify"].add_argument(
        "--delete-untracked",
        action="store_true",
        help="delete the untracked books in Komga's folder that the store has exact copies of",
    )
    _add_override_verbs(commands["override"])
    commands["remove"].add_argument("gallery", metavar="GALLERY", help="as for explain")
    commands["remove"].add_argument("--yes", action="store_true", help="do not ask first")
    commands["prune"].add_argument(
        "--older-than", type=days, required=True, metavar="DAYS", help="0 means all of them"
    )
    commands["prune"].add_argument(
        "--dry-run", action="store_true", default=SUPPRESS, help="say how much, but delete nothing"
    )
    commands["compact"].add_argument(
        "--into",
        type=Path,
        metavar="CORE_JSON",
        help="fill the empty, migrated catalog that this h2hdb configuration names instead",
    )
    return parser


def bootstrap_parser() -> ArgumentParser:
    parser = _parser(
        "h2hdb-ingest-bootstrap",
        "Publish the first revision of a new catalog.",
        "It exits 2 if there is no gallery, a revision exists, or the lease is busy.",
    )
    parser.set_defaults(command="bootstrap", once=False, dry_run=False, json=False, web=None)
    parser.set_defaults(**dict.fromkeys(_CONSENT_FLAGS, False))
    return parser


def check_usage(parser: ArgumentParser, arguments: Namespace) -> None:
    if arguments.config is None and arguments.command != "quickstart":
        parser.error(
            f"--config FILE or {CONFIG_VARIABLE} is required; `h2hdb-ingest quickstart` writes one"
        )
    if arguments.command and arguments.once:
        parser.error(f"--once does not go with {arguments.command}")
    if arguments.web and (arguments.command or arguments.once):
        parser.error("--web goes only with the service; the web command serves the page alone")
    verb = getattr(arguments, "verb", None)
    has_dry_run = arguments.command == "prune" or verb in ("edit", "rename-tag")
    if arguments.dry_run and not (arguments.once or has_dry_run):
        parser.error("--dry-run needs --once")
    for name in _CONSENT_FLAGS:
        if getattr(arguments, name) and not arguments.once:
            parser.error(f"--{name.replace('_', '-')} needs --once")
    prints_json = arguments.command in _WITH_JSON or verb == "list"
    if arguments.json and not ((arguments.dry_run and arguments.once) or prints_json):
        parser.error("--json does not go with this; --log-json makes the log JSON")


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and 0 <= int(port) < 2**16):
        raise ValueError(text)
    return host.strip("[]"), int(port)


def days(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def pixels(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _add_quickstart_arguments(quickstart: ArgumentParser) -> None:
    quickstart.add_argument(
        "download_dir",
        nargs="?",
        type=Path,
        metavar="DOWNLOAD_DIR",
        help="your galleries, which are only read; without it, a few samples are made",
    )
    quickstart.add_argument(
        "--into",
        type=Path,
        default="library",
        metavar="DIR",
        help="where the configuration, the catalog and the books go (default: ./library); "
        "nothing is overwritten",
    )
    quickstart.add_argument(
        "--short-side",
        type=pixels,
        metavar="PIXELS",
        help="shrink pages to this on their short side (default: 768); a later change is costly",
    )
    quickstart.add_argument(
        "--layout",
        choices=("flat", "books", "artists", "series"),
        help="series (recommended, and used for the samples): the parts of a work in one folder; "
        "books: a folder for each book; artists: those under their artist; flat (default): all "
        "books in one folder",
    )
    quickstart.add_argument(
        "--format",
        choices=("jpeg", "webp", "original"),
        help="of the pages (default: jpeg); original keeps every byte and shrinks nothing",
    )


def _add_override_verbs(override: ArgumentParser) -> None:
    subparsers = override.add_subparsers(dest="verb", metavar="VERB", required=True)
    verbs = {name: subparsers.add_parser(name, help=text) for name, text in _OVERRIDE_VERBS.items()}
    for name, verb in verbs.items():
        _add_config(verb, default=SUPPRESS)
        if name.endswith("-page"):
            verb.add_argument("page", metavar="PAGE", help="a file's path, or its SHA-256")
        elif name in ("prefer", "hide", "distinct"):
            count = 2 if name == "distinct" else None
            verb.add_argument("gallery", nargs=count, metavar="GALLERY", help="as for explain")
    _add_edit_arguments(verbs["edit"], verbs["rename-tag"])
    verbs["list"].add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    which = verbs["undo"].add_mutually_exclusive_group(required=True)
    which.add_argument("id", nargs="?", type=int, metavar="ID")
    which.add_argument("--all", action="store_true")


def _add_edit_arguments(edit: ArgumentParser, rename: ArgumentParser) -> None:
    edit.add_argument("gallery", nargs="+", metavar="GALLERY", help="as for explain")
    for name, text in _EDITED_FIELDS.items():
        edit.add_argument(f"--{name}", help=text)
    for flag in ("--add-tag", "--remove-tag"):
        edit.add_argument(
            flag, action="append", default=[], metavar="TAG", help="NAME:VALUE; may be repeated"
        )
    edit.add_argument(
        "--reset",
        action="append",
        default=[],
        choices=[*_EDITED_FIELDS, "tags"],
        help="go back to what the source says; may be repeated",
    )
    rename.add_argument("old", metavar="OLD", help="a tag, as NAME:VALUE")
    rename.add_argument("new", metavar="NEW", help="if it exists, the two are merged")
    for verb in (edit, rename):
        verb.add_argument(
            "--dry-run", action="store_true", default=SUPPRESS, help="say what would change"
        )
        verb.add_argument("--yes", action="store_true", help="do not ask before moving books")


def _parser(name: str, description: str, epilog: str) -> ArgumentParser:
    # Its own flags cannot be abbreviated. Those of a command can, and scripts may rely on that.
    parser = ArgumentParser(
        name,
        description=description,
        epilog=epilog,
        allow_abbrev=False,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    _add_config(parser, default=os.environ.get(CONFIG_VARIABLE) or None)
    parser.add_argument("--log-json", action="store_true", help="log one JSON object a line")
    return parser


def _add_config(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        default=default,
        metavar="FILE",
        help=f"the JSON configuration (default: ${CONFIG_VARIABLE})",
    )
